//! Licorice beside Linux in the same QEMU. docs/system-benchmarks.md has the method.

mod compare;
mod disk;
mod growth;
mod linux;
mod ratio;
mod runner;
mod spaces;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

use self::runner::Runner;
use super::Findings;
use crate::machine::options::parse_kernel_word;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Options for system, disk and spaces")]
pub struct Args {
    /// Only these parts of system
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    parts: Vec<Part>,
    /// Only the rows that have TEXT in their names
    #[arg(long, value_name = "TEXT")]
    rows: Option<String>,
    /// A Linux kernel in place of Debian's package. It must have ext4, DAX, NFIT, pmem, NVMe and devtmpfs built in
    #[arg(long, value_name = "FILE")]
    peer_kernel: Option<PathBuf>,
    /// Add a word to Linux's command line, such as mitigations=off (repeatable)
    #[arg(long, value_name = "ARG", value_parser = parse_kernel_word)]
    peer_arg: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Instructions, entries to the kernel, faults and exits for each operation
    Instructions,
    /// Wall-clock time, in paired runs
    Time,
    /// The cost of each item at ten times the usual size
    Scale,
    /// What a second CPU gains, and what an idle guest costs its host
    Cpus,
}

pub fn run_on_disk(args: &Args, runs: Option<u8>) -> Result<Findings> {
    disk::time(&Runner::build(args)?, runs.map_or(7, usize::from))
}

pub fn run_on_spaces(args: &Args, runs: Option<u8>) -> Result<Findings> {
    spaces::measure(&Runner::build(args)?, runs.map_or(5, usize::from))
}

pub fn run(
    args: &Args,
    runs: Option<u8>,
    publish: &mut impl FnMut(&str, Findings) -> Result<()>,
) -> Result<()> {
    let (runner, runs) = (Runner::build(args)?, runs.map_or(15, usize::from));
    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        let findings = match part {
            Part::Instructions => compare::instructions(&runner),
            Part::Time => compare::time(&runner, runs),
            Part::Scale => growth::scale(&runner),
            Part::Cpus => growth::cpus(&runner, runs),
        }?;
        publish(&format!("system-{}", crate::machine::options::word(*part)), findings)?;
    }
    Ok(())
}
