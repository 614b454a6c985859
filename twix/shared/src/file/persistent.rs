//! Writing, resizing and syncing a file in the store.
//!
//! - A write only notes its range in the file, for the next [`File::sync`] of any process. Extents are synced whole.
//! - A write that takes pages past the end, and a resize, put the file on the roster until the new size is durable.
//!   Recovery then clears whatever lies past the size. So no page is stranded there, and no truncated byte can come
//!   back when a later size is durable before its data.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libtwz::lock::{Guard, Token};
use libtwz::mapping::Shared;
use libtwz::sys;
use licorice_abi::{Advice, ObjectId, PAGE_SIZE, Protection};

use super::{Copier, File, Span, pages};
use crate::node::{Author, BODY_OFFSET, DATA_OFFSET, NODE_ROOM, Status};
use crate::patience::{lock_node, lock_node_to_finish};
use crate::tree::Tree;
use crate::tree::roster::Seating;
use crate::{Errno, Result};

const DIRTY_RANGES: usize = 255;
/// The public word, unused in a regular file, that is set once the file has had a writable shared mapping.
const MAPPED: usize = 0;

/// What may not be durable yet. None of it matters after a power cut.
#[repr(C)]
struct Dirty {
    count: AtomicU64,
    /// Each is its end above its start.
    ranges: [AtomicU64; DIRTY_RANGES],
}

// SAFETY: every field is made of atomic words.
unsafe impl Shared for Dirty {}

impl Dirty {
    fn in_use(&self) -> &[AtomicU64] {
        &self.ranges[..DIRTY_RANGES.min(self.count.load(Acquire) as usize)]
    }
}

fn pack(range: Range<u64>) -> u64 {
    range.end << 32 | range.start
}

fn unpack(word: &AtomicU64) -> Range<u64> {
    let word = word.load(Relaxed);
    word & u64::from(u32::MAX)..word >> 32
}

impl File {
    fn dirty(&self) -> &Dirty {
        self.0.at(BODY_OFFSET)
    }

    /// Makes every later sync of the file `id` cover all of it. It must come before a writable shared mapping is used.
    pub fn note_mapping(id: ObjectId, status: &Status) -> Result<()> {
        if status.is_persistent && status.short_target[MAPPED] == 0 {
            Self::open(id, true)?.0.header().short_target[MAPPED].store(1, Release);
        }
        Ok(())
    }

    /// Makes the file durable, whoever wrote it and however.
    pub fn sync(&self, token: Token) -> Result<()> {
        if !self.0.is_persistent() {
            return Ok(());
        }
        if self.0.header().short_target[MAPPED].load(Acquire) != 0 {
            sys::object_advise(self.id(), pages(0..self.size().min(NODE_ROOM)), Advice::WriteFirst)?;
        }
        self.persist_extents(0..self.size())?;
        if !self.0.protection().contains(Protection::WRITE) {
            // A range is forgotten only once it is durable, so this needs no lock.
            return self.flush();
        }
        // This may be the end of a write with `O_SYNC`.
        let _guard = self.take_over(lock_node_to_finish(&self.0.header().lock, token)?)?;
        self.flush_and_forget()
    }

    /// A barrier must follow.
    fn persist_extents(&self, bytes: Range<u64>) -> Result<()> {
        let positions = DATA_OFFSET + bytes.start.max(NODE_ROOM)..DATA_OFFSET + bytes.end;
        self.1.each(&self.0, positions, |_, id, range| Ok(sys::object_advise(id, range, Advice::WriteFirst)?))
    }

    /// Passes `advice` about some of the file's bytes on to the pager.
    pub fn advise(&self, bytes: Range<u64>, advice: Advice) -> Result<()> {
        let end = if self.0.is_persistent() { bytes.end.min(self.size()) } else { 0 };
        let positions = DATA_OFFSET + bytes.start.min(end)..DATA_OFFSET + end;
        self.1.each(&self.0, positions, |_, id, range| Ok(sys::object_advise(id, range, advice)?))
    }

    fn flush(&self) -> Result<()> {
        let size = self.size().min(NODE_ROOM);
        for range in self.dirty().in_use().iter().map(unpack) {
            self.0.persist_range(DATA_OFFSET + range.start.min(size)..DATA_OFFSET + range.end.min(size))?;
        }
        self.0.sync_status()
    }

    fn flush_and_forget(&self) -> Result<()> {
        self.flush().map(|()| self.dirty().count.store(0, Release))
    }

