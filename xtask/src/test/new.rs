//! The `new` part: what `cargo xtask new` makes builds and runs as it is.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::drive::Drive;
use super::invocation::{finish, xtask};
use super::{Check, checks};
use crate::build::workspace::{self, Workspace};
use crate::host::{self, process, tools};

const TWO_RUNS: [&str; 2] = ["run 1: total 12\n  12\n", "run 2: total 42\n  30\n  12\n"];

pub(super) fn checks() -> Vec<Check> {
    checks!("new":
        a_program_outside_the_checkout_keeps_its_data_across_a_reboot,
        a_program_inside_the_checkout_runs_on_linux_with_libtwz_from_git,
    )
}

fn make(parent: &Path, name: &str) -> Result<PathBuf> {
    finish(xtask().args(["new", name]).current_dir(parent), b"")?.exits(0)?;
    Ok(parent.join(name))
}

/// cargo in `package`. It builds in the checkout's target folder, where most dependencies are compiled already.
fn cargo(package: &Path) -> Result<Command> {
    let mut cargo = workspace::cargo();
    cargo.current_dir(package).env("CARGO_TARGET_DIR", Workspace::load()?.target_folder);
    Ok(cargo)
}

fn a_program_outside_the_checkout_keeps_its_data_across_a_reboot() -> Result<()> {
    let (parent, drive) = (tempfile::Builder::new().prefix("my work").tempdir()?, Drive::new()?);
    // BusyBox has a program of this name too.
    let package = make(parent.path(), "sum")?;
    for (number, expected) in ["12", "30"].into_iter().zip(TWO_RUNS) {
        let mut cargo = cargo(&package)?;
        cargo.args(["licorice", "--timeout", "120", "--nvm-size", "16M", "--nvm"]).arg(drive.path());
        let run = finish(cargo.args(["--exec", &format!("sum {number}")]), b"")?;
        run.exits(0)?.prints(expected)?.expect(!run.errors().contains("warning"), "no warning")?;
    }
    drive.check()
}

fn a_program_inside_the_checkout_runs_on_linux_with_libtwz_from_git() -> Result<()> {
    let target = Workspace::load()?.target_folder;
    let parent = tempfile::Builder::new().prefix("new-").tempdir_in(&target)?;
    let package = make(parent.path(), "from-git")?;
    let repository = serde_json::Value::from(format!("file://{}", snapshot(&target)?.display()));
    let manifest = fs::read_to_string(package.join("Cargo.toml"))?;
    let by_path =
        manifest.lines().find(|line| line.starts_with("libtwz = ")).context("libtwz is not named")?;
    fs::write(
        package.join("Cargo.toml"),
        manifest.replace(by_path, &format!("libtwz = {{ git = {repository} }}")),
    )?;
    for (number, expected) in ["12", "30"].into_iter().zip(TWO_RUNS) {
        let mut cargo = cargo(&package)?;
        cargo.args(["run", "--quiet", number]).env("LICORICE_OBJECTS", parent.path().join("objects"));
        finish(&mut cargo, b"")?.exits(0)?.prints(expected)?;
    }
    Ok(())
}

/// A repository with the checkout's files as they are now, committed or not. The same files give the same commit
/// in the same place, so cargo's cache does not grow with each run.
fn snapshot(target: &Path) -> Result<PathBuf> {
    let repository = target.join("snapshot.git");
    if repository.exists() {
        fs::remove_dir_all(&repository)?;
    }
    for command in ["init --quiet", "add --all", "commit --quiet --message=snapshot"] {
        let mut git = Command::new(tools::GIT.path()?);
        git.env_clear()
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_DIR", &repository)
            .env("GIT_WORK_TREE", host::checkout());
        for role in ["AUTHOR", "COMMITTER"] {
            let fields = [("NAME", "test"), ("EMAIL", "test@invalid"), ("DATE", "2000-01-01T00:00:00Z")];
            git.envs(fields.map(|(field, value)| (format!("GIT_{role}_{field}"), value)));
        }
        process::output(git.current_dir(host::checkout()).args(command.split(' ')))?;
    }
    Ok(repository)
}
