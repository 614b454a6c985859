//! Two-level translation on AMD's nested paging.
//!
//! A view's table maps each slot, as one 1 GiB page with the requested protection, to a logical slot. A context's
//! table maps logical slots to objects' subtrees with the permitted rights, above the lowest slots, which map
//! physical memory to itself for the kernel. An object that is both held and not takes two logical slots; the
//! held one is open in every context.
//!
//! A logical slot is released only when no view points at it, so what TLBs still hold for it is out of reach until
//! it is reused, and it is flushed before that.

use alloc::collections::btree_map::Entry as Place;
use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;

use licorice_abi::{OBJECT_SIZE, Protection, slot_address};
use licorice_logic::logical_slots::{LogicalSlots, Need};

use super::top_table::TopTable;
use super::{Backend, Install, Roots, Shortage, Space, shootdown};
use crate::arch::svm;
use crate::memory::{Entry, Logical, OutOfMemory, Physical, admit};
use crate::object::Key;

pub struct Npt {
    views: BTreeMap<Key, TopTable>,
    contexts: BTreeMap<Key, TopTable>,
    slots: LogicalSlots<(Key, bool)>,
    /// The logical slot of each object, held or not.
    assigned: BTreeMap<(Key, bool), u32>,
    /// The contexts that have an entry for each logical slot.
    filled: BTreeSet<(u32, Key)>,
    kernel_slots: u32,
}

/// Maps the kernel's slots to themselves, but the last, which shows the first again for [`svm::guard_entries`].
fn identity_table(slots: u32) -> Result<TopTable, OutOfMemory> {
    let mut table = TopTable::new()?;
    for slot in 0..slots {
        let memory = Physical(slot_address(slot % (slots - 1)));
        table.set(slot, Entry::user(memory, Protection::all()).large())?;
    }
    Ok(table)
}

impl Npt {
    /// The slots below `slots` are the kernel's.
    pub fn new(slots: Range<u32>) -> Self {
        let kernel = identity_table(slots.start).expect("there is memory at boot");
        shootdown::set_kernel_second_root(core::mem::ManuallyDrop::new(kernel).root());
        svm::guard_entries(Physical(slot_address(slots.start - 1)));
        Self {
            views: BTreeMap::new(),
            contexts: BTreeMap::new(),
            kernel_slots: slots.start,
            slots: LogicalSlots::new(slots),
            assigned: BTreeMap::new(),
            filled: BTreeSet::new(),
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
            Place::Vacant(place) => place.insert(identity_table(self.kernel_slots)?),
        })
    }

    fn logical_slot(&mut self, owner: (Key, bool)) -> Result<u32, Shortage> {
        if let Some(&slot) = self.assigned.get(&owner) {
            return Ok(slot);
        }
        loop {
            match self.slots.take(owner) {
                Ok(slot) => return Ok(*self.assigned.entry(owner).or_insert(slot)),
                Err(Need::Eviction) => return Err(Shortage::LogicalSlots),
                Err(Need::Flush) => {
                    shootdown::flush_everywhere();
                    self.slots.flushed();
                }
            }
        }
    }
}

impl Backend for Npt {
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
            self.context(install.context)?.set(logical, Entry::user(directory, install.rights))?;
            self.filled.insert((logical, install.context));
        }
        if self.view(view.key)?.has(install.slot) {
            return Ok(());
        }
        // A CPU in this view may have seen the object through another, and missed a flush since.
        shootdown::catch_up(view.cpus.load(SeqCst));
        let entry = Entry::user(Physical(slot_address(logical)), install.request.protection).large();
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
        }
    }

    fn owner(&self, address: Logical) -> Option<(Key, bool)> {
        self.slots.owner((address.0 / OBJECT_SIZE) as u32)
    }

    fn victim(&mut self) -> Option<Key> {
        self.slots.next_victim().map(|(object, _)| object)
    }
}
