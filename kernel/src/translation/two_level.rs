//! Two-level translation: the `ept` and `npt` back ends.
//!
//! A view's table maps each slot, as one 1 GiB page with the requested protection, to a logical slot. A context's
//! table maps logical slots to objects' subtrees with the permitted rights, above the lowest slots, which map
//! physical memory to itself for the kernel. An object that is both held and not takes two logical slots; the
//! held one is open in every context. On a CPU without 1 GiB pages, views reach a logical slot through a directory
//! of 2 MiB pages, which they all share.
//!
//! A logical slot is released only when no view points at it, so what TLBs still hold for it is out of reach until
//! it is reused, and it is flushed before that.

use alloc::collections::btree_map::Entry as Place;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;

use licorice_abi::{OBJECT_SIZE, Protection, slot_address};
use licorice_logic::logical_slots::{LogicalSlots, Need};

use super::second_level::SecondLevel;
use super::table::{ENTRIES, Table};
use super::top_table::TopTable;
use super::{Backend, Install, Roots, Shortage, Space, shootdown};
use crate::arch::cpu;
use crate::memory::{Entry, Format, Logical, OutOfMemory, Physical, admit};
use crate::object::Key;

pub struct TwoLevel {
    format: Format,
    views: BTreeMap<Key, TopTable>,
    contexts: BTreeMap<Key, TopTable>,
    slots: LogicalSlots<(Key, bool)>,
    /// The logical slot of each object, held or not.
    assigned: BTreeMap<(Key, bool), u32>,
    /// The contexts that have an entry for each logical slot.
    filled: BTreeSet<(u32, Key)>,
    /// The directory of each logical slot, on a CPU that needs them.
    directories: Option<BTreeMap<u32, Table>>,
    kernel_entries: Vec<Entry>,
}

/// A context's table with nothing but the kernel's slots.
fn kernel_table(format: Format, entries: &[Entry]) -> Result<TopTable, OutOfMemory> {
    let mut table = TopTable::new(format)?;
    entries.iter().zip(0..).try_for_each(|(&entry, slot)| table.set(slot, entry))?;
    Ok(table)
}

impl TwoLevel {
    /// The slots below `slots` are the kernel's.
    pub fn new(level: SecondLevel, slots: Range<u32>) -> Self {
        let (format, kernel_entries) = (level.format(), level.kernel_entries(slots.start - 1));
        let kernel = kernel_table(format, &kernel_entries).expect("there is memory at boot");
        shootdown::set_second_level(level, core::mem::ManuallyDrop::new(kernel).root());
        Self {
            format,
            views: BTreeMap::new(),
            contexts: BTreeMap::new(),
            slots: LogicalSlots::new(slots),
            assigned: BTreeMap::new(),
            filled: BTreeSet::new(),
            directories: (!cpu::has_huge_pages()).then(BTreeMap::new),
            kernel_entries,
        }
    }

    fn view(&mut self, view: Key) -> Result<&mut TopTable, OutOfMemory> {
        Ok(match self.views.entry(view) {
            Place::Occupied(place) => place.into_mut(),
            Place::Vacant(place) => place.insert(TopTable::with_kernel_half()?),
        })
    }

    fn context(&mut self, context: Key) -> Result<&mut TopTable, OutOfMemory> {
        Ok(match self.contexts.entry(context) {
            Place::Occupied(place) => place.into_mut(),
            Place::Vacant(place) => place.insert(kernel_table(self.format, &self.kernel_entries)?),
        })
    }

    /// The entry by which a view reaches a logical slot.
    fn view_entry(&mut self, logical: u32, request: Protection) -> Result<Entry, OutOfMemory> {
        let page = |offset: u64, protection| {
            Entry::user(Physical(slot_address(logical) + offset), protection).large()
        };
        let Some(directories) = &mut self.directories else { return Ok(page(0, request)) };
        let directory = match directories.entry(logical) {
            Place::Occupied(place) => place.into_mut(),
            Place::Vacant(place) => {
                let directory = place.insert(Table::new()?);
                for (index, offset) in
                    (0..OBJECT_SIZE).step_by(OBJECT_SIZE as usize / ENTRIES as usize).enumerate()
                {
                    page(offset, Protection::all()).store(directory, index);
                }
                directory
            }
        };
        Ok(Entry::user(directory.address(), request))
    }

    fn logical_slot(&mut self, owner: (Key, bool)) -> Result<u32, Shortage> {
        let place = match self.assigned.entry(owner) {
            Place::Occupied(place) => return Ok(*place.get()),
            Place::Vacant(place) => place,
        };
        loop {
            match self.slots.take(owner) {
                Ok(slot) => return Ok(*place.insert(slot)),
                Err(Need::Eviction) => return Err(Shortage::LogicalSlots),
                Err(Need::Flush) => {
                    shootdown::flush_everywhere();
                    self.slots.flushed();
                }
            }
        }
    }
}

impl Backend for TwoLevel {
    fn roots(&mut self, view: Key, context: Key) -> Result<Roots, OutOfMemory> {
        Ok(Roots { first: self.view(view)?.root(), second: Some(self.context(context)?.root()) })
    }

    fn install(
        &mut self,
        view: &Space,
        install: Install,
        object: Key,
        directory: Physical,
    ) -> Result<(), Shortage> {
        let logical = self.logical_slot((object, install.request.held))?;
        if !self.filled.contains(&(logical, install.context)) {
            admit()?;
            let entry = self.format.link(directory, install.rights);
            self.context(install.context)?.set(logical, entry)?;
            self.filled.insert((logical, install.context));
        }
        if self.view(view.key)?.has(install.slot) {
            return Ok(());
        }
        let entry = self.view_entry(logical, install.request.protection)?;
        // A CPU in this view may have seen the object through another, and missed a flush since.
        shootdown::catch_up(view.cpus.load(SeqCst));
        Ok(self.view(view.key)?.set(install.slot, entry)?)
    }

    fn clear(&mut self, view: Key, slot: u32) {
        if let Some(table) = self.views.get_mut(&view) {
            table.clear(slot);
        }
    }

    fn tidy(&mut self, view: Key) {
        self.views.get_mut(&view).into_iter().for_each(TopTable::tidy);
    }

    fn release(&mut self, object: Key) {
        for logical in [false, true].into_iter().filter_map(|held| self.assigned.remove(&(object, held))) {
            self.slots.free(logical);
            self.directories.as_mut().and_then(|directories| directories.remove(&logical));
            for (_, context) in
                self.filled.extract_if((logical, Key::ALL.start)..(logical, Key::ALL.end), |_| true)
            {
                let table = self.contexts.get_mut(&context).expect("a context that ends leaves `filled`");
                if table.clear(logical) {
                    shootdown::flush_everywhere();
                    table.tidy();
                }
            }
        }
    }

    fn forget(&mut self, key: Key) {
        self.views.remove(&key);
        if let Some(table) = self.contexts.remove(&key) {
            self.filled.retain(|&(_, context)| context != key);
            shootdown::wait_until_unloaded(table.root());
            // Intel tags translations with the root's address, which the next context may get.
            shootdown::flush_later();
        }
    }

    fn owner(&self, address: Logical) -> Option<(Key, bool)> {
        self.slots.owner((address.0 / OBJECT_SIZE) as u32)
    }

    fn victim(&mut self) -> Option<Key> {
        self.slots.next_victim().map(|(object, _)| object)
    }
}
