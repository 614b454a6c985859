//! The collections: changes that grow, move and free, and the mutex's word about its last holder.

use anyhow::{Result, ensure};
use libtwz::collections::{IBox, IMap, IMutex, IQueue, IString, IVec};
use libtwz::object::{BASE_OFFSET, Builder};
use libtwz::{BaseType, Cell, Invariant, Object, Tx, sys};
use licorice_abi::{CopyRange, ObjectId, PAGE_SIZE, Protection};

use crate::{Scenario, Script};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("collections/mutex", mutex),
    Scenario::new("collections/vector", |script| change(script, VECTOR)),
    Scenario::new("collections/map", |script| change(script, MAP)),
    Scenario::new("collections/queue", |script| change(script, QUEUE)),
];

#[derive(Debug, Default, Invariant, BaseType)]
#[repr(C)]
struct Root {
    words: IVec<IString>,
    boxed: IBox<IString>,
    lists: IMap<IString, IVec<u16>>,
    jobs: IQueue<IString>,
    ledger: IMutex<[Cell<u64>; 2]>,
}

type Change = fn(&Root, &Tx) -> libtwz::Result<()>;

const VECTOR: &[Change] = &[
    |root, tx| root.words.extend(tx, ["one", "two", "three", "four"]),
    |root, tx| root.words.insert(tx, 1, "it has to grow").map(drop),
    |root, tx| root.words.remove(tx, 0).and_then(|()| root.words.swap(tx, 0, 3)),
    |root, tx| root.words.pop(tx).and_then(|_| root.words.push(tx, "in the place just left")).map(drop),
    |root, tx| root.boxed.set(tx, "boxed")?.push_str(tx, ", and longer"),
    |root, tx| root.words.shrink_to_fit(tx).and_then(|()| root.boxed.set(tx, "another")).map(drop),
];

const MAP: &[Change] = &[
    |root, tx| (0..6).try_for_each(|key| root.lists.insert(tx, key.to_string(), [key]).map(drop)),
    |root, tx| root.lists.entry(tx, "it has to grow")?.push(tx, 7).map(drop),
    |root, tx| root.lists.insert(tx, "3", [1, 2, 3]).map(drop),
    |root, tx| root.lists.retain(tx, |key, _| Ok(*key == "3" || *key == "5")),
    |root, tx| root.lists.shrink_to_fit(tx),
];

const QUEUE: &[Change] = &[
    |root, tx| ["a", "b", "c"].into_iter().try_for_each(|job| root.jobs.push(tx, job).map(drop)),
    |root, tx| root.words.extend(tx, root.jobs.pop(tx)?),
    |root, tx| ["d", "round the ring"].into_iter().try_for_each(|job| root.jobs.push(tx, job).map(drop)),
    |root, tx| root.jobs.push(tx, "it has to grow").map(drop),
    |root, tx| root.boxed.set(tx, root.jobs.pop(tx)?.unwrap_or_default()).map(drop),
];

fn create() -> Result<Object<Root>> {
    let root = Root { lists: IMap::with_seed(1), ..Root::default() };
    Ok(Builder::new().persistent().until_deleted().create(root)?)
}

fn open(id: ObjectId) -> Result<Object<Root>> {
    Ok(Object::open(id, Protection::READ_WRITE)?)
}

/// All that the collections hold, and how many allocations that takes.
fn contents(id: ObjectId) -> Result<(String, u64)> {
    let root = open(id)?;
    for (key, list) in root.lists.iter()? {
        ensure!(root.lists.get(key.get()?)? == Some(list.to_vec()?), "the key {key} cannot be looked up");
    }
    Ok((format!("{:?}", *root), root.check()?.allocations))
}

fn change(script: Script<'_>, changes: &[Change]) -> Result<()> {
    let root = create()?;
    let id = root.id();
    let mut steps = script.start(contents(id)?, move || contents(id));
    for change in changes {
        steps.observed(|| Ok(root.tx(|tx| change(&root, tx))?))?;
    }
    // Whatever was recovered owns exactly what is allocated.
    steps.sequel(move |_, steps| {
        steps.atomic((format!("{:?}", Root::default()), 0), || {
            let root = open(id)?;
            Ok(root.tx(|tx| {
                root.words.clear(tx)?;
                root.boxed.clear(tx)?;
                root.lists.clear(tx)?;
                root.jobs.clear(tx)
            })?)
        })
    });
    Ok(())
}

/// Whether the next holder is told of a death, and the two numbers that a holder changes one after the other.
///
/// Locking changes the mutex, and a cut in that would count as a death too. So this locks a volatile copy.
fn ledger(id: ObjectId) -> Result<(bool, [u64; 2])> {
    let (root, copy) = (open(id)?, Object::create(Root::default())?);
    let (source, length) = (root.id(), PAGE_SIZE);
    let base = CopyRange { source, source_offset: BASE_OFFSET, target_offset: BASE_OFFSET, length };
    // SAFETY: nothing has looked into the copy yet.
    unsafe { sys::object_copy(copy.id(), &[base]) }?;
    let ledger = copy.ledger.lock()?;
    Ok((ledger.holder_died(), ledger.each_ref().map(Cell::get)))
}

fn mutex(script: Script<'_>) -> Result<()> {
    let root = create()?;
    let id = root.id();
    let mut steps = script.start((false, [0, 0]), move || ledger(id));
    for round in 1..=2 {
        let held = steps.atomic((true, [round - 1; 2]), || Ok(root.ledger.lock()?))?;
        steps.atomic((true, [round, round - 1]), || Ok(root.tx(|tx| held[0].set(tx, round))?))?;
        steps.atomic((true, [round; 2]), || Ok(root.tx(|tx| held[1].set(tx, round))?))?;
        steps.atomic((false, [round; 2]), || Ok(held.unlock()?))?;
    }
    Ok(())
}
