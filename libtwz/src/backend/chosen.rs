//! The process's back end, which is chosen once: by a call of [`install`], or else at first use.

use std::sync::OnceLock;

use licorice_abi::{SLOT_COUNT, VIEW_SLOT, ViewEntry, slot_address};

use super::{Backend, directory};
use crate::view::OBJECT_SLOTS;

/// The entry of the auxiliary vector that only Licorice sets.
const TWIX_ENTRY: u64 = 0x7477;

static CHOSEN: OnceLock<Option<&'static dyn Backend>> = OnceLock::new();

/// The back end in use, or none on Licorice.
#[inline]
pub fn hosted() -> Option<&'static dyn Backend> {
    *CHOSEN.get_or_init(|| is_linux().then(|| with_slots(directory::users())))
}

fn is_linux() -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(TWIX_ENTRY) == 0 }
}

/// Makes `backend` the process's back end.
///
/// # Panics
///
/// If the process has used another, runs on Licorice, or has something of its own where the slots are.
pub fn install(backend: &'static dyn Backend) {
    assert!(is_linux(), "on Licorice the kernel is the back end");
    let mut unused = Some(backend);
    CHOSEN.get_or_init(|| unused.take().map(with_slots));
    assert!(unused.is_none(), "the process has a back end already");
}

/// Reserves the addresses of the slots, and makes the process's view.
#[cold]
fn with_slots(backend: &'static dyn Backend) -> &'static dyn Backend {
    let start = slot_address(VIEW_SLOT) as *mut libc::c_void;
    let length = (slot_address(OBJECT_SLOTS.end) - slot_address(VIEW_SLOT)) as usize;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    // Only the entries are ever touched, and under strict overcommit all that is writable counts.
    let view_size = ViewEntry::offset(SLOT_COUNT) as usize;
    // SAFETY: the mapping replaces nothing, and the view is its first slot.
    let is_reserved = unsafe {
        libc::mmap(start, length, libc::PROT_NONE, flags, -1, 0) == start
            && libc::mprotect(start, view_size, libc::PROT_READ | libc::PROT_WRITE) == 0
    };
    assert!(is_reserved, "libtwz cannot reserve 64 TiB of addresses for its slots; is `ulimit -v` set?");
    backend
}
