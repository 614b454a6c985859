//! `cargo xtask bench`: measures what a user waits for. docs/benchmarks.md has the figures and their method.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::host::progress::Step;
use crate::host::{self, process};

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
}

struct Row {
    name: String,
    /// Sorted, in milliseconds.
    samples: Vec<f64>,
}

pub fn run(args: &Args) -> Result<()> {
    let suites = args.suite.as_ref().map_or(Suite::value_variants(), std::slice::from_ref);
    let mut rows = Vec::new();
    for suite in suites {
        rows.extend(match suite {
            Suite::Boot => boot()?,
        });
    }
    println!("{:<56} {:>8} {:>8} {:>8}", format!("milliseconds, {RUNS} runs"), "median", "least", "most");
    for Row { name, samples } in &rows {
        println!("{name:<56} {:>8.0} {:>8.0} {:>8.0}", samples[RUNS / 2], samples[0], samples[RUNS - 1]);
    }
    let Some(path) = &args.json else { return Ok(()) };
    let rows: Value =
        rows.iter().map(|row| json!({ "name": row.name, "milliseconds": row.samples })).collect();
    fs::write(path, format!("{rows:#}\n")).with_context(|| format!("cannot write {}", path.display()))
}

fn measure(name: String, mut sample: impl FnMut() -> Result<f64>) -> Result<Row> {
    let step = Step::start(&format!("measuring {name}"));
    let mut samples = (0..RUNS).map(|_| sample()).collect::<Result<Vec<f64>>>()?;
    step.finish();
    samples.sort_by(f64::total_cmp);
    Ok(Row { name, samples })
}

/// Runs a command in the guest as a user would, cargo's own start included, and returns its output.
fn exec(translation: &str, script: &str) -> Result<String> {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(host::checkout()).stdin(Stdio::null());
    cargo.args(["xtask", "run", "--nvm", "none", "--timeout", "60", "--translation", translation]);
    process::output(cargo.args(["--exec", script]))
}

fn boot() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for translation in ["npt", "composed"] {
        // The first run builds whatever is out of date.
        exec(translation, "true")?;
        rows.push(measure(format!("{translation}: a warm `run --exec true`, in all"), || {
            let start = Instant::now();
            exec(translation, "true").map(|_| start.elapsed().as_secs_f64() * 1000.0)
        })?);
        rows.push(measure(format!("{translation}: kernel's start to the shell's first command"), || {
            let info = exec(translation, "twz info")?;
            let uptime = info.lines().find_map(|line| line.strip_prefix("uptime_ms: "));
            Ok(uptime.context("`twz info` gave no uptime")?.parse()?)
        })?);
    }
    Ok(rows)
}
