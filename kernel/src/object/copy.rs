//! Copy-from into volatile objects, and copies of whole objects.
//!
//! A copy first takes a copy-on-write snapshot of the source's pages and then writes the target from that. So the
//! two are never locked together, and ranges of one object may overlap. Persistent frames cannot be shared, so
//! their snapshot is a copy.

use core::ops::Range;

use licorice_abi::{Error, PAGE_SIZE};
use licorice_logic::page_map::{LEAF_PAGES, PageMap};

use super::alias::Alias;
use super::memory::{Access, Memory, Page, Span, pieces};
use super::{Kept, Key, Object, PAGES, Record, Role};
use crate::memory::{Frame, admit, pools::admit_with};
use crate::pager::patiently;
use crate::thread::Thread;
use crate::thread::scheduler::take_turns;

/// A copy of so many bytes goes by way of the stack, and leaves the source's page tables alone.
const SHORT: u64 = 256;

fn page_of(offset: u64) -> u32 {
    (offset / PAGE_SIZE) as u32
}

pub(super) fn pages_under(offset: u64, length: u64) -> Range<u32> {
    page_of(offset)..if length == 0 { page_of(offset) } else { page_of(offset + length - 1) + 1 }
}

impl Object {
    /// Puts a snapshot of the object's own `pages` into `snapshot`, from page `to` on.
    fn lend(
        &self,
        memory: &Memory,
        pages: Range<u32>,
        snapshot: &mut PageMap<Frame>,
        to: u32,
    ) -> Result<(), Error> {
        if self.is_paged() {
            return self.duplicate_paged(pages, snapshot, to);
        } else if self.is_persistent() {
            return Ok(self.duplicate_stored(pages, snapshot, to)?);
        } else if memory.is_pinned(&pages) {
            self.write_protect_everywhere(pages.clone());
            let next = |page: &u32| memory.pages.next_from(page + 1);
            for page in core::iter::successors(memory.pages.next_from(pages.start), next)
                .take_while(|&page| page < pages.end)
            {
                admit()?;
                let copy = memory
                    .pages
                    .get(page)
                    .map(|it| if it.is_open() { it.duplicate() } else { Ok(it.clone()) });
                let copy = copy.transpose()?;
                *snapshot.place(page - pages.start + to) = copy;
            }
            return Ok(());
        }
        self.write_protect_everywhere(pages.clone());
        Ok(snapshot.share(to, &memory.pages, pages, admit)?)
    }

    /// The frames that `pages` show now, at the same page numbers. `thread` is the caller, which may wait for the disk.
    pub(super) fn gather(&self, thread: &Thread, mut pages: Range<u32>) -> Result<PageMap<Frame>, Error> {
        let mut gathered = PageMap::default();
        loop {
            pages.start = patiently(thread, || self.gather_some(pages.clone(), &mut gathered))?;
            if pages.is_empty() {
                return Ok(gathered);
            }
            take_turns(thread)?;
        }
    }

    /// Gathers `pages`, but stops soon after the first that is on a disk. Returns where it stopped.
    fn gather_some(&self, mut pages: Range<u32>, gathered: &mut PageMap<Frame>) -> Result<u32, Error> {
        let memory = self.lock_memory()?;
        let first_paged = memory.spans.runs(pages.clone()).find_map(|(run, span)| {
            let (object, shift) =
                span.alias.as_ref().map_or((self, 0), |it| (&it.link.target, it.link.shift));
            let stored = object.is_paged().then(|| object.next_stored(run.start.wrapping_add(shift)))??;
            Some(stored.wrapping_sub(shift)).filter(|page| run.contains(page))
        });
        pages.end = first_paged.map_or(pages.end, |page| pages.end.min(page + LEAF_PAGES));
        for (run, span) in memory.spans.runs(pages.clone()) {
            if let Some(Alias { link, .. }) = span.alias.as_deref() {
                let target = link.target.lock_memory()?;
                if link.allowed().is_empty() {
                    return Err(Error::Denied);
                }
                link.target.lend(&target, link.pages(&run), gathered, run.start)?;
            }
        }
        // The pages that a private alias has written lie over its target's.
        self.lend(&memory, pages.clone(), gathered, pages.start)?;
        Ok(pages.end)
    }

