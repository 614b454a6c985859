//! The policies of KLOC's paper, on the same workloads.

use anyhow::Result;

use super::counter::{Count, Counter, PROGRAM, in_pairs};
use crate::bench::table::{Table, Target};
use crate::host::progress::Step;

/// In MiB: the fast tier, and one that has room for everything.
const FAST: u64 = 48;
const AMPLE: u64 = 512;
/// Each row, with the service's policy and the size of the fast tier.
const POLICIES: [(&str, &str, u64); 7] = [
    ("all slow", "slow", FAST),
    ("all fast", "greedy", AMPLE),
    ("greedy", "greedy", FAST),
    ("application pages only", "nimble", FAST),
    ("migration only", "migration", FAST),
    ("KLOC without migration", "kloc-still", FAST),
    ("KLOC", "kloc", FAST),
];
const TARGET: f64 = 1.4;

fn measure(counter: &Counter, workload: &str, policy: &str, fast: u64) -> Result<Count> {
    // Every policy starts from the same state, in which the system's own files have gone down.
    let script = format!("sleep 1; twz tiers policy {policy}; sleep 1; {PROGRAM} {workload}");
    Ok(counter.count(fast, &script)?.1[0])
}

pub fn check(counter: &Counter, workloads: &[String]) -> Result<Vec<Table>> {
    let mut misses =
        Table::new("thousand misses").titled("The counter, on a program that must miss 1,442 thousand times");
    let counts =
        in_pairs(&POLICIES[..2], |&(_, policy, fast)| measure(counter, &workloads[0], policy, fast))?;
    for ((row, ..), count) in POLICIES.iter().zip(counts) {
        ["fast", "slow"]
            .iter()
            .zip(count.misses)
            .for_each(|(column, it)| misses.add(row, column, it / 1000.0));
    }
    Ok(vec![misses])
}

pub fn compare(counter: &Counter, workloads: &[String]) -> Result<Vec<Table>> {
    let mut times =
        Table::new("modelled ms").titled("Memory time, modelled: counted misses at the firmware's latencies");
    let mut shares = Table::new("percent").titled("The misses that went to slow memory");
    let mut work =
        Table::new("million instructions").titled("All that ran meanwhile, with the policy's own work");
    let mut ratios = Table::new("times less").titled("Modelled memory time, against migration only");
    for workload in workloads {
        let step = Step::start(&format!("counting {workload} under each policy"));
        let counts = in_pairs(&POLICIES, |&(_, policy, fast)| measure(counter, workload, policy, fast))?;
        for ((row, ..), Count { instructions, misses, memory_time }) in POLICIES.iter().zip(&counts) {
            times.add(row, workload, memory_time / 1e6);
            shares.add(row, workload, 100.0 * misses[1] / (misses[0] + misses[1]));
            work.add(row, workload, instructions / 1e6);
        }
        ratios.judge(
            "KLOC",
            workload,
            counts[4].memory_time / counts[6].memory_time,
            Target::AtLeast(TARGET),
        );
        step.finish();
    }
    Ok(vec![times, shares, work, ratios])
}
