//! `cargo xtask twzimg`: builds the image tool, and runs it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};

use crate::build::workspace;
use crate::host;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// twzimg's arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Becomes the tool, so it returns only with an error.
pub fn run(args: &Args) -> Result<()> {
    let mut cargo = workspace::cargo();
    // The arguments' paths are relative to where the user is.
    cargo.current_dir(".").args(["run", "--quiet", "--package=twzimg", "--manifest-path"]);
    cargo.arg(host::checkout().join("Cargo.toml")).arg("--").args(&args.arguments);
    Err(cargo.exec()).context("cannot start cargo")
}
