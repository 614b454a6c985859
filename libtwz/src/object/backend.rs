//! Where typed objects come from: all that the typed layer asks of the kernel about them.
//!
//! Every mapping is under a hold, so neither a delete nor a change of rights can make a reference fault.

use licorice_abi::{
    CopyRange, CreateSpec, Error as Refusal, Hold, Kind, Medium, ObjectFlags, ObjectId, PAGE_SIZE, Placement,
    Protection, RangeOperation, RangeSpec, Settings,
};

use super::Description;
use super::layout::METADATA;
use super::region::{Region, Span};
use crate::event::{sleep_while, wait_any};
use crate::mapping::Mapping;
use crate::view::{View, held_entry};
use crate::{Error, Result, sys};

/// An object in a slot of its own, which no handle owns yet.
pub(crate) struct Mapped {
    pub mapping: Mapping,
    pub medium: Medium,
}

impl Mapped {
    /// Creates an object of zeros, but for what `sources` copies in.
    pub fn create(
        flags: ObjectFlags,
        default_rights: Protection,
        placement: Placement,
        sources: &[CopyRange],
    ) -> Result<Self> {
        let spec = CreateSpec {
            flags: flags | ObjectFlags::NULL_PAGE,
            settings: Settings {
                owner_rights: Protection::READ_WRITE,
                default_rights,
                ..Settings::default()
            },
            hold: Hold::keeping(Protection::READ_WRITE),
            placement,
            ..CreateSpec::default()
        };
        let id = sys::object_create(&spec, sources)?;
        let mapped = Mapping::of_entry(held_entry(id, spec.hold)).map_err(Error::from).and_then(|mapping| {
            let is_persistent = flags.contains(ObjectFlags::PERSISTENT);
            let medium = if is_persistent { medium(sys::object_stat(id)?.medium) } else { Medium::Volatile };
            Ok(Self { mapping, medium })
        });
        // Nobody will ever learn its ID. Deleting fails if it has ended already.
        mapped.inspect_err(|_| _ = delete(id))
    }

    /// Maps a typed object with all of `protection`.
    pub fn exactly(id: ObjectId, protection: Protection) -> Result<Self> {
        Self::open(id, |_| protection)
    }

    /// Maps a typed object with as much of `protection` as the caller may have.
    pub fn at_most(id: ObjectId, protection: Protection) -> Result<Self> {
        Self::open(id, |rights| protection & rights | Protection::READ)
    }

    fn open(id: ObjectId, choose: impl FnOnce(Protection) -> Protection) -> Result<Self> {
        let info = sys::object_stat(id)?;
        if info.kind != Kind::Data as u32 || !info.flags.contains(ObjectFlags::NULL_PAGE) {
            return Err(Error::NotTyped);
        }
        let mapping = Mapping::held(id, Hold::keeping(choose(info.caller_rights)))?;
        let mapped = Self { mapping, medium: medium(info.medium) };
        // A raw object may have its top page protected. The kernel reads it first, since that fails without a fault.
        match wait_any(&[sleep_while(mapped.region().word(METADATA), 0)], 0) {
            Ok(_) | Err(Refusal::TimedOut) => Description::read(mapped.region()).map(|_| mapped),
            Err(Refusal::OutOfMemory) => Err(Refusal::OutOfMemory.into()),
            Err(_) => Err(Error::NotTyped),
        }
    }

    /// Its bytes, for use while `self` lives.
    pub fn region(&self) -> Region {
        // SAFETY: the callers keep `self`, or hand its slot to a handle that they keep.
        unsafe { Region::new(self.mapping.slot(), self.medium) }
    }

    pub fn is_writable(&self) -> bool {
        self.mapping.protection().contains(Protection::WRITE)
    }
}

/// A medium of a later kernel is served by the call that serves every medium.
#[inline]
pub(super) fn medium(number: u32) -> Medium {
    Medium::from_number(number.into()).unwrap_or(Medium::Paged)
}

/// Frees a slot that a handle owned, once no reference into it is left.
pub(super) fn unmap(slot: u32) {
    // SAFETY: the callers own the slot. It fails only if the program has unmapped the slot by hand.
    let _ = unsafe { View::own().unmap(slot) };
}

pub(super) fn delete(id: ObjectId) -> Result<()> {
    Ok(sys::object_delete(id, ObjectFlags::empty())?)
}

/// Gives a frame to each page that `span` touches, so that a full store is an error now and not a fault later.
pub(crate) fn back(id: ObjectId, span: Span) -> Result<()> {
    let start = span.start / PAGE_SIZE * PAGE_SIZE;
    change_pages(id, RangeOperation::Allocate, start, span.end.next_multiple_of(PAGE_SIZE))
}

/// Frees the pages that lie wholly in `span`, which must hold nothing that is needed any more.
pub(crate) fn discard(id: ObjectId, span: Span) -> Result<()> {
    let end = span.end / PAGE_SIZE * PAGE_SIZE;
    change_pages(id, RangeOperation::Discard, span.start.next_multiple_of(PAGE_SIZE), end)
}

fn change_pages(id: ObjectId, operation: RangeOperation, offset: u64, end: u64) -> Result<()> {
    if offset >= end {
        return Ok(());
    }
    let spec =
        RangeSpec { operation: operation as u32, offset, length: end - offset, ..RangeSpec::default() };
    // SAFETY: neither operation changes a protection, and zeros are valid for every type in an object.
    Ok(unsafe { sys::object_range(id, &spec) }?)
}
