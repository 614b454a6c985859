//! KLOC's policies and TMC's advice, judged by a counter outside the guest. docs/tiers.md and docs/advice.md have the methods.

mod advice;
mod counter;
mod policies;

use anyhow::Result;
use clap::ValueEnum;

use self::counter::Counter;
use super::Findings;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Options for tiers")]
pub struct Args {
    /// Only these workloads
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    workloads: Vec<Workload>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// A known number of misses, which checks the counter
    Sweep,
    /// For the policies: many files
    Files,
    /// For the policies: many SQLite databases
    Sqlite,
    /// For the policies: Nibble over sockets
    Nibble,
    /// For the advisor: a key-value store
    Store,
    /// For the advisor: PageRank
    Graph,
    /// For the advisor: a hash join
    Join,
    /// For the advisor: lookups in tables
    Search,
    /// For the advisor: a stencil
    Stencil,
}

pub fn run(args: &Args, publish: &mut impl FnMut(&str, Findings) -> Result<()>) -> Result<()> {
    use Workload::{Files, Graph, Join, Nibble, Search, Sqlite, Stencil, Store, Sweep};
    let counter = Counter::build(args.workloads.is_empty() || args.workloads.contains(&Sqlite))?;
    let parts = [
        (&[Sweep][..], policies::check as fn(&Counter, &[String]) -> _),
        (&[Files, Sqlite, Nibble], policies::compare),
        (&[Store, Graph, Join, Search, Stencil], advice::judge),
    ];
    for (workloads, measure) in parts {
        let chosen = workloads.iter().filter(|it| args.workloads.is_empty() || args.workloads.contains(it));
        let names: Vec<String> = chosen.copied().map(crate::machine::options::word).collect();
        if !names.is_empty() {
            publish("tiers", Findings { tables: measure(&counter, &names)?, chart: None })?;
        }
    }
    Ok(())
}
