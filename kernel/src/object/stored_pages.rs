//! The pages of persistent objects: finding their frames, and making their bytes durable.
//!
//! In persistent memory, an object's page map is a cache of the store's catalog, a leaf at a time: a leaf that is there
//! is complete. For a disk, see [`super::paged`]. Its frames change only under its memory lock, and are never in another
//! object's map.

use core::ops::{Bound, Range};

use licorice_abi::{Advice, Cause, Error, ObjectId, PAGE_SIZE};
use licorice_logic::page_map::{LEAF_PAGES, PageMap, leaf_around};

use super::copy::pages_under;
use super::memory::Memory;
use super::store::{self, Mounted};
use super::{Object, PAGES};
use crate::lock::Guard;
use crate::memory::{Frame, OutOfMemory, admit, pools};
use crate::pager::{self, patiently};
use crate::thread::Thread;
use crate::thread::scheduler::take_turns;

/// A sync of so few pages leaves them writable, since they tend to be written again.
const FEW_PAGES: usize = 4;

pub(super) fn mounted() -> Guard<'static, Mounted> {
    store::lock().expect("a persistent object has a store")
}

/// Why a write faults if the store gave its page no frame.
pub(super) fn cause_for(error: Error) -> Cause {
    if error == Error::NoSpace { Cause::NoSpace } else { Cause::OutOfMemory }
}

fn whole_leaves(pages: &Range<u32>) -> Range<u32> {
    leaf_around(pages.start).start..pages.end.next_multiple_of(LEAF_PAGES)
}

fn bytes_of(pages: Range<u32>) -> Range<u64> {
    u64::from(pages.start) * PAGE_SIZE..u64::from(pages.end) * PAGE_SIZE
}

/// All of these but [`Object::advise`] are for persistent objects alone.
impl Object {
    /// Must come before the page map is asked about `page`.
    pub(super) fn load_frame(&self, memory: &mut Memory, page: u32) -> Result<(), Cause> {
        if self.is_paged() {
            self.page_in(memory, page)
        } else {
            Ok(self.load_leaves(memory, page..page + 1)?)
        }
    }

    /// Puts the frames of `pages`, which lie around `page`, in the map, as far as that takes no waiting.
    pub(super) fn load_frames(&self, memory: &mut Memory, page: u32, pages: Range<u32>) -> Result<(), Cause> {
        if self.is_paged() {
            self.show_around(memory, page, pages)
        } else {
            Ok(self.load_leaves(memory, pages)?)
        }
    }

    fn load_leaves(&self, memory: &mut Memory, pages: Range<u32>) -> Result<(), OutOfMemory> {
        for first in whole_leaves(&pages).step_by(LEAF_PAGES as usize) {
            if memory.pages.leaf(first).is_absent() {
                let Mounted { store, exposed, .. } = &mut *mounted();
                let mut frames = store.pages(self.id, leaf_around(first)).peekable();
                if frames.peek().is_some() {
                    admit()?;
                    exposed.insert((self.id, first));
                    frames.for_each(|(page, frame)| {
                        *memory.pages.place(page) = Some(store.device().nvm().frame(frame))
                    });
                }
            }
        }
        Ok(())
    }

    /// Must come before the store gives `pages` other frames.
    pub(super) fn forget_frames(&self, memory: &mut Memory, pages: Range<u32>) {
        // It may have left the store while the caller let others run. The store then refuses what follows.
        if !self.is_persistent() {
            return;
        }
        self.unmap_everywhere(pages.clone());
        memory.forgettings += 1;
        memory.pages.clear(if self.is_paged() { pages } else { whole_leaves(&pages) });
    }

    /// Gives a frame to a page that has none, and whose leaf has been loaded.
    pub(super) fn fill_hole(&self, memory: &mut Memory, page: u32) -> Result<(), Cause> {
        self.unmap_everywhere(page..page + 1);
        let Mounted { store, exposed, .. } = &mut *mounted();
        store.allocate(self.id, page..page + 1).map_err(cause_for)?;
        exposed.insert((self.id, leaf_around(page).start));
        *memory.pages.place(page) =
            store.frame_of(self.id, page).map(|frame| store.device().nvm().frame(frame));
        Ok(())
    }

    /// Gives frames to all of `pages`. If the store has too few, it takes none.
    pub(super) fn allocate_stored(&self, thread: &Thread, pages: Range<u32>) -> Result<(), Error> {
        let holes = |pages: Range<u32>| pages.len() - mounted().store.pages(self.id, pages).count();
        if holes(pages.clone()) > mounted().store.free_frames() as usize {
            return Err(Error::NoSpace);
        }
        for first in pages.clone().step_by(LEAF_PAGES as usize) {
            take_turns(thread)?;
            let (step, mut memory) = (first..pages.end.min(first + LEAF_PAGES), self.lock_memory()?);
            if holes(step.clone()) > 0 {
                // On a disk, a new frame has no memory before it is written.
                if !self.is_paged() {
                    self.forget_frames(&mut memory, step.clone());
                }
                mounted().store.allocate(self.id, step)?;
            }
        }
        Ok(())
    }

