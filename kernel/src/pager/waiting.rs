//! Waiting for the disk, which only a thread that holds no lock can do.
//!
//! Code that finds, under its locks, that it must wait, notes on this CPU what for, and fails. [`patiently`] then waits,
//! and makes the whole attempt again. Outside it, the failure stands.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::{Cause, Error, FOREVER, MAX_CPUS};
use licorice_store::cache::Presence;

use super::{Disk, lock, writing};
use crate::arch::cpu;
use crate::object;
use crate::thread::{Thread, scheduler};

/// The disk has not given what an attempt needs.
pub struct Unavailable;

impl From<Unavailable> for Error {
    fn from(_: Unavailable) -> Self {
        Self::Io
    }
}

impl From<Unavailable> for Cause {
    fn from(_: Unavailable) -> Self {
        Self::Io
    }
}

pub(super) enum Need {
    /// The end of the read that brings it.
    Frame(u32),
    Tag,
    /// A commit, after which less is dirty or urgent.
    Room,
}

/// What each CPU's attempt needs: a frame, or one of the values below.
static NEEDS: [AtomicU64; MAX_CPUS] = [const { AtomicU64::new(NO_ATTEMPT) }; MAX_CPUS];
const NO_ATTEMPT: u64 = 1 << 32;
const NOTHING: u64 = NO_ATTEMPT + 1;
const TAG: u64 = NO_ATTEMPT + 2;
const ROOM: u64 = NO_ATTEMPT + 3;

#[inline(always)]
fn own_need() -> &'static AtomicU64 {
    &NEEDS[cpu::index() % MAX_CPUS]
}

/// Whether a failure now would be followed by a wait and another attempt.
pub(super) fn is_patient() -> bool {
    own_need().load(Relaxed) != NO_ATTEMPT
}

pub(super) fn miss(need: Need) -> Unavailable {
    let need = match need {
        Need::Frame(frame) => frame.into(),
        Need::Tag => TAG,
        Need::Room => ROOM,
    };
    if is_patient() {
        own_need().store(need, Relaxed);
    }
    Unavailable
}

/// Repeats `work`, which must not sleep, until it no longer fails for want of the disk. `thread` is the caller, and holds
/// no lock. It gives up if the disk fails or the thread is killed.
#[inline(always)]
pub fn patiently<R, E: From<Unavailable>>(
    thread: &Thread,
    work: impl FnMut() -> Result<R, E>,
) -> Result<R, E> {
    attempt(Some(thread), work)
}

/// Like [`patiently`], but with no thread it tries once.
#[inline(always)]
pub fn attempt<R, E: From<Unavailable>>(
    thread: Option<&Thread>,
    mut work: impl FnMut() -> Result<R, E>,
) -> Result<R, E> {
    let thread = thread.filter(|_| super::is_used());
    loop {
        thread.inspect(|_| own_need().store(NOTHING, Relaxed));
        let outcome = work();
        let Some(thread) = thread else { return outcome };
        match own_need().swap(NO_ATTEMPT, Relaxed) {
            need if need != NOTHING && outcome.is_err() => wait_for(thread, need)?,
            _ => return outcome,
        }
    }
}

#[cold]
fn wait_for(thread: &Thread, need: u64) -> Result<(), Unavailable> {
    // This comes first, since it could take away what the wait has brought.
    object::make_room(thread);
    match need {
        TAG => wait_until(thread, |disk| (disk.free_tags() > 0).then_some(Ok(()))),
        ROOM => {
            writing::gather();
            writing::barrier(thread).map_err(|_| Unavailable)
        }
        frame => wait_until(thread, |disk| match disk.cache.presence(frame as u32) {
            Presence::Coming => None,
            Presence::Failed => Some(Err(Unavailable)),
            _ => Some(Ok(())),
        }),
    }
}

/// Sleeps until `look` gives an outcome, or the thread is killed. It looks again after each answer of the pager's.
pub(super) fn wait_until<R>(
    thread: &Thread,
    mut look: impl FnMut(&mut Disk) -> Option<Result<R, Unavailable>>,
) -> Result<R, Unavailable> {
    // What the call has let go is queued on this CPU, and the thread may wake on another.
    object::end_unkept();
    loop {
        let mut disk = lock();
        disk.waiters.remove(&thread.token);
        if let Some(outcome) = look(&mut disk).or(thread.is_ending().then_some(Err(Unavailable))) {
            return outcome;
        }
        disk.waiters.insert(thread.token, thread.shared());
        drop(disk);
        scheduler::park(thread, FOREVER);
    }
}

impl Disk {
    pub(super) fn wake_waiters(&mut self) {
        while let Some((_, thread)) = self.waiters.pop_first() {
            scheduler::unpark(&thread);
        }
    }
}
