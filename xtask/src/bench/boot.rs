//! What a user waits for when the machine starts.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};

use super::RUNS;
use super::table::Table;
use crate::host::progress::Step;
use crate::host::{self, process};

pub fn run() -> Result<Table> {
    let mut table = Table::new("milliseconds");
    let folder = tempfile::tempdir()?;
    // Runs a command in the guest as a user would, cargo's own start included, and returns its output.
    let exec = |translation: &str, script: &str| {
        let mut cargo = Command::new("cargo");
        cargo.current_dir(host::checkout()).stdin(Stdio::null());
        cargo.args(["xtask", "run", "--timeout", "60", "--translation", translation, "--exec", script]);
        process::output(cargo.arg("--nvm").arg(folder.path().join("store")))
    };
    for translation in ["npt", "composed"] {
        let step = Step::start(&format!("measuring boots under {translation}"));
        // The first run builds whatever is out of date, and formats the store.
        exec(translation, "true")?;
        for _ in 0..RUNS {
            let start = Instant::now();
            exec(translation, "true")?;
            table.add(
                "a warm `run --exec true`, in all",
                translation,
                start.elapsed().as_secs_f64() * 1000.0,
            );
            let info = exec(translation, "twz info")?;
            let uptime = info.lines().find_map(|line| line.strip_prefix("uptime_ms: "));
            let uptime: f64 = uptime.context("`twz info` gave no uptime")?.parse()?;
            table.add("kernel's start to the shell's first command", translation, uptime);
        }
        step.finish();
    }
    Ok(table)
}
