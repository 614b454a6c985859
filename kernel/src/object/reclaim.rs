//! Keeping memory free while the disk's cache would fill it, and writing dirty pages back.
//!
//! No allocation waits. Instead each thread frees some pages when it enters the kernel, and between the steps of a long
//! call, once fewer are free than one step may take.

use licorice_abi::Error;
use licorice_logic::page_map::{LEAF_PAGES, leaf_around};
use licorice_store::cache::Eviction;

use super::store;
use crate::account;
use crate::memory::pools;
use crate::pager;
use crate::thread::Thread;
use crate::translation::shootdown;

/// How many pages are freed at once.
const BATCH: usize = 128;
/// The cache keeps this many, or programs could not get on. Only init and the pager take them.
const FLOOR: usize = 512;

/// Whether reading more will soon cost pages that are in memory.
pub(super) fn is_near() -> bool {
    pools::free_frames() < pager::low_water() + 2 * BATCH
}

/// No lock may be held.
#[inline(always)]
pub fn make_room(thread: &Thread) {
    if pools::free_frames() < pager::low_water() {
        reclaim(thread);
    }
}

#[cold]
fn reclaim(thread: &Thread) {
    let is_exempt = account::is_exempt();
    let floor = if is_exempt && pools::spare_frames() < BATCH { 0 } else { FLOOR };
    while evict(floor) > 0 {
        pager::start_commit();
        let can_go_on = is_exempt || pools::free_frames() + pager::MARGIN / 2 > pager::low_water();
        if can_go_on || pager::lock().is_failing() || pager::barrier(thread).is_err() {
            break;
        }
    }
}

/// Frees pages until there is room, or too many turn out to be dirty. Returns how many of those it has met.
fn evict(floor: usize) -> usize {
    // In that many steps, every page has been through both lines.
    let (mut steps, mut dirty) = (0..3 * pager::lock().cache.resident() + BATCH, 0);
    while pools::free_frames() < pager::low_water() + BATCH && dirty < BATCH && steps.next().is_some() {
        shootdown::answer();
        // Whoever has the store locked relies on the frames that it has found in memory.
        let Ok(mounted) = store::lock() else { break };
        let mut disk = pager::lock();
        match (disk.cache.resident() > floor).then(|| disk.cache.step_eviction()).flatten() {
            None => break,
            Some(Eviction::Freed | Eviction::Passed) => {}
            Some(Eviction::Write(frame)) => {
                dirty += 1;
                if !disk.is_crowded() {
                    disk.cache.hurry(frame);
                }
            }
            Some(Eviction::TakeBack(frame)) => {
                drop(disk);
                let user = mounted.user_of(frame);
                drop(mounted);
                if let Some((object, page)) = user
                    && let Ok(mut memory) = object.lock_memory()
                {
                    object.forget_frames(&mut memory, leaf_around(page));
                }
            }
        }
    }
    dirty
}

/// Makes the next commit take some dirty frames from `first` on, and leave them clean. Returns where to go on, unless
/// there were none. It fails, inside [`pager::patiently`], if that commit has enough already.
pub fn clean(first: u32) -> Result<Option<u32>, Error> {
    let mut disk = pager::lock();
    disk.check_batch()?;
    let mut next = None;
    for _ in 0..LEAF_PAGES {
        let Some(frame) = disk.cache.dirty().iter_from(next.unwrap_or(first)).next() else { break };
        if disk.cache.is_open(frame) {
            drop(disk);
            let user = store::lock()?.user_of(frame);
            match user.map(|(object, page)| object.hurry(leaf_around(page), true)) {
                Some(Ok(())) => {}
                Some(Err(Error::NoSuchObject)) | None => pager::lock().cache.hurry(frame),
                Some(Err(error)) => return Err(error),
            }
            return Ok(Some(frame + 1));
        }
        disk.cache.hurry(frame);
        next = Some(frame + 1);
    }
    Ok(next)
}
