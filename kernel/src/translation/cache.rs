//! An object's page-table subtree: a cache of its page map that every view of it shares.
//!
//! Flushes happen under the cache's lock, so an entry that is seen to be absent is in no TLB either.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry as Place;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use licorice_abi::Protection;
use licorice_logic::memory_types::MemoryType;
use licorice_logic::page_map::overlap;

use super::table::{ENTRIES as TABLE_PAGES, Table};
use super::{Space, shootdown};
use crate::arch::vmx;
use crate::lock::Lock;
use crate::memory::tiers::Wish;
use crate::memory::{Entry, Format, OutOfMemory, Physical, Words};
use crate::object::Key;

/// Read before an object's rights are, to notice a change that comes before the slot is installed.
#[derive(Clone, Copy)]
pub struct Epoch(u64);

pub struct Cache {
    pub(super) key: Key,
    epoch: AtomicU64,
    pub wish: Wish,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// The view slots that point at the subtree.
    users: BTreeMap<(Key, u32), Arc<Space>>,
    /// There while there are users.
    subtree: Option<Subtree>,
    /// Whether it has been sampled. Until then entries are marked as accessed from the start, which saves the MMU a write.
    is_sampled: bool,
    /// Whether accessed bits have been lost with the subtree since the last sample.
    is_partial: bool,
}

pub(super) struct Subtree {
    format: Format,
    /// Its frame is labelled with the object's key.
    directory: Table,
    tables: BTreeMap<u32, Table>,
}

/// A table that is being filled.
#[derive(Clone, Copy)]
pub struct Filler<'a> {
    words: &'a Words,
    /// An entry that lacks only its frame.
    blank: Entry,
    format: Format,
    is_sampled: bool,
}

impl Filler<'_> {
    /// A page that is mapped already must keep its frame and lose no right.
    #[inline(always)]
    pub fn map(self, page: u32, frame: Physical, may_write: bool) {
        let (mut entry, index) =
            (if may_write { self.blank } else { self.blank.read_only() }, (page % TABLE_PAGES) as usize);
        if self.is_sampled {
            entry = self.format.accessed_if(entry, self.format.is_accessed(Entry::of(self.words, index)));
        }
        entry.at(frame).write(self.words, index);
    }

    pub fn map_registers(self, page: u32, registers: Physical, protection: Protection) {
        self.format.registers(registers, protection).write(self.words, (page % TABLE_PAGES) as usize);
    }
}

/// When this returns, no CPU has an old entry of the subtree that has these users.
fn enforce(users: &BTreeMap<(Key, u32), Arc<Space>>) {
    shootdown::flush_both_levels(|| users.values().fold(0, |cpus, space| cpus | space.cpus.load(SeqCst)));
}

impl Cache {
    pub fn new(key: Key) -> Arc<Self> {
        Arc::new(Self { key, epoch: AtomicU64::new(0), wish: Wish::default(), state: Lock::default() })
    }

    pub fn epoch(&self) -> Epoch {
        Epoch(self.epoch.load(SeqCst))
    }

    pub(super) fn is_at(&self, epoch: Epoch) -> bool {
        self.epoch().0 == epoch.0
    }

    pub(super) fn advance_epoch(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }

    pub(super) fn add_user(&self, space: &Arc<Space>, slot: u32, format: Format) -> Result<(), OutOfMemory> {
        let (mut state, _tier) = (self.state.lock(), self.wish.prefer(0));
        if state.subtree.is_none() {
            let directory = Table::new()?;
            directory.set_label(self.key.get());
            state.subtree = Some(Subtree { format, directory, tables: BTreeMap::new() });
        }
        state.users.insert((space.key, slot), Arc::clone(space));
        Ok(())
    }

    /// Returns the subtree if that was its last user.
    pub(super) fn remove_user(&self, user: (Key, u32)) -> Option<Subtree> {
        let mut state = self.state.lock();
        state.users.remove(&user);
        let after = State { is_sampled: state.is_sampled, is_partial: true, ..State::default() };
        state.users.is_empty().then(|| core::mem::replace(&mut *state, after).subtree)?
    }

    pub(super) fn first_user(&self, views: Range<Key>) -> Option<(Arc<Space>, u32)> {
        let state = self.state.lock();
        let (&(_, slot), space) = state.users.range((views.start, 0)..(views.end, 0)).next()?;
        Some((Arc::clone(space), slot))
    }

    /// A slot of `view` that passes `wanted`, and whether it is the only one.
    pub(super) fn find_slot(&self, view: Key, wanted: impl Fn(u32) -> bool) -> Option<(u32, bool)> {
        let state = self.state.lock();
        let mut slots = state
            .users
            .range((view, 0)..(view, u32::MAX))
            .map(|(user, _)| user.1)
            .filter(|&slot| wanted(slot));
        Some((slots.next()?, slots.next().is_none()))
    }

    pub(super) fn directory(&self) -> Physical {
        self.state.lock().subtree.as_ref().expect("an object with users has a subtree").directory.address()
    }

