//! The `c` part: one binary of libtwz's tests in C, on Linux and in the guest's /home.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::filter::Filter;
use super::invocation::{add, finish, xtask_run};
use super::programs::{Programs, source};
use super::suite::Suite;
use super::{Check, checks};
use crate::host::{self, process};

pub const PART: &str = "c";
const PROGRAM: &str = "twz-c";
const TESTS: [&str; 4] = ["support.c", "objects.c", "pointers.c", "transactions.c"];

pub(super) fn checks() -> Vec<Check> {
    checks!("c": a_program_is_resumed_after_a_reboot)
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
    [on_linux, in_guest].into_iter().map(|suite| suite.select(programs, filter)).collect()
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
