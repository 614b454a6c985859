//! Changing what the slots' addresses show. They were reserved for this back end when it was installed.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use libtwz::view::OBJECT_SLOTS;
use licorice_abi::{PAGE_SIZE, slot_address};

/// What some addresses are to show.
pub enum Shown<'a> {
    /// Every access faults.
    Nothing,
    /// A store faults.
    Zeros,
    File {
        file: &'a File,
        offset: u64,
        is_writable: bool,
    },
}

pub fn contain(address: u64) -> bool {
    (slot_address(OBJECT_SLOTS.start)..slot_address(OBJECT_SLOTS.end)).contains(&address)
}

fn checked(addresses: &Range<u64>) -> (*mut libc::c_void, usize) {
    assert!(contain(addresses.start) && contain(addresses.end - 1), "{addresses:x?} are not a slot's");
    (
        std::ptr::with_exposed_provenance_mut(addresses.start as usize),
        (addresses.end - addresses.start) as usize,
    )
}

fn protection(is_writable: bool) -> i32 {
    libc::PROT_READ | if is_writable { libc::PROT_WRITE } else { 0 }
}

pub fn show(addresses: Range<u64>, shown: Shown<'_>) -> io::Result<()> {
    let (start, length) = checked(&addresses);
    let anonymous = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // A single page is about to be used, so it may as well not fault again.
    let shared = libc::MAP_SHARED | if length as u64 == PAGE_SIZE { libc::MAP_POPULATE } else { 0 };
    let (protection, flags, descriptor, offset) = match shown {
        Shown::Nothing => (libc::PROT_NONE, anonymous, -1, 0),
        Shown::Zeros => (libc::PROT_READ, anonymous, -1, 0),
        Shown::File { file, offset, is_writable } => {
            (protection(is_writable), shared, file.as_raw_fd(), offset)
        }
    };
    // SAFETY: only objects are at these addresses, and references into objects allow for changes by others.
    let answer =
        unsafe { libc::mmap(start, length, protection, flags | libc::MAP_FIXED, descriptor, offset as i64) };
    if answer == start { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Makes the next store to a page fault again.
pub fn write_protect(page: u64) -> io::Result<()> {
    let (start, length) = checked(&(page..page + PAGE_SIZE));
    // SAFETY: the fault handler makes the page writable when that is needed.
    let answer = unsafe { libc::mprotect(start, length, protection(false)) };
    if answer == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
