//! SpaceJMP's switch, and GUPS three ways beside Linux. docs/spaces.md has the method.

use anyhow::{Result, ensure};

use super::runner::{Runner, Side};
use crate::bench::Findings;
use crate::bench::table::{Table, Target};
use crate::host::progress::Step;
use crate::machine::options::word;

const MOST_INSTRUCTIONS: f64 = 800.0;
/// The first is meant to beat Linux's second so many times.
const RIVALS: (&str, &str, f64) = ("GUPS, 64 updates, switching", "GUPS, 64 updates, remapping", 10.0);

pub fn measure(runner: &Runner, runs: usize) -> Result<Findings> {
    let (mut tables, mut targets) = (Vec::new(), Table::new("").titled("Targets"));
    for (icount, unit, scale, runs) in [(true, "instructions", 1.0, 1), (false, "microseconds", 1000.0, runs)]
    {
        let options = Runner::machine(icount)?;
        let title =
            format!("One switch, or one change of window with its updates, under {}", word(options.accel));
        let (mut table, back_ends) = (Table::new(unit).titled(title), Runner::back_ends(&options));
        for run in 1..=runs {
            for &side in [Side::Linux].iter().chain(&back_ends) {
                let step = Step::start(&format!("{unit}, run {run} of {runs}: {}", side.name()));
                for figure in runner.measure(side, &options, "spaces")? {
                    table.add(&figure.row, &side.name(), figure.time / scale);
                }
                step.finish();
            }
        }
        ensure!(!table.rows().is_empty(), "no row has such a name");
        for column in back_ends.into_iter().map(Side::name) {
            let is_plain = |row: &&str| icount && row.starts_with("switch") && !row.contains("locked");
            let switches = table.rows().into_iter().filter(is_plain);
            if let Some(most) =
                switches.filter_map(|row| Some(table.get(row, &column)?.median)).reduce(f64::max)
            {
                targets.judge(
                    "instructions in a switch, at any size",
                    &column,
                    most,
                    Target::AtMost(MOST_INSTRUCTIONS),
                );
            }
            if let Some((own, linux)) = table.get(RIVALS.0, &column).zip(table.get(RIVALS.1, "Linux")) {
                let row = format!("times fewer {unit} than Linux's remapping");
                targets.judge(&row, &column, linux.median / own.median, Target::AtLeast(RIVALS.2));
            }
        }
        tables.push(table);
    }
    tables.push(targets);
    Ok(Findings { tables, chart: None })
}
