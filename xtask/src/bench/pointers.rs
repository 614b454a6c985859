//! Runs tools/bench-pointers and its PMDK twin in turn, on the host.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::RUNS;
use super::table::Table;
use crate::build::workspace::{self, Workspace};
use crate::host::progress::Step;
use crate::host::{self, process, tools};

const PACKAGE: &str = "bench-pointers";
/// Files here are plain memory, as they are on persistent memory.
const MEMORY: &str = "/dev/shm";

pub fn run() -> Result<Vec<Table>> {
    tools::require(&[tools::PMDK])?;
    let programs = Workspace::load()?.target_folder.join("release");
    let (ours, peer) = (programs.join(PACKAGE), programs.join("bench-pmdk"));
    let step = Step::start("building the benchmarks");
    process::output(workspace::cargo().args(["build", "--release", "--package", PACKAGE]))?;
    let source = host::checkout().join("tools").join(PACKAGE).join("pmdk.c");
    process::output(Command::new("gcc").arg("-O2").arg(source).arg("-o").arg(&peer).arg("-lpmemobj"))?;
    step.finish();

    let (mut times, mut space) = (Table::new("nanoseconds"), Table::new("bytes per 8 bytes of raw pointer"));
    for run in 1..=RUNS {
        let step = Step::start(&format!("measuring pointers, run {run} of {RUNS}"));
        measure(&mut times, &ours, &[])?;
        measure(&mut times, &peer, &[])?;
        step.finish();
    }
    measure(&mut space, &ours, &["space"])?;
    Ok(vec![times, space])
}

/// Runs a program in an empty folder. It prints a row, a column and a figure on each line.
fn measure(table: &mut Table, program: &Path, arguments: &[&str]) -> Result<()> {
    let folder = tempfile::tempdir_in(MEMORY).with_context(|| format!("cannot make a folder in {MEMORY}"))?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(&folder).env("LICORICE_OBJECTS", folder.path().join("objects"));
    for line in process::output(command.env("LICORICE_PMEM", "1").env("PMEM_IS_PMEM_FORCE", "1"))?.lines() {
        let [row, column, figure] = line.split('\t').collect::<Vec<&str>>()[..] else {
            bail!("{} printed {line:?}", program.display());
        };
        table.add(row, column, figure.parse()?);
    }
    Ok(())
}
