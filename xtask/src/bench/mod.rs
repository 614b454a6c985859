//! `cargo xtask bench`. docs/benchmarks.md has the figures and their method.

mod boot;
mod chart;
mod native;
mod nibble;
mod pointers;
mod serve;
mod structures;
mod system;
mod table;
mod tiers;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::Value;

use self::chart::Chart;
use self::table::Table;

const RUNS: usize = 9;

#[derive(clap::Args)]
pub struct Args {
    /// Only this suite
    suite: Option<Suite>,
    /// Also write every sample to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// How often each figure of nibble, serve, structures, system, disk or spaces is measured [default: 3, 5, 5, 15, 7 and 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    runs: Option<u8>,
    /// Also draw the figures of nibble and system, as SVG files in this folder
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,
    #[command(flatten)]
    nibble: nibble::Args,
    #[command(flatten)]
    structures: structures::Args,
    #[command(flatten)]
    system: system::Args,
    #[command(flatten)]
    tiers: tiers::Args,
}

/// What a part of a suite has found.
struct Findings {
    tables: Vec<Table>,
    chart: Option<Chart>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    /// A warm run from start to end, and the guest's time to its first command
    Boot,
    /// Pointers, transactions and allocation on this host, beside raw pointers and PMDK
    Pointers,
    /// The key-value store, beside concurrent hash maps, allocators and LMDB
    Nibble,
    /// `nibble serve` on this host, beside redis-server
    Serve,
    /// Trees, twzkv, SQLite on objects, shadow sub-paging and bit flips, beside their papers and peers
    Structures,
    /// Calls, processes, files and whole programs, beside Linux in the same QEMU
    System,
    /// Reads and fsync on an NVMe drive, beside Linux with ext4 in the same QEMU
    Disk,
    /// Switching address spaces, and GUPS three ways, beside Linux in the same QEMU
    Spaces,
    /// Policies for tiers of memory, and the advisor, by a counter of cache misses
    Tiers,
}

pub fn run(args: &Args) -> Result<()> {
    let mut samples: Vec<Value> = Vec::new();
    if let Some(folder) = &args.charts {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    // The file is written each time, so that a later failure loses nothing.
    let mut publish = |name: &str, Findings { tables, chart }: Findings| {
        if let Some((folder, chart)) = args.charts.as_ref().zip(chart) {
            let path = folder.join(format!("{name}.svg"));
            fs::write(&path, chart.to_svg()).with_context(|| format!("cannot write {}", path.display()))?;
        }
        for table in tables {
            println!("{table}");
            samples.extend(table.to_json());
        }
        let Some(path) = &args.json else { return Ok(()) };
        let text = format!("{:#}\n", Value::Array(samples.clone()));
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    };
    for suite in args.suite.as_ref().map_or(Suite::value_variants(), std::slice::from_ref) {
        match suite {
            Suite::Boot => publish("boot", Findings { tables: vec![boot::run()?], chart: None })?,
            Suite::Pointers => publish("pointers", Findings { tables: pointers::run()?, chart: None })?,
            Suite::Nibble => nibble::run(&args.nibble, args.runs, &mut publish)?,
            Suite::Serve => publish("serve", Findings { tables: serve::run(args.runs)?, chart: None })?,
            Suite::Structures => structures::run(&args.structures, args.runs, &mut publish)?,
            Suite::System => system::run(&args.system, args.runs, &mut publish)?,
            Suite::Disk => publish("disk", system::run_on_disk(&args.system, args.runs)?)?,
            Suite::Spaces => publish("spaces", system::run_on_spaces(&args.system, args.runs)?)?,
            Suite::Tiers => tiers::run(&args.tiers, &mut publish)?,
        }
    }
    Ok(())
}
