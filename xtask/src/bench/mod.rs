//! `cargo xtask bench`. docs/benchmarks.md has the figures and their method.

mod boot;
mod pointers;
mod table;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::Value;

const RUNS: usize = 9;

#[derive(clap::Args)]
pub struct Args {
    /// Only this suite
    suite: Option<Suite>,
    /// Also write every sample to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    /// A warm run from start to end, and the guest's time to its first command
    Boot,
    /// Pointers, transactions and allocation on this host, beside raw pointers and PMDK
    Pointers,
}

pub fn run(args: &Args) -> Result<()> {
    let mut samples: Vec<Value> = Vec::new();
    for suite in args.suite.as_ref().map_or(Suite::value_variants(), std::slice::from_ref) {
        let tables = match suite {
            Suite::Boot => vec![boot::run()?],
            Suite::Pointers => pointers::run()?,
        };
        for table in tables {
            println!("{table}");
            samples.extend(table.to_json());
        }
    }
    let Some(path) = &args.json else { return Ok(()) };
    let text = format!("{:#}\n", Value::Array(samples));
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
