//! The pages of persistent objects on a disk.
//!
//! Such an object's page map has some of the frames of the disk's cache. A clean one is there as a plain reference, and
//! so is mapped read-only; a write *opens* it. An open frame in the map is open, and therefore dirty, in the cache.
//! Nothing here sleeps: what must wait fails, inside [`pager::patiently`].

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::{Cause, Error, MARK_COUNTS_OFFSET, ObjectFlags};
use licorice_logic::page_map::PageMap;
use licorice_store::cache::Presence;

use super::memory::{Memory, error_for};
use super::stored_pages::{cause_for, mounted};
use super::{Object, PAGES};
use crate::memory::{Frame, admit};
use crate::pager::{self, Disk};

/// The most pages that are read ahead, and how many that is for each page that has been used in a row.
const READ_AHEAD: u32 = 256;
const GROWTH: u32 = 4;
/// A write that follows this many open pages opens as many of the next.
const WRITE_AHEAD: Range<u32> = 2..64;

/// The pages after `page` that are likely to be read next.
fn guess_after(memory: &Memory, page: u32) -> Range<u32> {
    let count = match memory.run_before(page, READ_AHEAD / GROWTH, |_| true) {
        behind @ 0..=1 => behind,
        behind => behind * GROWTH,
    };
    page + 1..PAGES.min(page + 1 + count)
}

/// Puts `frame` in the map as `page`, if it is in memory.
fn show(memory: &mut Memory, disk: &mut Disk, page: u32, frame: u32) {
    let is_open = disk.cache.is_open(frame);
    if let Some(cached) = disk.cache.page(frame).filter(|_| memory.pages.get(page).is_none()) {
        *memory.pages.place(page) = Some(if is_open { cached.opened() } else { cached.clone() });
        if !is_open {
            disk.cache.close(frame);
        }
    }
}

impl Object {
    #[inline]
    pub fn is_paged(&self) -> bool {
        self.is_persistent() && pager::is_used()
    }

    /// Puts `page` in the map, unless it is all zeros.
    pub(super) fn page_in(&self, memory: &mut Memory, page: u32) -> Result<(), Cause> {
        if memory.pages.get(page).is_none() {
            let mounted = mounted();
            let Some(frame) = mounted.store.frame_of(self.id, page) else { return Ok(()) };
            let (guess, mut disk) = (mounted.store.pages(self.id, guess_after(memory, page)), pager::lock());
            disk.need(frame, guess.map(|(_, frame)| frame))?;
            admit()?;
            show(memory, &mut disk, page, frame);
            drop((disk, mounted));
            self.restore_marks(memory, page);
        }
        Ok(())
    }

    /// Puts those of `pages` in the map that are in memory, and reads ahead of `page`.
    pub(super) fn show_around(&self, memory: &mut Memory, page: u32, pages: Range<u32>) -> Result<(), Cause> {
        let guess = guess_after(memory, page);
        // A page that is shown counts as used, which would keep the wrong ones in memory.
        if guess.is_empty() && super::reclaim::is_near() {
            return Ok(());
        }
        admit()?;
        let mounted = mounted();
        let mut disk = pager::lock();
        mounted
            .store
            .pages(self.id, pages.clone())
            .for_each(|(page, frame)| show(memory, &mut disk, page, frame));
        disk.guess(mounted.store.pages(self.id, guess).map(|(_, frame)| frame));
        drop((disk, mounted));
        self.restore_marks(memory, pages.start);
        Ok(())
    }

    /// What the disk has of the counts of marks means nothing. `first` is the lowest page that has just been shown.
    fn restore_marks(&self, memory: &Memory, first: u32) {
        if let (0, Some(frame)) = (first, memory.pages.get(0))
            && self.record().flags.contains(ObjectFlags::COUNT_MARKS)
        {
            let words = &frame.words()[MARK_COUNTS_OFFSET as usize / 8..];
            words.iter().zip(&self.marks).for_each(|(word, count)| word.store(count.load(Relaxed), Relaxed));
        }
    }

