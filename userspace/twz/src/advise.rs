//! `twz advise`: the cheapest mix of fast and slow memory for a command.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use advisor::curve::Curve;
use advisor::model::{self, Candidate, Machine};
use advisor::prices::{self, Prices};
use advisor::profile::Profile;
use advisor::text::{self, MAX_FILE, Mistake};
use advisor::{MIB, running};
use libtwz::abi::{InfoFlags, NodeInfo, ObjectInfo, PAGE_SIZE};
use libtwz::{sys, tier};

use crate::failure::{About, Failure, Result};
use crate::inspect::Contents;

const BAR: f64 = 30.0;

#[derive(Default)]
struct Options<'a> {
    prices: Option<&'a OsStr>,
    misses: Option<&'a OsStr>,
    profile: Option<&'a OsStr>,
    save: Option<&'a OsStr>,
    cache: Option<f64>,
    threshold: Option<f64>,
    slow: Option<u32>,
    applies: bool,
    command: &'a [OsString],
}

fn parse(mut words: &[OsString]) -> Result<Options<'_>> {
    let mut options = Options::default();
    while let Some(option) = words.first().and_then(|word| word.to_str()).filter(|word| word.starts_with('-'))
    {
        words = &words[1..];
        if option == "--" {
            break;
        } else if option == "--apply" {
            options.applies = true;
            continue;
        }
        let (option, value) = match option.split_once('=') {
            Some((option, value)) => (option, Some(OsStr::new(value))),
            None => (option, words.split_off_first().map(OsString::as_os_str)),
        };
        let wrong = |cause: String| Failure::Usage(format!("{option}: {cause}"));
        let given = || value.ok_or_else(|| wrong("it needs a value".into()));
        let percent = || {
            prices::share(&format!("{}%", given()?.to_string_lossy().trim_end_matches('%'))).map_err(wrong)
        };
        match option {
            "--prices" => options.prices = Some(given()?),
            "--misses" => options.misses = Some(given()?),
            "--profile" => options.profile = Some(given()?),
            "--save" => options.save = Some(given()?),
            "--cache" => options.cache = Some(text::size(&given()?.to_string_lossy(), MIB).map_err(wrong)?),
            "--threshold" => options.threshold = Some(percent()?),
            "--slow" => (options.slow, options.applies) = (Some((percent()? * 100.0).round() as u32), true),
            _ => return Err(Failure::Usage(format!("unknown option `{option}`"))),
        }
    }
    if words.is_empty() && (options.applies || options.profile.is_none()) {
        return Err(Failure::Usage("`advise` needs a command".into()));
    }
    Ok(Options { command: words, ..options })
}

fn read<T>(path: &OsStr, parse: fn(&[u8]) -> std::result::Result<T, Mistake>) -> Result<T> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes)).about(path)?
        as u64
    {
        ..=MAX_FILE => parse(&bytes).about(path),
        _ => Err(Failure::about(path, "it is larger than 1 MiB")),
    }
}

fn machine(cache: f64) -> Result<Machine> {
    let system = sys::system_info(InfoFlags::empty()).about("the machine")?;
    let nodes = |tier: u32| tier::nodes().filter(move |node| node.tier == tier);
    let sum = |tier, field: fn(NodeInfo) -> u64| nodes(tier).map(field).sum::<u64>() as f64;
    // Without an HMAT, a distance of 10 is taken for 100 ns.
    let latency = |node: NodeInfo| {
        if node.latency[0] > 0 { node.latency[0] as f64 / 1000.0 } else { 10.0 * f64::from(node.distance) }
    };
    let [Some(fast), Some(slow)] = [0, 1].map(|tier| nodes(tier).map(latency).next()) else {
        return Err(Failure::Message(crate::tiers::ONE_TIER.into()));
    };
    let [fast_size, slow_size] = [0, 1].map(|tier| sum(tier, |node| node.frames) * PAGE_SIZE as f64);
    let [fast_use, slow_use] =
        [0, 1].map(|tier| 1.0 - sum(tier, |node| node.free_frames) / sum(tier, |node| node.frames));
    let latencies = [fast, if slow > fast { slow } else { 3.0 * fast }];
    Ok(Machine {
        latencies,
        capacities: [system.cpus.into(), fast_size, slow_size, cache],
        utilisations: [0.5, fast_use, slow_use, 0.5],
    })
}

