//! The entries of a persistent view, and the ties that keep their objects.

use anyhow::Result;
use libtwz::object::Builder;
use libtwz::resume::{Entries, PersistentView};
use libtwz::{BaseType, Invariant, sys};
use licorice_abi::ObjectId;

use super::transactions::open;
use crate::{Scenario, Script};

pub const SCENARIOS: &[Scenario] = &[Scenario::new("libtwz/view", view).frames(64).without_kills()];

#[derive(Invariant, BaseType)]
#[repr(C)]
struct Job {
    number: u64,
}

/// Each index in use, with its job's number and its count of ties.
fn observe(view: ObjectId) -> Result<Vec<(usize, u64, u64)>> {
    let entries = Entries::open(view)?;
    let used = (0..PersistentView::CAPACITY).filter_map(|index| Some((index, entries.get(index)?.id)));
    used.map(|(index, id)| Ok((index, open::<Job>(id)?.number, sys::object_stat(id)?.ties))).collect()
}

fn view(script: Script<'_>) -> Result<()> {
    let mut entries = Entries::create()?;
    let id = entries.id();
    sys::object_tie(id, sys::system_info(Default::default())?.store_root)?;
    let add = |entries: &mut Entries, number: u64| {
        Ok(entries.add(Builder::new().persistent().create(Job { number })?.id())?)
    };
    let mut steps = script.start(Vec::new(), move || observe(id));
    steps.atomic(vec![(0, 7, 1)], || add(&mut entries, 7))?;
    steps.atomic(vec![(0, 7, 1), (1, 8, 1)], || add(&mut entries, 8))?;
    steps.atomic(vec![(1, 8, 1)], || Ok(entries.remove(0)?))?;
    steps.atomic(vec![(0, 9, 1), (1, 8, 1)], || add(&mut entries, 9).map(drop))
}