    /// Makes a page writable that has been brought in.
    pub(super) fn open_page(&self, memory: &mut Memory, page: u32) -> Result<(), Cause> {
        let is_new = memory.pages.get(page).is_none();
        if is_new {
            admit()?;
            self.unmap_everywhere(page..page + 1);
        }
        let mut mounted = mounted();
        pager::lock().check_dirt()?;
        if is_new {
            mounted.store.allocate(self.id, page..page + 1).map_err(cause_for)?;
        }
        let frame = mounted.store.frame_of(self.id, page).ok_or(Cause::NoSuchObject)?;
        *memory.pages.place(page) = Some(pager::lock().open(frame));
        drop(mounted);
        self.restore_marks(memory, page);
        Ok(())
    }

    /// If the pages before `page` are being written, guesses that some of the next `most` will be.
    pub(super) fn open_ahead(&self, memory: &mut Memory, page: u32, most: u32) {
        let behind = memory.run_before(page, WRITE_AHEAD.end, Frame::is_open);
        if behind < WRITE_AHEAD.start {
            return;
        }
        let pages = page + 1..page + 1 + behind.min(most);
        // One that reads as zeros may have the frame of zeros mapped.
        if let Some(first) = pages.clone().find(|&page| memory.pages.get(page).is_none()) {
            self.unmap_everywhere(first..pages.end);
        }
        let mounted = mounted();
        let mut disk = pager::lock();
        for (page, frame) in mounted.store.pages(self.id, pages) {
            if matches!(disk.cache.presence(frame), Presence::Here | Presence::Blank) && admit().is_ok() {
                *memory.pages.place(page) = Some(disk.open(frame));
            }
        }
    }

    /// Puts volatile copies of `pages`, which are few, into `copies` from page `to` on.
    pub(super) fn duplicate_paged(
        &self,
        pages: Range<u32>,
        copies: &mut PageMap<Frame>,
        to: u32,
    ) -> Result<(), Error> {
        let mounted = mounted();
        let mut disk = pager::lock();
        let frames = || mounted.store.pages(self.id, pages.clone());
        disk.need_all(frames().map(|(_, frame)| frame)).map_err(error_for)?;
        for (page, cached) in frames().filter_map(|(page, frame)| Some((page, disk.cache.page(frame)?))) {
            let copy = cached.duplicate()?;
            *copies.place(page - pages.start + to) = Some(copy);
        }
        Ok(())
    }

    /// Makes the next commit take what `pages`, which are few, hold now. With `closes` they are clean afterwards, and
    /// the next write to each faults.
    pub(super) fn hurry(&self, pages: Range<u32>, closes: bool) -> Result<(), Error> {
        let mut memory = self.lock_memory()?;
        pager::lock().check_batch()?;
        let is_open = |memory: &Memory, page: u32| memory.pages.get(page).is_some_and(Frame::is_open);
        if closes && pages.clone().any(|page| is_open(&memory, page)) {
            self.write_protect_everywhere(pages.clone());
            pages.clone().for_each(|page| memory.close(page));
        }
        let mounted = mounted();
        let mut disk = pager::lock();
        for (_, frame) in mounted.store.pages(self.id, pages) {
            if closes {
                disk.cache.close(frame);
            }
            disk.cache.hurry(frame);
        }
        Ok(())
    }

    /// Starts to read `pages`, which are few.
    pub(super) fn prefetch(&self, pages: Range<u32>) -> Result<(), Error> {
        let mounted = mounted();
        pager::lock().prefetch(mounted.store.pages(self.id, pages).map(|(_, frame)| frame)).map_err(error_for)
    }

    /// Frees the memory of those of `pages`, which are few, that the disk has too.
    pub(super) fn evict(&self, pages: Range<u32>) -> Result<(), Error> {
        self.forget_frames(&mut *self.lock_memory()?, pages.clone());
        let mounted = mounted();
        let mut disk = pager::lock();
        mounted.store.pages(self.id, pages).for_each(|(_, frame)| _ = disk.cache.evict(frame));
        Ok(())
    }
}
