//! Changing one entry, in steps: plan it, write its record, commit it, and account for it.
//!
//! A record must be durable before its commit. Accounting reuses what the commit gave up, so it comes after.

use core::ops::Deref;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::fence;

use licorice_abi::PAGE_SIZE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{EMPTY, Entries, Entry, FREE, Name, RECORDS, TOMBSTONE, Table, UNIT, hash, units};
use crate::node::{self, Node};
use crate::{Errno, Result};

/// The one store that commits a change: the slot at `position` goes from `old` to `new`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Edit {
    position: u64,
    old: u64,
    new: u64,
}

/// The entries of a directory, for the holder of its lock.
#[derive(Clone, Copy)]
pub struct Editor<'a> {
    entries: Entries<'a>,
    pub(super) node: &'a Node,
}

impl<'a> Deref for Editor<'a> {
    type Target = Entries<'a>;

    fn deref(&self) -> &Entries<'a> {
        &self.entries
    }
}

impl<'a> Editor<'a> {
    pub fn of(node: &'a Node) -> Self {
        Self { entries: Entries::of(node), node }
    }

    /// How to make `name` stand for something, and what it stands for now. It changes nothing.
    pub fn plan_put(self, name: &Name) -> Result<(Edit, Option<Entry>)> {
        let (table, hash, units) = (self.table(), hash(name), units(name.len()));
        let offset = self.first_free(units).map_or(self.records_end(), u64::from);
        if offset + u64::from(units) * UNIT > RECORDS.end {
            return Err(Errno::NOSPC);
        }
        let found = self.search(name);
        let position = found.as_ref().map(|found| found.position).or_else(|| self.vacancy(table, hash));
        let position = position.ok_or(Errno::NOSPC)?;
        let old = self.slot(table, position).load(Relaxed);
        let edit = Edit { position: position.into(), old, new: u64::from(hash) << 32 | offset };
        Ok((edit, found.map(|found| found.entry)))
    }

    /// How to take `name` out, and what it stands for. It changes nothing.
    pub fn plan_removal(self, name: &[u8]) -> Option<(Edit, Entry)> {
        let found = self.search(name)?;
        Some((Edit { position: found.position.into(), old: found.slot, new: TOMBSTONE }, found.entry))
    }

    /// Takes the record that `plan_put` chose, fills it, and starts to make it durable. `ENOSPC` changes nothing.
    pub fn write_record(self, edit: Edit, name: &Name, entry: Entry) -> Result<()> {
        let (control, units) = (self.control(), units(name.len()));
        let (record, start) = (self.record(edit.new as u32), u64::from(edit.new as u32));
        let end = start + u64::from(units) * UNIT;
        if start < self.records_end() {
            control.free[usize::from(units) - 1].store(record.id[0].load(Relaxed) as u32, Relaxed);
        } else {
            if self.node.is_persistent() {
                let pages = start.next_multiple_of(PAGE_SIZE)..end.next_multiple_of(PAGE_SIZE);
                node::allocate(self.node.id(), pages)?;
            }
            record.units.store(units, Relaxed);
            control.appended.store((end - RECORDS.start) as u32, Release);
            self.node.persist(&control.appended)?;
        }
        record.id[0].store(entry.id.low, Relaxed);
        record.id[1].store(entry.id.high, Relaxed);
        record.length.store(name.len() as u8, Relaxed);
        record.name.iter().zip(name.iter()).for_each(|(place, &byte)| place.store(byte, Relaxed));
        record.kind.store(entry.kind as u8, Relaxed);
        self.node.persist_range(start..end)
    }

    /// Makes the change, durably.
    #[inline]
    pub fn commit(self, edit: Edit) -> Result<()> {
        self.slot(self.table(), edit.position as u32).store(edit.new, Release);
        self.confirm(edit)
    }

    /// Makes durable a commit that has been stored. If the table has been rebuilt since, it is durable already.
    #[inline]
    pub fn confirm(self, edit: Edit) -> Result<()> {
        self.node.persist(self.slot(self.table(), edit.position as u32))?;
        self.node.barrier()
    }

    /// Whether `edit` has been committed. The answer holds until the next edit, even if the table is rebuilt.
    pub fn is_committed(self, edit: Edit) -> bool {
        if edit.new > TOMBSTONE { self.has_slot(edit.new) } else { !self.has_slot(edit.old) }
    }

    fn has_slot(self, value: u64) -> bool {
        let table = self.table();
        let slots =
            table.probe((value >> 32) as u32).map(|position| self.slot(table, position).load(Relaxed));
        slots.take_while(|&slot| slot != EMPTY).any(|slot| slot == value)
    }

    /// Brings the counts and the free lists up to date with a commit, and starts to make that durable.
    pub fn account(self, edit: Edit) -> Result<()> {
        let control = self.control();
        if edit.old > TOMBSTONE {
            self.next_generation();
            self.free_record(edit.old as u32)?;
        } else {
            control.used.fetch_add((edit.old == EMPTY).into(), Relaxed);
            control.live.fetch_add(1, Relaxed);
        }
        if edit.new == TOMBSTONE {
            control.live.fetch_sub(1, Relaxed);
            self.clear_tombstones(edit.position as u32)?;
        }
        self.node.persist(control)
    }

    /// No search passes through a tombstone that an empty slot follows, so those that end at `last` can go.
    fn clear_tombstones(self, last: u32) -> Result<()> {
        let table = self.table();
        for position in (0..table.capacity()).map(|step| last.wrapping_sub(step)) {
            let (slot, next) = (self.slot(table, position), self.slot(table, position.wrapping_add(1)));
            if slot.load(Relaxed) != TOMBSTONE || next.load(Relaxed) != EMPTY {
                break;
            }
            slot.store(EMPTY, Release);
            self.node.persist(slot)?;
            self.control().used.fetch_sub(1, Relaxed);
        }
        Ok(())
    }

    /// Makes readers start again, so that what they were looking at can be overwritten.
    pub(super) fn next_generation(self) {
        self.control().generation.fetch_add(1, Release);
        fence(Release);
    }

    pub(super) fn vacancy(self, table: Table, hash: u32) -> Option<u32> {
        table.probe(hash).find(|&position| self.slot(table, position).load(Relaxed) <= TOMBSTONE)
    }

    fn first_free(self, units: u8) -> Option<u32> {
        Some(self.control().free[usize::from(units) - 1].load(Relaxed))
            .filter(|&offset| self.is_free(offset, units))
    }

    /// A free list is only a hint: it ends where it leads to anything but a free record of its size.
    pub(super) fn is_free(self, offset: u32, units: u8) -> bool {
        let record = self.record(offset);
        (RECORDS.start..self.records_end()).contains(&offset.into())
            && record.kind.load(Relaxed) == FREE
            && record.units.load(Relaxed) == units
    }

    /// Puts a record on its free list. The generation must have changed since the index last named it.
    pub(super) fn free_record(self, offset: u32) -> Result<()> {
        let record = self.record(offset);
        let first = &self.control().free[record.units() - 1];
        record.kind.store(FREE, Relaxed);
        record.id[0].store(first.load(Relaxed).into(), Relaxed);
        first.store(offset, Release);
        let start = u64::from(offset).clamp(RECORDS.start, RECORDS.end);
        self.node.persist_range(start..start + UNIT)
    }
}
