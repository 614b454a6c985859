//! Appointing a pager, taking its answers, and reading what a mount needs.

use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use licorice_abi::Error;
use licorice_abi::pager::{MAX_VOLUME_RATIO, ServeFlags, WRITE_TAG};
use licorice_store::cache::{Cache, Presence};
use licorice_store::{Refusal, shelves_listed_in, tables};

use super::queue::Queue;
use super::waiting::{patiently, wait_until};
use super::{is_used, lock, writing};
use crate::memory::pools;
use crate::object::{Key, Pin};
use crate::stop::cannot_boot;
use crate::thread::Thread;

/// How many frames are asked for ahead of the one that a mount waits for.
const LOOK_AHEAD: usize = 128;

/// Makes the threads of the view `server` the pager, with an empty queue, and asks them what the last did not answer.
pub fn appoint(queue: Pin, server: Key) {
    let mut disk = lock();
    let old = disk.queue.replace(Queue::new(queue, server));
    disk.counts.pagers += 1;
    (0..WRITE_TAG as usize).for_each(|tag| disk.post_read(tag));
    disk.start_batch_again();
    drop(disk);
    drop(old);
    writing::send();
}

/// Takes the answers of the pager, whose view is `server`, and gives it more to write.
pub fn serve(server: Key, flags: ServeFlags) -> Result<(), Error> {
    let disk = is_used().then(lock).filter(|disk| disk.queue.as_ref().is_some_and(|it| it.server == server));
    let mut disk = disk.ok_or(Error::Denied)?;
    while let Some((tag, failures)) = disk.queue.as_mut().and_then(Queue::next_answer) {
        if tag == WRITE_TAG { disk.end_part(failures == 0) } else { disk.end_read(tag, failures) }
    }
    if flags.contains(ServeFlags::TIDY) {
        disk.tidy();
    }
    disk.wake_waiters();
    drop(disk);
    writing::write_back();
    Ok(())
}

/// Waits for the pager to open its disk, and brings in the superblock, the tables and the shelves for good.
pub fn read_metadata(thread: &Thread) -> Result<(), Error> {
    static IS_BEGUN: AtomicBool = AtomicBool::new(false);
    if !is_used() {
        return Err(Error::NoStore);
    } else if IS_BEGUN.swap(true, SeqCst) {
        return Err(Error::Exists);
    }
    let frames = wait_until(thread, |disk| disk.queue.as_ref()?.volume().map(Ok))?.unwrap_or_else(|text| {
        let reason = text.split(|&byte| byte == 0).next().unwrap_or_default();
        cannot_boot!("store: {}", str::from_utf8(reason).unwrap_or("?"))
    });
    let fits = frames <= MAX_VOLUME_RATIO * pools::total_frames() as u64;
    let cache = fits.then(|| Cache::new(frames.try_into().ok()?, pools::total_frames())).flatten();
    lock().cache = cache.unwrap_or_else(|| cannot_boot!("store: {}", Refusal::OutOfMemory));

    let tables = tables(frames as u32);
    keep(thread, [0].into_iter().chain(tables.clone()));
    keep(thread, tables.clone().flat_map(|table| shelves_listed_in(&lock().cache, table)));
    Ok(())
}

/// Brings in `frames`, to stay.
fn keep(thread: &Thread, mut frames: impl Iterator<Item = u32>) {
    loop {
        let some: Vec<u32> = frames.by_ref().take(LOOK_AHEAD).collect();
        if some.is_empty() {
            return;
        }
        some.iter().for_each(|&frame| lock().cache.wire(frame));
        if patiently(thread, || lock().need_all(some.iter().copied())).is_err() {
            match some.iter().find(|&&frame| lock().cache.presence(frame) == Presence::Failed) {
                Some(frame) => {
                    cannot_boot!("store: damaged: frame {frame}, which has records, cannot be read")
                }
                None => cannot_boot!("store: {}", Refusal::OutOfMemory),
            }
        }
    }
}
