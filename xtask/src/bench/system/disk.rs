//! The pager beside Linux's ext4, on the same emulated NVMe drive. docs/disk.md has the method.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::ratio;
use super::runner::{Figure, Runner, Side};
use crate::bench::Findings;
use crate::bench::table::{Table, Target};
use crate::build::workspace::Workspace;
use crate::host::progress::Step;
use crate::machine::devices::Switch;
use crate::machine::options::word;
use crate::machine::{Options, Store};

const DISK_SIZE: u64 = 1 << 30;
/// How fast each row is meant to be, as a share of Linux's speed.
const TARGET: f64 = 0.8;

/// One boot on a new disk, whose flushes reach the host's.
fn measure(runner: &Runner, side: Side, options: &Options) -> Result<Vec<Figure>> {
    // Not in the temporary folder, which may be in memory.
    let file = tempfile::NamedTempFile::with_prefix_in("disk-", Workspace::load()?.target_folder)?;
    let store = Store::open(file.path(), DISK_SIZE, true)?;
    let store = if side == Side::Linux { store } else { store.formatted()? };
    let figures =
        runner.measure(side, &Options { store: Some(Arc::new(store)), ..options.clone() }, "disk")?;
    ensure!(!figures.is_empty(), "no row has such a name");
    Ok(figures)
}

pub fn time(runner: &Runner, runs: usize) -> Result<Findings> {
    let (mut options, mut tables) = (Runner::machine(false)?, Vec::new());
    let sides: Vec<_> = [Side::Linux].into_iter().chain(Runner::back_ends(&options)).collect();
    for iommu in [Switch::On, Switch::Off] {
        options.devices.iommu = Some(iommu);
        let setting = format!("--iommu {}", word(iommu));
        let mut times = Table::new("microseconds").titled(format!(
            "One operation, on {} CPUs under {}, with {setting}",
            options.cpus(),
            word(options.accel)
        ));
        // By side, and then by run. The sides take turns, so that the host's moods fall on all of them.
        let mut results: Vec<Vec<Vec<Figure>>> = sides.iter().map(|_| Vec::new()).collect();
        for run in 1..=runs {
            for (&side, results) in sides.iter().zip(&mut results) {
                let step =
                    Step::start(&format!("timing with {setting}, run {run} of {runs}: {}", side.name()));
                let figures = measure(runner, side, &options)?;
                figures.iter().for_each(|figure| times.add(&figure.row, &side.name(), figure.time / 1000.0));
                results.push(figures);
                step.finish();
            }
        }
        let mut ratios = Table::new("times faster")
            .titled(format!("Against Linux with {setting}: the mean of {runs} pairs"));
        for (index, Figure { row, .. }) in results[0][0].iter().enumerate() {
            for (side, own) in sides.iter().zip(&results).skip(1) {
                let pairs: Vec<_> = results[0]
                    .iter()
                    .zip(own)
                    .map(|(linux, own)| linux[index].time / own[index].time)
                    .collect();
                ratios.judge(row, &side.name(), ratio::geometric_mean(&pairs), Target::AtLeast(TARGET));
            }
        }
        tables.extend([times, ratios]);
    }
    Ok(Findings { tables, chart: None })
}
