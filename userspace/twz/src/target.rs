//! Finding the object that an argument names, and reading it without disturbing it.

use std::ffi::{CStr, CString, OsStr};
use std::io;

use libtwz::abi::{CopyRange, CreateSpec, Hold, ObjectFlags, ObjectId, ObjectInfo, Protection, Settings};
use libtwz::mapping::Mapping;
use libtwz::name::{self, Errno};
use libtwz::sys;

use crate::failure::{About, Result};

/// The ID that the argument spells, unless it is a path.
pub fn as_id(argument: &OsStr) -> Option<ObjectId> {
    argument.to_str()?.parse().ok()
}

/// The record of the object that a path or an ID names.
pub fn find(argument: &OsStr) -> Result<ObjectInfo> {
    let id = as_id(argument).map_or_else(|| with_path(argument, name::lookup).about(argument), Ok)?;
    sys::object_stat(id).about(argument)
}

pub fn lookup(path: &CStr) -> Result<ObjectId> {
    name::lookup(path).map_err(os_error).about(&*path.to_string_lossy())
}

/// Calls one of the functions of [`name`].
pub fn with_path<T>(
    path: &OsStr,
    call: impl FnOnce(&CStr) -> std::result::Result<T, Errno>,
) -> io::Result<T> {
    call(&CString::new(path.as_encoded_bytes())?).map_err(os_error)
}

fn os_error(errno: Errno) -> io::Error {
    io::Error::from_raw_os_error(errno.0)
}

/// A new object with a copy of one range of `source`, at `target_offset`.
///
/// Reading the source through a mapping could fault, and would give its untouched pages frames. A copy does neither,
/// and does not change while it is printed.
pub fn copy_of(
    source: ObjectId,
    source_offset: u64,
    length: u64,
    target_offset: u64,
) -> sys::Result<Mapping> {
    let spec = CreateSpec {
        flags: ObjectFlags::DELETED | ObjectFlags::NULL_PAGE,
        settings: Settings { owner_rights: Protection::READ_WRITE, ..Settings::default() },
        hold: Hold::keeping(Protection::READ),
        ..CreateSpec::default()
    };
    Mapping::create(&spec, &[CopyRange { source, source_offset, target_offset, length }])
}
