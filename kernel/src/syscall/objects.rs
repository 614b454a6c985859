//! The calls on objects.

use alloc::sync::Arc;
use core::ops::Range;

use licorice_abi::{
    Advice, CopyRange, Error, Kind, MAX_COPY_RANGES, OBJECT_SIZE, ObjectFlags, ObjectId, Ownership,
    PAGE_SIZE, Protection, RangeOperation, RangeSpec, Settings,
};
use zerocopy::{Immutable, IntoBytes};

use super::{Result, flags, protection, require, settle};
use crate::account::Account;
use crate::caller::Caller;
use crate::context::{self, Proof};
use crate::gate::Gate;
use crate::object::{self, Draft, Object, Role};
use crate::pager;
use crate::thread::scheduler::take_turns;
use crate::view::View;

/// The most items that one `ObjectList` or `ObjectTied` returns.
const LIST_BATCH: u64 = 1024;

pub fn check_settings(settings: Settings) -> Result<Settings> {
    protection((settings.owner_rights | settings.default_rights).bits().into()).map(|_| settings)
}

pub fn delete(caller: &Caller<'_>, id: ObjectId, flags: u64) -> Result<()> {
    let flags = flags!(ObjectFlags, flags, (ObjectFlags::HIDDEN | ObjectFlags::DELETED))?;
    let object = caller.find_owned(id)?;
    if id == context::root().id || id == crate::channel::events().id || object.kind() == Kind::Device {
        return Err(Error::Denied);
    }
    object.delete(flags).and_then(|()| settle(caller, &object))
}

fn is_inside(offset: u64, length: u64) -> bool {
    offset.checked_add(length).is_some_and(|end| end <= OBJECT_SIZE)
}

/// Checks the whole list before it copies any of it. The list may change in between, so it is checked again.
fn each_source(
    caller: &Caller<'_>,
    sources: u64,
    count: u64,
    mut copy: impl FnMut(&CopyRange, &Arc<Object>) -> Result<()>,
) -> Result<()> {
    if count > MAX_COPY_RANGES {
        return Err(Error::LimitReached);
    }
    let item = |index: u64| -> Result<(CopyRange, Arc<Object>)> {
        let range: CopyRange = caller.read_item(sources, index)?;
        require(
            is_inside(range.source_offset, range.length) && is_inside(range.target_offset, range.length),
        )?;
        Ok((range, caller.again().find_with(range.source, Protection::READ)?))
    };
    (1..count).try_for_each(|index| item(index).map(drop))?;
    (0..count).try_for_each(|index| item(index).and_then(|(range, source)| copy(&range, &source)))
}

pub fn copy_into(caller: &Caller<'_>, target: &Object, sources: u64, count: u64) -> Result<()> {
    each_source(caller, sources, count, |range, source| {
        target.copy_from(caller.thread, range.target_offset, source, range.source_offset, range.length)
    })
}

pub fn fill_draft(caller: &Caller<'_>, mut draft: Draft, sources: u64, count: u64) -> Result<Draft> {
    each_source(caller, sources, count, |range, source| draft.add(caller.thread, range, source))?;
    draft.write_out(caller.thread).map(|()| draft)
}

pub fn copy(caller: &Caller<'_>, id: ObjectId, sources: u64, count: u64) -> Result<()> {
    let target = caller.find_writable(id)?;
    let check_target = || caller.again().find_writable(id).map(drop);
    if !target.is_persistent() {
        return each_source(caller, sources, count, |range, source| {
            check_target()?;
            target.copy_from(caller.thread, range.target_offset, source, range.source_offset, range.length)
        });
    }
    let target = target.keep()?;
    let draft = fill_draft(caller, Draft::over(&target), sources, count)?;
    check_target()?;
    draft.commit(caller.thread, &target).and_then(|()| settle(caller, &target))
}

pub fn tie(caller: &Caller<'_>, id: ObjectId, anchor: ObjectId) -> Result<()> {
    let object = caller.find(id)?;
    caller.check_may_keep(&object)?;
    let anchor = caller.find_with(anchor, Protection::WRITE)?;
    object.tie_to(&anchor).and_then(|()| settle_tie(caller, &object, &anchor))
}

fn settle_tie(caller: &Caller<'_>, object: &Object, anchor: &Object) -> Result<()> {
    if anchor.is_persistent() { settle(caller, object) } else { Ok(()) }
}

/// Finds hidden objects too, which could otherwise never be let go.
pub fn untie(caller: &Caller<'_>, id: ObjectId, anchor: ObjectId) -> Result<()> {
    let (object, anchor) = (object::find(id)?, caller.find_with(anchor, Protection::WRITE)?);
    object.untie_from(&anchor).and_then(|()| settle_tie(caller, &object, &anchor))
}

pub fn pages(offset: u64, length: u64) -> Result<Range<u32>> {
    require(is_inside(offset, length) && (offset | length).is_multiple_of(PAGE_SIZE))?;
    Ok((offset / PAGE_SIZE) as u32..((offset + length) / PAGE_SIZE) as u32)
}

