//! A store image of a test's own, and the ways to use it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::invocation::{Finished, finish, xtask, xtask_run};

/// Small, because the kernel reads all of a blank image before it formats it.
const SIZE: &str = "16M";

/// The least that a disk can have.
const DISK_SIZE: &str = "64M";

pub struct Drive {
    folder: TempDir,
    is_disk: bool,
}

impl Drive {
    /// The image itself is made by the first run.
    pub fn new() -> Result<Self> {
        Ok(Self { folder: tempfile::tempdir()?, is_disk: false })
    }

    /// The same file, for `--disk`.
    pub fn into_disk(self) -> Self {
        Self { is_disk: true, ..self }
    }

    pub fn holding(bytes: &[u8]) -> Result<Self> {
        let drive = Self::new()?;
        fs::write(drive.path(), bytes)?;
        Ok(drive)
    }

    /// The name has what is special to QEMU's options and to a shell.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("it's, an.nvm")
    }

    /// Leaves the image behind, for a look at what went wrong.
    pub fn keep(self) -> PathBuf {
        let path = self.path();
        let _ = self.folder.keep();
        path
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        fs::read(self.path()).context("cannot read the image")
    }

    /// `cargo xtask run FLAGS` on this image.
    pub fn run(&self, flags: &str) -> Command {
        let mut command = xtask_run(flags);
        command.arg(if self.is_disk { "--disk" } else { "--nvm" }).arg(self.path());
        if !self.path().exists() {
            command.args(if self.is_disk { ["--disk-size", DISK_SIZE] } else { ["--nvm-size", SIZE] });
        }
        command
    }

    pub fn exec(&self, flags: &str, script: &str) -> Result<Finished> {
        finish(self.run(flags).args(["--exec", script]), b"")
    }

    pub fn twzimg(&self, command: &str, arguments: &[&str]) -> Result<Finished> {
        finish(xtask().args(["twzimg", command]).arg(self.path()).args(arguments), b"")
    }

    /// `twzimg check` finds nothing wrong.
    pub fn check(&self) -> Result<()> {
        self.twzimg("check", &[])?.exits(0).map(drop)
    }
}
