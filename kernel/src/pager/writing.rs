//! Commits, and the limits on how much may wait for one.
//!
//! One batch is under way at a time, and whoever comes meanwhile shares the next. Batches are numbered. One that fails
//! loses nothing: its frames are urgent again, and go with the next that anybody asks for.

use core::ops::Range;

use licorice_abi::Error;
use licorice_abi::pager::{WRITE_FRAMES, WRITE_TAG};
use licorice_store::cache::Part;

use super::queue::Draft;
use super::waiting::{Need, Unavailable, is_patient, miss, wait_until};
use super::{Disk, is_used, lock};
use crate::memory::{Frame, pools};
use crate::object::{self, store};
use crate::thread::Thread;

/// With so many frames urgent, one more step still fits one request.
const FULL_BATCH: usize = 192;

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Idle,
    /// The pager has a part that is not the last.
    Part,
    BetweenParts,
    LastPart,
}

#[derive(Default)]
pub(super) struct Commits {
    stage: Stage,
    /// The latest batch that has been asked for, has had its last part sent, has succeeded, and has failed.
    wanted: u64,
    closed: u64,
    durable: u64,
    failed: u64,
    /// Where the search for dirty frames goes on, and whether it goes to the end however few there are.
    hand: u32,
    is_tidying: bool,
}

impl Part<Frame> for Draft<'_> {
    const ROOM: usize = WRITE_FRAMES;

    fn wipe(&mut self, frames: Range<u32>) {
        self.add_blanks(frames);
    }

    fn write(&mut self, frame: u32, page: &Frame) {
        self.add(frame).fill_from(page);
    }
}

/// Writers wait when so many frames are dirty. Writing back starts at half of that.
fn dirt_limit() -> usize {
    pools::total_frames() / 8
}

impl Disk {
    pub fn is_crowded(&self) -> bool {
        self.cache.is_crowded(FULL_BATCH)
    }

    pub fn is_failing(&self) -> bool {
        self.commits.failed > self.commits.durable
    }

    fn is_dirty_enough(&self) -> bool {
        self.cache.dirty().len() >= dirt_limit() / 2
    }

    /// Fails if no more frames should be made urgent now.
    pub fn check_batch(&self) -> Result<(), Unavailable> {
        if self.is_crowded() { Err(miss(Need::Room)) } else { Ok(()) }
    }

    /// Fails if no more frames should be made dirty now, and the caller can wait.
    pub fn check_dirt(&self) -> Result<(), Unavailable> {
        if self.cache.dirty().len() >= dirt_limit() && is_patient() { Err(miss(Need::Room)) } else { Ok(()) }
    }

    /// A reference through which a frame that is here or blank may be written.
    pub fn open(&mut self, frame: u32) -> Frame {
        let was_enough = self.is_dirty_enough();
        let page = self.cache.open(frame).opened();
        if self.is_dirty_enough() && !was_enough {
            self.queue.iter().for_each(|queue| queue.ring());
        }
        page
    }

    /// Asks for the batch that has all that is urgent now, even if that is nothing if it `must_be_new`, and returns it.
    fn want_commit(&mut self, must_be_new: bool) -> u64 {
        let Commits { stage, wanted, closed, durable, .. } = &mut self.commits;
        match stage {
            Stage::Idle if !self.cache.has_urgent() && !must_be_new => *durable,
            Stage::LastPart if !self.cache.has_urgent() && !must_be_new => *closed,
            _ => {
                *wanted = *closed + 1;
                *wanted
            }
        }
    }

    fn has_part_to_send(&self) -> bool {
        let Commits { stage, wanted, closed, .. } = self.commits;
        stage == Stage::BetweenParts || stage == Stage::Idle && wanted > closed
    }

    pub(super) fn end_part(&mut self, is_written: bool) {
        let commits = &mut self.commits;
        match (core::mem::take(&mut commits.stage), is_written) {
            (Stage::Part, true) => commits.stage = Stage::BetweenParts,
            (Stage::LastPart, true) => {
                (commits.durable, self.counts.commits) = (commits.closed, self.counts.commits + 1);
                self.cache.committed();
            }
            (stage @ (Stage::Part | Stage::LastPart), false) => {
                commits.closed += u64::from(stage == Stage::Part);
                (commits.failed, commits.is_tidying) = (commits.closed, false);
                self.counts.errors += 1;
                self.cache.lost();
            }
            (stage, _) => commits.stage = stage,
        }
    }

    /// A new pager knows nothing of the batch that was under way.
    pub(super) fn start_batch_again(&mut self) {
        if core::mem::take(&mut self.commits.stage) != Stage::Idle {
            self.cache.lost();
            self.commits.wanted = self.commits.closed + 1;
        }
    }

    pub(super) fn tidy(&mut self) {
        if !self.commits.is_tidying {
            (self.commits.hand, self.commits.is_tidying) = (0, true);
        }
    }
}

/// Sends the next part of a batch, if one is due.
pub(super) fn send() {
    if !lock().has_part_to_send() {
        return;
    }
    store::between_operations(|| {
        let disk = &mut *lock();
        let (true, Some(queue)) = (disk.has_part_to_send(), &mut disk.queue) else { return };
        let mut request = queue.draft(WRITE_TAG);
        let is_last = disk.cache.send(&mut request);
        disk.counts.writes += request.frames as u64;
        disk.commits.stage = if is_last { Stage::LastPart } else { Stage::Part };
        disk.commits.closed += u64::from(is_last);
        request.post(is_last);
    });
}

/// Makes dirty frames urgent until the next batch is full, or the search has passed the last. No lock may be held.
pub(super) fn gather() {
    let mut hand = lock().commits.hand;
    let mut starts_over = hand != 0 && !lock().commits.is_tidying;
    while let Ok(next) = object::clean(hand) {
        hand = next.unwrap_or(0);
        if next.is_none() && !core::mem::take(&mut starts_over) {
            lock().commits.is_tidying = false;
            break;
        }
    }
    lock().commits.hand = hand;
}

/// Keeps dirty frames going to the disk while there are many. It is for the pager's own thread.
pub(super) fn write_back() {
    let disk = lock();
    let is_due = disk.commits.is_tidying || disk.is_dirty_enough() && !disk.is_failing();
    let is_idle = disk.commits.stage == Stage::Idle;
    drop(disk);
    if is_due && is_idle {
        gather();
        lock().want_commit(false);
    }
    send();
}

/// Has all that is urgent go to the disk soon.
pub fn start_commit() {
    let mut disk = lock();
    if !disk.is_failing() {
        disk.want_commit(false);
    }
    drop(disk);
    send();
}

fn commit(thread: &Thread, must_be_new: bool) -> Result<(), Error> {
    if !is_used() || !store::is_mounted() {
        return Ok(());
    }
    let number = lock().want_commit(must_be_new);
    send();
    let outcome = |disk: &mut Disk| match disk.commits {
        Commits { durable, .. } if durable >= number => Some(Ok(())),
        Commits { failed, .. } => (failed >= number).then_some(Err(Unavailable)),
    };
    Ok(wait_until(thread, outcome)?)
}

/// Waits until the disk, if there is one, has every change to the store's records and all that was to be written first.
pub fn barrier(thread: &Thread) -> Result<(), Error> {
    commit(thread, false)
}

/// Adds an empty commit, after which damage to the one before cannot pass for a power cut.
pub fn seal(thread: &Thread) -> Result<(), Error> {
    commit(thread, true)
}