    /// Has `work` map pages in the table that holds `page`. They are borrowed if they are a shared alias.
    #[inline]
    pub fn fill(
        &self,
        page: u32,
        protection: Protection,
        are_borrowed: bool,
        work: impl FnOnce(Filler<'_>),
    ) -> Result<(), OutOfMemory> {
        let mut state = self.state.lock();
        let is_sampled = state.is_sampled;
        let Some(Subtree { format, directory, tables }) = &mut state.subtree else { return Ok(()) };
        let number = page / TABLE_PAGES;
        let table = match tables.entry(number) {
            Place::Occupied(place) => place.into_mut(),
            Place::Vacant(place) => place.insert(Table::new()?),
        };
        // A table that was write-protected as a whole passes that on to its entries before it is opened again.
        let (link, words) = (Entry::load(directory, number as usize), table.words());
        if link.is_present() && !link.is_writable() {
            for index in 0..TABLE_PAGES as usize {
                Entry::of(words, index).read_only().write(words, index);
            }
        }
        let blank = format.page(Physical(0), protection, MemoryType::WRITE_BACK).borrowed_if(are_borrowed);
        work(Filler { words, blank, format: *format, is_sampled });
        format.link(table.address(), Protection::all()).store(directory, number as usize);
        Ok(())
    }

    /// Visits the frame of each of the subtree's tables.
    pub fn each_table(&self, mut visit: impl FnMut(Physical)) {
        if let Some(Subtree { directory, tables, .. }) = &self.state.lock().subtree {
            tables.values().chain([directory]).for_each(|table| visit(table.address()));
        }
    }

    /// Visits those of `pages` that have been used since the last sample, or if it `is_coarse` one for each table. Returns
    /// whether others may have been. A CPU without accessed bits has the pages unmapped instead, and all that a fault has
    /// mapped since then count.
    pub fn sample(&self, pages: Range<u32>, is_coarse: bool, mut visit: impl FnMut(u32)) -> bool {
        let mut state = self.state.lock();
        let is_partial = core::mem::take(&mut state.is_partial);
        state.is_sampled = true;
        let State { users, subtree: Some(Subtree { format, directory, tables }), .. } = &*state else {
            return is_partial;
        };
        let (has_bits, mut changed) = (*format == Format::Paging || vmx::has_accessed_bits(), false);
        let mut take = |table: &Table, index: u32, clears: bool| {
            let entry = Entry::load(table, index as usize);
            let is_used = if has_bits { format.is_accessed(entry) } else { entry.is_present() };
            if is_used && clears && has_bits {
                format.accessed_if(entry, false).store(table, index as usize);
                changed = true;
            }
            is_used
        };
        for (&number, table) in
            tables.range(pages.start / TABLE_PAGES..pages.end.max(pages.start).div_ceil(TABLE_PAGES))
        {
            let part = overlap(&pages, &(number * TABLE_PAGES..(number + 1) * TABLE_PAGES));
            match take(directory, number, is_coarse || part.len() == TABLE_PAGES as usize) {
                true if is_coarse => visit(part.start),
                true => part.filter(|page| take(table, page % TABLE_PAGES, true)).for_each(&mut visit),
                false => {}
            }
        }
        // A CPU sets the bit only when it loads the entry.
        if changed {
            enforce(users);
        }
        drop(state);
        if !has_bits {
            self.unmap(pages);
        }
        is_partial
    }

    /// When this returns, no CPU can reach the frames that `pages` had.
    pub fn unmap(&self, pages: Range<u32>) {
        self.restrict(pages, |_| Entry::ABSENT);
    }

    /// When this returns, no CPU can write `pages` without a fault.
    pub fn write_protect(&self, pages: Range<u32>) {
        self.restrict(pages, Entry::read_only);
    }

    /// Applies `change` to whole tables where it can, and to single pages at the ends.
    fn restrict(&self, pages: Range<u32>, change: impl Fn(Entry) -> Entry) {
        let mut state = self.state.lock();
        let State { users, subtree: Some(Subtree { directory, tables, .. }), .. } = &mut *state else {
            return;
        };
        let mut changed = false;
        let mut apply = |table: &Table, index: u32| {
            let old = Entry::load(table, index as usize);
            changed |= change(old) != old;
            change(old).store(table, index as usize);
        };
        let numbers = pages.start / TABLE_PAGES..pages.end.max(pages.start).div_ceil(TABLE_PAGES);
        for (&number, table) in tables.range(numbers.clone()) {
            match overlap(&pages, &(number * TABLE_PAGES..(number + 1) * TABLE_PAGES)) {
                part if part.len() == TABLE_PAGES as usize => apply(directory, number),
                part => part.for_each(|page| apply(table, page % TABLE_PAGES)),
            }
        }
        if changed {
            enforce(users);
            let unlinked =
                |number: &u32, _: &mut Table| !Entry::load(directory, *number as usize).is_present();
            tables.extract_if(numbers, unlinked).for_each(drop);
        }
    }
}
