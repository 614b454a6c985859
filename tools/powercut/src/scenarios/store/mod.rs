//! The kernel's store: formatting, growing, and every call that changes it.
//!
//! The store's free frames are full of rubbish from the start.

mod contents;
mod random;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{
    CopyRange, CreateSpec, Error, Hold, InfoFlags, OBJECT_SIZE, ObjectFlags, ObjectId, PAGE_SIZE, Protection,
    RangeOperation, RangeSpec, Settings,
};

use self::contents::{Contents, hash_pages, observe, zeros_hash};
use crate::{Scenario, Script, Steps};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("store/format", format).frames(FORMATTED_FRAMES).cutting_formatting(),
    Scenario::new("store/grow", grow).frames(16).spare_frames(510),
    Scenario::new("store/lifetimes", lifetimes).frames(32),
    Scenario::new("store/holds", holds).frames(32),
    Scenario::new("store/shelves", shelves).frames(32),
    Scenario::new("store/copy", copies).frames(48),
    Scenario::new("store/pages", pages).frames(32).without_kills(),
    Scenario::new("store/full", full).frames(16),
    Scenario::new("store/random", random::calls).frames(24),
];

/// Enough for two frame tables.
const FORMATTED_FRAMES: usize = 520;
const KEPT: ObjectFlags = ObjectFlags::PERSISTENT;
const DELETED: ObjectFlags = KEPT.union(ObjectFlags::DELETED);
const NONE: ObjectId = ObjectId::NONE;
const WORDS: u64 = PAGE_SIZE / 8;

fn create(flags: ObjectFlags, anchor: ObjectId, sources: &[CopyRange]) -> Result<ObjectId> {
    Ok(sys::object_create(&CreateSpec { flags, anchor, ..CreateSpec::default() }, sources)?)
}

/// An object with so many pages in which no two words are the same.
fn patterned(pages: u64) -> Result<ObjectId> {
    let object = Mapping::new(create(KEPT, NONE, &[])?, Protection::READ_WRITE)?;
    (0..pages * WORDS)
        .for_each(|word| object.at::<AtomicU64>(8 * word).store(object.id().low ^ word, Relaxed));
    Ok(object.id())
}

fn delete(id: ObjectId) -> Result<()> {
    Ok(sys::object_delete(id, ObjectFlags::empty())?)
}

fn change_pages(id: ObjectId, operation: RangeOperation, first: u64, count: u64) -> sys::Result<()> {
    let (offset, length) = (first * PAGE_SIZE, count * PAGE_SIZE);
    // SAFETY: objects are reached only through atomics here.
    unsafe {
        sys::object_range(
            id,
            &RangeSpec { operation: operation as u32, offset, length, ..RangeSpec::default() },
        )
    }
}

fn copy(id: ObjectId, sources: &[CopyRange]) -> sys::Result<()> {
    // SAFETY: as above.
    unsafe { sys::object_copy(id, sources) }
}

fn range(source: ObjectId, source_offset: u64, target_offset: u64, length: u64) -> CopyRange {
    CopyRange { source, source_offset, target_offset, length }
}

fn free_frames() -> Result<u64> {
    Ok(sys::system_info(InfoFlags::empty())?.store_free_frames)
}

