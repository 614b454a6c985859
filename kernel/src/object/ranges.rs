//! Protecting, allocating, discarding and aliasing ranges of an object's pages.

use alloc::sync::Arc;
use core::ops::Range;

use licorice_abi::{Error, MAX_RANGES, PAGE_SIZE, Protection};

use super::alias::{Alias, Link};
use super::memory::{Access, Memory, Span};
use super::{Object, PAGES};
use crate::context::Proof;
use crate::memory::admit;
use crate::pager::patiently;
use crate::thread::Thread;
use crate::thread::scheduler::take_turns;

impl Memory {
    /// Fails unless `pages` can be cut out as a run of its own.
    fn check_room(&self, pages: &Range<u32>) -> Result<(), Error> {
        let cuts = u8::from(self.spans.at(pages.start).0.start < pages.start)
            + u8::from(self.spans.at(pages.end - 1).0.end > pages.end);
        if self.spans.run_count() + usize::from(cuts) > MAX_RANGES {
            return Err(Error::LimitReached);
        }
        // Giving a whole run back must work however short memory is.
        if cuts > 0 { Ok(admit()?) } else { Ok(()) }
    }
}

impl Object {
    /// The offset of the first page, from the one that holds `offset` on, that has a frame or is an alias.
    pub fn seek(&self, offset: u64) -> Result<Option<u64>, Error> {
        let (memory, first) = (self.lock_memory()?, (offset / PAGE_SIZE).min(PAGES.into()) as u32);
        let own = if self.is_persistent() { self.next_stored(first) } else { memory.pages.next_from(first) };
        let alias = memory.spans.runs(first..own.unwrap_or(PAGES)).find(|(_, span)| span.alias.is_some());
        Ok(alias.map(|(run, _)| run.start).or(own).map(|page| u64::from(page) * PAGE_SIZE))
    }
}

/// In all of these, `pages` is not empty and lies inside the object.
impl Object {
    pub fn protect(&self, pages: Range<u32>, protection: Protection) -> Result<(), Error> {
        let mut memory = self.lock_memory()?;
        memory.check_room(&pages)?;
        let mut takes_away = false;
        for (_, span) in memory.spans.runs(pages.clone()) {
            if span.alias.as_ref().is_some_and(|alias| !alias.link.limit.contains(protection)) {
                return Err(Error::Denied);
            }
            takes_away |= !protection.contains(span.protection);
        }
        if takes_away {
            self.cache.unmap(pages.clone());
        }
        let mut start = pages.start;
        while start < pages.end {
            let (run, span) = memory.spans.at(start);
            let (end, alias) = (run.end.min(pages.end), span.alias.clone());
            memory.spans.set(start..end, Span { protection, alias });
            start = end;
        }
        Ok(())
    }

    /// Gives each page the frame that a write to it would. `thread` is the caller, which lets others run meanwhile.
    pub fn allocate(&self, thread: &Thread, mut pages: Range<u32>) -> Result<(), Error> {
        if self.is_persistent() {
            return self.allocate_stored(thread, pages);
        }
        pages.try_for_each(|page| {
            take_turns(thread)?;
            patiently(thread, || self.with_page(u64::from(page) * PAGE_SIZE, Access::KERNEL_WRITE, |_| ()))
        })
    }

    pub fn discard(&self, pages: Range<u32>) -> Result<(), Error> {
        let mut memory = self.lock_memory()?;
        self.drop_pages(&mut memory, pages)
    }

    fn drop_pages(&self, memory: &mut Memory, pages: Range<u32>) -> Result<(), Error> {
        if self.is_persistent() {
            return self.discard_stored(memory, pages);
        } else if memory.is_pinned(&pages) {
            return Err(Error::Pinned);
        }
        // Cutting into a shared leaf copies it.
        if [pages.start, pages.end - 1].iter().any(|&page| memory.pages.leaf(page).is_shared()) {
            admit()?;
        }
        self.unmap_everywhere(pages.clone());
        memory.pages.clear(pages);
        Ok(())
    }

    fn replace(&self, pages: Range<u32>, span: Span) -> Result<(), Error> {
        let mut memory = self.lock_memory()?;
        memory.check_room(&pages)?;
        self.drop_pages(&mut memory, pages.clone())?;
        memory.spans.set(pages, span);
        Ok(())
    }

    pub fn reset(&self, pages: Range<u32>, protection: Protection) -> Result<(), Error> {
        self.replace(pages, Span { protection, alias: None })
    }

    /// Makes `pages` show those of `target` from `first`, to which the caller has `rights` by `proof`.
    pub fn alias(
        self: &Arc<Self>,
        pages: Range<u32>,
        protection: Protection,
        (target, first): (&Arc<Self>, u32),
        (proof, rights): (Proof, Protection),
        shared: bool,
    ) -> Result<(), Error> {
        let limit = Link::limit_for(rights, shared);
        if limit.is_empty() || !limit.contains(protection) {
            return Err(Error::Denied);
        }
        let link =
            Link { target: target.keep()?, shift: first.wrapping_sub(pages.start), shared, limit, proof };
        let alias = Alias::new(self, pages.clone(), link)?;
        self.replace(pages, Span { protection, alias: Some(alias) })
    }
}
