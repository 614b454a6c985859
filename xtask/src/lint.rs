//! `cargo xtask lint`: rustfmt, and clippy with warnings denied, for each package on its own target.

use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};

use crate::build::Toolchain;
use crate::build::workspace::{self, Target, Workspace};
use crate::host::{self, process};

#[derive(clap::Args)]
pub struct Args {
    /// Check only these packages
    #[arg(value_name = "PACKAGE")]
    packages: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut workspace = Workspace::load()?;
    workspace.narrow(&args.packages)?;
    let toolchain = Toolchain::new()?;
    let mut failed = Vec::new();

    let everything = Target::ALL.into_iter().flat_map(|target| workspace.selection(target));
    if !passes(workspace::cargo().args(["fmt", "--check"]).args(everything))? {
        failed.push("rustfmt (`cargo fmt --all` mends that)".to_owned());
    }

    thread::scope(|scope| {
        // On a fresh machine the toolchains take minutes, so they are set up side by side.
        let targets = Target::ALL.into_iter().filter(|target| workspace.on(*target).next().is_some());
        let toolchain = &toolchain;
        let prepared: Vec<_> =
            targets.map(|target| (target, scope.spawn(move || toolchain.cargo(target, "clippy")))).collect();
        for (target, clippy) in prepared {
            let mut clippy = host::join(clippy)?;
            clippy.args(workspace.selection(target)).arg("--keep-going");
            // The bare target has no test harness. Its packages keep their testable logic in host libraries.
            if target != Target::Bare {
                clippy.arg("--all-targets");
            }
            if !passes(clippy.args(["--", "--deny=warnings"]))? {
                failed.push(format!("clippy on the {} packages", target.name()));
            }
        }
        ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
        Ok(())
    })
}

fn passes(command: &mut Command) -> Result<bool> {
    Ok(process::spawn_tied(command, libc::SIGTERM)?.wait()?.success())
}
