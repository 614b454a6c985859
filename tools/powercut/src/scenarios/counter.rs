//! The smallest scenario, to start a new one from: a word that counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use libtwz::durable::{self, Medium};
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{CreateSpec, ObjectFlags, ObjectId, Protection};

use crate::{Scenario, Script};

pub const SCENARIOS: &[Scenario] = &[Scenario::new("example/counter", count)];

fn count(script: Script<'_>) -> Result<()> {
    let id =
        sys::object_create(&CreateSpec { flags: ObjectFlags::PERSISTENT, ..CreateSpec::default() }, &[])?;
    let mut steps = script.start(0, move || read(id));
    for next in 1..=3 {
        steps.atomic(next, || write(id, next))?;
    }
    steps.sequel(move |found, steps| steps.atomic(found + 10, || write(id, found + 10)));
    Ok(())
}

fn read(id: ObjectId) -> Result<u64> {
    Ok(Mapping::new(id, Protection::READ)?.at::<AtomicU64>(0).load(Relaxed))
}

fn write(id: ObjectId, value: u64) -> Result<()> {
    let object = Mapping::new(id, Protection::READ_WRITE)?;
    let word: &AtomicU64 = object.at(0);
    word.store(value, Relaxed);
    durable::persist(Medium::Paged, durable::addresses(word))?;
    Ok(durable::barrier(Medium::Paged)?)
}
