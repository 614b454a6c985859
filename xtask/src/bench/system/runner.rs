//! Boots each system, runs tools/bench-system there, and reads what it prints.

use std::fs::File;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::Args;
use super::linux::Linux;
use crate::build::{self, System, ports, program};
use crate::host::{self, process, tools};
use crate::machine::options::{Accel, Translation, word};
use crate::machine::{self, Job, Options, Output, Store};

const PACKAGE: &str = "bench-system";
const STORE_SIZE: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Linux,
    Licorice(Translation),
}

impl Side {
    pub fn name(self) -> String {
        match self {
            Self::Linux => "Linux".into(),
            Self::Licorice(translation) => word(translation),
        }
    }
}

/// What one operation of a row cost.
pub struct Figure {
    pub row: String,
    /// Nanoseconds, which are instructions with `--icount`.
    pub time: f64,
    /// The part of that which other programs spent in user mode.
    pub own_time: f64,
    /// Entries to the kernel, faults and exits.
    pub events: [f64; 3],
}

pub struct Runner {
    system: System,
    linux: Linux,
    /// Only rows with this in their names.
    rows: String,
}

impl Runner {
    pub fn build(args: &Args) -> Result<Self> {
        if let Some(path) = &args.peer_kernel {
            ensure!(path.is_file(), "--peer-kernel: {} is not a file", path.display());
        }
        tools::require(&[tools::QEMU, tools::MKE2FS])?;
        let mut system = build::build(&build::Options::default())?;
        ports::install(&["make".into(), "tcc".into()], &mut system)?;
        let (toolchain, image) = (&system.toolchain, &mut system.image);
        for binary in program::build(toolchain, &host::checkout().join("tools").join(PACKAGE))? {
            image.add_host(binary, "/usr/local/bin/")?;
        }
        image.add_host(toolchain.port("sqlite")?.join("speedtest1"), "/bench/")?;
        let source =
            Command::new("bzip2").arg("-dc").stdin(File::open(toolchain.source("busybox")?)?).output()?;
        ensure!(source.status.success(), "cannot unpack BusyBox's source");
        image.add_file("/bench/source.tar", source.stdout, 0o644)?;
        let busybox = toolchain.port("busybox")?.join("root/bin/busybox");
        let linux = Linux::new(args.peer_kernel.as_deref(), &args.peer_arg, image, &busybox)?;
        Ok(Self { system, linux, rows: args.rows.clone().unwrap_or_default() })
    }

    /// The machine that both systems get: under KVM where that works, unless it counts instructions.
    pub fn machine(icount: bool) -> Result<Options> {
        let options =
            Options { icount, mem: 2 << 30, timeout: Some(Duration::from_secs(1800)), ..Options::default() };
        Ok(Options { accel: machine::check(&options)?, ..options })
    }

    /// Licorice's back ends for such a machine.
    pub fn back_ends(options: &Options) -> Vec<Side> {
        let works = |&translation: &Translation| {
            (options.accel == Accel::Kvm || translation != Translation::Ept)
                && machine::check(&Options { translation, ..options.clone() }).is_ok()
        };
        [Translation::Ept, Translation::Npt, Translation::Composed]
            .into_iter()
            .filter(works)
            .map(Side::Licorice)
            .collect()
    }

    /// One boot, with blank persistent memory unless `options` has a store. Returns what `script` printed.
    pub fn run(&self, side: Side, options: &Options, script: &str) -> Result<String> {
        let store =
            options.store.clone().map_or_else(|| Store::temporary_nvm(STORE_SIZE).map(Arc::new), Ok)?;
        let options = Options { store: Some(store), ..options.clone() };
        let Side::Licorice(translation) = side else { return self.linux.run(&options, script) };
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let (output, options) =
            (Output { stdout: &mut stdout, stderr: &mut stderr }, Options { translation, ..options });
        let outcome =
            machine::run(self.system.kernel()?, &self.system.image, &options, &Job::exec(script), output)?;
        ensure!(outcome.status() == 0, "{}{}", String::from_utf8_lossy(&stderr), outcome.report(true));
        Ok(String::from_utf8_lossy(&stdout).into())
    }

    pub fn measure(&self, side: Side, options: &Options, group: &str) -> Result<Vec<Figure>> {
        // The console is slow, and must not be at work during the next row.
        let script = format!(
            "{PACKAGE} {group} {} > /tmp/figures && cat /tmp/figures",
            process::for_shell(self.rows.as_ref())
        );
        let output = self.run(side, options, &script)?;
        output.lines().filter_map(|line| line.trim_end().strip_prefix("=\t")).map(parse).collect()
    }
}

fn parse(line: &str) -> Result<Figure> {
    let (row, figures) = line.split_once('\t').unwrap_or_default();
    let [time, own_time, entries, faults, exits] =
        figures.split('\t').map(str::parse).collect::<Result<Vec<f64>, _>>()?[..]
    else {
        bail!("{PACKAGE} printed {line:?}");
    };
    Ok(Figure { row: row.into(), time, own_time, events: [entries, faults, exits] })
}
