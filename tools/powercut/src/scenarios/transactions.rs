//! libtwz's transactions and allocator in one object.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use libtwz::object::{Builder, Usage};
use libtwz::{BaseType, Cell, Error, IPtr, Invariant, Object, Tx};
use licorice_abi::{ObjectId, Protection};

use crate::{Scenario, Script, Steps};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("libtwz/small", small).frames(64),
    Scenario::new("libtwz/rollback", rollback).frames(64),
    Scenario::new("libtwz/savepoints", savepoints).frames(64),
    Scenario::new("libtwz/heap", heap).frames(64),
    // A killed process leaves its last store to the atomic visible, though not durable.
    Scenario::new("libtwz/atomics", atomics).frames(64).without_kills(),
    Scenario::new("libtwz/full", full).frames(64),
];
/// Apart, so that it can be the last to be tried.
pub const LARGE: &[Scenario] = &[Scenario::new("libtwz/large", large).frames(128)];

#[derive(Invariant, BaseType)]
#[repr(C)]
struct Shelf {
    cells: [Cell<u64>; 24],
    small: [IPtr<[u64; 2]>; 4],
    large: [IPtr<[u64; 40]>; 2],
    counter: IPtr<AtomicU64>,
    page: [IPtr<[u64; 1000]>; 64],
}

#[derive(Debug, PartialEq)]
struct Contents {
    cells: Vec<u64>,
    /// The sum of each allocation's words.
    sums: Vec<Option<u64>>,
    counter: Option<u64>,
    usage: Usage,
}

pub(super) fn open<T: BaseType>(id: ObjectId) -> Result<Object<T>> {
    Ok(Object::open(id, Protection::READ_WRITE)?)
}

pub(super) fn stored<T: BaseType>() -> Result<Object<T>> {
    Ok(Builder::new().persistent().until_deleted().create_zeroed()?)
}

/// Runs `body` and rolls it back.
pub(super) fn aborted(mut body: impl FnMut(&Tx) -> libtwz::Result<()>) -> Result<()> {
    let outcome = libtwz::transaction(|tx| body(tx).and(Err::<(), _>(Error::Aborted)));
    ensure!(outcome == Err(Error::Aborted), "the transaction gave {outcome:?}");
    Ok(())
}

fn sums<const N: usize>(pointers: &[IPtr<[u64; N]>]) -> Result<Vec<Option<u64>>> {
    pointers.iter().map(|pointer| Ok(pointer.load()?.map(|words| words.iter().sum()))).collect()
}

fn observe(id: ObjectId) -> Result<Contents> {
    // A reader that did not ask to write must get a whole object too.
    let shelf = Object::<Shelf>::open(id, Protection::READ)?;
    Ok(Contents {
        cells: shelf.cells.iter().map(Cell::get).collect(),
        sums: [sums(&shelf.small)?, sums(&shelf.large)?, sums(&shelf.page)?].concat(),
        counter: shelf.counter.load()?.map(|counter| counter.load(Relaxed)),
        usage: shelf.check()?,
    })
}

fn add(tx: &Tx, cells: &[Cell<u64>], amount: u64) -> libtwz::Result<()> {
    cells.iter().try_for_each(|cell| cell.update(tx, |value| value + amount).map(drop))
}

/// Starts to cut. After each recovery, old places and new ones are changed and something is allocated.
fn start(script: Script<'_>) -> Result<(Object<Shelf>, Steps<'_, Contents>)> {
    let shelf = stored::<Shelf>()?;
    let id = shelf.id();
    let mut steps = script.start(observe(id)?, move || observe(id));
    steps.sequel(move |_, steps| {
        let shelf = open::<Shelf>(id)?;
        commit(steps, |tx| add(tx, &shelf.cells[..1], 1000).and(add(tx, &shelf.cells[23..], 1000)))?;
        commit(steps, |tx| {
            shelf.small[3].free().and(shelf.small[3].alloc([5; 2])).and(add(tx, &shelf.cells[22..], 1))
        })
    });
    Ok((shelf, steps))
}

pub(super) fn commit<S: PartialEq + std::fmt::Debug + Send + Sync + 'static>(
    steps: &mut Steps<'_, S>,
    body: impl FnMut(&Tx) -> libtwz::Result<()>,
) -> Result<()> {
    steps.observed(|| Ok(libtwz::transaction(body)?))
}

/// Transactions that fit in a head, on places that the last head has values for and on others, and one that does not.
fn small(script: Script<'_>) -> Result<()> {
    let (shelf, mut steps) = start(script)?;
    for cells in [0..2, 0..2, 1..3, 4..6, 4..22, 4..6] {
        commit(&mut steps, |tx| add(tx, &shelf.cells[cells.clone()], 1))?;
    }
    Ok(())
}

