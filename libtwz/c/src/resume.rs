//! Persistent views, and the resume entry.

use std::ffi::{c_int, c_void};
use std::io::{Error, ErrorKind};
use std::mem::MaybeUninit;
use std::process::ExitCode;
use std::slice;

use libtwz::abi::{self, ObjectId};
use libtwz::resume::{self, PersistentView};

use crate::argument::{Text, required};
use crate::failure::{self, Failure, address, code};

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Unsupported => failure::UNSUPPORTED,
            ErrorKind::InvalidInput => failure::INVALID,
            ErrorKind::InvalidData => failure::CORRUPT,
            ErrorKind::NotFound => failure::NOT_FOUND,
            ErrorKind::AlreadyExists | ErrorKind::AddrInUse => failure::EXISTS,
            ErrorKind::PermissionDenied => failure::DENIED,
            ErrorKind::StorageFull => failure::NO_SPACE,
            _ => failure::FAILED,
        };
        Self::new(code, error)
    }
}

/// # Safety
///
/// No other thread may be running, as in a constructor.
#[unsafe(no_mangle)]
unsafe extern "C" fn twz_resume_enter(entry: extern "C" fn(Box<PersistentView>) -> c_int) {
    // SAFETY: the caller's promise.
    unsafe { resume::enter(|view| ExitCode::from(entry(Box::new(view)) as u8)) }
}

/// # Safety
///
/// `ids` must be null or lead to `count` IDs.
#[unsafe(no_mangle)]
unsafe extern "C" fn twz_view_create(name: Text, ids: *const ObjectId, count: usize) -> *mut c_void {
    address(|| {
        // SAFETY: the caller's promise.
        let given = (!ids.is_null()).then(|| unsafe { slice::from_raw_parts(ids, count) });
        let ids = if count == 0 { &[] } else { required(given, "array of IDs")? };
        Ok(Box::into_raw(Box::new(PersistentView::create(name.utf8("name")?, ids)?)).cast())
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_view_add(
    view: Option<&mut PersistentView>,
    id: ObjectId,
    index: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    code(|| {
        let added = required(view, "view")?.add(id)?;
        if let Some(index) = index {
            index.write(added);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_view_remove(view: Option<&mut PersistentView>, index: usize) -> c_int {
    code(|| Ok(required(view, "view")?.remove(index)?))
}

#[unsafe(no_mangle)]
extern "C" fn twz_view_id(view: Option<&PersistentView>, index: usize) -> ObjectId {
    let find = |view: &PersistentView| view.objects().into_iter().find(|(found, _)| *found == index);
    let found = required(view, "view").and_then(|view| Ok(find(view).ok_or(abi::Error::NotFound)?));
    found.map_or(ObjectId::NONE, |(_, id)| id)
}

#[unsafe(no_mangle)]
extern "C" fn twz_view_address(view: Option<&PersistentView>, index: usize) -> *mut c_void {
    address(|| Ok(required(view, "view")?.address(index).ok_or(abi::Error::NotFound)?.cast()))
}

#[unsafe(no_mangle)]
extern "C" fn twz_view_finish(view: Option<Box<PersistentView>>) -> c_int {
    code(|| Ok(required(view, "view")?.finish()?))
}
