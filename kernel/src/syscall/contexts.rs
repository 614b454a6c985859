//! The calls on contexts.

use alloc::sync::Arc;

use licorice_abi::{
    ContextInfo, Error, Grant, Included, Inclusion, ObjectId, Protection, Resources, SLOT_COUNT,
};

use super::objects::write_list;
use super::{Result, flags, require, settle};
use crate::account::Account;
use crate::caller::Caller;
use crate::context::Context;
use crate::memory::pools;
use crate::object::{self, Kept, Object};
use crate::view::View;
use crate::{pager, pause, thread};

/// The context with this ID; for no ID, the active one.
fn find(caller: &Caller<'_>, id: ObjectId) -> Result<Arc<Object>> {
    let Some(id) = id.some() else { return Ok(Arc::clone(caller.context().object)) };
    caller.find(id).and_then(|object| Context::of(&object).map(drop).map(|()| object))
}

/// The context with this ID, if the caller has it attached or has `right` to it.
fn find_with(caller: &Caller<'_>, id: ObjectId, right: Protection) -> Result<Arc<Object>> {
    let is_allowed =
        |context: &Arc<Object>| caller.thread.is_attached(context) || caller.rights(context).contains(right);
    Some(find(caller, id)?).filter(is_allowed).ok_or(Error::Denied)
}

/// The context with this ID, if the caller has it attached or may attach it.
pub fn usable(caller: &Caller<'_>, id: ObjectId) -> Result<Arc<Object>> {
    find_with(caller, id, Protection::EXECUTE)
}

/// The ID by which a link names a context, and the context unless it is well known and has no object.
fn named(caller: &Caller<'_>, id: ObjectId) -> Result<(ObjectId, Option<Kept>)> {
    match find(caller, id).and_then(|context| context.keep()) {
        Err(Error::NoSuchObject) if id.is_well_known() => Ok((id, None)),
        found => found.map(|context| (context.id, Some(context))),
    }
}

pub fn grant(caller: &Caller<'_>, context: ObjectId, id: ObjectId, rights: Protection) -> Result<()> {
    let (context, _kept) = named(caller, context)?;
    let object = caller.find_owned(id)?;
    object.grant(context, rights).and_then(|()| settle(caller, &object))
}

/// The context need not be found: it may have hidden itself, or have ended and left holds behind.
pub fn revoke(caller: &Caller<'_>, context: ObjectId, id: ObjectId) -> Result<()> {
    let object = caller.find_owned(id)?;
    object.revoke(context.some().unwrap_or(caller.context().object.id)).and_then(|()| settle(caller, &object))
}

pub fn grants(caller: &Caller<'_>, id: ObjectId, after: ObjectId, output: u64, room: u64) -> Result<u64> {
    let object = caller.find_owned(id).or_else(|_| caller.find_with(id, Protection::READ))?;
    let grants =
        core::iter::successors(object.links.next_grant(after), |last| object.links.next_grant(last.0));
    write_list(
        caller,
        output,
        room,
        grants.map(|(context, rights)| Ok(Grant { context, rights, reserved: 0 })),
    )
}

pub fn include(caller: &Caller<'_>, context: ObjectId, other: ObjectId, inclusion: u64) -> Result<()> {
    let inclusion = flags!(Inclusion, inclusion, Inclusion::all())?;
    if inclusion.is_empty() {
        return exclude(caller, context, other);
    }
    let (holder, (other, object)) = (find(caller, context)?, named(caller, other)?);
    require(
        inclusion.contains(Inclusion::MEMBER) && holder.id != other && holder.id != ObjectId::ROOT_CONTEXT,
    )?;
    let (own, holder) = (caller.context(), Context::of(&holder)?);
    let may_join = |other: &Kept| own.owns(other) || caller.rights(other).contains(Protection::EXECUTE);
    if !own.owns(holder.object) || !(own.is_root() || object.as_ref().is_some_and(may_join)) {
        return Err(Error::Denied);
    }
    holder.include(other, inclusion)?;
    if inclusion == Inclusion::PRINCIPAL && own.is_root() {
        holder.set_account(account_of(other, object.as_deref()));
    }
    settle(caller, holder.object)
}

/// The owner of either side may end an inclusion, even if the other side is hidden.
fn exclude(caller: &Caller<'_>, context: ObjectId, other: ObjectId) -> Result<()> {
    let own = caller.context();
    let [context, other] = [context, other].map(|id| id.some().unwrap_or(own.object.id));
    let holder = object::find(context)?;
    if !own.owns(&holder) && !object::find(other).is_ok_and(|other| own.owns(&other)) {
        return Err(Error::Denied);
    }
    Context::of(&holder)?.include(other, Inclusion::empty()).and_then(|()| settle(caller, &holder))
}

