//! This process's record of the typed objects that it has mapped, and its cache of translations.
//!
//! Each handle is the root of a tree of the objects that were reached from it, keyed by the seals of the FOT entries
//! that led to them. A tree only grows, one compare-and-swap at a time, and is freed whole when its handle and every
//! transaction that pins it are gone. So a record cannot change while a reference borrowed from its root exists, and
//! cycles of pointers need no counts.
//!
//! The caches hold only hints. Each use checks the hint against the FOT entry's seal as it is now, so nothing ever
//! has to be invalidated. The tables are zeroed memory, and only their pages in use take frames.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use licorice_abi::{Medium, OBJECT_SIZE, ObjectId, Protection, slot_address};

use super::backend::{self, Mapped};
use super::fot::{self, Fot};
use super::region::Region;
use super::{Description, Place, resolver};
use crate::tx::{self, Seen};
use crate::{Error, Result};

/// Every slot that can map a typed object is below this.
pub(crate) const SLOTS: usize = crate::view::OBJECT_SLOTS.end as usize;
const _: () = assert!(SLOTS <= 1 << u16::BITS);
/// How far apart the hints of neighbouring slots start. A long FOT's hints run on over those of other slots.
const STRIDE: usize = 9;
/// An FOT index below this is its own place among a slot's hints.
const HINTED: u64 = 1 << 16;

/// What one slot maps. Slot 0 never maps a typed object, so zero stands for none.
#[repr(C, align(64))]
struct Record {
    /// The seal of the entry that led here.
    seal: AtomicU64,
    /// The slot of the handle that owns this one. It is stored last, with release ordering, and cleared first.
    root: AtomicU32,
    /// For a root: its handles, and each use by a transaction.
    pins: AtomicU32,
    children: [AtomicU16; 2],
    granted: AtomicU16,
    medium: AtomicU16,
    id: [AtomicU64; 2],
    /// The seal of an entry that names the object as it is mapped here.
    own_seal: AtomicU64,
    seen: Seen,
}

// SAFETY: zeros are valid for atomics, which are all that it holds.
static RECORDS: [Record; SLOTS] = unsafe { core::mem::zeroed() };

type Hints<T> = [T; SLOTS * STRIDE + HINTED as usize];
/// From a slot and an FOT index to the address of the target's slot, for loads.
static TARGET_HINTS: Hints<AtomicU64> = [const { AtomicU64::new(0) }; _];
/// From a slot and a target's slot to the FOT index, for stores.
static INDEX_HINTS: Hints<AtomicU32> = [const { AtomicU32::new(0) }; _];

#[inline]
fn record(slot: u32) -> &'static Record {
    &RECORDS[slot as usize % SLOTS]
}

#[inline]
fn hint<T>(hints: &'static Hints<T>, slot: u32, key: u64) -> &'static T {
    &hints[slot as usize % SLOTS * STRIDE..][(key % HINTED) as usize]
}

/// Finishes or undoes what was cut short in a newly mapped object, and records all but its root.
fn enter(mapped: Mapped, seal: u64) -> Result<u32> {
    let version = tx::settle(&mapped)?;
    let mapped = ManuallyDrop::new(mapped);
    let (record, id) = (record(mapped.mapping.slot()), mapped.mapping.id());
    record.seal.store(seal, Relaxed);
    record.id[0].store(id.low, Relaxed);
    record.id[1].store(id.high, Relaxed);
    record.own_seal.store(fot::seal_of_id(id, mapped.mapping.protection()), Relaxed);
    record.granted.store(mapped.mapping.protection().bits() as u16, Relaxed);
    record.medium.store(mapped.medium as u16, Relaxed);
    record.seen.reset(version);
    Ok(mapped.mapping.slot())
}

/// Keeps a tree mapped.
#[derive(Debug)]
pub(crate) struct Pin(u32);

impl Pin {
    /// Makes a newly mapped object the root of a tree.
    pub fn plant(mapped: Mapped) -> Result<Self> {
        let seal = fot::seal_of_id(mapped.mapping.id(), mapped.mapping.protection());
        let slot = enter(mapped, seal)?;
        record(slot).pins.store(1, Relaxed);
        record(slot).root.store(slot, Release);
        Ok(Self(slot))
    }

    #[inline]
    pub fn root(&self) -> Reached<'_> {
        Reached { slot: self.0, mapped: PhantomData }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if record(self.0).pins.fetch_sub(1, AcqRel) == 1 {
            clear(self.0);
        }
    }
}

/// Forgets and unmaps `slot` and all that is below it in its tree, which is at most 64 deep.
fn clear(slot: u32) {
    let children = record(slot).children.iter().map(|child| child.swap(0, Relaxed).into());
    children.filter(|&child| child != 0).for_each(clear);
    record(slot).root.store(0, Release);
    backend::unmap(slot);
}

/// A slot that maps a typed object. Holding one proves that the slot and its tree stay mapped for `'a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reached<'a> {
    slot: u32,
    mapped: PhantomData<&'a ()>,
}

impl<'a> Reached<'a> {
    /// The object that `place` is in.
    #[inline]
    pub fn containing<P: Place>(place: &'a P) -> Result<Self> {
        // SAFETY: a place in a recorded slot is a handle that keeps the slot mapped, or borrows one.
        unsafe { Self::at(place.object_address()) }
    }

