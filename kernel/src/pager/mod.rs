//! The kernel's side of a store on a disk: a cache of the volume's frames, and the requests that fill and empty it.
//!
//! The pager, a program, answers them. It knows nothing of objects, and the kernel nothing of disks. All that was asked
//! of one pager is still known here, so the next can take over.
//!
//! | module | job |
//! |---|---|
//! | `queue` | the object that the two share |
//! | `reading` | bringing frames in |
//! | `writing` | commits, and limits on what is dirty |
//! | `waiting` | sleeping until an attempt can succeed |
//! | `service` | what init and the pager call |

mod queue;
mod reading;
mod service;
mod waiting;
mod writing;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::SystemInfo;
use licorice_abi::pager::WRITE_TAG;
use licorice_store::cache::{self, Cache};
use spin::Once;

pub use service::{appoint, read_metadata, serve};
pub use waiting::{Unavailable, attempt, patiently};
pub use writing::{barrier, seal, start_commit};

use crate::account;
use crate::lock::{Guard, Lock};
use crate::memory::{Frame, PAGE_BYTES, pools};
use crate::thread::Thread;

/// More frames than any step of the kernel takes, reading ahead included.
pub const MARGIN: usize = 1024;

pub struct Disk {
    /// It has no frames before the mount.
    pub cache: Cache<Frame>,
    queue: Option<queue::Queue>,
    /// By tag.
    reads: [reading::Read; WRITE_TAG as usize],
    commits: writing::Commits,
    /// By token. All are woken at each answer.
    waiters: BTreeMap<u64, Arc<Thread>>,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    reads: u64,
    writes: u64,
    commits: u64,
    errors: u64,
    pagers: u64,
}

static DISK: Once<Lock<Disk>> = Once::new();
static LOW_WATER: AtomicUsize = AtomicUsize::new(0);

impl cache::Page for Frame {
    fn zeroed() -> Self {
        let frame = Self::unpaid().expect("the reserve covers one step");
        frame.fill(|_| 0);
        frame
    }

    fn admits(bytes: usize) -> bool {
        pools::admit_with(bytes.div_ceil(PAGE_BYTES)).is_ok()
    }

    fn read(&self, offset: usize, buffer: &mut [u8]) {
        self.read(offset, buffer);
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.write(offset, bytes);
    }

    fn is_lent(&self) -> bool {
        !self.is_unique()
    }
}

pub fn init() {
    let cache = Cache::new(0, 0).expect("it takes no memory");
    let (queue, reads, commits, waiters, counts) = Default::default();
    DISK.call_once(|| Lock::new(Disk { cache, queue, reads, commits, waiters, counts }));
    // Above this, no program is refused for a shortage, even with the most threads that an account can have.
    LOW_WATER.store(pools::RESERVE + account::last_frames() + pools::total_frames() / 256 + MARGIN, Relaxed);
}

/// Whether the store is, or will be, on a disk.
#[inline(always)]
pub fn is_used() -> bool {
    low_water() != 0
}

/// The cache gives way when fewer frames than this are free.
#[inline(always)]
pub fn low_water() -> usize {
    LOW_WATER.load(Relaxed)
}

/// Only where [`is_used`].
pub fn lock() -> Guard<'static, Disk> {
    DISK.wait().lock()
}

/// The free frames, with those that the cache has for now.
pub fn available_frames() -> usize {
    let disk = is_used().then(lock);
    pools::free_frames() + disk.as_ref().map_or(0, |disk| disk.cache.resident() + disk.frames_coming())
}

pub fn describe(info: &mut SystemInfo) {
    if let Some(Disk { cache, counts, .. }) = is_used().then(lock).as_deref() {
        (info.cached_frames, info.dirty_frames) = (cache.resident() as u64, cache.dirty().len() as u64);
        (info.disk_reads, info.disk_writes, info.disk_commits) =
            (counts.reads, counts.writes, counts.commits);
        (info.disk_errors, info.pagers) = (counts.errors, counts.pagers);
    }
}
