//! `twz create`, `twz rm` and `twz sweep`.

use std::ffi::OsString;
use std::io::Write;

use libtwz::abi::{Error, InfoFlags, Kind, ObjectFlags, ObjectId, ObjectInfo};
use libtwz::object::Builder;
use libtwz::{BaseType, Invariant, name, sys};

use crate::failure::{About, Failure, Result};
use crate::{info, target, who};

/// The base of an object that holds nothing yet.
#[derive(Invariant, BaseType)]
#[repr(C)]
#[twz(version = 1)]
struct Empty;

pub fn create(out: &mut dyn Write, path: Option<&OsString>) -> Result {
    let builder = match path {
        None => Builder::new().until_deleted(),
        Some(path) if name::is_persistent(path.as_encoded_bytes()).about(path)? => {
            Builder::new().persistent()
        }
        Some(_) => Builder::new(),
    };
    let object = builder.create(Empty).about("cannot create an object")?;
    if let Some(path) = path {
        name::link(path.as_encoded_bytes(), object.id()).about(path)?;
    }
    Ok(writeln!(out, "{}", object.id())?)
}

pub fn remove(out: &mut dyn Write, argument: &OsString) -> Result {
    let Some(id) = target::as_id(argument) else {
        return name::unlink(argument.as_encoded_bytes()).about(argument);
    };
    let (record, system) = (sys::object_stat(id).about(argument)?, info::system(InfoFlags::empty())?);
    let refusal = match Kind::from_number(record.kind.into()) {
        _ if record.id == system.root_context => Some("the root context cannot be removed"),
        _ if record.id == system.events => Some("the kernel's event object cannot be removed"),
        _ if record.id == system.store_root => Some("the store's root cannot be removed"),
        Some(Kind::Device) => Some("a device cannot be removed"),
        Some(Kind::Thread) => Some("a thread cannot be removed; kill its process"),
        Some(Kind::View) if record.threads > 0 || !record.flags.contains(ObjectFlags::PERSISTENT) => {
            Some("a view cannot be removed; kill its process")
        }
        _ => None,
    };
    if let Some(reason) = refusal {
        return Err(Failure::about(argument, reason));
    }
    sys::object_delete(id, ObjectFlags::empty()).about(argument)?;
    match sys::object_stat(id).map(|record| record.ties) {
        Ok(0) => writeln!(out, "{id}: deleted, but a program still holds it")?,
        Ok(1) => writeln!(out, "{id}: deleted, but 1 tie still keeps it; each name is a tie")?,
        Ok(ties) => writeln!(out, "{id}: deleted, but {ties} ties still keep it; each name is a tie")?,
        Err(_) => {}
    }
    Ok(())
}

/// Deletes what `owner` made to last and nothing names, and then, for root, what only cycles keep.
pub fn sweep(out: &mut dyn Write, owner: Option<&OsString>) -> Result {
    let own = sys::context_stat(ObjectId::NONE).about("cannot sweep")?.principal;
    let (owner, top) = (owner.map_or(Ok(own), |owner| who::context(owner))?, name::lookup("/").about("/")?);
    // A context's objects are its principal's too.
    let is_owned =
        |id: ObjectId| id == owner || sys::context_stat(id).is_ok_and(|info| info.account == owner);
    let is_left = |record: &ObjectInfo| {
        !record.flags.intersects(ObjectFlags::DELETED | ObjectFlags::PERSISTENT)
            && (record.ties, record.threads) == (0, 0)
            && record.id != top
            && is_owned(record.owner)
    };
    // A batch at a time, since there may be little memory to keep a list in. Contexts go last, as they own others.
    let (mut batch, mut deleted) = ([ObjectId::NONE; 128], 0);
    for contexts in [false, true] {
        let mut after = ObjectId::NONE;
        while let count @ 1.. = sys::object_list(after, &mut batch).about("cannot list the objects")? {
            after = batch[count - 1];
            let records = batch[..count].iter().filter_map(|&id| sys::object_stat(id).ok());
            let left =
                records.filter(|record| (record.kind == Kind::Context as u32) == contexts && is_left(record));
            // The kernel refuses to delete its own objects.
            deleted +=
                left.filter(|record| sys::object_delete(record.id, ObjectFlags::empty()).is_ok()).count();
        }
    }
    writeln!(out, "deleted: {deleted}")?;
    match sys::system_collect() {
        Err(Error::Denied) => Ok(()),
        outcome => Ok(writeln!(out, "in_cycles: {}", outcome.about("cannot look for cycles")?)?),
    }
}
