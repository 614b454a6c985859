//! The programs and files that xtask needs from the host: finding them, and installing what is missing.

use std::env;
use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::cache::Cache;
use super::progress::{self, Step};

/// Something that a package of the host's distribution provides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tool {
    /// Program names to look for on the `PATH`, or absolute paths. Any one will do.
    names: &'static [&'static str],
    /// The package's name on Debian and Ubuntu.
    pub package: &'static str,
}

const fn tool(names: &'static [&'static str], package: &'static str) -> Tool {
    Tool { names, package }
}

pub const QEMU: Tool = tool(&["qemu-system-x86_64"], "qemu-system-x86");
pub const BOCHS: Tool = tool(&["bochs"], "bochs");
pub const GRUB_MKRESCUE: Tool = tool(&["grub-mkrescue", "grub2-mkrescue"], "grub-common");
pub const GRUB_BIOS: Tool = tool(&["/usr/lib/grub/i386-pc", "/usr/share/grub2/i386-pc"], "grub-pc-bin");
pub const XORRISO: Tool = tool(&["xorriso"], "xorriso");
/// UEFI firmware for QEMU, in one file.
pub const OVMF: Tool = tool(
    &["/usr/share/ovmf/OVMF.fd", "/usr/share/edk2/ovmf/OVMF_CODE.fd", "/usr/share/edk2/x64/OVMF.4m.fd"],
    "ovmf",
);
/// Needed only where Rust's standard library is built from source, for its unwinder.
pub const CXX: Tool = tool(&["g++"], "g++");
/// This and git are needed only by the tests.
pub const GDB: Tool = tool(&["gdb"], "gdb");
pub const GIT: Tool = tool(&["git"], "git");
/// Needed only for a source that the distribution's archive does not have.
pub const CURL: Tool = tool(&["curl"], "curl");

/// The distribution's own, which a test runs in the guest.
pub const PYTHON: Tool = tool(&["/usr/bin/python3"], "python3");
/// Builds a program that a test runs in the guest.
pub const GO: Tool = tool(&["go", "/usr/local/go/bin/go"], "golang-go");
/// For `--libraries`.
pub const LDD: Tool = tool(&["ldd"], "libc-bin");

/// These drive the servers in tests and in `bench serve`.
pub const REDIS_CLI: Tool = tool(&["redis-cli"], "redis-tools");
pub const REDIS_BENCHMARK: Tool = tool(&["redis-benchmark"], "redis-tools");
/// The peer in `bench serve`. Both names are one program, and the package that has the first also starts a service.
pub const REDIS_SERVER: Tool = tool(&["redis-server", "redis-check-rdb"], "redis-tools");

/// Makes Linux's `/home` in `bench system`.
pub const MKE2FS: Tool = tool(&["/usr/sbin/mke2fs", "/sbin/mke2fs"], "e2fsprogs");
/// The peer in `bench pointers`.
pub const PMDK: Tool = tool(&["/usr/include/libpmemobj.h"], "libpmemobj-dev");
/// A peer in `bench nibble`.
pub const JEMALLOC: Tool = tool(
    &[
        "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2",
        "/usr/lib64/libjemalloc.so.2",
        "/usr/lib/libjemalloc.so.2",
    ],
    "libjemalloc2",
);

/// What building the system takes.
pub const BUILD: &[Tool] = &[
    tool(&["gcc"], "gcc"),
    tool(&["make"], "make"),
    tool(&["strip"], "binutils"),
    tool(&["patch"], "patch"),
    tool(&["tar"], "tar"),
    tool(&["gzip"], "gzip"),
    tool(&["bzip2"], "bzip2"),
    tool(&["/usr/include/linux/version.h"], "linux-libc-dev"),
    CURL,
];

/// Bochs with its display and its firmware. One that was built from source, in /usr/local, has them all.
pub const BOCHS_WHOLE: &[Tool] = &[
    BOCHS,
    tool(
        &[
            "/usr/lib/x86_64-linux-gnu/bochs/plugins/libbx_term_gui.so",
            "/usr/lib64/bochs/plugins/libbx_term_gui.so",
            "/usr/lib/bochs/plugins/libbx_term_gui.so",
            "/usr/local/bin/bochs",
        ],
        "bochs-term",
    ),
    tool(&["/usr/share/bochs/BIOS-bochs-latest", "/usr/local/share/bochs/BIOS-bochs-latest"], "bochsbios"),
    tool(&["/usr/share/bochs/VGABIOS-lgpl-latest", "/usr/local/share/bochs/VGABIOS-lgpl-latest"], "vgabios"),
];

/// What `--boot grub` takes.
pub const GRUB: &[Tool] = &[GRUB_MKRESCUE, GRUB_BIOS, XORRISO];
/// What it takes besides, for an image that UEFI boots.
pub const GRUB_UEFI: &[Tool] = &[
    tool(&["/usr/lib/grub/x86_64-efi", "/usr/share/grub2/x86_64-efi"], "grub-efi-amd64-bin"),
    tool(&["mformat"], "mtools"),
];

