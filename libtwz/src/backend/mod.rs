//! What stands in for the kernel when a program runs on Linux. This is not part of the stable interface.
//!
//! A back end answers the calls of [`crate::sys`] on objects, holds and sleeping, and shows objects at their slots'
//! addresses. Everything above that is the same code on both systems.

use core::ops::Range;
use core::panic::Location;

use licorice_abi::{
    CopyRange, CreateSpec, Hold, ObjectFlags, ObjectId, ObjectInfo, RangeSpec, Settings, SyncOperation,
    SystemInfo, ThreadInfo, Tie, ViewEntry,
};

use crate::sys::Result;

/// Each method that is named after a function of [`crate::sys`] does what that does.
///
/// # Safety
///
/// From `map` to `unmap`, the slot's addresses must show the entry's object and nothing else.
pub unsafe trait Backend: Sync {
    fn create(&self, spec: &CreateSpec, sources: &[CopyRange]) -> Result<ObjectId>;
    fn delete(&self, id: ObjectId, flags: ObjectFlags) -> Result<()>;
    fn copy(&self, target: ObjectId, sources: &[CopyRange]) -> Result<()>;
    fn tie(&self, id: ObjectId, anchor: ObjectId) -> Result<()>;
    fn untie(&self, id: ObjectId, anchor: ObjectId) -> Result<()>;
    fn tied(&self, anchor: ObjectId, after: ObjectId, ties: &mut [Tie]) -> Result<usize>;
    fn range(&self, id: ObjectId, spec: &RangeSpec) -> Result<()>;
    fn seek(&self, id: ObjectId, offset: u64) -> Result<Option<u64>>;
    fn sync(&self, id: ObjectId, range: Range<u64>) -> Result<()>;
    fn stat(&self, id: ObjectId) -> Result<ObjectInfo>;
    fn update(&self, id: ObjectId, settings: &Settings) -> Result<()>;
    fn list(&self, after: ObjectId, ids: &mut [ObjectId]) -> Result<usize>;
    fn hold(&self, view: ObjectId, id: ObjectId, hold: Hold) -> Result<()>;
    fn release(&self, view: ObjectId, id: ObjectId, hold: Hold) -> Result<()>;
    fn thread_info(&self) -> Result<ThreadInfo>;
    fn thread_sync(&self, operations: &[SyncOperation], deadline: u64) -> Result<u64>;
    fn system_info(&self) -> Result<SystemInfo>;

    /// Shows an object in a slot of the program's own view.
    fn map(&self, slot: u32, entry: ViewEntry) -> Result<()>;
    fn unmap(&self, slot: u32);

    /// Starts to make mapped addresses of a `Paged` object durable. `site` is the line that asks.
    fn persist(&self, addresses: Range<usize>, site: &'static Location<'static>) -> Result<()>;
    /// Waits for what the calling thread has passed to `persist`.
    fn barrier(&self, site: &'static Location<'static>) -> Result<()>;
}

/// The back end in use, or none on Licorice.
#[inline]
pub fn hosted() -> Option<&'static dyn Backend> {
    #[cfg(target_os = "linux")]
    return CHOSEN.get().copied();
    #[cfg(not(target_os = "linux"))]
    None
}

#[cfg(target_os = "linux")]
static CHOSEN: std::sync::OnceLock<&'static dyn Backend> = std::sync::OnceLock::new();

/// Makes `backend` the process's back end.
///
/// # Panics
///
/// If the process has used another, or has something of its own where the slots are.
#[cfg(target_os = "linux")]
pub fn install(backend: &'static dyn Backend) {
    use licorice_abi::{OBJECT_SIZE, VIEW_SLOT, slot_address};

    assert!(CHOSEN.set(backend).is_ok(), "the process has a back end already");
    let start = slot_address(VIEW_SLOT) as *mut libc::c_void;
    let length = (slot_address(crate::view::OBJECT_SLOTS.end) - slot_address(VIEW_SLOT)) as usize;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the mapping replaces nothing, and the view is its first slot.
    let is_reserved = unsafe {
        libc::mmap(start, length, libc::PROT_NONE, flags, -1, 0) == start
            && libc::mprotect(start, OBJECT_SIZE as usize, libc::PROT_READ | libc::PROT_WRITE) == 0
    };
    assert!(is_reserved, "cannot reserve the addresses of the slots");
}