pub fn run(words: &[OsString]) -> Result<ExitCode> {
    let options = parse(words)?;
    let prices = read(options.prices.unwrap_or("/etc/prices".as_ref()), Prices::parse)?;
    let curve = options.misses.map(|path| read(path, Curve::parse)).transpose()?;
    let saved = options.profile.map(|path| read(path, Profile::parse)).transpose()?;
    let cache = saved.as_ref().map(|it| it.cache).or(options.cache).or_else(running::cache_size);
    let cache = cache.ok_or_else(|| {
        Failure::Usage("the CPU does not tell the size of its cache, so give --cache".into())
    })?;
    let machine = machine(curve.iter().flat_map(Curve::sizes).fold(cache, f64::max))?;
    let label = |record: &ObjectInfo| Contents::of(record).type_name().into();
    let profile = saved
        .map_or_else(|| running::profile(options.command, cache, label).about(&options.command[0]), Ok)?;
    options.save.map(|path| fs::write(path, profile.to_string()).about(path)).transpose()?;

    let slow = options.slow.map_or_else(
        || {
            let candidates = model::candidates(&profile, &machine, &prices, curve.as_ref());
            let chosen = model::choose(
                &candidates,
                options.threshold.or(prices.threshold).unwrap_or(model::THRESHOLD),
            );
            let chosen = chosen
                .ok_or_else(|| Failure::Message("no mix of the two tiers has room for the program".into()))?;
            // Standard output is the command's, if that runs.
            let out: &mut dyn Write = if options.applies { &mut io::stderr() } else { &mut io::stdout() };
            report(out, &profile, &candidates, chosen, model::is_modelled(&profile, &machine))
                .map(|()| chosen.slow)
        },
        Ok,
    )?;
    if !options.applies {
        return Ok(ExitCode::SUCCESS);
    }
    let status = running::apply(options.command, &profile, slow).about(&options.command[0])?;
    Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
}

fn report(
    out: &mut dyn Write,
    profile: &Profile,
    candidates: &[Candidate],
    chosen: Candidate,
    is_modelled: bool,
) -> Result {
    writeln!(out, "     MiB  ACCESSES/MiB  FAST  OBJECT")?;
    for (object, share) in profile.shares(chosen.slow) {
        let size = (object.pages * PAGE_SIZE) as f64 / MIB;
        writeln!(
            out,
            "{size:8.2}  {:12.0}  {:3.0}%  {} ({})",
            object.misses_in_a_mib(),
            100.0 * share,
            object.name,
            object.label
        )?;
    }
    writeln!(out, "\nCACHE MiB  SLOW   TIME ms       COST  PENALTY")?;
    let dearest = candidates.iter().map(|it| it.cost).fold(f64::MIN_POSITIVE, f64::max);
    for &it in candidates {
        let bar = "#".repeat((it.cost / dearest * BAR).round() as usize);
        let note = if it == chosen {
            " <- chosen"
        } else if it.fits {
            ""
        } else {
            " (no room)"
        };
        let Candidate { cache, slow, time, cost, penalty, .. } = it;
        writeln!(
            out,
            "{:9}  {slow:3}%  {:8.1}  {cost:9.3e}  {penalty:7.3}  {bar}{note}",
            cache / MIB,
            time / 1e6
        )?;
    }
    writeln!(out, "\nslow: {}%\ncache: {} MiB", chosen.slow, chosen.cache / MIB)?;
    let times = match is_modelled {
        true => "modelled from the firmware's latencies, since slow memory made the run no slower",
        false => "fitted to the runs in fast and in slow memory",
    };
    Ok(writeln!(out, "times: {times}")?)
}
