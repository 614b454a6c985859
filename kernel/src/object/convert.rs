//! Making a volatile object persistent, or a persistent one volatile, with its ID, its mappings and its holds.
//!
//! Most of the work is done while others run. The last step has the machine to itself, so that only calls that have let others
//! run can see the object change: those look again under its memory lock.

use alloc::sync::Arc;
use core::iter::successors;
use core::sync::atomic::Ordering::SeqCst;

use licorice_abi::{CreateSpec, Error, ObjectFlags, ObjectId};
use licorice_logic::page_map::{LEAF_PAGES, PageMap, leaf_around};

use super::memory::{Memory, error_for};
use super::{Draft, Object, PAGES, REGISTRY, Record, Role, store};
use crate::account::Charge;
use crate::memory::{Frame, admit};
use crate::pager::{self, patiently};
use crate::pause;
use crate::thread::Thread;
use crate::thread::scheduler::take_turns;

/// How often the pages that have changed meanwhile are copied again, and how many may be left for the last step.
const ROUNDS: u32 = 8;
const LAST_PAGES: usize = 64;
/// In persistent memory, so many may be if the rounds have not helped.
const MOST_LAST_PAGES: usize = 4096;
/// How many grants a frame of the store has room for.
const GRANTS_IN_A_FRAME: usize = 32;

/// The pages that have other frames in `new` than in `old`.
fn changes<'a>(old: &'a PageMap<Frame>, new: &'a PageMap<Frame>) -> impl Iterator<Item = u32> + Clone + 'a {
    let next = move |first: u32| old.next_from(first).into_iter().chain(new.next_from(first)).min();
    let differs = move |&page: &u32| old.get(page).map(Frame::address) != new.get(page).map(Frame::address);
    successors(next(0), move |page| next(page + 1)).filter(differs)
}

impl Object {
    pub fn convert(self: &Arc<Self>, thread: &Thread, is_persistent: bool) -> Result<(), Error> {
        let _object = self.keep()?;
        self.check_convertible(&*self.lock_memory()?)?;
        match (self.is_persistent(), is_persistent) {
            (false, true) => self.enter_store(thread)?,
            (true, false) if self.is_paged() => {
                self.leave_disk(thread).inspect_err(|_| self.refund_cached())?
            }
            (true, false) => self.leave_nvm(thread)?,
            _ => {}
        }
        self.refile_grants()?;
        self.is_persistent().then(|| self.refile_ties(thread)).transpose()?;
        pager::barrier(thread)
    }

    /// A file's own bytes say where it is, so it is refused.
    fn check_convertible(&self, memory: &Memory) -> Result<(), Error> {
        let plain =
            ObjectFlags::DELETED | ObjectFlags::HIDDEN | ObjectFlags::NULL_PAGE | ObjectFlags::PERSISTENT;
        if !matches!(self.role, Role::Data)
            || !plain.contains(self.record().flags)
            || self.aliases.are_outgoing()
        {
            Err(Error::WrongKind)
        } else if memory.is_pinned(&(0..PAGES)) {
            Err(Error::Pinned)
        } else {
            Ok(())
        }
    }

    fn enter_store(self: &Arc<Self>, thread: &Thread) -> Result<(), Error> {
        // `staged` shares its frames with the object, so a page that is written gets another.
        let (mut draft, mut staged) = (Draft::new(ObjectFlags::empty())?, PageMap::default());
        for round in 1..=ROUNDS {
            let present = self.gather(thread, 0..PAGES)?;
            for page in changes(&staged, &present) {
                take_turns(thread)?;
                patiently(thread, || draft.put_page(page, present.get(page)))?;
            }
            staged = present;
            draft.write_out(thread).and_then(|()| pager::barrier(thread))?;
            // A disk takes only so much in one commit.
            let most = if round == ROUNDS && !pager::is_used() { MOST_LAST_PAGES } else { LAST_PAGES };
            if pause::alone(thread, || self.finish_entering(&mut draft, &staged, most))? {
                return Ok(());
            }
        }
        Err(Error::LimitReached)
    }

    /// Says whether it is done.
    fn finish_entering(
        self: &Arc<Self>,
        draft: &mut Draft,
        staged: &PageMap<Frame>,
        most: usize,
    ) -> Result<bool, Error> {
        let mut memory = self.lock_memory()?;
        self.check_convertible(&memory)?;
        if self.is_persistent() || changes(staged, &memory.pages).nth(most).is_some() {
            return Ok(self.is_persistent());
        }
        changes(staged, &memory.pages).try_for_each(|page| draft.put_page(page, memory.pages.get(page)))?;
        let grants = self.links.grant_count();
        if grants > 0 && store::lock()?.store.free_frames() as usize <= 1 + grants.div_ceil(GRANTS_IN_A_FRAME)
        {
            return Err(Error::NoSpace);
        }
        let Record { ownership, settings, flags } = self.record();
        let spec = CreateSpec { flags, settings, ..CreateSpec::default() };
        draft.create_for(self, licorice_store::Record::new(&spec, ownership.owner)?.with(ownership))?;
        self.change_sides(&mut memory, PageMap::default(), true);
        drop(memory);
        REGISTRY.lock().remove(&self.id);
        *self.charge.lock() = Charge::default();
        self.refile_grants().map(|()| true)
    }

