//! The calls on views and holds.

use licorice_abi::{Error, Hold, ObjectId, Protection, Registers, SLOT_COUNT, SnapshotFlags};

use super::{Result, flags, require};
use crate::account;
use crate::caller::Caller;
use crate::context::Proof;
use crate::memory::UserAddress;
use crate::view::{View, Watch};

pub fn hold(caller: &Caller<'_>, view: ObjectId, id: ObjectId, hold: Hold) -> Result<()> {
    // A snapshot's copy of a private object is the caller's, and so is all that its aliases can write.
    let copies = if hold.contains(Hold::PRIVATE) { Protection::READ_WRITE } else { Protection::empty() };
    let object = caller.find(id)?;
    let (proof, rights) = (Proof::new(caller.context(), &object), caller.rights(&object));
    if !rights.contains(hold.rights() | copies) || rights.is_empty() && hold != Hold::KEEP {
        return Err(Error::Denied);
    }
    // One more hold keeps nothing alive that the caller does not keep already.
    if rights.is_empty() && caller.view().held_rights(&object).is_none() {
        caller.check_may_keep(&object)?;
    }
    View::of(&caller.find_view(view)?)?.hold(&object, hold, proof)
}

pub fn release(caller: &Caller<'_>, view: ObjectId, id: ObjectId, hold: Hold) -> Result<()> {
    View::of(&caller.find_view(view)?)?.release(id, hold)
}

pub fn take(caller: &Caller<'_>, view: ObjectId, id: ObjectId, hold: Hold) -> Result<()> {
    let source = caller.find_view(view)?;
    let source = View::of(&source)?;
    let (object, proof) = source.latest_hold(id, hold)?;
    if !proof.limit(&object).contains(hold.rights()) {
        return Err(Error::Denied);
    }
    // The object is kept, and its marks are counted, all along.
    caller.view().hold(&object, hold, proof)?;
    source.give_away(id, hold).inspect_err(|_| _ = caller.view().release(id, hold))
}

pub fn invalidate(caller: &Caller<'_>, view: ObjectId, first: u64, count: u64) -> Result<()> {
    let end =
        first.checked_add(count).filter(|&end| end <= SLOT_COUNT.into()).ok_or(Error::InvalidArgument)?;
    View::of(&caller.find_view(view)?).map(|view| view.invalidate(first as u32..end as u32))
}

pub fn snapshot(caller: &Caller<'_>, view: ObjectId, anchor: ObjectId, flags: u64) -> Result<ObjectId> {
    let flags = flags!(SnapshotFlags, flags, SnapshotFlags::all())?;
    let anchor = anchor.some().map(|id| caller.find_with(id, Protection::WRITE)).transpose()?;
    if account::is_short() && anchor.is_none() {
        return Err(Error::OutOfMemory);
    }
    let copy = View::of(&caller.find_view(view)?)?.snapshot(caller.thread, caller.context(), flags)?;
    match anchor {
        Some(anchor) => copy.tie_to(&anchor)?,
        None => copy.undelete(),
    }
    Ok(copy.id)
}

pub fn watch(caller: &Caller<'_>, view: ObjectId, word: u64, bits: u64) -> Result<()> {
    require(word.is_multiple_of(8))?;
    // The page gets its frame now, so that firing needs no memory.
    let _page =
        caller.with_page(word, Protection::WRITE, |page| page.frame.is_open().then(|| page.frame.clone()))?;
    let (object, offset) = caller.locate(word, Protection::WRITE)?;
    let proof = Proof::new(caller.context(), &object);
    caller.rights(&object).contains(Protection::READ_WRITE).then_some(()).ok_or(Error::BadAddress)?;
    let view = caller.find_view(view)?.keep()?;
    View::of(&view)?.watch(Watch { object, offset, bits, proof, _page })
}

/// The call `Become`.
pub fn enter(caller: &Caller<'_>, view: ObjectId, start: [u64; 3], registers: &mut Registers) -> Result<()> {
    let [entry, stack, argument] = start;
    let entry = UserAddress::new(entry).ok_or(Error::BadAddress)?;
    caller.thread.enter_view(view, View::of(&caller.find_view(view)?)?)?;
    if entry != UserAddress::NULL {
        (registers.rip, registers.rsp, registers.rdi) = (entry.get(), stack, argument);
    }
    Ok(())
}
