//! The advisor's choice against a search of every mix, on another input than the one that it profiled.

use anyhow::{Context, Result, bail, ensure};

use super::counter::{CACHE, Counter, PROGRAM, in_pairs};
use crate::bench::table::{Table, Target};
use crate::host::process;
use crate::host::progress::Step;

/// In MiB. It has room for a whole workload.
const FAST: u64 = 128;
/// For an hour of a CPU, and of a GiB in each tier. They make a workload's 30 MiB cost what 30 GiB do beside a server's core.
const PRICES: [f64; 3] = [0.03, 5.0, 2.0];
/// A seed, and a percentage of the usual number of operations.
const PROFILED: &str = "1 100";
const JUDGED: &str = "2 125";
const MIXES: usize = 11;
/// In percent.
const TARGET: f64 = 3.0;

/// Its lists go by tenths of slow memory.
struct Trial {
    chosen: usize,
    predicted_times: Vec<f64>,
    times: Vec<f64>,
    costs: Vec<f64>,
}

fn try_out(counter: &Counter, workload: &str) -> Result<Trial> {
    let [cpu, fast, slow] = PRICES;
    let start = "cd /tmp; sleep 1; twz tiers policy greedy >/dev/null; sleep 1";
    let advice = counter.run(FAST, &format!(
        "{start}; printf 'cpu {cpu}\\nfast {fast}\\nslow {slow}\\n' >prices
        twz advise --prices prices --threshold 0 --cache {}K --save profile -- {PROGRAM} {workload} {PROFILED}; echo ===; cat profile",
        CACHE >> 10
    ))?;
    let (report, profile) = advice.split_once("===\n").context("the advisor has saved no profile")?;
    let chosen =
        report.lines().find_map(|line| line.strip_prefix("slow: ")?.strip_suffix('%')?.parse::<usize>().ok());
    let curve = report.lines().skip_while(|line| !line.starts_with("CACHE")).skip(1).take(MIXES);
    let predicted_times: Option<Vec<f64>> =
        curve.map(|line| line.split_whitespace().nth(2)?.parse().ok()).collect();
    let (chosen, predicted_times) =
        chosen.zip(predicted_times).with_context(|| format!("the advisor said:\n{report}"))?;

    let (output, counts) = counter.count(FAST, &format!(
        "{start}; printf %s {} >profile
        for slow in $(seq 0 10 100); do twz advise --profile profile --slow $slow -- {PROGRAM} {workload} {JUDGED}; done >output; cat output",
        process::for_shell(profile.as_ref())
    ))?;
    let lines: Vec<Vec<&str>> = output.lines().map(|line| line.split('\t').collect()).collect();
    ensure!(lines.len() == MIXES && counts.len() == MIXES, "{workload} printed:\n{output}");
    // An instruction takes a nanosecond, as it did when the program was profiled.
    let times: Vec<f64> = counts.iter().map(|count| count.instructions + count.memory_time).collect();
    let cost = |(words, time): (&Vec<&str>, &f64)| match words[..] {
        [_, result, fast_pages, slow_pages] if result == lines[0][1] => Ok(time
            * (cpu
                + (fast * fast_pages.parse::<f64>()? + slow * slow_pages.parse::<f64>()?)
                    / f64::from(1 << 18))),
        _ => bail!("{workload} has not always got the same result:\n{output}"),
    };
    let costs = lines.iter().zip(&times).map(cost).collect::<Result<_>>()?;
    Ok(Trial { chosen: chosen / 10, predicted_times, times, costs })
}

pub fn judge(counter: &Counter, workloads: &[String]) -> Result<Vec<Table>> {
    let step = Step::start("profiling, and then counting every mix");
    let mut curves = Table::new("percent").titled("Modelled cost with so much in slow memory, against none");
    let mut verdicts = Table::new("percent").titled("The advice, against the search; modelled");
    for (workload, trial) in workloads.iter().zip(in_pairs(workloads, |workload| try_out(counter, workload))?)
    {
        let Trial { chosen, predicted_times, times, costs } = trial;
        (0..MIXES)
            .for_each(|mix| curves.add(&format!("{}%", 10 * mix), workload, 100.0 * costs[mix] / costs[0]));
        let best = (0..MIXES).min_by(|&one, &other| costs[one].total_cmp(&costs[other])).unwrap_or(0);
        let error =
            |mix: usize| (predicted_times[mix] / predicted_times[0] / (times[mix] / times[0]) - 1.0).abs();
        verdicts.add(workload, "advised slow", 10.0 * chosen as f64);
        verdicts.add(workload, "best slow", 10.0 * best as f64);
        verdicts.add(workload, "worst error in slowdown", 100.0 * (0..MIXES).map(error).fold(0.0, f64::max));
        verdicts.judge(
            workload,
            "dearer than the best",
            100.0 * (costs[chosen] / costs[best] - 1.0),
            Target::AtMost(TARGET),
        );
    }
    step.finish();
    Ok(vec![curves, verdicts])
}
