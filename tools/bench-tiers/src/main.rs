//! `bench-tiers WORKLOAD [SEED [PERCENT]]` runs a workload between two marks for the counter, with so many percent of its usual
//! number of operations.

mod arrays;
mod files;
mod shards;
mod sockets;

use std::process::ExitCode;

use fastrand::Rng;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct Input {
    random: Rng,
    percent: usize,
}

impl Input {
    fn scaled(&self, count: usize) -> usize {
        count * self.percent / 100
    }

    /// A number below `limit`. Half of them are in its first sixteenth.
    fn skewed(&mut self, limit: usize) -> usize {
        (self.random.f64().powi(4) * limit as f64) as usize
    }
}

fn mark() {
    // SAFETY: it is a `nop`.
    unsafe { std::arch::asm!(".byte 0x0f, 0x1f, 0x84, 0x00", ".ascii \"LICO\"", options(nostack)) };
}

fn run(arguments: &[String]) -> Result {
    let number = |index: usize, usual: usize| arguments.get(index).map_or(Ok(usual), |word| word.parse());
    let mut input = Input { random: Rng::with_seed(number(1, 1)? as u64), percent: number(2, 100)? };
    let work = match arguments.first().map_or("", String::as_str) {
        "files" => files::run,
        "sqlite" => shards::run,
        "nibble" => sockets::run,
        "store" => arrays::store,
        "graph" => arrays::graph,
        "join" => arrays::join,
        "search" => arrays::search,
        "stencil" => arrays::stencil,
        "sweep" => arrays::sweep,
        _ => {
            return Err(
                "usage: bench-tiers files|sqlite|nibble|store|graph|join|search|stencil|sweep [SEED [PERCENT]]"
                    .into(),
            );
        }
    };
    mark();
    work(&mut input).map(|()| mark())
}

fn main() -> ExitCode {
    let outcome = run(&std::env::args().skip(1).collect::<Vec<String>>());
    outcome
        .inspect_err(|error| eprintln!("bench-tiers: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