pub fn included(caller: &Caller<'_>, id: ObjectId, after: ObjectId, output: u64, room: u64) -> Result<u64> {
    let object = readable(caller, id)?;
    let holder = Context::of(&object)?;
    let members = core::iter::successors(holder.next_included(after), |last| holder.next_included(last.0));
    write_list(
        caller,
        output,
        room,
        members.map(|(context, inclusion)| Ok(Included { context, inclusion, reserved: 0 })),
    )
}

/// The context with this ID, if the caller may look into it.
fn readable(caller: &Caller<'_>, id: ObjectId) -> Result<Arc<Object>> {
    let context = find(caller, id)?;
    if caller.context().owns(&context) { Ok(context) } else { find_with(caller, id, Protection::READ) }
}

pub fn rights(caller: &Caller<'_>, context: ObjectId, id: ObjectId) -> Result<u64> {
    let object = caller.find(id)?;
    let context = match caller.thread.calling_context().filter(|calling| calling.id == context) {
        Some(calling) => calling,
        None if caller.context().owns(&object) => find(caller, context)?,
        None => readable(caller, context)?,
    };
    Ok(Context::of(&context)?.rights(&object).bits().into())
}

fn account_of(id: ObjectId, object: Option<&Arc<Object>>) -> Option<Arc<Account>> {
    object.map_or_else(|| Account::named(id), |object| Context::of(object).ok()?.account())
}

pub fn stat(caller: &Caller<'_>, id: ObjectId, output: u64, room: u64) -> Result<u64> {
    let (id, object) = named(caller, id)?;
    if !caller.context().speaks_for(id) {
        object.as_ref().map_or(Err(Error::Denied), |_| readable(caller, id))?;
    }
    let principal = object.as_deref().map_or(Ok(id), |object| Context::of(object).map(Context::principal))?;
    let info = match account_of(id, object.as_deref()) {
        Some(account) => {
            ContextInfo { principal, account: account.id, limits: account.limits(), used: account.used() }
        }
        None => {
            let frames = pools::total_frames().saturating_sub(pager::available_frames()) as u64;
            let used = Resources { frames, objects: object::count() as u64, threads: thread::count() as u64 };
            let limits = Resources { frames: u64::MAX, objects: u64::MAX, threads: u64::MAX };
            ContextInfo { principal, account: ObjectId::ROOT_CONTEXT, limits, used }
        }
    };
    caller.write_record(output, room, &info)
}

pub fn limit(caller: &Caller<'_>, id: ObjectId, limits: u64) -> Result<()> {
    caller.check_root()?;
    crate::memory::admit()?;
    let (limits, (id, object)) = (caller.read(limits)?, named(caller, id)?);
    account_of(id, object.as_deref()).map(|account| account.set_limits(limits)).ok_or(Error::InvalidArgument)
}

pub fn kill(caller: &Caller<'_>, id: ObjectId) -> Result<()> {
    caller.check_root()?;
    let (id, object) = named(caller, id)?;
    let account = account_of(id, object.as_deref()).ok_or(Error::InvalidArgument)?;
    // Alone, so that the threads cannot multiply faster than they are found.
    pause::alone(caller.thread, || object::each_thread(|thread| thread.end_in(&account)));
    Ok(())
}

pub fn attach(caller: &Caller<'_>, context: ObjectId) -> Result<()> {
    caller.thread.attach(&usable(caller, context)?)
}

/// Finds hidden contexts too, since the thread has them attached.
fn attached(caller: &Caller<'_>, context: ObjectId) -> Result<Arc<Object>> {
    let context = object::find(context.some().unwrap_or(caller.context().object.id))?;
    Context::of(&context).map(drop).map(|()| context)
}

pub fn switch(caller: &Caller<'_>, context: ObjectId) -> Result<()> {
    caller.thread.switch_context(&*attached(caller, context)?)
}

pub fn detach(caller: &Caller<'_>, context: ObjectId) -> Result<()> {
    caller.thread.detach(&*attached(caller, context)?)
}

pub fn assign(caller: &Caller<'_>, context: ObjectId, view: ObjectId) -> Result<()> {
    let (context, view) = (usable(caller, context)?.keep()?, caller.find_view(view)?.keep()?);
    let view = View::of(&view)?;
    view.space().roots(context.key)?;
    // Those who came in through a gate have the gate's context, and must leave.
    view.close_gates(
        |thread, depth| if depth == 0 { thread.assign(context.clone()) } else { thread.doom(depth) },
    );
    // A CPU in the view is in the kernel when it answers, and its thread settles before it leaves.
    view.invalidate(0..SLOT_COUNT);
    Ok(())
}
