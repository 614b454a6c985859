//! Where typed objects come from: all that the typed layer asks of the kernel.
//!
//! Every mapping is under a hold, so neither a delete nor a change of rights can make a reference fault.

use core::mem::ManuallyDrop;

use licorice_abi::{CreateSpec, Error as Refusal, Hold, Kind, ObjectFlags, ObjectId, Protection, Settings};

use super::fot::Target;
use super::layout::Metadata;
use super::{Error, Result};
use crate::event::{sleep_while, wait_any};
use crate::mapping::Mapping;
use crate::sys;
use crate::view::View;

/// Creates an object of zeros, and returns its slot and its ID.
pub(super) fn create(until_deleted: bool, default_rights: Protection) -> Result<(u32, ObjectId)> {
    let lifetime = if until_deleted { ObjectFlags::empty() } else { ObjectFlags::DELETED };
    let spec = CreateSpec {
        flags: ObjectFlags::NULL_PAGE | lifetime,
        settings: Settings { owner_rights: Protection::READ_WRITE, default_rights, ..Settings::default() },
        hold: Hold::keeping(Protection::READ_WRITE),
        ..CreateSpec::default()
    };
    let id = sys::object_create(&spec, &[])?;
    match Mapping::of_entry(crate::view::held_entry(id, spec.hold)) {
        Ok(mapping) => Ok((ManuallyDrop::new(mapping).slot(), id)),
        Err(error) => {
            // With no slot for it, nobody will ever learn its ID. This fails if it has ended already.
            let _ = delete(id);
            Err(error.into())
        }
    }
}

/// Maps a typed object with all of the requested protection, and returns its slot.
pub(super) fn map(target: Target) -> Result<u32> {
    map_with(target.id, |_| target.protection).map(|(slot, _)| slot)
}

/// Maps the target of a pointer with as much of the requested protection as the caller may have.
pub(super) fn map_target(target: Target) -> Result<(u32, Protection)> {
    map_with(target.id, |rights| target.protection & rights | Protection::READ)
}

fn map_with(id: ObjectId, choose: impl FnOnce(Protection) -> Protection) -> Result<(u32, Protection)> {
    let info = sys::object_stat(id)?;
    if info.kind != Kind::Data as u32 || !info.flags.contains(ObjectFlags::NULL_PAGE) {
        return Err(Error::NotTyped);
    }
    let protection = choose(info.caller_rights);
    let mapping = Mapping::held(id, Hold::keeping(protection))?;
    // SAFETY: the mapping outlives the reference.
    let metadata = unsafe { Metadata::of(mapping.slot()) };
    // A raw object may have its top page protected. The kernel reads it first, since that fails without a fault.
    match wait_any(&[sleep_while(&metadata.magic, 0)], 0) {
        Ok(_) | Err(Refusal::TimedOut) => metadata.describe()?,
        Err(Refusal::OutOfMemory) => return Err(Refusal::OutOfMemory.into()),
        Err(_) => return Err(Error::NotTyped),
    };
    Ok((ManuallyDrop::new(mapping).slot(), protection))
}

/// Frees a slot that this module returned, once no reference into it is left.
pub(super) fn unmap(slot: u32) {
    // SAFETY: the callers own the slot. It fails only if the program has unmapped the slot by hand.
    let _ = unsafe { View::own().unmap(slot) };
}

pub(super) fn delete(id: ObjectId) -> Result<()> {
    Ok(sys::object_delete(id, ObjectFlags::empty())?)
}

pub(super) fn tie(id: ObjectId, anchor: ObjectId) -> Result<()> {
    Ok(sys::object_tie(id, anchor)?)
}

pub(super) fn untie(id: ObjectId, anchor: ObjectId) -> Result<()> {
    Ok(sys::object_untie(id, anchor)?)
}
