//! The compilers for each target, set up on first use.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::recipe::{Libc, Recipe};
use super::sysroot::{Library, Rustc};
use super::workspace::{self, Target};
use crate::host::cache::Cache;
use crate::host::tools;

/// Every method may be called from several threads, and by several xtasks, at once.
pub struct Toolchain {
    cache: Cache,
    rustc: Rustc,
}

impl Toolchain {
    pub fn new() -> Result<Self> {
        tools::require(tools::BUILD)?;
        Ok(Self { cache: Cache::open()?, rustc: Rustc::find()? })
    }

    pub fn libc(&self) -> Result<Libc> {
        Libc::build(&self.cache)
    }

    /// The C compiler for Licorice. It takes gcc's arguments, and its programs run on Linux too.
    pub fn cc(&self) -> Result<Command> {
        Ok(Command::new(self.libc()?.compiler()))
    }

    /// What the port's recipe built. The guest's files are in `root`; busybox adds its `.config` as `config`.
    pub fn port(&self, name: &str) -> Result<PathBuf> {
        Recipe::port(name)?.build(&self.cache, Some(&self.libc()?))
    }

    /// The port's patched source, which is shared and must not be changed.
    pub fn port_source(&self, name: &str) -> Result<PathBuf> {
        Recipe::port(name)?.unpacked(&self.cache)
    }

    /// `cargo SUBCOMMAND`, set up for `target`. The caller selects the packages.
    pub fn cargo(&self, target: Target, subcommand: &str) -> Result<Command> {
        let mut cargo = workspace::cargo();
        cargo.arg(subcommand);
        if target == Target::Host {
            return Ok(cargo);
        }
        let library = self.rustc.library(&self.cache, target)?;
        let mut flags = Vec::new();
        if let Library::Private(sysroot) = &library {
            flags.push(format!("--sysroot={}", sysroot.display()));
        }
        if target == Target::Bare {
            flags.push("-Cforce-frame-pointers=yes".into());
        } else {
            // These paths hold musl's key, so a change to the patch makes cargo link again.
            let libc = self.libc()?;
            flags.push(format!("-Clinker={}", libc.compiler().display()));
            flags.push(format!("-Lnative={}", self.rustc.unwinder(&self.cache, &library, &libc)?.display()));
            flags.extend(["-Clink-self-contained=no".into(), "-Crelocation-model=static".into()]);
        }
        cargo.args(["--release", "--target", target.triple()]);
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        Ok(cargo)
    }
}
