//! This process's record of the typed objects that it has mapped, and its cache of translations.
//!
//! Each handle is the root of a tree of the objects that were reached from it, keyed by the bits of their random
//! IDs. A tree only grows, one compare-and-swap at a time, and is freed whole when its handle is dropped. So a record
//! cannot change while a reference borrowed from its root exists, and cycles of pointers need no counts.
//!
//! The caches hold only hints. Each use checks the hint against the FOT entry as it is now, so nothing ever has to
//! be invalidated. The tables are zeroed memory, and only their pages in use take frames.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use licorice_abi::{OBJECT_SIZE, ObjectId, Protection, SLOT_COUNT};

use super::fot::Target;
use super::layout::Metadata;
use super::{Error, Result, backend};

const SLOTS: usize = (SLOT_COUNT as usize).next_power_of_two();
const HINTS: usize = 1 << 16;

/// What one slot maps. Slot 0 never maps a typed object, so zero stands for none.
#[repr(align(32))]
struct Record {
    /// The slot of the handle that owns this one. It is stored last, with release ordering, and cleared first.
    root: AtomicU32,
    requested: AtomicU16,
    granted: AtomicU16,
    children: [AtomicU32; 2],
    id: [AtomicU64; 2],
}

static RECORDS: [Record; SLOTS] = [const {
    Record {
        root: AtomicU32::new(0),
        requested: AtomicU16::new(0),
        granted: AtomicU16::new(0),
        children: [const { AtomicU32::new(0) }; 2],
        id: [const { AtomicU64::new(0) }; 2],
    }
}; SLOTS];

/// From a slot and an FOT index to the target's slot, for loads.
static TARGET_HINTS: [AtomicU32; HINTS] = [const { AtomicU32::new(0) }; HINTS];
/// From a slot and a target's slot to the FOT index, for stores.
static INDEX_HINTS: [AtomicU32; HINTS] = [const { AtomicU32::new(0) }; HINTS];

#[inline]
fn record(slot: u32) -> &'static Record {
    &RECORDS[slot as usize % SLOTS]
}

#[inline]
fn hint(hints: &'static [AtomicU32; HINTS], slot: u32, key: u32) -> &'static AtomicU32 {
    &hints[(slot as usize * 9 + key as usize) % HINTS]
}

impl Record {
    #[inline]
    fn target(&self, protection: &AtomicU16) -> Target {
        Target {
            id: ObjectId { low: self.id[0].load(Relaxed), high: self.id[1].load(Relaxed) },
            protection: Protection::from_bits_retain(protection.load(Relaxed).into()),
        }
    }

    fn fill(&self, root: u32, target: Target, granted: Protection) {
        self.id[0].store(target.id.low, Relaxed);
        self.id[1].store(target.id.high, Relaxed);
        self.requested.store(target.protection.bits() as u16, Relaxed);
        self.granted.store(granted.bits() as u16, Relaxed);
        self.root.store(root, Release);
    }
}

/// Makes a newly mapped slot the root of a tree.
pub(super) fn plant(slot: u32, target: Target) {
    record(slot).fill(slot, target, target.protection);
}

/// Forgets `slot` and all that is below it in its tree, and passes each slot to `unmap`.
pub(super) fn clear(slot: u32, unmap: &mut impl FnMut(u32)) {
    for child in &record(slot).children {
        match child.swap(0, Relaxed) {
            0 => {}
            child => clear(child, unmap),
        }
    }
    record(slot).root.store(0, Release);
    unmap(slot);
}

/// A slot that maps a typed object. Holding one proves that the slot and its tree stay mapped for `'a`.
#[derive(Clone, Copy)]
pub(super) struct Reached<'a> {
    slot: u32,
    root: u32,
    metadata: &'a Metadata,
}

impl<'a> Reached<'a> {
    /// The object that `place` is in.
    #[inline]
    pub fn containing<T>(place: &'a T) -> Result<Self> {
        let slot = core::ptr::from_ref(place).addr() / OBJECT_SIZE as usize;
        match RECORDS.get(slot).map_or(0, |record| record.root.load(Acquire)) {
            0 => Err(Error::NotInObject),
            // SAFETY: a reference into a recorded slot borrows the handle that keeps the slot mapped.
            root => Ok(Self { slot: slot as u32, root, metadata: unsafe { Metadata::of(slot as u32) } }),
        }
    }

    /// The object's ID, and the protection that it is mapped with.
    #[inline]
    pub fn mapped(self) -> Target {
        record(self.slot).target(&record(self.slot).granted)
    }

    /// The slot of the object that FOT entry `index` names.
    #[inline]
    pub fn follow(self, index: u32) -> Result<u32> {
        let slot = hint(&TARGET_HINTS, self.slot, index).load(Acquire);
        let guess = record(slot);
        if guess.root.load(Acquire) == self.root
            && self.metadata.fot().names(index, guess.target(&guess.requested))
        {
            return Ok(slot);
        }
        self.follow_slowly(index)
    }

    #[cold]
    fn follow_slowly(self, index: u32) -> Result<u32> {
        let slot = reach(self.root, self.metadata.fot().get(index)?, backend::map_target, backend::unmap)?;
        hint(&TARGET_HINTS, self.slot, index).store(slot, Release);
        Ok(slot)
    }

    /// The index of the FOT entry that names `other` as it is mapped now, which is added if there is none.
    pub fn index_of(self, other: Reached<'_>) -> Result<u32> {
        let (fot, hint) = (self.metadata.fot(), hint(&INDEX_HINTS, self.slot, other.slot));
        let guess = hint.load(Relaxed);
        if guess <= fot.length() && fot.names(guess, other.mapped()) {
            return Ok(guess);
        }
        fot.find_or_add(other.mapped()).inspect(|&index| hint.store(index, Relaxed))
    }
}

/// The slot that maps `target` in the tree of `root`. If there is none, `map` gives one and its protection.
pub(super) fn reach(
    root: u32,
    target: Target,
    map: impl Fn(Target) -> Result<(u32, Protection)>,
    unmap: impl Fn(u32),
) -> Result<u32> {
    let (mut slot, mut path) = (root, target.id.low);
    while record(slot).target(&record(slot).requested) != target {
        let link = &record(slot).children[path as usize & 1];
        path = path.rotate_right(1);
        slot = link.load(Acquire);
        if slot == 0 {
            let (new, granted) = map(target)?;
            // Until the record has a root, no hint leads to it; so if another thread wins, nobody has used it.
            record(new).fill(0, target, granted);
            slot = link.compare_exchange(0, new, AcqRel, Acquire).err().unwrap_or(new);
            if slot != new {
                unmap(new);
            }
        }
    }
    // Whoever finds the record completes it, so that nobody waits for the thread that added it.
    record(slot).root.store(root, Release);
    Ok(slot)
}
