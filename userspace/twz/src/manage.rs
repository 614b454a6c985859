//! `twz create` and `twz rm`.

use std::ffi::OsString;
use std::io::Write;

use libtwz::abi::{InfoFlags, Kind, ObjectFlags};
use libtwz::object::Builder;
use libtwz::{BaseType, Invariant, name, sys};

use crate::failure::{About, Failure, Result};
use crate::{info, target};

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
