//! `cargo xtask test`: every test, on the host and in the guest.

use std::process::ExitCode;

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<ExitCode> {
    bail!("there are no tests")
}