fn rollback(script: Script<'_>) -> Result<()> {
    let (shelf, mut steps) = start(script)?;
    commit(&mut steps, |tx| add(tx, &shelf.cells[..2], 1))?;
    let change = |tx: &Tx| add(tx, &shelf.cells[..4], 10).and(shelf.small[0].alloc([1; 2]).map(drop));
    steps.atomic(observe(shelf.id())?, || aborted(change))?;
    commit(&mut steps, |tx| add(tx, &shelf.cells[6..8], 1))
}

fn savepoints(script: Script<'_>) -> Result<()> {
    let (shelf, mut steps) = start(script)?;
    commit(&mut steps, |tx| add(tx, &shelf.cells[..2], 1))?;
    commit(&mut steps, |tx| {
        tx.nested(|tx| add(tx, &shelf.cells[1..3], 10))?;
        let undone =
            aborted(|tx| add(tx, &shelf.cells[..5], 100).and(shelf.small[0].alloc([1; 2]).map(drop)));
        undone.map_err(|_| Error::Aborted)?;
        shelf.small[1].alloc([2; 2])?;
        add(tx, &shelf.cells[6..8], 10)
    })
}

/// Allocates on top and in gaps, splits them, and merges them with either neighbour and with the top.
fn heap(script: Script<'_>) -> Result<()> {
    let (shelf, mut steps) = start(script)?;
    let Shelf { small, large, .. } = &*shelf;
    steps.observed(|| Ok(large[0].alloc([1; 40])?))?;
    steps.observed(|| Ok(small[0].alloc([2; 2])?))?;
    steps.observed(|| Ok(small[1].alloc([3; 2])?))?;
    steps.observed(|| Ok(large[0].free()?))?;
    steps.observed(|| Ok(small[2].alloc([4; 2])?))?;
    commit(&mut steps, |_| small[0].free().and(small[2].free()))?;
    steps.atomic(observe(shelf.id())?, || aborted(|_| large[1].alloc([5; 40]).map(drop)))?;
    steps.observed(|| Ok(large[1].alloc([6; 40])?))?;
    commit(&mut steps, |_| large[1].free().and(small[1].free()).and(small[0].alloc([7; 2]).map(drop)))
}

/// What was made durable outside a transaction is not put back to what a transaction left.
fn atomics(script: Script<'_>) -> Result<()> {
    let (shelf, mut steps) = start(script)?;
    let counter = steps.observed(|| Ok(shelf.counter.alloc(AtomicU64::new(1))?))?;
    steps.observed(|| {
        counter.store(2, Relaxed);
        shelf.persist(counter)?;
        Ok(shelf.barrier()?)
    })?;
    commit(&mut steps, |tx| add(tx, &shelf.cells[..1], 1))
}

/// A full store gives an error, loses nothing, and has room again after a free.
fn full(script: Script<'_>) -> Result<()> {
    let shelf = stored::<Shelf>()?;
    let id = shelf.id();
    let refused = shelf.page.iter().find(|page| page.alloc([1; 1000]).is_err());
    let refused = refused.ok_or_else(|| anyhow::anyhow!("the store never filled"))?;
    let mut steps = script.start(observe(id)?, move || observe(id));
    steps.atomic(observe(id)?, || {
        let outcome = shelf.tx(|tx| add(tx, &shelf.cells[..2], 1).and(refused.alloc([2; 1000]).map(drop)));
        ensure!(outcome == Err(licorice_abi::Error::NoSpace.into()), "a full store gave {outcome:?}");
        Ok(())
    })?;
    steps.observed(|| Ok(shelf.page[0].free()?))?;
    steps.observed(|| Ok(refused.alloc([0; 1000]).map(drop)?))
}

/// One transaction of more than 5,000 writes, whose log leaves the top page and is trimmed afterwards.
fn large(script: Script<'_>) -> Result<()> {
    #[derive(Invariant, BaseType)]
    #[repr(C)]
    struct Table([Cell<u64>; 5_200]);

    let table = stored::<Table>()?;
    let id = table.id();
    // The lowest and the highest value, which say all about a table whose values should be equal.
    let mut steps = script.start((Some(0), Some(0)), move || {
        let table = open::<Table>(id)?;
        Ok((table.0.iter().map(Cell::get).min(), table.0.iter().map(Cell::get).max()))
    });
    steps.atomic((Some(1), Some(1)), || Ok(table.tx(|tx| add(tx, &table.0, 1))?))
}
