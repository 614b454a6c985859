//! Finding records, and what keeps them: ties, holds, and collecting the objects that nothing keeps.
//!
//! A file exists only while its catalog has a record for it. So none is ever removed for being unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::vec;
use std::vec::Vec;

use licorice_abi::{Error, Hold, ObjectFlags, ObjectId, Tie};

use super::catalog::Catalog;
use super::failure::Result;
use super::os;
use super::session::Session;
use super::state::{Change, Record, Role};

impl Session {
    pub fn is_persistent(&self, id: ObjectId) -> bool {
        self.persistent.state.records.contains_key(&id)
    }

    pub fn catalog(&self, is_persistent: bool) -> &Catalog {
        if is_persistent { &self.persistent } else { &self.volatile }
    }

    pub fn catalog_mut(&mut self, is_persistent: bool) -> &mut Catalog {
        if is_persistent { &mut self.persistent } else { &mut self.volatile }
    }

    pub fn records(&self) -> impl Iterator<Item = (ObjectId, Record)> {
        self.persistent.state.records.iter().chain(&self.volatile.state.records).map(|(&id, &it)| (id, it))
    }

    pub fn record(&self, id: ObjectId) -> Option<Record> {
        self.catalog(self.is_persistent(id)).state.records.get(&id).copied()
    }

    /// The record of an object that this process may see.
    pub fn find(&self, id: ObjectId) -> Result<Record> {
        let is_visible = |record: &Record| !record.flags.contains(ObjectFlags::HIDDEN) || self.is_holding(id);
        let record = self.record(id).filter(|record| record.role == Role::Object).filter(is_visible);
        Ok(record.ok_or(Error::NoSuchObject)?)
    }

    /// Replaces a record, and ends its object if that leaves nothing to keep it.
    pub fn put(&mut self, id: ObjectId, record: Record) -> Result<()> {
        if self.record(id) != Some(record) {
            let change = Change::Put { id, record, anchor: ObjectId::NONE };
            self.catalog_mut(self.is_persistent(id)).append(&[change])?;
        }
        self.collect(vec![id])
    }

    pub fn delete(&mut self, id: ObjectId, flags: ObjectFlags) -> Result<()> {
        if !ObjectFlags::HIDDEN.contains(flags) {
            return Err(Error::InvalidArgument.into());
        }
        let record = self.find(id)?;
        self.put(id, Record { flags: record.flags | flags | ObjectFlags::DELETED, ..record })
    }

    pub fn ties(&self, id: ObjectId) -> u64 {
        self.persistent.state.ties.total(id).saturating_add(self.volatile.state.ties.total(id))
    }

    /// Adds one tie or removes one.
    pub fn change_tie(&mut self, id: ObjectId, anchor: ObjectId, by: i64) -> Result<()> {
        let catalog = self.catalog_mut(self.is_persistent(id) && self.is_persistent(anchor));
        let count = catalog.state.ties.count(anchor, id).checked_add_signed(by).ok_or(Error::NotFound)?;
        if by > 0 {
            catalog.keep_headroom()?;
        }
        catalog.append(&[Change::Tie { id, anchor, count }])?;
        self.collect(vec![id])
    }

    /// The first `most` objects that are tied to `anchor` and follow `after`.
    pub fn tied(&self, anchor: ObjectId, after: ObjectId, most: usize) -> Vec<Tie> {
        let each = [&self.persistent, &self.volatile].map(|it| it.state.ties.kept(anchor, after).take(most));
        let merged: BTreeMap<_, _> = each.into_iter().flatten().collect();
        merged.into_iter().take(most).map(|(id, count)| Tie { id, count }).collect()
    }

    /// The first `most` objects that follow `after`.
    pub fn list(&self, after: ObjectId, most: usize) -> Vec<ObjectId> {
        let each = [&self.persistent, &self.volatile].map(|catalog| {
            let records = catalog.state.records.range(after..);
            records.filter(|&(&id, record)| id != after && record.role == Role::Object).take(most)
        });
        let merged: BTreeSet<_> = each.into_iter().flatten().map(|(&id, _)| id).collect();
        merged.into_iter().take(most).collect()
    }

    fn is_holding(&self, id: ObjectId) -> bool {
        self.holds.range((id, Hold::empty())..).next().is_some_and(|(key, _)| key.0 == id)
    }

    pub fn hold(&mut self, id: ObjectId, hold: Hold) -> Result<()> {
        if !self.is_holding(id) {
            self.volatile.append(&[Change::Hold { id, process: self.member.id, is_held: true }])?;
        }
        *self.holds.entry((id, hold)).or_default() += 1;
        Ok(())
    }

    pub fn release(&mut self, id: ObjectId, hold: Hold) -> Result<()> {
        let count = self.holds.get_mut(&(id, hold)).ok_or(Error::NotFound)?;
        *count -= 1;
        if *count == 0 {
            self.holds.remove(&(id, hold));
        }
        if self.is_holding(id) {
            return Ok(());
        }
        self.volatile.append(&[Change::Hold { id, process: self.member.id, is_held: false }])?;
        self.collect(vec![id])
    }

    fn is_garbage(&self, id: ObjectId) -> bool {
        self.record(id).is_some_and(|record| record.flags.contains(ObjectFlags::DELETED))
            && self.ties(id) == 0
            && self.volatile.state.holds.total(id) == 0
    }

    /// Ends those of `suspects` that nothing keeps, and then what only they kept.
    pub fn collect(&mut self, mut suspects: Vec<ObjectId>) -> Result<()> {
        loop {
            let garbage: BTreeSet<_> = suspects.drain(..).filter(|&id| self.is_garbage(id)).collect();
            if garbage.is_empty() {
                return Ok(());
            }
            let (mut volatile, mut persistent) = (Vec::new(), Vec::new());
            for id in garbage {
                let is_persistent = self.is_persistent(id);
                os::remove(&self.catalog(is_persistent).path_of(id))?;
                suspects.extend(self.persistent.state.kept_by(id).chain(self.volatile.state.kept_by(id)));
                volatile.push(Change::End { id });
                persistent.extend(is_persistent.then_some(Change::End { id }));
            }
            self.volatile.append(&volatile)?;
            if !persistent.is_empty() {
                self.persistent.sync_folder()?;
                self.persistent.append(&persistent)?;
            }
        }
    }
}
