//! The `c` part: one binary of libtwz's and Nibble's tests in C, on Linux and in the guest's /home.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::drive::Drive;
use super::filter::Filter;
use super::invocation::{add, finish, xtask_run};
use super::programs::{Programs, source};
use super::suite::Suite;
use super::{Check, checks};
use crate::host::{self, process};

pub const PART: &str = "c";
const PROGRAM: &str = "twz-c";
const TESTS: [&str; 4] = ["support.c", "objects.c", "pointers.c", "transactions.c"];
const SPACE_TESTS: &str = "userspace/spacejmp/c/tests/spaces.c";
const NIBBLE_TESTS: &str = "userspace/nibble/c/tests/nibble.c";

pub(super) fn checks() -> Vec<Check> {
    checks!("c": a_program_is_resumed_after_a_reboot, the_manuals_nibble_example_counts_across_a_reboot)
}

pub fn suites(programs: &Programs, filter: &Filter) -> Result<Vec<Suite>> {
    if filter.within(PART).is_none() {
        return Ok(Vec::new());
    }
    compile(programs)?;
    let on_linux = Suite {
        prefix: "c/linux".into(),
        program: PROGRAM,
        runner_flags: "--no-leak-check",
        ..Suite::default()
    };
    let in_guest = Suite {
        prefix: "c/guest".into(),
        files: &[PROGRAM],
        runner_flags: "--timeout 120",
        environment: "TMPDIR=/home",
        machine: Some(""),
        ..on_linux.clone()
    };
    let on_disk = Suite { prefix: "c/disk".into(), topics: &["hints_order_"], ..in_guest.clone() };
    [on_linux, in_guest, on_disk].into_iter().map(|suite| suite.select(programs, filter)).collect()
}

fn own(file: &str) -> PathBuf {
    host::checkout().join("libtwz/c/tests").join(file)
}

/// `cargo xtask cc`, as a user would run it.
fn cc(output: &Path) -> Command {
    let mut cc = Command::new("/proc/self/exe");
    cc.args(["cc", "-std=gnu11", "-O2", "-g", "-o"]).arg(output);
    cc
}

/// The tests share the POSIX tests' command line and checks.
fn compile(programs: &Programs) -> Result<()> {
    let (posix, mut cc) = (source("posix"), cc(&programs.path(PROGRAM)));
    cc.arg("-iquote").arg(&posix).args([posix.join("main.c"), posix.join("support.c")]);
    cc.arg("-iquote").arg(own("")).arg(host::checkout().join(NIBBLE_TESTS));
    cc.arg(host::checkout().join(SPACE_TESTS));
    process::output(cc.args(TESTS.map(own))).map(drop)
}

fn a_program_is_resumed_after_a_reboot() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (program, image) = (folder.path().join("program"), folder.path().join("image"));
    process::output(cc(&program).arg(own("resume.c")))?;
    let boot = |script| {
        let mut run = xtask_run("--nvm-size 32M --nvm");
        finish(run.arg(&image).args(add(&program, "/bin/program")).args(["--exec", script]), b"")
    };
    boot("program")?.exits(0)?.prints("main\n")?;
    let log =
        "until [ -s /var/log/resume/c ]; do usleep 10000; done; cat /var/log/resume/c; ls /home/.resume";
    boot(log)?.exits(0)?.prints("resumed\n").map(drop)
}

/// It is linked with `-ltwz`, which is never needed but always allowed.
fn the_manuals_nibble_example_counts_across_a_reboot() -> Result<()> {
    let (folder, drive) = (tempfile::tempdir()?, Drive::new()?);
    let (program, source) = (folder.path().join("visits"), folder.path().join("visits.c"));
    let manual = fs::read_to_string(host::checkout().join("docs/c.md"))?;
    let example = manual.split("```").find_map(|block| block.strip_prefix("c file=visits.c"));
    fs::write(&source, example.context("the manual has no example")?)?;
    process::output(cc(&program).args(["-Wall", "-Werror"]).arg(source).arg("-ltwz"))?;
    for visit in 1..=2 {
        let mut run = drive.run("");
        run.args(add(&program, "/bin/visits")).args(["--exec", "visits && nibble list /home/visits"]);
        finish(&mut run, b"")?.exits(0)?.prints(format!("visit {visit}\ncount: 8 bytes\ncount\n"))?;
    }
    Ok(())
}
