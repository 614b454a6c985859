//! The calls `ObjectCreate` and `ObjectCreateAs`. One that fails leaves no object behind.

use alloc::sync::Arc;

use licorice_abi::{CreateSpec, Error, Hold, Kind, ObjectFlags, ObjectId, Ownership, Placement, Protection};

use super::objects::{check_ownership, check_payer, check_settings, copy_into, fill_draft};
use super::tiers::check_placement;
use super::{Result, flags, optional_hold, require, settle};
use crate::account::{self, Account};
use crate::caller::Caller;
use crate::context::{self, Context, Proof};
use crate::object::{Draft, Kept, Object, Record, Role};
use crate::view::{self, View};

pub fn create(
    caller: &Caller<'_>,
    spec: u64,
    sources: u64,
    count: u64,
    wanted: Option<Ownership>,
) -> Result<ObjectId> {
    let mut spec: CreateSpec = caller.read(spec)?;
    // Once its holds were gone, nobody could find a hidden object to delete it.
    if spec.flags.contains(ObjectFlags::HIDDEN) {
        spec.flags |= ObjectFlags::DELETED;
    }
    let flags = flags!(ObjectFlags, spec.flags.bits(), ObjectFlags::all())?;
    let (hold, is_persistent) = (optional_hold(spec.hold)?, flags.contains(ObjectFlags::PERSISTENT));
    let may_have_parent = spec.kind == Kind::View as u32 && !is_persistent;
    require(may_have_parent || spec.parent == ObjectId::NONE)?;
    if check_placement(spec.placement)?.is_empty() {
        spec.placement = caller.view().home().object.cache.wish.placement();
        // A file outlasts its maker, and is then the policy's again.
        if flags.contains(ObjectFlags::PUBLIC_WORDS) {
            spec.placement -= Placement::PINNED;
        }
    }
    require(!is_persistent || !flags.contains(ObjectFlags::FIXED_RANGES))?;
    check_settings(spec.settings)?;
    require(spec.kind != Kind::Context as u32 || count == 0)?;
    let ownership = Ownership { owner: caller.context().principal(), ..Ownership::default() };
    let ownership = check_ownership(caller, ownership, wanted)?;
    if spec.id != ObjectId::NONE {
        caller.check_root()?;
    }
    let anchor = spec.anchor.some().map(|id| caller.find_with(id, Protection::WRITE)).transpose()?;
    if account::is_short() && (anchor.is_some() || !flags.contains(ObjectFlags::DELETED)) {
        return Err(Error::OutOfMemory);
    }

    if !is_persistent {
        let object = create_volatile(caller, &spec, ownership)?;
        copy_into(caller, &object, sources, count)?;
        attach(caller, &object, hold, anchor.as_ref())?;
        if !flags.contains(ObjectFlags::DELETED) {
            object.undelete();
        }
        return Ok(object.id);
    }

    if spec.kind == Kind::Context as u32 {
        check_payer(caller, ownership.owner)?;
    }
    let record = licorice_store::Record::new(&spec, ownership.owner)?.with(ownership);
    let draft = fill_draft(caller, Draft::new(flags)?, sources, count)?;
    let stored_anchor = anchor.iter().find(|anchor| anchor.is_persistent()).map(Object::keep).transpose()?;
    let object = draft.create(spec.id.some(), record, stored_anchor.as_ref())?;
    object.cache.wish.set(spec.placement, None);
    if let (Ok(context), Some(account)) = (Context::of(&object), caller.context().account()) {
        context.set_account(Some(account));
    }
    let volatile_anchor = anchor.as_ref().filter(|_| stored_anchor.is_none());
    // One that only a hold keeps would be collected after a power cut anyway.
    let is_lasting = stored_anchor.is_some() || !flags.contains(ObjectFlags::DELETED);
    let settled = if is_lasting { settle(caller, &object) } else { Ok(()) };
    if let Err(error) = settled.and_then(|()| attach(caller, &object, hold, volatile_anchor)) {
        object.delete(ObjectFlags::empty())?;
        return stored_anchor.map_or(Ok(()), |anchor| object.untie_from(&anchor)).and(Err(error));
    }
    Ok(object.id)
}

fn create_volatile(caller: &Caller<'_>, spec: &CreateSpec, ownership: Ownership) -> Result<Kept> {
    let parent = spec.parent.some().map(|id| caller.find_view(id)).transpose()?;
    let parent = parent.as_ref().map(View::of).transpose()?;
    require(parent.is_none_or(View::is_home))?;
    let (id, record) = (spec.id.some(), Record { ownership, settings: spec.settings, flags: spec.flags });
    match Kind::from_number(spec.kind.into()) {
        Some(Kind::Data) => Object::create_as(id, spec.placement, record, |_| Role::Data),
        Some(Kind::View) => Object::create_as(id, spec.placement, record, |key| view::role(key, parent)),
        Some(Kind::Context) => {
            // A context that a context with limits makes shares them.
            let id = id.unwrap_or_else(crate::random::object_id);
            let own = || if id.is_well_known() { Account::named(id) } else { Some(Account::new(id)) };
            Object::create_as(Some(id), spec.placement, record, |_| {
                context::role(caller.context().account().or_else(own))
            })
        }
        _ => Err(Error::InvalidArgument),
    }
}

/// Gives a new object its hold and its tie, or neither.
fn attach(
    caller: &Caller<'_>,
    object: &Kept,
    hold: Option<Hold>,
    anchor: Option<&Arc<Object>>,
) -> Result<()> {
    // The creator may hold more than the settings allow, as `open` may write the read-only file that it creates.
    if let Some(hold) = hold {
        caller.view().hold(object, hold, Proof::new(caller.context(), object))?;
    }
    if let Some(Err(error)) = anchor.map(|anchor| object.tie_to(anchor)) {
        return hold.map_or(Ok(()), |hold| caller.view().release(object.id, hold)).and(Err(error));
    }
    Ok(())
}
