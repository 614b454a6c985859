//! The `host` part: `cargo test` for the host's packages, and for the guest's, whose programs run on Linux too.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result};

use super::filter::Filter;
use super::report::{self, Report};
use crate::build::Toolchain;
use crate::build::workspace::{Target, Workspace};
use crate::host::process;

pub fn run(filter: &Filter, report: &Report) -> Result<()> {
    let Some(text) = filter.within("host") else { return Ok(()) };
    let (toolchain, mut workspace) = (Toolchain::new()?, Workspace::load()?);
    workspace.packages.retain(|package| !package.is_for_tests());
    for target in [Target::Host, Target::Guest] {
        let mut cargo = toolchain.cargo(target, "test")?;
        if target == Target::Guest {
            // rustdoc does not get the flags that find the guest's libraries, so it cannot run examples.
            cargo.arg("--tests");
        }
        cargo.args(workspace.selection(target)).args(["--no-fail-fast", "--", "--color=never", text]);
        let mut cargo =
            process::spawn_tied(cargo.stdin(Stdio::null()).stdout(Stdio::piped()), libc::SIGTERM)?;
        let (mut passed, mut failed) = (0, Vec::new());
        for line in BufReader::new(cargo.stdout.take().context("cargo has no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            report::say(&line);
            passed += passed_in(&line).unwrap_or(0);
            failed.extend(failure_in(&line).map(|name| format!("host/{name}")));
        }
        let status = cargo.wait()?;
        if !status.success() && failed.is_empty() {
            report.fail(&format!("cargo test of the {} packages", target.name()), &status.to_string());
        }
        report.count(passed, failed);
    }
    Ok(())
}

fn passed_in(line: &str) -> Option<usize> {
    line.strip_prefix("test result: ")?.split(' ').nth(1)?.parse().ok()
}

fn failure_in(line: &str) -> Option<&str> {
    line.strip_prefix("test ")?.strip_suffix(" ... FAILED")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cargos_counts_and_failures_are_recognised() {
        let summary = "test result: FAILED. 12 passed; 1 failed; 0 ignored";
        assert_eq!((passed_in(summary), failure_in(summary)), (Some(12), None));
        assert_eq!(failure_in("test image::packs ... FAILED"), Some("image::packs"));
        assert_eq!(failure_in("test image::packs ... ok"), None);
    }
}
