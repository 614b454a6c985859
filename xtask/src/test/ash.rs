//! The `ash` part: BusyBox's own shell/ash_test, taken from the port's source and run in the guest.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::filter::Filter;
use super::programs::{self, Programs};
use super::report::Report;
use super::suite::Suite;
use crate::host::process;

pub const PART: &str = "ash";
const DRIVER: &str = "ash";
const FOLDER: &str = "ash_test";
const LIST: &str = "expected-failures";
/// The suite's folder for tests that start tens of thousands of processes.
const SLOW: &str = "ash-z_slow/";

/// The slow tests, those that sleep and the rest, each for a machine of their own.
pub fn suites(programs: &Programs, filter: &Filter, report: &Report) -> Result<Vec<Suite>> {
    if filter.within(PART).is_none() {
        return Ok(Vec::new());
    }
    install(programs)?;
    let known_failures = parse_list(&fs::read_to_string(programs::source(PART).join(LIST))?)?;
    let promise = format!("{PART}/at_least_300_tests_must_pass");
    if filter.selects(&promise) {
        report.record(&promise, check_list(&known_failures, &programs.list(DRIVER)?));
    }
    // The tests leave files in the suite's folders, so there is no leak check.
    let whole = Suite {
        prefix: PART.into(),
        program: DRIVER,
        files: &[DRIVER, FOLDER],
        machine: Some(""),
        known_failures,
        ..Suite::default()
    };
    let whole = whole.select(programs, filter)?;
    let (slow, rest): (_, Vec<String>) = whole.tests.iter().cloned().partition(|test| test.starts_with(SLOW));
    let (timed, quick) = rest.into_iter().partition(|test| sleeps(programs, test));
    let rest = Suite { runner_flags: "--no-leak-check --timeout 40", ..whole.clone() };
    Ok(vec![
        Suite { tests: slow, runner_flags: "--no-leak-check --timeout 800", ..whole },
        Suite { tests: quick, ..rest.clone() },
        // These order their processes by naps as short as 0.1 s. On the host's clock, a busy host reorders them.
        Suite { tests: timed, machine: Some("--icount"), ..rest },
    ])
}

fn sleeps(programs: &Programs, test: &str) -> bool {
    fs::read(programs.path(FOLDER).join(test))
        .is_ok_and(|script| String::from_utf8_lossy(&script).contains("sleep "))
}

/// Puts the driver and the suite among the programs, with what the suite's run-all would add.
fn install(programs: &Programs) -> Result<()> {
    let (toolchain, folder) = (&programs.system.toolchain, programs.path(FOLDER));
    fs::copy(programs::source(PART).join(DRIVER), programs.path(DRIVER))?;
    let source = toolchain.port_source("busybox")?.join("shell").join(FOLDER);
    process::output(Command::new("cp").arg("-R").arg(source).arg(&folder))?;
    fs::copy(toolchain.port("busybox")?.join("config"), folder.join(".config"))?;
    symlink("/bin/busybox", folder.join("ash"))?;
    for helper in ["printenv", "recho", "zecho"] {
        let source = format!("{helper}.c");
        process::output(toolchain.cc()?.current_dir(&folder).args([
            "-std=gnu89",
            "-O2",
            "-o",
            helper,
            &source,
        ]))?;
    }
    Ok(())
}

fn parse_list(text: &str) -> Result<BTreeMap<String, String>> {
    let entries = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let parse = |line: &str| {
        let (name, reason) = line
            .split_once(char::is_whitespace)
            .with_context(|| format!("{LIST} gives no reason for {line}"))?;
        Ok((name.into(), reason.trim().into()))
    };
    entries.map(parse).collect()
}

fn check_list(known_failures: &BTreeMap<String, String>, all: &[String]) -> Result<()> {
    for name in known_failures.keys() {
        ensure!(all.contains(name), "{LIST} names {name}, which the suite does not have");
    }
    ensure!(
        all.len() - known_failures.len() >= 300,
        "{LIST} excuses {} of {} tests",
        known_failures.len(),
        all.len()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_failure_needs_a_reason() {
        assert_eq!(parse_list("# comment\n\na/b.tests   needs /proc\n").unwrap()["a/b.tests"], "needs /proc");
        assert!(parse_list("a/b.tests \n").is_err());
    }

    #[test]
    fn the_list_may_name_only_real_tests_and_must_leave_300() {
        let all: Vec<_> = (0..301).map(|number| number.to_string()).collect();
        let accepts = |list| check_list(&parse_list(list).unwrap(), &all).is_ok();
        assert_eq!([accepts("0 why"), accepts("0 why\n1 why"), accepts("other why")], [true, false, false]);
    }
}
