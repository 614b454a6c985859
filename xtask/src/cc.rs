//! `cargo xtask cc`: the C compiler for Licorice.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};

use crate::build::Toolchain;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// gcc's arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Becomes the compiler, so it returns only with an error.
pub fn run(args: &Args) -> Result<()> {
    Err(Toolchain::new()?.cc()?.args(&args.arguments).exec()).context("cannot start the C compiler")
}
