//! The service that decides what goes in which tier. `docs/tiers.md` is its manual.
//!
//! `tierd POLICY` takes over from the one that runs, which then ends. It prints one line once it governs.

#![forbid(unsafe_code)]

mod fast;
mod groups;
mod pages;

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use libtwz::abi::{MAX_CHANGES, ObjectId, Policy, PolicyFlags};
use libtwz::{sys, tier};

use crate::groups::Groups;
use crate::pages::{Scanner, Scope};

/// How often it reads the kernel's list of changes, and how many such ticks lie between two samples.
const TICK: Duration = Duration::from_millis(5);
const TICKS_TO_A_SAMPLE: u64 = 20;
const POLICIES: &str = "kloc, kloc-still, migration, nimble, greedy or slow";

/// What a policy is made of.
struct Parts {
    policy: Policy,
    scanner: Option<Scanner>,
    groups: Option<Groups>,
}

fn parts(name: &str, slow: u8) -> Option<Parts> {
    let usual = Policy { flags: PolicyFlags::RECORDS_FOLLOW, ..Policy::default() };
    let grouping = Policy { flags: PolicyFlags::all(), ..usual };
    let (mut policy, scope, groups) = match name {
        "greedy" => (usual, None, None),
        "slow" => (Policy { files: slow, others: slow, kernel: slow, read_ahead: slow, ..usual }, None, None),
        "nimble" => (
            Policy { files: slow, kernel: slow, read_ahead: slow, ..Policy::default() },
            Some(Scope::Programs),
            None,
        ),
        "migration" => (usual, Some(Scope::AllThatIsCold), None),
        "kloc-still" => (grouping, Some(Scope::Programs), Some(Groups::new(slow, false))),
        "kloc" => (grouping, Some(Scope::Programs), Some(Groups::new(slow, true))),
        _ => return None,
    };
    policy.name[..name.len()].copy_from_slice(name.as_bytes());
    Some(Parts { policy, scanner: scope.map(|scope| Scanner::new(scope, slow)), groups })
}

fn main() -> ExitCode {
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    let outcome = match (&arguments[..], tier::count()) {
        (_, 1) => Err("the machine has one tier; try `cargo xtask run --tiers 128M,1G`".into()),
        ([name], _) => {
            parts(name, 1).ok_or(format!("there is no policy `{name}`; try {POLICIES}")).and_then(serve)
        }
        _ => Err(format!("it takes one policy: {POLICIES}")),
    };
    outcome.inspect_err(|error| eprintln!("tierd: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve(Parts { policy, mut scanner, mut groups }: Parts) -> Result<(), String> {
    sys::tier_govern(&policy).map_err(|error| format!("cannot set the policy: {error}"))?;
    println!("policy: {}", String::from_utf8_lossy(&policy.name).trim_end_matches('\0'));
    // The kernel is greedy by itself.
    if policy.name.starts_with(b"greedy") {
        return Ok(());
    }
    let mut changes = vec![ObjectId::NONE; MAX_CHANGES];
    let stride = if groups.is_some() { 1 } else { TICKS_TO_A_SAMPLE };
    groups.iter_mut().for_each(Groups::find_all);
    for tick in (0..).step_by(stride as usize) {
        // This fails once another service has taken over.
        let Ok(count) = sys::tier_changes(&mut changes) else { break };
        let is_time = tick % TICKS_TO_A_SAMPLE == 0;
        groups.iter_mut().for_each(|groups| groups.tick(&changes[..count], is_time));
        scanner.iter_mut().filter(|_| is_time).for_each(Scanner::scan);
        thread::sleep(TICK * stride as u32);
    }
    groups.into_iter().for_each(Groups::let_go);
    Ok(())
}

/// Every object.
fn all_objects() -> Vec<ObjectId> {
    let (mut ids, mut batch) = (Vec::new(), [ObjectId::NONE; 256]);
    while let Ok(count @ 1..) = sys::object_list(ids.last().copied().unwrap_or_default(), &mut batch) {
        ids.extend(&batch[..count]);
    }
    ids
}
