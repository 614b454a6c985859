//! Segments. Each is a record that never changes, with a raw object tied to it for each slot that it reaches into, and one for
//! its lock. A byte's offset in its object is that of its address in the slot.

use std::ops::Range;

use libtwz::abi::{
    CopyRange, CreateSpec, Error as Refusal, Hold, OBJECT_SIZE, ObjectFlags, ObjectId, PAGE_SIZE, Protection,
    Settings, USER_END, slot_address,
};
use libtwz::object::Builder;
use libtwz::{BaseType, Invariant, Object, name, sys, view};

use crate::{Error, Result};

/// Where segments may lie. A program gets memory there only if it asks for such an address, or has mapped 63 GiB.
pub const ADDRESSES: Range<u64> = slot_address(view::OBJECT_SLOTS.end)..USER_END;
const MAX_PARTS: usize = 256;
/// The size of the largest segment.
pub const MAX_SIZE: u64 = (MAX_PARTS as u64 - 1) * OBJECT_SIZE;

#[derive(Invariant, BaseType)]
#[twz(name = "spacejmp::Segment", version = 1)]
#[repr(C)]
struct Record {
    base: u64,
    size: u64,
    /// None, unless it is lockable.
    lock: ObjectId,
    parts: [ObjectId; MAX_PARTS],
}

/// The choices for a new segment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// What others than its owner may do with its bytes.
    pub others: Protection,
    /// A thread that switches to it takes its lock: alone if it may write there, and otherwise shared.
    pub is_lockable: bool,
}

/// Memory with a fixed address. It lasts while a name, a space or a handle keeps it.
#[derive(Clone, Debug)]
pub struct Segment {
    record: Object<Record>,
    /// Checked copies of what the record says.
    addresses: Range<u64>,
    pub(crate) lock: Option<ObjectId>,
    pub(crate) parts: Vec<ObjectId>,
}

pub(crate) fn check_system() -> Result<()> {
    if libtwz::backend::hosted().is_some() { Err(Error::Unsupported) } else { Ok(()) }
}

pub(crate) fn builder(is_persistent: bool, others: Protection) -> Builder {
    (if is_persistent { Builder::new().persistent() } else { Builder::new() }).default_rights(others)
}

pub(crate) fn set_default_rights(id: ObjectId, default_rights: Protection) -> Result<()> {
    Ok(sys::object_update(id, &Settings { default_rights, ..sys::object_stat(id)?.settings })?)
}

fn checked(base: u64, size: u64) -> Option<Range<u64>> {
    let is_sound = (1..=MAX_SIZE).contains(&size)
        && (base | size).is_multiple_of(PAGE_SIZE)
        && ADDRESSES.contains(&base);
    is_sound.then(|| base..base + size).filter(|addresses| addresses.end <= ADDRESSES.end)
}

fn slots_of(addresses: &Range<u64>) -> Range<u32> {
    (addresses.start / OBJECT_SIZE) as u32..addresses.end.div_ceil(OBJECT_SIZE) as u32
}

/// The rights of others to the record, and to the lock: readers too must write that.
fn companion_rights(others: Protection) -> [Protection; 2] {
    [
        others & Protection::READ,
        if others.contains(Protection::READ) { Protection::READ_WRITE } else { Protection::empty() },
    ]
}

/// A new object that ends with this, unless it has been tied.
struct Fresh(ObjectId);

impl Fresh {
    fn new(is_persistent: bool, default_rights: Protection, original: Option<ObjectId>) -> Result<Self> {
        let flags =
            ObjectFlags::DELETED | if is_persistent { ObjectFlags::PERSISTENT } else { ObjectFlags::empty() };
        let settings = Settings { owner_rights: Protection::all(), default_rights, ..Settings::default() };
        let copy = original.map(|source| CopyRange { source, length: OBJECT_SIZE, ..CopyRange::default() });
        Ok(Self(sys::object_create(
            &CreateSpec { flags, settings, hold: Hold::KEEP, ..CreateSpec::default() },
            copy.as_slice(),
        )?))
    }
}

impl Drop for Fresh {
    fn drop(&mut self) {
        // The hold is there, unless the program has released it by hand.
        let _ = sys::view_release(ObjectId::NONE, self.0, Hold::KEEP);
    }
}

impl Segment {
    /// Makes a segment of zeros, all or nothing. It is persistent if the folder of `path` is. Pages get their frames when they
    /// are first written.
    pub fn alloc(path: impl AsRef<[u8]>, base: u64, size: u64, terms: Terms) -> Result<Self> {
        check_system()?;
        let addresses = checked(base, size).ok_or(Error::BadRange)?;
        let segment = Self::create(addresses, terms, name::is_persistent(&path)?, &[])?;
        segment.link(path).map(|()| segment)
    }

