//! The simulator's command line.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Parser, Subcommand};
use powercut::{Effort, Ending, Seed, Site, Survey, Verdict, scenarios};

/// Cuts the power of a simulated machine at every fence, and checks what it recovers
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Crash the scenarios, and check each recovery
    Run(Sweep),
    /// Do the same, and then drop each flush and fence in turn, which must be caught
    Mutate {
        #[command(flatten)]
        sweep: Sweep,
        /// Drop only the sites whose FILE:LINE has this text
        #[arg(long, value_name = "TEXT", default_value = "")]
        site: String,
        /// Show the state that catches each site
        #[arg(long)]
        verbose: bool,
    },
    /// Try the one state that a failure named
    Replay {
        seed: Seed,
        /// Leave out this site, given as FILE:LINE:COLUMN:flush or :fence
        #[arg(long, value_name = "SITE")]
        drop: Option<String>,
    },
    /// List the scenarios
    List,
}

#[derive(Args)]
struct Sweep {
    /// Only the scenarios whose names have this text
    #[arg(default_value = "")]
    filter: String,
    /// About how many states to boot for each scenario
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(2..=10_000_000))]
    states: u32,
    /// Cut at every fence, however many states that takes
    #[arg(long)]
    every_fence: bool,
    /// Go on with further seeds until this many different states have passed in all
    #[arg(long, value_name = "STATES", default_value_t = 0)]
    until: usize,
    /// Chooses the states
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> ExitCode {
    let command = Options::parse().command;
    let dropping = match &command {
        Command::Replay { drop: Some(site), .. } => format!(" --drop {site}"),
        _ => String::new(),
    };
    match powercut::isolate(false, || run(command)) {
        Ok(Ending::Done) => return ExitCode::SUCCESS,
        Ok(Ending::Failed(seed, how)) => {
            eprintln!("FAILED: {how}\nTo see it again: cargo run -p powercut -- replay {seed}{dropping}");
        }
        Err(error) => eprintln!("powercut: {error:#}"),
    }
    ExitCode::FAILURE
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Run(options) => drop(sweep(&options)?),
        Command::Mutate { sweep: options, site, verbose } => mutate(&options, &site, verbose)?,
        Command::Replay { seed, drop } => {
            let scenario = scenarios::all().find(|scenario| scenario.name == seed.scenario);
            let scenario = scenario.with_context(|| format!("there is no scenario {}", seed.scenario))?;
            powercut::replay(scenario, &seed, drop.as_deref())?;
            println!("{seed} recovers as promised");
        }
        Command::List => scenarios::all().for_each(|scenario| println!("{}", scenario.name)),
    }
    Ok(())
}

fn sweep(options: &Sweep) -> Result<Vec<Survey>> {
    let chosen = scenarios::all().filter(|scenario| scenario.name.contains(&options.filter));
    let mut surveys = chosen.map(Survey::new).collect::<Result<Vec<_>>>()?;
    ensure!(!surveys.is_empty(), "no scenario has \"{}\" in its name", options.filter);
    let total = |surveys: &[Survey]| surveys.iter().map(Survey::states).sum::<usize>();
    let mut effort =
        Effort { states: options.states as usize, every_fence: options.every_fence, seed: options.seed };
    loop {
        let before = total(&surveys);
        surveys.iter_mut().try_for_each(|survey| survey.sweep(effort))?;
        if total(&surveys) >= options.until {
            break;
        }
        ensure!(total(&surveys) > before, "no new state turns up after {before}");
        effort = Effort { every_fence: false, seed: effort.seed.wrapping_add(1), ..effort };
    }
    println!("{:32} {:>8} {:>8} {:>12}", "scenario", "points", "states", "in recovery");
    for survey in &surveys {
        let (name, states) = (survey.name(), survey.states());
        println!("{name:32} {:8} {states:8} {:12}", survey.points(), survey.states_in_recovery());
    }
    println!("{} different states recovered as promised", total(&surveys));
    Ok(surveys)
}

fn mutate(options: &Sweep, wanted: &str, verbose: bool) -> Result<()> {
    let mut mentions = powercut::mentions(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."))?;
    // Some of the scenarios cannot be expected to reach all of the sites.
    let must_reach = options.filter.is_empty() || !wanted.is_empty();
    mentions.retain(|mention| must_reach && mention.to_string().contains(wanted));
    let unreached = |reached: &BTreeSet<Site>| -> Vec<_> {
        mentions.iter().filter(|mention| !reached.iter().any(|site| mention.is(site))).collect()
    };
    let is_wanted = |site: &Site| site.is_in_product() && site.to_string().contains(wanted);
    let is_complete = |reached: &BTreeSet<Site>| unreached(reached).is_empty();
    let verdicts = powercut::mutate(&mut sweep(options)?, options.seed, is_wanted, is_complete)?;

    let (unreached, mut caught) = (unreached(&verdicts.keys().copied().collect()), 0);
    unreached.iter().for_each(|mention| println!("UNREACHED {mention}"));
    for (site, verdict) in &verdicts {
        match verdict {
            Verdict::Caught(seed, how) => {
                caught += 1;
                if verbose {
                    println!("caught {site} by {seed}: {}", how.lines().next().unwrap_or_default());
                }
            }
            Verdict::Survived(names) => println!("SURVIVED {site} in {}", names.join(", ")),
        }
    }
    let sites = verdicts.len() + unreached.len();
    ensure!(sites > 0, "no site was found to drop");
    println!("{caught} of {sites} sites were caught when dropped");
    if caught < sites {
        bail!("each of the others needs a scenario that misses it, or is redundant and should go");
    }
    Ok(())
}
