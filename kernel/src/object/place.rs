//! Moving an object between tiers, and saying where it is.
//!
//! A page is unmapped everywhere before it is copied, under the memory lock. So a thread that uses it meanwhile faults, waits
//! for that lock, and finds the new frame.

use core::ops::Range;

use licorice_abi::{Error, Location};
use licorice_logic::page_map::{LEAF_PAGES, leaf_around, overlap};

use super::memory::Memory;
use super::stored_pages::mounted;
use super::{Object, PAGES};
use crate::memory::{Physical, admit, pools, tiers};
use crate::thread::Thread;
use crate::thread::scheduler::take_turns;
use crate::{pager, translation};

/// Pages on their way to a tier.
pub struct Move {
    pub tier: u8,
    pub unshares: bool,
    /// How many more may move.
    pub most: u64,
}

/// Those of `pages`, which lie in one leaf, that have their bits set in `chosen`.
fn among(pages: Range<u32>, chosen: u64) -> impl Iterator<Item = u32> + Clone {
    pages.filter(move |page| chosen >> (page % LEAF_PAGES) & 1 == 1)
}

impl Move {
    /// Fails with `NoSpace` if the tier is full.
    fn count_one(&mut self) -> Result<(), Error> {
        self.most -= 1;
        if pools::free_on(self.tier) > 0 { Ok(()) } else { Err(Error::NoSpace) }
    }
}

impl Object {
    /// `chosen` gives the bits of the pages that may move, for the leaf with that number. Pinned pages stay, and so do those
    /// in a store's persistent memory.
    pub fn move_pages(
        &self,
        thread: &Thread,
        mut pages: Range<u32>,
        how: &mut Move,
        chosen: impl Fn(u32) -> Result<u64, Error>,
    ) -> Result<(), Error> {
        while how.most > 0 && (self.is_paged() || !self.is_persistent()) {
            let next = if self.is_paged() {
                self.next_stored(pages.start)
            } else {
                self.lock_memory()?.pages.next_from(pages.start)
            };
            let Some(first) = next.filter(|page| pages.contains(page)) else { break };
            let (step, chosen) = (overlap(&leaf_around(first), &pages), chosen(first / LEAF_PAGES)?);
            let mut memory = self.lock_memory()?;
            if self.is_paged() {
                self.move_cached(&mut memory, step.clone(), chosen, how)?;
            } else if !self.is_persistent() {
                self.move_own(&mut memory, step.clone(), chosen, how)?;
            }
            drop(memory);
            pages.start = step.end;
            take_turns(thread)?;
        }
        Ok(())
    }

    fn move_own(
        &self,
        memory: &mut Memory,
        pages: Range<u32>,
        chosen: u64,
        how: &mut Move,
    ) -> Result<(), Error> {
        let (_tier, mut is_unmapped) = (self.cache.wish.prefer(pages.start), false);
        for page in among(pages.clone(), chosen) {
            let leaf = memory.pages.leaf(page);
            let Some(frame) = leaf.get(page).filter(|frame| frame.tier() != how.tier) else { continue };
            let is_sole = !leaf.is_shared() && frame.is_unique();
            if how.most > 0 && (is_sole || how.unshares) && !memory.is_pinned(&(page..page + 1)) {
                how.count_one()?;
                if !core::mem::replace(&mut is_unmapped, true) {
                    self.unmap_everywhere(page..among(pages.clone(), chosen).last().unwrap_or(page) + 1);
                }
                let moved = frame.moved_to(how.tier, is_sole)?;
                *memory.pages.place(page) = Some(moved);
            }
        }
        Ok(())
    }

    /// Moves what the disk's cache has.
    fn move_cached(
        &self,
        memory: &mut Memory,
        pages: Range<u32>,
        chosen: u64,
        how: &mut Move,
    ) -> Result<(), Error> {
        let is_wanted = |&(page, frame): &(u32, u32)| {
            among(page..page + 1, chosen).count() == 1
                && pager::lock().cache.page(frame).is_some_and(|it| it.tier() != how.tier)
        };
        if !mounted().store.pages(self.id, pages.clone()).any(|item| is_wanted(&item)) {
            return Ok(());
        }
        self.forget_frames(memory, pages.clone());
        let mounted = mounted();
        let mut disk = pager::lock();
        for (_, frame) in mounted
            .store
            .pages(self.id, pages)
            .filter(|&(page, _)| among(page..page + 1, chosen).count() == 1)
        {
            if let Some(page) = disk
                .cache
                .page_mut(frame)
                .filter(|it| how.most > 0 && it.tier() != how.tier && it.is_unique())
            {
                how.count_one()?;
                *page = page.moved_to(how.tier, true)?;
            }
        }
        Ok(())
    }

    /// Moves the map of its pages. Its page tables are dropped, and come back where its placement says.
    pub fn move_records(&self, thread: &Thread, tier: u8) -> Result<(), Error> {
        let is_misplaced = |address: Physical| pools::tier_of(address) != tier;
        let (mut next, mut has_misplaced_table) = (Some(0), false);
        while let Some(first) = next {
            take_turns(thread)?;
            admit()?;
            let (mut memory, _tier) = (self.lock_memory()?, tiers::prefer(tier));
            next = memory.pages.renew_branch(first, |node| is_misplaced(Physical::of(node)));
            next.is_none().then(|| memory.pages.renew_index());
        }
        self.cache.each_table(|table| has_misplaced_table |= is_misplaced(table));
        if has_misplaced_table {
            translation::invalidate_everywhere(&self.cache);
        }
        Ok(())
    }

    pub fn locate(&self) -> Result<Location, Error> {
        let mut location = Location { placement: self.cache.wish.placement(), ..Location::default() };
        let (memory, tier) = (self.lock_memory()?, |address: Physical| usize::from(pools::tier_of(address)));
        if self.is_paged() {
            let mounted = mounted();
            let disk = pager::lock();
            let cached =
                mounted.store.pages(self.id, 0..PAGES).filter_map(|(_, frame)| disk.cache.page(frame));
            cached.for_each(|frame| location.pages[tier(frame.address())] += 1);
        } else if !self.is_persistent() {
            memory.pages.each_frame(|frame| location.pages[tier(frame.address())] += 1);
        }
        memory.pages.each_node(|node, size| location.record_bytes[tier(Physical::of(node))] += size as u64);
        self.cache.each_table(|table| location.tables[tier(table)] += 1);
        Ok(location)
    }
}
