//! libtwz and Nibble for C programs: their headers, and the one static library behind them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::Toolchain;
use super::workspace::{Target, Workspace};
use crate::host::{self, process};
use crate::image::Image;

const PACKAGE: &str = "c-library";
const HEADERS: [&str; 3] = ["libtwz/c/include", "userspace/nibble/c/include", "userspace/spacejmp/c/include"];
/// How the names of the headers' functions start.
const PREFIXES: [&str; 4] = ["twz_", "nibble_", "vas_", "seg_"];
/// tcc keeps sections of different names apart, and takes one of thread-local data.
const MERGE: &str = "SECTIONS {
    .text : { *(.text .text.*) }
    .rodata : { *(.rodata .rodata.*) }
    .data : { *(.data .data.*) }
    .bss : { *(.bss .bss.*) }
    .tdata : { *(.tdata .tdata.* .tbss .tbss.*) BYTE(0) }
    .init_array : { KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*) .init_array)) }
    /DISCARD/ : { *(.eh_frame .gcc_except_table* .llvm* .comment) }
}";

impl Toolchain {
    /// The C compiler, which also finds the headers. It cannot link what they declare.
    pub fn cc_with_header(&self) -> Result<Command> {
        let mut cc = self.cc()?;
        for folder in HEADERS {
            cc.arg("-isystem").arg(host::checkout().join(folder));
        }
        Ok(cc)
    }

    /// The C compiler, which also finds the headers and links libtwz, after building that if need be.
    ///
    /// The library comes after the C library, so a program that does not call it gets nothing from it.
    pub fn cc_with_libtwz(&self) -> Result<Command> {
        let mut cc = self.cc_with_header()?;
        cc.arg("-specs").arg(host::checkout().join("libtwz/c/twz.specs"));
        cc.arg("-L").arg(self.build_library(PACKAGE)?).arg("-L").arg(self.unwinder()?);
        Ok(cc)
    }

    /// Gives a compiler in the guest the headers and `-ltwz`.
    ///
    /// The library is linked ahead into one object with a few sections, without what no header leads to.
    pub(super) fn install_libtwz(&self, image: &mut Image) -> Result<()> {
        for folder in HEADERS {
            for header in fs::read_dir(host::checkout().join(folder))? {
                let header = header?;
                image.add_file(
                    Path::new("/usr/include").join(header.file_name()),
                    fs::read(header.path())?,
                    0o644,
                )?;
            }
        }
        let (library, scratch) = (self.build_library(PACKAGE)?.join("libtwz.a"), tempfile::tempdir()?);
        let run = |command: &mut Command| process::output(command.current_dir(&scratch));
        // nm may hand Rust's objects to a plugin that cannot read them.
        let symbols = run(Command::new("readelf").args(["--syms", "--wide"]).arg(&library))?;
        let names = symbols
            .lines()
            .filter(|line| line.contains(" GLOBAL "))
            .filter_map(|line| line.rsplit(' ').next());
        let exported = names.filter(|name| PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
        fs::write(scratch.path().join("merge.ld"), MERGE)?;
        let mut ld = Command::new("ld");
        ld.args(["--relocatable", "--gc-sections", "--strip-debug", "--force-group-allocation"]);
        ld.args(["--script=merge.ld", "--output=twz.o"])
            .args(exported.map(|name| format!("--undefined={name}")));
        run(ld.arg(library).arg(self.unwinder()?.join("libunwind.a")))?;
        // ld leaves the undefined symbols of what it dropped, and tcc would want them defined.
        run(Command::new("strip").args(["--strip-unneeded", "twz.o"]))?;
        run(Command::new("ar").args(["rcsD", "libtwz.a", "twz.o"]))?;
        image.add_file("/usr/lib/libtwz.a", fs::read(scratch.path().join("libtwz.a"))?, 0o644)
    }

    /// Builds a package's static library, and returns its folder.
    pub(super) fn build_library(&self, package: &str) -> Result<PathBuf> {
        let mut workspace = Workspace::load()?;
        workspace.narrow(&[package.into()])?;
        super::build_packages(self, &workspace, Target::Guest, false)
            .with_context(|| format!("cannot build {package}"))?;
        Ok(workspace.target_folder.join(Target::Guest.triple()).join("release"))
    }
}
