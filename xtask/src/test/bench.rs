//! The `bench` part: the benchmarks run, and report every side. No time is judged.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::invocation::{finish, xtask};
use super::{Check, checks, is_long};
use crate::host::process;

pub(super) fn checks() -> Vec<Check> {
    let mut all = checks!("bench": shadowing_and_xor_save_writes, a_missing_peer_kernel_is_refused, the_counter_finds_known_misses_in_the_right_tier);
    if is_long() {
        all.extend(
            checks!("bench": every_structure_is_timed_beside_its_peers, the_system_is_measured_beside_linux, the_system_on_a_disk_is_too, the_system_switches_spaces_too, policies_and_advice_are_counted),
        );
    }
    all
}

/// What `cargo xtask bench` has written.
struct Results {
    cells: Vec<Value>,
    charts: TempDir,
}

impl Results {
    fn of(flags: &str) -> Result<Self> {
        let (charts, mut command) = (tempfile::tempdir()?, xtask());
        let json = charts.path().join("samples.json");
        command
            .arg("bench")
            .args(flags.split(' '))
            .arg("--json")
            .arg(&json)
            .arg("--charts")
            .arg(charts.path());
        process::output(&mut command)?;
        Ok(Self { cells: serde_json::from_slice(&fs::read(json)?)?, charts })
    }

    /// The first sample of a cell, which must be above zero.
    fn figure(&self, unit: &str, row: &str, column: &str) -> Result<f64> {
        let is_it = |cell: &&Value| cell["unit"] == unit && cell["row"] == row && cell["column"] == column;
        let sample = self.cells.iter().find(is_it).and_then(|cell| cell["samples"][0].as_f64());
        sample.filter(|&sample| sample > 0.0).with_context(|| format!("{column} has no {unit} for {row}"))
    }

    fn has(&self, unit: &str, row: &str, columns: &[&str]) -> Result<()> {
        columns.iter().try_for_each(|column| self.figure(unit, row, column).map(drop))
    }
}

/// These are counts of seeded work in the simulator.
fn shadowing_and_xor_save_writes() -> Result<()> {
    let results = Results::of("structures --structures shadow,flips")?;
    results.has("percent fewer", "than undo", &["ours", "the paper's"])?;
    results.has("percent fewer", "than redo", &["ours", "the paper's"])?;
    results.has("plain over XOR", "table", &["data", "the paper's"])?;
    for row in ["list", "tree, keys in order", "tree, keys at random"] {
        let saving = results.figure("plain over XOR", row, "data")?;
        ensure!(saving > 1.0, "{row}: the plain layout flips {saving} times the bits of XOR");
    }
    Ok(())
}

fn a_missing_peer_kernel_is_refused() -> Result<()> {
    let run = finish(xtask().args(["bench", "system", "--peer-kernel", "no-such-kernel"]), b"")?;
    run.exits(1)?.expect(run.errors().contains("no-such-kernel is not a file"), "a refusal").map(drop)
}

fn every_structure_is_timed_beside_its_peers() -> Result<()> {
    let results = Results::of("structures --structures pointers,btree,sqlite --runs 1")?;
    for row in ["tree lookup", "twzkv insert"] {
        results.has("nanoseconds", row, &["invariant", "in four objects", "offsets", "PMDK"])?;
    }
    results.has("nanoseconds", "durable insert", &["sorted", "unsorted", "log", "PMDK", "LMDB"])?;
    for row in ["YCSB A", "YCSB F", "median"] {
        results.has("microseconds", row, &["objects", "file, WAL", "file, rollback"])?;
    }
    Ok(())
}

/// It downloads Debian's kernel.
fn the_system_is_measured_beside_linux() -> Result<()> {
    let results = Results::of("system --parts instructions,time --rows /home --runs 2")?;
    let row = "create, write, fsync, unlink in /home";
    for unit in ["instructions", "microseconds"] {
        results.has(unit, row, &["Linux", "npt", "composed"])?;
    }
    results.has("events", row, &["npt entries", "npt faults", "npt exits", "composed entries"])?;
    for name in ["system-instructions.svg", "system-time.svg"] {
        ensure!(fs::read_to_string(results.charts.path().join(name))?.contains(row), "{name} lacks the row");
    }
    Ok(())
}

fn the_system_on_a_disk_is_too() -> Result<()> {
    let results = Results::of("disk --rows random --runs 2")?;
    results.has("microseconds", "cold random read, 4 KiB", &["Linux", "npt", "composed"])
}

fn the_system_switches_spaces_too() -> Result<()> {
    let results = Results::of("spaces --rows 16 --runs 1")?;
    results.has("instructions", "GUPS, 16 updates, switching", &["npt", "composed"])?;
    results.has("microseconds", "GUPS, 16 updates, remapping", &["Linux", "npt", "composed"])
}

/// The program goes eleven times through 131,072 lines, which is eight times the cache.
fn the_counter_finds_known_misses_in_the_right_tier() -> Result<()> {
    let results = Results::of("tiers --workloads sweep")?;
    for (row, column) in [("all slow", "slow"), ("all fast", "fast")] {
        let share = results.figure("thousand misses", row, column)? / (11.0 * 131.072);
        ensure!((0.99..1.02).contains(&share), "{row}: {share} times the misses");
    }
    Ok(())
}

fn policies_and_advice_are_counted() -> Result<()> {
    let results = Results::of("tiers --workloads nibble,stencil")?;
    for row in ["all slow", "migration only", "KLOC"] {
        results.has("modelled ms", row, &["nibble"])?;
    }
    results.has("percent", "100%", &["stencil"])
}