pub fn range(caller: &Caller<'_>, id: ObjectId, spec: u64) -> Result<()> {
    let spec: RangeSpec = caller.read(spec)?;
    let operation = RangeOperation::from_number(spec.operation.into()).ok_or(Error::InvalidArgument)?;
    let (object, range) = (caller.find_writable(id)?, pages(spec.offset, spec.length)?);
    let protection = protection(spec.protection.bits().into())?;
    match operation {
        _ if object.record().flags.contains(ObjectFlags::FIXED_RANGES) => Err(Error::Denied),
        _ if range.is_empty() => Ok(()),
        RangeOperation::Protect => object.protect(range, protection),
        RangeOperation::Allocate => object.allocate(caller.thread, range),
        RangeOperation::Discard => object.discard(range).and_then(|()| settle(caller, &object)),
        RangeOperation::Reset => object.reset(range, protection).and_then(|()| settle(caller, &object)),
        RangeOperation::AliasShared | RangeOperation::AliasPrivate => {
            let (first, target) = (pages(spec.target_offset, spec.length)?.start, caller.find(spec.target)?);
            let shared = operation == RangeOperation::AliasShared;
            let proof = Proof::new(caller.context(), &target);
            object.alias(range, protection, (&target, first), (proof, caller.rights(&target)), shared)
        }
        _ => Err(Error::InvalidArgument),
    }
}

pub fn stat(caller: &Caller<'_>, id: ObjectId, output: u64, room: u64) -> Result<u64> {
    let object = caller.find(id)?;
    let mut info = pager::patiently(caller.thread, || object.describe())?;
    info.caller_rights = caller.rights(&object);
    info.threads = Gate::of(&object).map_or(0, Gate::visitors);
    if let Ok(view) = View::of(&object) {
        view.describe(&mut info);
    } else if let Role::Thread(thread) = &object.role {
        let thread = thread.lock().upgrade();
        info.run_time = thread.map_or(0, |thread| thread.run_time.read());
    }
    caller.write_record(output, room, &info)
}

/// What `wanted` makes of an object's ownership. The caller can choose only contexts that it speaks for.
pub fn check_ownership(caller: &Caller<'_>, old: Ownership, wanted: Option<Ownership>) -> Result<Ownership> {
    let Some(wanted) = wanted else { return Ok(old) };
    require(wanted.reserved == 0 && Protection::all().contains(wanted.group_rights))?;
    let new = Ownership { owner: wanted.owner.some().unwrap_or(old.owner), ..wanted };
    let may_name =
        |new: ObjectId, old| new == old || new == ObjectId::NONE || caller.context().speaks_for(new);
    if may_name(new.owner, old.owner) && may_name(new.group, old.group) {
        Ok(new)
    } else {
        Err(Error::Denied)
    }
}

/// After a reboot, a stored context's owner pays for it. So a user cannot give one away.
pub fn check_payer(caller: &Caller<'_>, owner: ObjectId) -> Result<()> {
    let evades = |account: Arc<Account>| account.id.is_well_known() && account.id != owner;
    if caller.context().is_root() || !caller.context().account().is_some_and(evades) {
        Ok(())
    } else {
        Err(Error::Denied)
    }
}

pub fn update(caller: &Caller<'_>, id: ObjectId, settings: u64, wanted: Option<Ownership>) -> Result<()> {
    let settings = check_settings(caller.read(settings)?)?;
    let object = caller.find(id)?;
    let is_stored_context = object.is_persistent() && object.kind() == Kind::Context;
    object.update(settings, |old| match caller.context().speaks_for(old.owner) {
        true => check_ownership(caller, old, wanted).and_then(|new| {
            if is_stored_context && new.owner != old.owner {
                check_payer(caller, new.owner).map(|()| new)
            } else {
                Ok(new)
            }
        }),
        false => Err(Error::Denied),
    })?;
    settle(caller, &object)
}

/// Writes as many items as there is room for, and returns how many.
pub fn write_list<T: IntoBytes + Immutable>(
    caller: &Caller<'_>,
    output: u64,
    room: u64,
    items: impl Iterator<Item = Result<T>>,
) -> Result<u64> {
    items.take(room.min(LIST_BATCH) as usize).try_fold(0, |count: u64, item| {
        caller.write(output.saturating_add(count * size_of::<T>() as u64), &item?).map(|()| count + 1)
    })
}

pub fn list(caller: &Caller<'_>, after: ObjectId, output: u64, room: u64) -> Result<u64> {
    let ids = core::iter::successors(object::next_after(after), |&id| object::next_after(id));
    let found = ids.map(|id| take_turns(caller.thread).and_then(|()| caller.find_owned(id)).map(|_| id));
    let found = found.filter(|found| !matches!(found, Err(Error::NoSuchObject | Error::Denied)));
    write_list(caller, output, room, found)
}

pub fn tied(caller: &Caller<'_>, anchor: ObjectId, after: ObjectId, output: u64, room: u64) -> Result<u64> {
    let anchor = caller.find_with(anchor, Protection::READ)?;
    let ties = core::iter::successors(anchor.next_tied(after), |tie| anchor.next_tied(tie.id));
    write_list(caller, output, room, ties.map(Ok))
}

pub fn seek(caller: &Caller<'_>, id: ObjectId, offset: u64) -> Result<u64> {
    Ok(caller.find_with(id, Protection::READ)?.seek(offset)?.unwrap_or(OBJECT_SIZE))
}

pub fn sync(caller: &Caller<'_>, id: ObjectId, offset: u64, length: u64) -> Result<()> {
    require(is_inside(offset, length))?;
    let Some(id) = id.some() else { return object::sync_all(caller.thread) };
    let object = caller.find_with(id, Protection::READ)?;
    let is_stored = object.advise(caller.thread, offset..offset + length, Advice::WriteFirst)?;
    if is_stored { pager::barrier(caller.thread) } else { Ok(()) }
}

pub fn advise(caller: &Caller<'_>, id: ObjectId, offset: u64, length: u64, advice: u64) -> Result<()> {
    let advice =
        Advice::from_number(advice).filter(|_| is_inside(offset, length)).ok_or(Error::InvalidArgument)?;
    caller.find_with(id, Protection::READ)?.advise(caller.thread, offset..offset + length, advice).map(drop)
}
