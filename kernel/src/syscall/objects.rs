//! The calls on objects.

use alloc::sync::Arc;
use core::ops::Range;

use licorice_abi::{
    CopyRange, CreateSpec, Error, Kind, MAX_COPY_RANGES, OBJECT_SIZE, ObjectFlags, ObjectId, PAGE_SIZE,
    Protection, RangeOperation, RangeSpec, Settings,
};

use super::{Result, flags, optional_hold, protection, require};
use crate::caller::Caller;
use crate::context::{self, Grants};
use crate::object::{self, Object, Record, Role};
use crate::view::{self, View};

/// The most IDs that one `ObjectList` returns.
const LIST_BATCH: u64 = 1024;

fn check_settings(settings: Settings) -> Result<Settings> {
    protection((settings.owner_rights | settings.default_rights).bits().into()).map(|_| settings)
}

pub fn create(caller: &Caller<'_>, spec: u64, sources: u64, count: u64) -> Result<ObjectId> {
    let spec: CreateSpec = caller.read(spec)?;
    let flags = flags!(ObjectFlags, spec.flags.bits(), ObjectFlags::all())?;
    let (hold, kind) = (optional_hold(spec.hold)?, Kind::from_number(spec.kind.into()));
    require(spec.reserved == 0 && (kind == Some(Kind::View) || spec.parent == ObjectId::NONE))?;
    require(spec.id == ObjectId::NONE)?;
    if flags.contains(ObjectFlags::PERSISTENT) {
        return Err(Error::NoStore);
    }
    let anchor = spec.anchor.some().map(|id| caller.find_with(id, Protection::WRITE)).transpose()?;
    let parent = spec.parent.some().map(|id| caller.find_view(id)).transpose()?;
    let parent = parent.as_ref().map(View::of).transpose()?;
    require(parent.is_none_or(View::is_home))?;

    let record = Record::new(caller.context().object.id, check_settings(spec.settings)?, flags);
    let object = match kind {
        Some(Kind::Data) => Object::create(record, |_| Role::Data),
        Some(Kind::View) => Object::create(record, |key| view::role(key, parent)),
        Some(Kind::Context) if count == 0 => Object::create(record, |_| Role::Context(Grants::default())),
        _ => Err(Error::InvalidArgument),
    }?;
    copy_into(caller, &object, sources, count)?;
    // The creator may hold more than the settings allow, as `open` may write the read-only file that it creates.
    if let Some(hold) = hold {
        caller.view().hold(&object, hold)?;
    }
    if let Some(Err(error)) = anchor.map(|anchor| object.tie_to(&anchor)) {
        return hold.map_or(Ok(()), |hold| caller.view().release(object.id, hold)).and(Err(error));
    }
    if !flags.contains(ObjectFlags::DELETED) {
        object.undelete();
    }
    Ok(object.id)
}

pub fn delete(caller: &Caller<'_>, id: ObjectId, flags: u64) -> Result<()> {
    let flags = flags!(ObjectFlags, flags, (ObjectFlags::HIDDEN | ObjectFlags::DELETED))?;
    let object = caller.find_owned(id)?;
    if id == context::root().id || id == crate::channel::events().id {
        return Err(Error::Denied);
    }
    if flags.contains(ObjectFlags::HIDDEN) {
        object.hide();
    }
    object.delete();
    Ok(())
}

fn is_inside(offset: u64, length: u64) -> bool {
    offset.checked_add(length).is_some_and(|end| end <= OBJECT_SIZE)
}

/// Checks the whole list before it copies any of it. The list may change in between, so it is checked again.
fn copy_into(caller: &Caller<'_>, target: &Object, sources: u64, count: u64) -> Result<()> {
    if count > MAX_COPY_RANGES {
        return Err(Error::LimitReached);
    }
    let item = |index: u64| -> Result<(CopyRange, Arc<Object>)> {
        let range: CopyRange = caller.read_item(sources, index)?;
        require(
            is_inside(range.source_offset, range.length) && is_inside(range.target_offset, range.length),
        )?;
        Ok((range, caller.find_with(range.source, Protection::READ)?))
    };
    (1..count).try_for_each(|index| item(index).map(drop))?;
    (0..count).try_for_each(|index| {
        let (range, source) = item(index)?;
        target.copy_from(caller.thread, range.target_offset, &source, range.source_offset, range.length)
    })
}

pub fn copy(caller: &Caller<'_>, id: ObjectId, sources: u64, count: u64) -> Result<()> {
    copy_into(caller, &*caller.find_writable(id)?, sources, count)
}

pub fn tie(caller: &Caller<'_>, id: ObjectId, anchor: ObjectId) -> Result<()> {
    let object = caller.find(id)?;
    if caller.rights(&object).is_empty() && !caller.context().owns(&object) {
        return Err(Error::Denied);
    }
    object.tie_to(&caller.find_with(anchor, Protection::WRITE)?)
}

/// Finds hidden objects too, which could otherwise never be let go.
pub fn untie(caller: &Caller<'_>, id: ObjectId, anchor: ObjectId) -> Result<()> {
    object::find(id)?.untie_from(&*caller.find_with(anchor, Protection::WRITE)?)
}

fn pages(offset: u64, length: u64) -> Result<Range<u32>> {
    require(is_inside(offset, length) && (offset | length).is_multiple_of(PAGE_SIZE))?;
    Ok((offset / PAGE_SIZE) as u32..((offset + length) / PAGE_SIZE) as u32)
}

pub fn range(caller: &Caller<'_>, id: ObjectId, spec: u64) -> Result<()> {
    let spec: RangeSpec = caller.read(spec)?;
    let operation = RangeOperation::from_number(spec.operation.into()).ok_or(Error::InvalidArgument)?;
    let (object, range) = (caller.find_writable(id)?, pages(spec.offset, spec.length)?);
    let protection = protection(spec.protection.bits().into())?;
    match operation {
        _ if range.is_empty() => Ok(()),
        RangeOperation::Protect => object.protect(range, protection),
        RangeOperation::Discard => object.discard(range),
        RangeOperation::Reset => object.reset(range, protection),
        RangeOperation::AliasShared | RangeOperation::AliasPrivate => {
            let (first, target) = (pages(spec.target_offset, spec.length)?.start, caller.find(spec.target)?);
            let shared = operation == RangeOperation::AliasShared;
            object.alias(range, protection, (&target, first, caller.rights(&target)), shared)
        }
        _ => Err(Error::InvalidArgument),
    }
}

pub fn stat(caller: &Caller<'_>, id: ObjectId, output: u64, room: u64) -> Result<u64> {
    let object = caller.find(id)?;
    let mut info = object.describe()?;
    info.caller_rights = caller.rights(&object);
    info.threads = View::of(&object).map_or(0, |view| view.thread_count() as u32);
    caller.write_record(output, room, &info)
}

pub fn update(caller: &Caller<'_>, id: ObjectId, settings: u64) -> Result<()> {
    let settings = check_settings(caller.read(settings)?)?;
    caller.find_owned(id).map(|object| object.update(settings))
}

pub fn list(caller: &Caller<'_>, after: ObjectId, output: u64, room: u64) -> Result<u64> {
    caller.check_root()?;
    let ids = core::iter::successors(object::next_after(after), |&id| object::next_after(id));
    ids.filter(|&id| caller.find(id).is_ok()).take(room.min(LIST_BATCH) as usize).try_fold(
        0,
        |count: u64, id| {
            caller.write(output.saturating_add(count * size_of::<ObjectId>() as u64), &id).map(|()| count + 1)
        },
    )
}