fn start(script: Script<'_>) -> Result<Steps<'_, Contents>> {
    delete(patterned(free_frames()?)?)?;
    start_with(script, observe)
}

/// After each recovery, the journal and a frame are used again.
fn start_with(script: Script<'_>, observe: fn() -> Result<Contents>) -> Result<Steps<'_, Contents>> {
    let mut steps = script.start(observe()?, observe);
    steps.sequel(|found, steps| {
        let root = steps.image().root();
        steps.observed(|| Ok(sys::object_update(root, &Settings::default())?))?;
        if found.free_frames > 0 {
            steps.observed(|| Ok(change_pages(root, RangeOperation::Allocate, 9, 1)?))?;
        }
        Ok(())
    });
    Ok(steps)
}

fn format(script: Script<'_>) -> Result<()> {
    let observe = || {
        let found = observe()?;
        ensure!(found.frames == FORMATTED_FRAMES as u64, "the store has {} frames", found.frames);
        Ok(found)
    };
    start_with(script, observe)?.observed(|| create(KEPT, NONE, &[])).map(drop)
}

/// The second step needs a new frame table.
fn grow(script: Script<'_>) -> Result<()> {
    patterned(2)?;
    let mut steps = start(script)?;
    let image = steps.image();
    [24, 526].into_iter().try_for_each(|frames| steps.observed(|| Ok(image.grow(frames * PAGE_SIZE)?)))
}

fn lifetimes(script: Script<'_>) -> Result<()> {
    let source = patterned(2)?;
    let mut steps = start(script)?;
    let top = steps.observed(|| create(KEPT, NONE, &[]))?;
    let middle = steps.observed(|| create(DELETED, top, &[range(source, 0, 0, PAGE_SIZE + 80)]))?;
    let bottom = steps.observed(|| create(DELETED, middle, &[range(source, 8, 0, 64)]))?;
    let settings =
        Settings { default_rights: Protection::READ, attributes: [1, 2, 3, 4], ..Settings::default() };
    steps.observed(|| Ok(sys::object_update(middle, &settings)?))?;
    for (id, anchor) in [(bottom, middle), (bottom, top), (source, bottom)] {
        steps.observed(|| Ok(sys::object_tie(id, anchor)?))?;
    }
    steps.observed(|| Ok(sys::object_untie(bottom, middle)?))?;
    steps.observed(|| Ok(sys::object_untie(bottom, top)?))?;
    steps.observed(|| delete(source))?;
    // All four end in one call.
    steps.observed(|| delete(top))
}

/// What only a hold or a volatile object keeps is gone after a boot.
fn holds(script: Script<'_>) -> Result<()> {
    let (source, hold) = (patterned(1)?, Hold::keeping(Protection::READ));
    let mut steps = start(script)?;
    let (before, root, page) = (observe()?, steps.image().root(), [range(source, 0, 0, PAGE_SIZE)]);
    let spec = CreateSpec { flags: DELETED, hold, ..CreateSpec::default() };
    let held = steps.atomic(before.clone(), || Ok(sys::object_create(&spec, &page)?))?;
    steps.atomic(before.clone(), || create(DELETED, held, &page))?;
    steps.observed(|| Ok(sys::object_tie(held, root)?))?;
    steps.atomic(before.clone(), || Ok(sys::object_untie(held, root)?))?;
    let volatile = steps.atomic(before.clone(), || create(ObjectFlags::empty(), NONE, &page))?;
    steps.atomic(before.clone(), || create(DELETED, volatile, &[range(volatile, 0, 8, 100)]))?;
    steps.atomic(before, || Ok(sys::view_release(NONE, held, hold)?))
}

/// A second frame of records comes and goes, once for an object and its tie together.
fn shelves(script: Script<'_>) -> Result<()> {
    let ids = (0..30).map(|_| create(KEPT, NONE, &[])).collect::<Result<Vec<_>>>()?;
    let mut steps = start(script)?;
    let before = free_frames()?;
    let tied = steps.observed(|| create(DELETED, ids[0], &[]))?;
    ensure!(free_frames()? < before, "the records fit in one frame");
    steps.observed(|| Ok(sys::object_untie(tied, ids[0])?))?;
    steps.observed(|| create(KEPT, NONE, &[]))?;
    let alone = steps.observed(|| create(KEPT, NONE, &[]))?;
    steps.observed(|| delete(alone))
}

fn copies(script: Script<'_>) -> Result<()> {
    let (source, target) = (patterned(3)?, patterned(4)?);
    let mut steps = start(script)?;
    let lists: [&[CopyRange]; 5] = [
        &[range(source, 0, PAGE_SIZE, 2 * PAGE_SIZE)],
        &[range(source, 3, 4000, 200), range(source, 77, OBJECT_SIZE - 50, 50)],
        &[range(target, 0, 1000, 3 * PAGE_SIZE)],
        &[range(source, 100 * PAGE_SIZE, 2000, 2 * PAGE_SIZE)],
        &[range(source, 0, 0, OBJECT_SIZE)],
    ];
    lists.into_iter().try_for_each(|sources| steps.observed(|| Ok(copy(target, sources)?)))
}

/// A new page is zeros, and what is synced stays.
fn pages(script: Script<'_>) -> Result<()> {
    let id = patterned(3)?;
    let (mut steps, object) = (start(script)?, Mapping::new(id, Protection::READ_WRITE)?);
    steps.observed(|| Ok(change_pages(id, RangeOperation::Discard, 1, 2)?))?;
    for page in [1, 7] {
        steps.observed(|| Ok(change_pages(id, RangeOperation::Allocate, page, 1)?))?;
        let offset = page * PAGE_SIZE + 24;
        steps.observed(|| {
            object.at::<AtomicU64>(offset).store(page, Relaxed);
            Ok(sys::object_sync(if page == 1 { id } else { NONE }, offset..offset + 8)?)
        })?;
    }
    let (before, zeros) = (hash_pages(id)?, zeros_hash());
    let has_only_gained_zeros = move |found: &Contents| {
        let mut pages = found.objects.iter().find(|object| object.id == id).unwrap().pages.clone();
        pages.retain(|page| page.1 != zeros);
        pages == before
    };
    let allocate = || Ok(change_pages(id, RangeOperation::Allocate, 0, 5)?);
    steps.partial("some more pages of zeros", has_only_gained_zeros, allocate)?;
    steps.observed(|| Ok(()))
}

/// A call that finds no room changes nothing, and deleting needs none.
fn full(script: Script<'_>) -> Result<()> {
    let (source, target) = (patterned(4)?, patterned(free_frames()? - 2)?);
    let mut steps = start(script)?;
    let (before, everything) = (observe()?, [range(source, 0, 0, 4 * PAGE_SIZE)]);
    ensure!(steps.atomic(before.clone(), || Ok(copy(target, &everything)))? == Err(Error::NoSpace));
    ensure!(steps.atomic(before, || Ok(create(KEPT, NONE, &everything)))?.is_err());
    steps.observed(|| create(KEPT, NONE, &[range(source, 0, 0, 2 * PAGE_SIZE)]))?;
    ensure!(free_frames()? == 0, "the store is not full");
    steps.observed(|| Ok(change_pages(source, RangeOperation::Discard, 3, 1)?))?;
    steps.observed(|| delete(target))
}
