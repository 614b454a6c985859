//! What the tests share: raw objects, raw threads, child processes, and readings of the kernel's counters.

mod object;
mod process;
mod random;
mod service;
mod thread;
mod writers;

pub use object::*;
pub use process::*;
pub use random::*;
pub use service::*;
pub use thread::*;
pub use writers::*;

use libtwz::abi::{InfoFlags, Medium, OBJECT_SIZE, ObjectId, SystemInfo};
use libtwz::sys;
use libtwz::view::OBJECT_SLOTS;

pub const PAGE: u64 = libtwz::abi::PAGE_SIZE;
/// An ID that no object has.
pub const MISSING: ObjectId = ObjectId { low: 0xdead, high: 0xbeef };
/// A slot that no test fills the view far enough to reach, and an address in it.
pub const UNUSED_SLOT: u32 = OBJECT_SLOTS.end - 1;
pub const UNMAPPED: u64 = UNUSED_SLOT as u64 * OBJECT_SIZE + PAGE;

pub fn system() -> SystemInfo {
    sys::system_info(InfoFlags::empty()).unwrap()
}

pub fn store_medium() -> Medium {
    Medium::from_number(system().store_medium).unwrap()
}

/// The system's counters, with no frames spent on cached translations.
pub fn trimmed() -> SystemInfo {
    sys::system_info(InfoFlags::TRIM).unwrap()
}

/// What `action` returns, and how many frames it took.
pub fn frames_taken<T>(action: impl FnOnce() -> T) -> (T, i64) {
    let before = trimmed().free_frames;
    let result = action();
    (result, before as i64 - trimmed().free_frames as i64)
}

/// How many calls and faults `action` enters the kernel by, once it has run before.
pub fn kernel_entries(mut action: impl FnMut()) -> (u64, u64) {
    let mut entries = (0, 0);
    for _ in 0..std::hint::black_box(2) {
        let before = sys::thread_info().unwrap();
        action();
        let after = sys::thread_info().unwrap();
        entries = (after.calls - before.calls - 1, after.faults - before.faults);
    }
    entries
}

/// How often `updates` durable updates may enter the kernel: on a disk at least once each to wait for it, and at most
/// `most` times each; in persistent memory no more than `stray` times in all.
pub fn entries_for(updates: u64, most: u64, stray: u64) -> std::ops::RangeInclusive<u64> {
    if store_medium() == Medium::Paged { updates..=updates * most + stray } else { 0..=stray }
}

/// Nanoseconds since boot.
pub fn now() -> u64 {
    system().clock.since_boot(sys::ticks())
}

/// Yields until another thread has made `condition` true. The runner's time-out ends a wait that never does.
pub fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        sys::thread_yield().unwrap();
    }
}