    /// Copies `length` bytes. Both ranges lie inside their objects. If memory runs out, part may have been copied.
    /// `thread` is the caller, which lets others run meanwhile.
    pub fn copy_from(
        &self,
        thread: &Thread,
        to: u64,
        source: &Self,
        from: u64,
        length: u64,
    ) -> Result<(), Error> {
        take_turns(thread)?;
        if length <= SHORT && [from, to].iter().all(|&start| pages_under(start, length).len() == 1) {
            return patiently(thread, || self.copy_short(to, source, from, length as usize));
        }
        let frames = source.gather(thread, pages_under(from, length))?;
        let end = to + length;
        let whole = to.next_multiple_of(PAGE_SIZE)..end - end % PAGE_SIZE;
        let source_of = |offset: u64| offset - to + from;
        let can_share = to % PAGE_SIZE == from % PAGE_SIZE && !whole.is_empty();
        if can_share
            && self.share_pages(
                page_of(whole.start)..page_of(whole.end),
                &frames,
                page_of(source_of(whole.start)),
            )?
        {
            self.copy_bytes(thread, to..whole.start, &frames, from)?;
            self.copy_bytes(thread, whole.end..end, &frames, source_of(whole.end))
        } else {
            self.copy_bytes(thread, to..end, &frames, from)
        }
    }

    /// Neither range crosses into another page.
    fn copy_short(&self, to: u64, source: &Self, from: u64, length: usize) -> Result<(), Error> {
        let bytes = &mut [0; SHORT as usize][..length];
        let is_hole = source.with_page(from, Access::KERNEL_READ, |page| {
            page.frame.read((from % PAGE_SIZE) as usize, bytes);
            page.is_hole()
        })?;
        if is_hole && self.with_page(to, Access::KERNEL_READ, |page| page.is_hole())? {
            return Ok(());
        }
        self.write(to, bytes)
    }

    /// Gives `pages` the frames from page `first`, unless some are aliases or pinned, or the object has become persistent. Says whether it did.
    fn share_pages(&self, pages: Range<u32>, frames: &PageMap<Frame>, first: u32) -> Result<bool, Error> {
        let mut memory = self.lock_memory()?;
        let _tier = self.cache.wish.prefer(pages.start);
        if memory.spans.runs(pages.clone()).any(|(_, span)| span.alias.is_some())
            || memory.is_pinned(&pages)
            || self.is_persistent()
        {
            return Ok(false);
        }
        admit()?;
        self.unmap_everywhere(pages.clone());
        memory.pages.clear(pages.clone());
        memory.pages.share(pages.start, frames, first..first + pages.len() as u32, admit)?;
        Ok(true)
    }

    fn copy_bytes(
        &self,
        thread: &Thread,
        target: Range<u64>,
        frames: &PageMap<Frame>,
        from: u64,
    ) -> Result<(), Error> {
        let within = |offset: u64| (offset % PAGE_SIZE) as usize;
        for (to, piece) in pieces(target.start, (target.end - target.start) as usize) {
            take_turns(thread)?;
            for (from, part) in pieces(from + piece.start as u64, piece.len()) {
                let (to, frame) = (to + part.start as u64, frames.get(page_of(from)));
                // A hole stays a hole.
                if frame.is_none()
                    && patiently(thread, || self.with_page(to, Access::KERNEL_READ, |page| page.is_hole()))?
                {
                    continue;
                }
                let frame = frame.unwrap_or(Frame::zeros());
                let copy = |page: Page<'_>| page.frame.copy_from(within(to), frame, within(from), part.len());
                patiently(thread, || self.with_page(to, Access::KERNEL_WRITE, copy))?;
            }
        }
        Ok(())
    }

    /// A new volatile object with this one's bytes, ranges and aliases. Bytes that are on a disk are left to the caller.
    pub fn snapshot(&self, record: Record, role: impl FnOnce(Key) -> Role) -> Result<Kept, Error> {
        let copy = Self::create_as(None, self.cache.wish.placement(), record, role)?;
        let mut pages = PageMap::default();
        let memory = self.lock_memory()?;
        if self.is_persistent() || memory.is_pinned(&(0..PAGES)) {
            self.lend(&memory, 0..if self.is_paged() { 0 } else { PAGES }, &mut pages, 0)?;
        } else {
            admit_with(memory.pages.frames_to_clone())?;
            self.write_protect_everywhere(0..PAGES);
            pages = memory.pages.clone();
        }
        let spans = memory.spans.try_map(|run, span| {
            admit()?;
            let alias = span.alias.as_ref().map(|alias| Alias::new(&copy, run, alias.link.clone()));
            alias.transpose().map(|alias| Span { protection: span.protection, alias })
        })?;
        drop(memory);
        let mut memory = copy.lock_memory()?;
        // The root context can find an object from its creation on, so even this one may have been mapped.
        copy.unmap_everywhere(0..PAGES);
        (memory.pages, memory.spans) = (pages, spans);
        drop(memory);
        Ok(copy)
    }

    /// Gives a new object these frames, from its first page on.
    pub fn adopt(&self, frames: impl Iterator<Item = Frame>) {
        let mut memory = self.memory.lock();
        frames.zip(0..PAGES).for_each(|(frame, page)| *memory.pages.place(page) = Some(frame));
    }
}
