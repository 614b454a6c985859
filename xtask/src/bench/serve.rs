//! `nibble serve` beside redis-server, on the host and under the same redis-benchmark.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::native;
use super::table::{Table, Target};
use crate::host::process;
use crate::host::progress::Step;
use crate::host::redis::{self, Server};

const RUNS: u8 = 5;
const OURS: &str = "Nibble";
const PEER: &str = "Redis";
const SIZE: &str = "1G";
/// Each request has a key at random from so many, and all of them are there beforehand.
const KEYS: u32 = 100_000;
const VALUE_BYTES: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Keeping {
    /// No persistence on either side.
    Volatile,
    /// Each write is synced before its reply, to a file in memory.
    Tmpfs,
    /// The same, on the disk that holds cargo's `target` folder.
    Disk,
}

/// A command, how many requests a client sends at once, and how many thousands there are in all.
type Load = (&'static str, u32, u32);

const PLAN: [(&str, Keeping, &[Load]); 3] = [
    (
        "volatile",
        Keeping::Volatile,
        &[
            ("GET", 1, 100),
            ("SET", 1, 100),
            ("GET", 16, 1000),
            ("SET", 16, 1000),
            ("INCR", 16, 1000),
            ("GET", 128, 2000),
            ("SET", 128, 2000),
        ],
    ),
    ("tmpfs", Keeping::Tmpfs, &[("SET", 16, 1000), ("INCR", 16, 500), ("SET", 128, 1000)]),
    ("disk", Keeping::Disk, &[("SET", 16, 100), ("INCR", 16, 100), ("SET", 128, 500)]),
];

pub fn run(runs: Option<u8>) -> Result<Vec<Table>> {
    native::build("nibble-command")?;
    let (nibble, runs) = (native::program("nibble")?, runs.unwrap_or(RUNS));
    let title = format!("redis-benchmark with 50 clients, {KEYS} keys and values of {VALUE_BYTES} B");
    let mut rates = Table::new("thousand requests a second").titled(title);
    let mut costs = Table::new("thousand requests a CPU second").titled("The same, by the server's CPU time");
    for run in 1..=runs {
        let step = Step::start(&format!("measuring the servers, run {run} of {runs}"));
        for (medium, keeping, loads) in PLAN {
            for side in [OURS, PEER] {
                let parent =
                    if keeping == Keeping::Disk { nibble.with_file_name("") } else { "/dev/shm".into() };
                let folder = tempfile::tempdir_in(parent)?;
                let server = match side {
                    OURS => start_nibble(&nibble, keeping, folder.path())?,
                    _ => start_redis(keeping, folder.path())?,
                };
                fill(&server, folder.path())?;
                for &(command, depth, thousands) in loads {
                    let row = format!("{medium}, {command}, pipeline of {depth}");
                    let before = server.cpu_seconds()?;
                    rates.add(&row, side, measure(&server, (command, depth, thousands))? / 1000.0);
                    costs.add(&row, side, f64::from(thousands) / (server.cpu_seconds()? - before));
                }
            }
        }
        step.finish();
    }
    let mut targets = Table::new("ratio").titled("Nibble over Redis");
    for row in rates.rows() {
        let ratio = rates.ratio(row, &[OURS], &[PEER])?;
        if row.ends_with("pipeline of 1") {
            targets.add(row, "a second", ratio);
        } else {
            targets.judge(row, "a second", ratio, Target::AtLeast(1.5));
        }
        targets.add(row, "a CPU second", costs.ratio(row, &[OURS], &[PEER])?);
    }
    Ok(vec![rates, costs, targets])
}

fn start_nibble(program: &Path, keeping: Keeping, folder: &Path) -> Result<Server> {
    let nibble = || {
        let mut command = std::process::Command::new(program);
        command.current_dir(folder).env("LICORICE_OBJECTS", folder.join("objects")).env("LICORICE_PMEM", "0");
        command
    };
    if keeping == Keeping::Volatile {
        return Server::nibble(nibble().args(["serve", "--size", SIZE]));
    }
    process::output(nibble().args(["create", "store", "--size", SIZE]))?;
    Server::nibble(nibble().args(["serve", "store"]))
}

/// It is spared snapshots, and rewriting its log.
fn start_redis(keeping: Keeping, folder: &Path) -> Result<Server> {
    let logs = if keeping == Keeping::Volatile { "no" } else { "yes" };
    let options = ["--save", "", "--appendonly", logs, "--appendfsync", "always"];
    Server::redis(folder, &[&options[..], &["--auto-aof-rewrite-percentage", "0"]].concat())
}

/// Gives a value to each key that redis-benchmark's `GET` and `SET` will use.
fn fill(server: &Server, folder: &Path) -> Result<()> {
    let (file, value) = (folder.join("requests"), "x".repeat(VALUE_BYTES));
    fs::write(&file, (0..KEYS).map(|key| format!("SET key:{key:012} {value}\r\n")).collect::<String>())?;
    let output = redis::cli(server.port)?.arg("--pipe").stdin(fs::File::open(file)?).output()?;
    anyhow::ensure!(output.status.success(), "cannot fill the store: {output:?}");
    Ok(())
}

/// Requests a second. redis-benchmark fails at the first reply that is an error.
fn measure(server: &Server, (command, depth, thousands): Load) -> Result<f64> {
    let flags = format!("--csv -t {command} -P {depth} -n {thousands}000 -r {KEYS} -d {VALUE_BYTES}");
    let report = process::output(redis::benchmark(server.port)?.args(flags.split(' ')))?;
    let rate = report.lines().nth(1).and_then(|line| line.split('"').nth(3)?.parse().ok());
    rate.with_context(|| format!("redis-benchmark printed {report:?}"))
}
