//! Finding the object that an argument names, and reading it without disturbing it.

use std::ffi::OsStr;

use libtwz::abi::{CopyRange, CreateSpec, Hold, ObjectFlags, ObjectId, ObjectInfo, Protection, Settings};
use libtwz::mapping::Mapping;
use libtwz::{name, sys};

use crate::failure::{About, Result};

/// The ID that the argument spells, unless it is a path.
pub fn as_id(argument: &OsStr) -> Option<ObjectId> {
    argument.to_str()?.parse().ok()
}

/// The record of the object that a path or an ID names.
pub fn find(argument: &OsStr) -> Result<ObjectInfo> {
    let id = as_id(argument).map_or_else(|| name::lookup(argument.as_encoded_bytes()).about(argument), Ok)?;
    sys::object_stat(id).about(argument)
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
