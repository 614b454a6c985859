//! `twz tiers`: what is in which tier and how hot, moving objects, and the policy. Also `twz convert`.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use libtwz::abi::{
    Kind, Location, Medium, NodeFlags, ObjectId, ObjectInfo, PAGE_SIZE, Placement, SampleFlags,
};
use libtwz::{sys, tier};

use crate::failure::{About, Failure, Result};
use crate::inspect::Contents;
use crate::{pages, target};

pub const ONE_TIER: &str = "the machine has one tier; try `cargo xtask run --tiers 128M,1G`";
const SERVICE: &str = "/sbin/tierd";
/// Heat is the pages that are used in this time.
const WINDOW: Duration = Duration::from_millis(100);
/// How many objects are listed unless some are named.
const LISTED: usize = 20;

pub fn run(out: &mut dyn Write, words: &[OsString]) -> Result {
    match (words.first().and_then(|word| word.to_str()), words.get(1..).unwrap_or_default()) {
        (Some("policy"), [name]) => set_policy(out, name),
        (Some("move"), [object, tier]) => place(out, object, Placement::on(number(tier)?)),
        (Some("pin"), [object, tier]) => place(out, object, Placement::on(number(tier)?) | Placement::PINNED),
        (Some("unpin"), [object]) => {
            tier::place(target::find(object)?.id, Placement::empty()).about(object).map(drop)
        }
        (Some(verb @ ("policy" | "move" | "pin" | "unpin")), _) => {
            Err(Failure::Usage(format!("wrong arguments for `tiers {verb}`")))
        }
        _ if words.is_empty() => print_machine(out),
        _ => print_objects(
            out,
            words.iter().map(|word| target::find(word)).collect::<Result<_>>()?,
            usize::MAX,
        ),
    }
}

fn number(word: &OsStr) -> Result<u8> {
    let number = match word.to_str() {
        Some("fast") => Some(0),
        Some("slow") => Some(1),
        other => other.and_then(|text| text.parse().ok()),
    };
    match (number, tier::count()) {
        (Some(number), count) if number < count => Ok(number),
        (Some(_), 1) => Err(Failure::Message(ONE_TIER.into())),
        (_, count) => {
            Err(Failure::about(word, format_args!("a tier is fast, slow, or a number below {count}")))
        }
    }
}

fn place(out: &mut dyn Write, object: &OsStr, placement: Placement) -> Result {
    let record = target::find(object)?;
    if record.medium == Medium::Nvm as u32 {
        return Err(Failure::about(object, "its pages are the store's, and stay in persistent memory"));
    }
    match tier::place(record.id, placement) {
        Err(libtwz::abi::Error::NoSpace) => {
            Err(Failure::about(object, "that tier is full, so some of its pages stay where they were"))
        }
        outcome => Ok(writeln!(out, "moved: {} pages", outcome.about(object)?)?),
    }
}

fn set_policy(out: &mut dyn Write, name: &OsStr) -> Result {
    let mut command = Command::new(SERVICE);
    command
        .arg(name)
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let (mut service, mut text) = (command.spawn().about(SERVICE)?, String::new());
    service.stdout.take().map(|pipe| BufReader::new(pipe).read_line(&mut text)).transpose().about(SERVICE)?;
    if !text.is_empty() {
        return Ok(out.write_all(text.as_bytes())?);
    }
    service.stderr.take().map(|mut pipe| pipe.read_to_string(&mut text)).transpose().about(SERVICE)?;
    Err(Failure::Message(text.trim_start_matches("tierd: ").trim_end().into()))
}

fn mebibytes(frames: u64) -> f64 {
    (frames * PAGE_SIZE) as f64 / advisor::MIB
}

