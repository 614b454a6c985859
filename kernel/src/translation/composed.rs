//! The back end for any CPU: one table for each pair of view and context in use. A slot's entry points straight at
//! the object's subtree, with the request and the rights combined.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry as Place;

use super::top_table::TopTable;
use super::{Backend, Install, Roots, Shortage, Space, shootdown};
use crate::memory::{Entry, OutOfMemory, Physical};
use crate::object::Key;

#[derive(Default)]
pub struct Composed {
    /// By view, then by context.
    views: BTreeMap<Key, BTreeMap<Key, TopTable>>,
}

impl Composed {
    fn table(&mut self, view: Key, context: Key) -> Result<&mut TopTable, OutOfMemory> {
        Ok(match self.views.entry(view).or_default().entry(context) {
            Place::Occupied(place) => place.into_mut(),
            Place::Vacant(place) => place.insert(TopTable::with_kernel_half()?),
        })
    }

    fn tables(&mut self, view: Key) -> impl Iterator<Item = &mut TopTable> {
        self.views.get_mut(&view).into_iter().flat_map(BTreeMap::values_mut)
    }
}

impl Backend for Composed {
    fn roots(&mut self, view: Key, context: Key) -> Result<Roots, OutOfMemory> {
        Ok(Roots { first: self.table(view, context)?.root(), second: None })
    }

    fn install(
        &mut self,
        view: &Space,
        install: Install,
        _: Key,
        directory: Physical,
    ) -> Result<(), Shortage> {
        let entry = Entry::user(directory, install.request.protection & install.rights);
        Ok(self.table(view.key, install.context)?.set(install.slot, entry)?)
    }

    fn clear(&mut self, view: Key, slot: u32) {
        for table in self.tables(view) {
            table.clear(slot);
        }
    }

    fn tidy(&mut self, view: Key) {
        self.tables(view).for_each(TopTable::tidy);
    }

    fn release(&mut self, _: Key) {}

    fn forget(&mut self, key: Key) {
        if self.views.remove(&key).is_none() {
            let tables = self.views.values_mut().filter_map(|contexts| contexts.remove(&key));
            tables.for_each(|table| shootdown::wait_until_unloaded(table.root()));
        }
    }
}