    fn create(
        addresses: Range<u64>,
        terms: Terms,
        is_persistent: bool,
        originals: &[ObjectId],
    ) -> Result<Self> {
        let [record_rights, lock_rights] = companion_rights(terms.others);
        let part = |index: usize| Fresh::new(is_persistent, terms.others, originals.get(index).copied());
        let parts: Vec<Fresh> = (0..slots_of(&addresses).len()).map(part).collect::<Result<_>>()?;
        let lock = terms.is_lockable.then(|| Fresh::new(is_persistent, lock_rights, None)).transpose()?;
        let id = |fresh: Option<&Fresh>| fresh.map_or(ObjectId::NONE, |fresh| fresh.0);
        let record = builder(is_persistent, record_rights).create(Record {
            base: addresses.start,
            size: addresses.end - addresses.start,
            lock: id(lock.as_ref()),
            parts: std::array::from_fn(|index| id(parts.get(index))),
        })?;
        parts.iter().chain(&lock).try_for_each(|fresh| sys::object_tie(fresh.0, record.id()))?;
        Self::of(record)
    }

    /// Opens the segment with this name.
    pub fn find(path: impl AsRef<[u8]>) -> Result<Self> {
        check_system()?;
        Self::open(name::lookup(path)?)
    }

    pub(crate) fn open(id: ObjectId) -> Result<Self> {
        Self::of(Object::open(id, Protection::READ)?)
    }

    fn of(record: Object<Record>) -> Result<Self> {
        let addresses = checked(record.base, record.size).ok_or(Error::Damaged)?;
        let (lock, parts) = (record.lock.some(), record.parts[..slots_of(&addresses).len()].to_vec());
        // Otherwise its owner could have a visitor write to an object of the visitor's own.
        let owner = sys::object_stat(record.id())?.owner;
        match parts.iter().chain(&lock).all(|&id| sys::object_stat(id).is_ok_and(|it| it.owner == owner)) {
            true => Ok(Self { record, addresses, lock, parts }),
            false => Err(Error::Damaged),
        }
    }

    /// A segment of the caller's with no name, at the same address and with a copy of the bytes. It takes no lock.
    pub fn duplicate(&self) -> Result<Self> {
        let others = sys::object_stat(self.parts[0])?.settings.default_rights;
        Self::create(
            self.addresses(),
            Terms { others, is_lockable: self.is_lockable() },
            self.is_persistent(),
            &self.parts,
        )
    }

    /// Gives it a further name. `rm` takes one away.
    pub fn link(&self, path: impl AsRef<[u8]>) -> Result<()> {
        Ok(self.record.link(path)?)
    }

    /// Changes what others than its owner may do with it. That holds at once, even for threads that are inside.
    pub fn set_rights(&self, others: Protection) -> Result<()> {
        let [record_rights, lock_rights] = companion_rights(others);
        self.parts.iter().try_for_each(|&part| set_default_rights(part, others))?;
        self.lock.into_iter().try_for_each(|lock| set_default_rights(lock, lock_rights))?;
        set_default_rights(self.id(), record_rights)
    }

    /// Makes the bytes at these addresses durable, if it is persistent.
    pub fn sync(&self, addresses: Range<u64>) -> Result<()> {
        if addresses.start < self.addresses.start || addresses.end > self.addresses.end {
            return Err(Error::BadRange);
        }
        for (slot, &part) in self.slots().zip(&self.parts) {
            let [start, end] = [addresses.start, addresses.end]
                .map(|it| it.saturating_sub(slot_address(slot)).min(OBJECT_SIZE));
            (start < end).then(|| sys::object_sync(part, start..end)).transpose()?;
        }
        Ok(())
    }

    /// It is the same in every program.
    pub fn id(&self) -> ObjectId {
        self.record.id()
    }

    pub fn addresses(&self) -> Range<u64> {
        self.addresses.clone()
    }

    pub fn is_lockable(&self) -> bool {
        self.lock.is_some()
    }

    pub fn is_persistent(&self) -> bool {
        self.record.is_persistent()
    }

    pub(crate) fn slots(&self) -> Range<u32> {
        slots_of(&self.addresses)
    }

    pub(crate) fn check_rights(&self, rights: Protection) -> Result<()> {
        if !rights.contains(Protection::READ) || !Protection::all().contains(rights) {
            return Err(Refusal::InvalidArgument.into());
        }
        Ok(sys::object_stat(self.parts[0])?
            .caller_rights
            .contains(rights)
            .then_some(())
            .ok_or(Refusal::Denied)?)
    }
}