fn print_machine(out: &mut dyn Write) -> Result {
    let policy = sys::tier_policy().about("the policy")?;
    writeln!(
        out,
        "policy: {}\n",
        String::from_utf8_lossy(&policy.name).trim_end_matches('\0').escape_debug()
    )?;
    writeln!(out, "TIER  NODE  KIND  SIZE MiB  FREE MiB  DISTANCE  LATENCY ns   MB/s  PAGES MOVED IN")?;
    for node in tier::nodes() {
        let kind = if node.flags.contains(NodeFlags::NVM) { "nvm" } else { "dram" };
        let [latency, rate] = [node.latency[0] / 1000, node.bandwidth[0]]
            .map(|it| if it == 0 { "-".into() } else { it.to_string() });
        write!(
            out,
            "{:4}  {:4}  {kind:4}  {:8.1}  {:8.1}",
            node.tier,
            node.node,
            mebibytes(node.frames),
            mebibytes(node.free_frames)
        )?;
        writeln!(out, "  {:8}  {latency:>10}  {rate:>5}  {:14}", node.distance, node.arrivals)?;
    }
    writeln!(out)?;
    let ids = pages(sys::object_list, |id| *id).about("the objects")?;
    let has_memory = |it: &ObjectInfo| {
        [Kind::Data as u32, Kind::View as u32].contains(&it.kind) && it.medium != Medium::Nvm as u32
    };
    print_objects(
        out,
        ids.into_iter().filter_map(|id| sys::object_stat(id).ok().filter(has_memory)).collect(),
        LISTED,
    )
}

/// Lists the `most` largest.
fn print_objects(out: &mut dyn Write, records: Vec<ObjectInfo>, most: usize) -> Result {
    let mut found: Vec<(ObjectInfo, Location)> =
        records.into_iter().filter_map(|it| Some((it, sys::object_locate(it.id).ok()?))).collect();
    let others = found.len().saturating_sub(most);
    if others > 0 {
        found.sort_by_key(|(_, location)| std::cmp::Reverse(location.pages.iter().sum::<u64>()));
        found.truncate(most);
    }
    let sample = |id: ObjectId| {
        sys::object_sample(id, SampleFlags::empty(), &mut []).map_or("-".into(), |it| it.used.to_string())
    };
    found.iter().for_each(|(record, _)| _ = sample(record.id));
    thread::sleep(WINDOW);
    let heats: Vec<String> = found.iter().map(|(record, _)| sample(record.id)).collect();
    let by_tier = |counts: &[u64]| {
        counts[..tier::count().into()].iter().map(u64::to_string).collect::<Vec<String>>().join("/")
    };
    writeln!(
        out,
        "{:32}  {:>13}  {:>7}  {:>13}  {:>6}  {:8}  TYPE",
        "ID", "PAGES", "TABLES", "MAP BYTES", "HOT", "PLACE"
    )?;
    for ((record, Location { placement, pages, tables, record_bytes, .. }), heat) in found.iter().zip(heats) {
        let place = match placement.tier() {
            _ if record.medium == Medium::Nvm as u32 => "store".into(),
            Some(tier) if placement.contains(Placement::PINNED) => format!("pinned:{tier}"),
            tier => tier.map_or("-".into(), |tier| tier.to_string()),
        };
        let [pages, tables, bytes] = [pages, tables, record_bytes].map(|counts| by_tier(counts));
        writeln!(
            out,
            "{}  {pages:>13}  {tables:>7}  {bytes:>13}  {heat:>6}  {place:8}  {}",
            record.id,
            Contents::of(record).type_name()
        )?;
    }
    (others > 0).then(|| writeln!(out, "and {others} smaller objects")).transpose()?;
    Ok(())
}

pub fn convert(object: &OsStr, kind: &OsStr) -> Result {
    use libtwz::abi::Error;
    let is_persistent = match kind.to_str() {
        Some("persistent") => true,
        Some("volatile") => false,
        _ => return Err(Failure::Usage("an object is converted to `persistent` or to `volatile`".into())),
    };
    match sys::object_convert(target::find(object)?.id, is_persistent) {
        Err(Error::WrongKind) => Err(Failure::about(
            object,
            "only plain data can be converted; `mv` takes a file to /home or out of it",
        )),
        Err(Error::Tied) => {
            Err(Failure::about(object, "it has a name in /home, or another tie in the store"))
        }
        outcome => outcome.about(object),
    }
}