    pub(super) fn note_dirty(&self, range: Range<u64>) -> Result<()> {
        let (dirty, range) = (self.dirty(), range.start..range.end.min(NODE_ROOM));
        if range.is_empty() {
            return Ok(());
        }
        if let Some((word, last)) = dirty.in_use().last().map(|word| (word, unpack(word)))
            && range.start <= last.end
            && last.start <= range.end
        {
            word.store(pack(last.start.min(range.start)..last.end.max(range.end)), Relaxed);
            return Ok(());
        }
        if dirty.in_use().len() == DIRTY_RANGES {
            self.flush_and_forget()?;
        }
        let next = dirty.in_use().len().min(DIRTY_RANGES - 1);
        dirty.ranges[next].store(pack(range), Relaxed);
        dirty.count.store(next as u64 + 1, Release);
        Ok(())
    }

    pub(super) fn lock(&self, token: Token) -> Result<Guard<'_>> {
        self.take_over(lock_node(&self.0.header().lock, token)?)
    }

    fn take_over<'a>(&self, guard: Guard<'a>) -> Result<Guard<'a>> {
        if guard.holder_died {
            self.trim()?;
        }
        Ok(guard)
    }

    /// Runs `change` with the file locked, and on the roster before any of the change is durable.
    fn while_listed<T>(&self, tree: &Tree, token: Token, change: impl FnOnce() -> Result<T>) -> Result<T> {
        tree.while_listed(self.id(), Seating::Any, token, || {
            self.0.order()?;
            let _guard = self.lock(token)?;
            change()
        })
    }

    /// Recovers a file that the roster lists.
    pub(crate) fn settle(&self, token: Token) -> Result<()> {
        let _guard = lock_node(&self.0.header().lock, token)?;
        self.trim()
    }

    /// Makes the size durable, and then durably clears all that lies past it. It takes no space.
    fn trim(&self) -> Result<()> {
        let size = self.size();
        self.0.sync_status()?;
        let end = size.next_multiple_of(PAGE_SIZE);
        self.clear(size..end)?;
        self.0.persist_range(DATA_OFFSET + size.min(NODE_ROOM)..DATA_OFFSET + end.min(NODE_ROOM))?;
        self.persist_extents(size..end)?;
        self.0.barrier()?;
        self.discard_from(size)
    }

    #[inline(never)]
    pub(super) fn write_persistent(
        &self,
        span: Span,
        author: Author,
        tree: &Tree,
        copy: Copier,
    ) -> Result<usize> {
        {
            let _guard = self.lock(author.token)?;
            let (start, length) = span.within(self.size())?;
            if start + length as u64 <= self.size().next_multiple_of(PAGE_SIZE) {
                self.clear_gap(start)?;
                return self.store(span, start..start + length as u64, author, copy);
            }
        }
        self.while_listed(tree, author.token, || {
            let (start, length) = span.within(self.size())?;
            self.clear_gap(start)?;
            let outcome =
                self.take_pages(start, length).and_then(|room| self.store(span, room, author, copy));
            let is_whole = outcome == Ok(length);
            if is_whole { self.0.persist_status().and_then(|()| self.0.order()) } else { self.trim() }
                .and(outcome)
        })
    }

    fn clear_gap(&self, start: u64) -> Result<()> {
        if start > self.size() { self.trim() } else { Ok(()) }
    }

    fn store(&self, span: Span, bytes: Range<u64>, author: Author, copy: Copier) -> Result<usize> {
        let length = (bytes.end - bytes.start) as usize;
        self.note_dirty(bytes.clone())?;
        self.put(bytes.start, length, copy)?;
        self.finish_write(span, bytes.end, self.size(), author);
        Ok(length)
    }

    /// Gives frames to `length` bytes at `start`, or to fewer if the store is nearly full, and returns which.
    fn take_pages(&self, start: u64, length: usize) -> Result<Range<u64>> {
        let mut end = start + length as u64;
        loop {
            let wanted = pages(start..end);
            let count = (wanted.end - wanted.start) / PAGE_SIZE;
            match self.allocate_pages(wanted.clone()) {
                Err(Errno::NOSPC) if count > 1 => end = wanted.start + count / 2 * PAGE_SIZE - DATA_OFFSET,
                outcome => return outcome.map(|()| start..end),
            }
        }
    }

    /// Gives frames to the holes that a write to `bytes` would otherwise fault on.
    pub(super) fn fill_holes(&self, bytes: Range<u64>) -> Result<()> {
        let wanted = pages(bytes);
        self.allocate_pages(wanted.start..wanted.end.min(pages(0..self.size()).end))
    }

    pub(super) fn resize_persistent(
        &self,
        change: impl FnOnce(u64) -> u64,
        author: Author,
        tree: &Tree,
    ) -> Result<()> {
        let header = self.0.header();
        self.while_listed(tree, author.token, || {
            let old = self.size();
            let new = change(old);
            self.prepare_for(new)?;
            header.touch(author.now);
            header.size.store(new.min(old), Release);
            self.trim()?;
            header.size.store(new, Release);
            if new > old { self.0.sync_status() } else { Ok(()) }
        })
    }
}