    /// The object that `address` is in.
    ///
    /// # Safety
    ///
    /// If it is in one, that object's tree must stay mapped for `'a`.
    #[inline]
    pub unsafe fn at(address: usize) -> Result<Self> {
        let slot = address / OBJECT_SIZE as usize;
        let is_typed = RECORDS.get(slot).is_some_and(|record| record.root.load(Acquire) != 0);
        if is_typed { Ok(Self { slot: slot as u32, mapped: PhantomData }) } else { Err(Error::NotInObject) }
    }

    /// # Safety
    ///
    /// The tree must stay mapped while the result is used.
    #[inline]
    pub unsafe fn in_slot(slot: u32) -> Self {
        Self { slot, mapped: PhantomData }
    }

    #[inline]
    pub fn slot(self) -> u32 {
        self.slot
    }

    /// The slot of the handle that it was reached from.
    #[inline]
    pub fn root(self) -> u32 {
        record(self.slot).root.load(Relaxed)
    }

    pub fn pin(self) -> Pin {
        record(self.root()).pins.fetch_add(1, Relaxed);
        Pin(self.root())
    }

    /// Takes back a pin of this object's tree that was forgotten.
    ///
    /// # Safety
    ///
    /// There must be one, and `self` must not be used once the result is dropped.
    pub unsafe fn forgotten_pin(self) -> Pin {
        Pin(self.root())
    }

    #[inline]
    pub fn id(self) -> ObjectId {
        let [low, high] = &record(self.slot).id;
        ObjectId { low: low.load(Relaxed), high: high.load(Relaxed) }
    }

    /// The protection that it is mapped with.
    #[inline]
    pub fn protection(self) -> Protection {
        Protection::from_bits_retain(record(self.slot).granted.load(Relaxed).into())
    }

    #[inline]
    pub fn is_writable(self) -> bool {
        self.protection().contains(Protection::WRITE)
    }

    #[inline]
    pub fn region(self) -> Region {
        // SAFETY: `self` proves that the slot is mapped, and the callers use the result no longer than `self`.
        unsafe { Region::new(self.slot, backend::medium(record(self.slot).medium.load(Relaxed).into())) }
    }

    #[inline]
    pub fn own_seal(self) -> u64 {
        record(self.slot).own_seal.load(Relaxed)
    }

    #[inline]
    pub fn seen(self) -> &'a Seen {
        &record(self.slot).seen
    }

    /// Where the FOT index for pointers to `other` was last found.
    #[inline]
    pub fn index_hint(self, other: Reached<'_>) -> &'a AtomicU32 {
        hint(&INDEX_HINTS, self.slot, other.slot.into())
    }

    /// The address of the object that FOT entry `index` names, if the cache has it.
    ///
    /// Only the hint's load lies between a pointer and its target; the checks run beside the next access.
    #[inline]
    pub fn cached(self, index: u64) -> Option<u64> {
        if index >= HINTED { None } else { self.hinted(index) }
    }

    #[inline]
    fn hinted(self, index: u64) -> Option<u64> {
        let address = hint(&TARGET_HINTS, self.slot, index).load(Acquire);
        let guess = record((address / OBJECT_SIZE) as u32);
        // SAFETY: as for `region`. The medium is not looked at.
        let seal = || Fot(unsafe { Region::new(self.slot, Medium::Volatile) }).seal(index);
        (guess.root.load(Acquire) == self.root() && guess.seal.load(Relaxed) == seal()).then_some(address)
    }

    /// The address of the object that FOT entry `index` names, which is mapped if this handle has not reached it.
    pub fn follow(self, index: u32) -> Result<u64> {
        if let Some(address) = (index <= fot::CAPACITY).then(|| self.hinted(index.into())).flatten() {
            return Ok(address);
        }
        let entry = self.fot_entry(index)?;
        let slot = reach(self.root(), entry.seal, || {
            let (id, protection) = resolver::resolve(&entry.target)?;
            let mapped = Mapped::at_most(id, protection)?;
            let found = Description::read(mapped.region())?;
            let is_expected = entry.base_type == 0 || entry.base_type == found.checksum();
            if is_expected { Ok(mapped) } else { Err(Error::WrongType(found.type_id)) }
        })?;
        hint(&TARGET_HINTS, self.slot, index.into()).store(slot_address(slot), Release);
        Ok(slot_address(slot))
    }

    /// Reads an entry, and waits for the writer if it seems to be half changed.
    pub fn fot_entry(self, index: u32) -> Result<fot::Entry> {
        let read = || Fot(self.region()).get(index);
        read().or_else(|_| tx::read(self, read)?)
    }
}

/// The slot that has `seal` in the tree of `root`. If there is none, `map` gives the object.
fn reach(root: u32, seal: u64, map: impl Fn() -> Result<Mapped>) -> Result<u32> {
    let (mut slot, mut path) = (root, seal);
    while record(slot).seal.load(Relaxed) != seal {
        path = path.rotate_left(1);
        let link = &record(slot).children[path as usize & 1];
        slot = link.load(Acquire).into();
        if slot == 0 {
            // Until the record has a root, no hint leads to it; so if another thread wins, nobody has used it.
            let new = enter(map()?, seal)?;
            slot = link.compare_exchange(0, new as u16, AcqRel, Acquire).map_or_else(u32::from, |_| new);
            if slot != new {
                backend::unmap(new);
            }
        }
    }
    // Whoever finds the record completes it, so that nobody waits for the thread that added it.
    record(slot).root.store(root, Release);
    Ok(slot)
}