    pub(super) fn discard_stored(&self, memory: &mut Memory, pages: Range<u32>) -> Result<(), Error> {
        self.forget_frames(memory, pages.clone());
        mounted().store.discard(self.id, pages)
    }

    /// The first page from `first` on that has a frame.
    pub(super) fn next_stored(&self, first: u32) -> Option<u32> {
        mounted().store.pages(self.id, first..PAGES).next().map(|(page, _)| page)
    }

    /// Puts volatile copies of `pages` into `copies`, from page `to` on. The object's memory must be locked.
    pub(super) fn duplicate_stored(
        &self,
        pages: Range<u32>,
        copies: &mut PageMap<Frame>,
        to: u32,
    ) -> Result<(), OutOfMemory> {
        let mut rest = pages.clone();
        let next = |rest: Range<u32>| {
            let store = &mounted().store;
            store.pages(self.id, rest).next().map(|(page, frame)| (page, store.device().nvm().frame(frame)))
        };
        while let Some((page, frame)) = next(rest.clone()) {
            let copy = frame.duplicate()?;
            *copies.place(page - pages.start + to) = Some(copy);
            rest.start = page + 1;
        }
        Ok(())
    }

    /// Follows `advice` for `bytes` where they are a persistent object's: this one's, or those of an alias's target. Says
    /// whether any are. In persistent memory, what is to be written first is durable at once.
    pub fn advise(&self, thread: &Thread, mut bytes: Range<u64>, advice: Advice) -> Result<bool, Error> {
        let mut is_stored = false;
        if advice == Advice::Prefetch {
            bytes.end = bytes.end.min(bytes.start + pools::total_frames() as u64 / 4 * PAGE_SIZE);
        }
        while !bytes.is_empty() {
            take_turns(thread)?;
            let page = (bytes.start / PAGE_SIZE) as u32;
            let (run, alias) = {
                let memory = self.lock_memory()?;
                let (run, span) = memory.spans.at(page);
                (run, span.alias.clone().filter(|alias| alias.link.shared || advice != Advice::WriteFirst))
            };
            let length = bytes.end.min(bytes_of(run).end) - bytes.start;
            let (object, first) =
                alias.as_ref().map_or((self, page), |it| (&it.link.target, it.link.page(page)));
            if object.is_persistent() {
                let start = u64::from(first) * PAGE_SIZE + bytes.start % PAGE_SIZE;
                object.advise_stored(thread, start..start + length, advice)?;
                is_stored = true;
            }
            bytes.start += length;
        }
        Ok(is_stored)
    }

    fn advise_stored(&self, thread: &Thread, bytes: Range<u64>, advice: Advice) -> Result<(), Error> {
        let mut rest = pages_under(bytes.start, bytes.end - bytes.start);
        let closes = rest.len() > FEW_PAGES;
        while !rest.is_empty()
            && let Some(page) = self.next_stored(rest.start).filter(|page| rest.contains(page))
        {
            let step = page..rest.end.min(page + LEAF_PAGES);
            match (advice, self.is_paged()) {
                (Advice::WriteFirst, false) => {
                    let step = bytes_of(step.clone());
                    mounted().store.sync(self.id, step.start.max(bytes.start)..step.end.min(bytes.end))
                }
                (_, false) => return Ok(()),
                (Advice::WriteFirst, _) => patiently(thread, || self.hurry(step.clone(), closes)),
                (Advice::Prefetch, _) => patiently(thread, || self.prefetch(step.clone())),
                _ => self.evict(step.clone()),
            }?;
            rest.start = step.end;
            take_turns(thread)?;
        }
        Ok(())
    }
}

/// Makes durable all that has been written to any persistent object.
pub fn sync_all(thread: &Thread) -> Result<(), Error> {
    if pager::is_used() {
        let mut next = Some(0);
        while let Some(first) = next {
            take_turns(thread)?;
            next = patiently(thread, || super::clean(first))?;
        }
        return pager::barrier(thread);
    }
    let mut after = (ObjectId::NONE, 0);
    loop {
        take_turns(thread)?;
        let Ok(mut mounted) = store::lock() else { return Ok(()) };
        let Some(&(id, first)) = mounted.exposed.range((Bound::Excluded(after), Bound::Unbounded)).next()
        else {
            return Ok(());
        };
        mounted.store.sync(id, bytes_of(leaf_around(first)))?;
        after = (id, first);
        if !mounted.is_loaded(id) {
            mounted.exposed.remove(&after);
        }
    }
}