impl Tool {
    /// One that a recipe names. The few bytes are kept until xtask ends.
    pub fn program(name: &str, package: &str) -> Self {
        tool(vec![&*String::from(name).leak()].leak(), String::from(package).leak())
    }

    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    pub fn find(&self) -> Option<PathBuf> {
        self.names.iter().find_map(|name| match Path::new(name) {
            path if path.is_absolute() => path.exists().then(|| path.into()),
            _ => find_program(name),
        })
    }

    /// Where the tool is, after installing it if need be.
    pub fn path(&self) -> Result<PathBuf> {
        require(&[*self])?;
        self.find().with_context(|| format!("{} is missing", self.name()))
    }
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(is_program)
}

pub fn missing(tools: &[Tool]) -> Vec<Tool> {
    tools.iter().copied().filter(|tool| tool.find().is_none()).collect()
}

/// The packages that provide `tools`, each once.
pub fn packages(tools: &[Tool]) -> Vec<&'static str> {
    let mut packages: Vec<_> = tools.iter().map(|tool| tool.package).collect();
    packages.sort_unstable();
    packages.dedup();
    packages
}

/// How missing packages get installed.
#[derive(Debug, PartialEq)]
enum Remedy {
    Install,
    AskThenInstall,
    TellCommand,
    TellPackages,
}

struct Situation {
    has_apt: bool,
    has_sudo: bool,
    is_root: bool,
    on_terminal: bool,
}

impl Situation {
    fn remedy(&self) -> Remedy {
        match self {
            Self { has_apt: false, .. } => Remedy::TellPackages,
            Self { on_terminal: true, .. } if self.is_root || self.has_sudo => Remedy::AskThenInstall,
            Self { is_root: true, .. } => Remedy::Install,
            _ => Remedy::TellCommand,
        }
    }
}

/// Makes sure that `tools` are present, or fails with what to do about it.
pub fn require(tools: &[Tool]) -> Result<()> {
    let absent = missing(tools);
    if absent.is_empty() {
        return Ok(());
    }
    let situation = Situation {
        has_apt: find_program("apt-get").is_some(),
        has_sudo: find_program("sudo").is_some(),
        // SAFETY: the call has no preconditions.
        is_root: unsafe { libc::geteuid() } == 0,
        on_terminal: io::stdin().is_terminal() && io::stderr().is_terminal(),
    };
    let names = absent.iter().map(Tool::name).collect::<Vec<_>>().join(", ");
    let packages = packages(&absent);
    let list = packages.join(" ");
    let advice = format!("missing: {names}. As root, run: apt-get install {list}");
    match situation.remedy() {
        Remedy::TellPackages => {
            bail!("missing: {names}. Install them with your package manager (Debian's packages: {list})")
        }
        Remedy::TellCommand => bail!(advice),
        Remedy::AskThenInstall => {
            progress::note(&format!("missing: {names}. Install {list} with apt-get? [Y/n]"));
            let mut answer = String::new();
            let answered = io::stdin().read_line(&mut answer)? > 0;
            ensure!(answered && matches!(answer.trim().to_lowercase().as_str(), "" | "y" | "yes"), advice);
        }
        Remedy::Install => progress::note(&format!("missing: {names}")),
    }
    install(&packages, situation.is_root).context(advice)?;
    if let Some(tool) = missing(tools).first() {
        bail!("{} is still missing after installing {}", tool.name(), tool.package);
    }
    Ok(())
}

fn install(packages: &[&str], is_root: bool) -> Result<()> {
    if !is_root {
        // Asks for the password now, before the progress display takes over the terminal.
        ensure!(Command::new("sudo").arg("-v").status()?.success(), "sudo refused");
    }
    let apt_get = || {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=600"]);
        command
    };
    let step = Step::start(&format!("installing {}", packages.join(" ")));
    let _lock = Cache::open()?.lock("apt", &step)?;
    let install = || step.run(apt_get().args(["install", "--yes", "--no-install-recommends"]).args(packages));
    if install().is_err() {
        // The package lists may be missing or stale. A source that is out of reach may not be needed.
        let _ = step.run(apt_get().arg("update"));
        install()?;
    }
    step.finish();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER: Situation = Situation { has_apt: true, has_sudo: true, is_root: false, on_terminal: false };

    #[test]
    fn only_root_without_a_terminal_installs_unasked() {
        assert_eq!(Situation { is_root: true, ..USER }.remedy(), Remedy::Install);
        assert_eq!(Situation { is_root: true, on_terminal: true, ..USER }.remedy(), Remedy::AskThenInstall);
        assert_eq!(Situation { on_terminal: true, ..USER }.remedy(), Remedy::AskThenInstall);
    }

    #[test]
    fn whoever_cannot_install_is_told_what_to_do() {
        assert_eq!(USER.remedy(), Remedy::TellCommand);
        assert_eq!(Situation { has_sudo: false, on_terminal: true, ..USER }.remedy(), Remedy::TellCommand);
        assert_eq!(Situation { has_apt: false, is_root: true, ..USER }.remedy(), Remedy::TellPackages);
    }

    #[test]
    fn a_tool_is_present_under_any_of_its_names() {
        let absent = tool(&["no-such-program", "/no/such/file"], "none");
        assert_eq!(missing(&[tool(&["no-such-program", "sh"], "dash"), absent]), [absent]);
    }
}