    fn change_sides(&self, memory: &mut Memory, pages: PageMap<Frame>, is_persistent: bool) {
        self.unmap_everywhere(0..PAGES);
        (memory.pages, memory.forgettings) = (pages, memory.forgettings + 1);
        let mut record = self.record.lock();
        record.flags.set(ObjectFlags::PERSISTENT, is_persistent);
        self.life.hand_over(is_persistent && !record.flags.contains(ObjectFlags::DELETED));
        self.is_persistent.store(is_persistent, SeqCst);
    }

    fn check_untied(&self) -> Result<(), Error> {
        let store = &store::lock()?.store;
        let is_tied = store.object(self.id)?.ties > 0 || store.tied(self.id, ObjectId::NONE).next().is_some();
        if is_tied || self.id == store.root() { Err(Error::Tied) } else { Ok(()) }
    }

    /// After its frames have been forgotten, each use of a page loads its leaf again. So only such leaves are copied twice.
    fn leave_nvm(self: &Arc<Self>, thread: &Thread) -> Result<(), Error> {
        self.check_untied()?;
        let copy_leaf = |first: u32, pages: &mut PageMap<Frame>| {
            let (leaf, _tier) = (leaf_around(first), self.cache.wish.prefer(first));
            self.duplicate_stored(leaf.clone(), pages, leaf.start)
        };
        for _ in 0..ROUNDS {
            let (mut pages, mut memory) = (PageMap::default(), self.lock_memory()?);
            self.forget_frames(&mut memory, 0..PAGES);
            let forgettings = memory.forgettings;
            drop(memory);
            // A call on another CPU may still have a frame.
            pause::alone(thread, || ());
            for first in successors(self.next_stored(0), |&last| self.next_stored(leaf_around(last).end)) {
                take_turns(thread)?;
                self.lock_memory().and_then(|_memory| Ok(copy_leaf(first, &mut pages)?))?;
            }
            let complete = |memory: &Memory| {
                if memory.forgettings != forgettings || memory.pages.resident() > MOST_LAST_PAGES {
                    return Err(Error::LimitReached);
                }
                let mut leaves = successors(memory.pages.next_from(0), |&last| {
                    memory.pages.next_from(leaf_around(last).end)
                });
                leaves.try_for_each(|first| copy_leaf(first, &mut pages))?;
                Ok(pages)
            };
            match pause::alone(thread, || self.finish_leaving(complete)) {
                Err(Error::LimitReached) => {}
                outcome => return outcome,
            }
        }
        Err(Error::LimitReached)
    }

    fn leave_disk(self: &Arc<Self>, thread: &Thread) -> Result<(), Error> {
        self.check_untied()?;
        // A frame of the disk's cache stays there while this has it too.
        let mut held = PageMap::default();
        for _ in 0..ROUNDS {
            let mut next = self.next_stored(0);
            while let Some(first) = next {
                take_turns(thread)?;
                let end = PAGES.min(first + LEAF_PAGES);
                patiently(thread, || self.share_cached(first..end, &mut held))?;
                next = self.next_stored(end);
            }
            let gather = |_: &Memory| {
                let (mut pages, _tier) = (PageMap::default(), self.cache.wish.prefer(0));
                self.share_cached(0..PAGES, &mut pages).map(|()| pages)
            };
            match pause::alone(thread, || self.finish_leaving(gather)) {
                // A page has come since, and is on the disk again.
                Err(Error::Io) => {}
                outcome => return outcome,
            }
        }
        Err(Error::Io)
    }

    /// Puts the frames that the disk's cache has for `pages` into `frames`. They are the caller's to pay for.
    fn share_cached(&self, pages: core::ops::Range<u32>, frames: &mut PageMap<Frame>) -> Result<(), Error> {
        let mounted = store::lock()?;
        let mut disk = pager::lock();
        disk.need_all(mounted.store.pages(self.id, pages.clone()).map(|(_, frame)| frame))
            .map_err(error_for)?;
        for (page, cached) in mounted
            .store
            .pages(self.id, pages)
            .filter_map(|(page, frame)| Some((page, disk.cache.page(frame)?)))
        {
            admit().and_then(|()| cached.charge())?;
            *frames.place(page) = Some(cached.clone());
        }
        Ok(())
    }

    /// Undoes the payments of [`Self::share_cached`].
    fn refund_cached(&self) {
        let Ok(mounted) = store::lock() else { return };
        let disk = pager::lock();
        mounted
            .store
            .pages(self.id, 0..PAGES)
            .filter_map(|(_, frame)| disk.cache.page(frame))
            .for_each(Frame::refund);
    }

    /// `gather` gives the volatile pages.
    fn finish_leaving(
        self: &Arc<Self>,
        gather: impl FnOnce(&Memory) -> Result<PageMap<Frame>, Error>,
    ) -> Result<(), Error> {
        if !self.is_persistent() {
            return Ok(());
        }
        self.check_untied()?;
        let (charge, mut memory) = (Charge::for_object()?, self.lock_memory()?);
        let pages = gather(&memory)?;
        store::lock()?.store.delete(self.id, ObjectFlags::empty())?;
        self.change_sides(&mut memory, pages, false);
        drop(memory);
        store::lock()?.collect(self.id);
        REGISTRY.lock().insert(self.id, Arc::clone(self));
        *self.charge.lock() = charge;
        self.refile_grants()
    }
}
