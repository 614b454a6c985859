//! A map's table: slots with linear probing, each of which holds a hash and the offset of an entry.
//!
//! The number of slots is zero or a power of two, and at most three quarters are in use. No slot between an entry's
//! own and the one that its hash names is empty, so removal moves later slots back and leaves no tombstone. A table
//! that is damaged may have no empty slot, so no loop here makes more than one round.

use std::vec;

use crate::collections::run::Run;
use crate::collections::value;
use crate::{Cell, Error, Invariant, Result, Tx};

/// Zero if it is empty.
#[derive(Clone, Copy, Default, PartialEq, Invariant)]
#[repr(C, align(8))]
pub(super) struct Slot {
    pub offset: u32,
    pub hash: u32,
}

impl Slot {
    fn is_empty(self) -> bool {
        self.offset == 0
    }
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a>(pub Run<'a, Cell<Slot>>);

impl<'a> Table<'a> {
    pub fn of(owner: &'a impl Sized, offset: u64, slots: u32) -> Result<Self> {
        if slots.count_ones() > 1 {
            Err(Error::CorruptCollection)
        } else {
            Run::of(owner, offset, slots).map(Self)
        }
    }

    /// How many slots a table needs for this many entries.
    pub fn slots_for(entries: usize) -> usize {
        match entries {
            0 => 0,
            _ => {
                entries.saturating_mul(4).div_ceil(3).max(8).checked_next_power_of_two().unwrap_or(usize::MAX)
            }
        }
    }

    /// The slots in use.
    pub fn used(self) -> impl Iterator<Item = Slot> {
        self.0.iter().map(Cell::get).filter(|slot| !slot.is_empty())
    }

    /// Every slot once, from position `start` on, each with its position.
    fn round(self, start: usize) -> impl Iterator<Item = (usize, &'a Cell<Slot>)> {
        let positions = (0..self.0.len()).map(move |step| (start + step) & (self.0.len() - 1));
        positions.filter_map(move |position| Some((position, self.0.at(position)?)))
    }

    /// The slots that have this hash, each with its position.
    pub fn candidates(self, hash: u32) -> impl Iterator<Item = (usize, Slot)> {
        let slots = self.round(hash as usize).map(|(position, slot)| (position, slot.get()));
        slots.take_while(|(_, slot)| !slot.is_empty()).filter(move |(_, slot)| slot.hash == hash)
    }

    pub fn add(self, tx: &Tx, slot: Slot) -> Result<()> {
        let empty = self.round(slot.hash as usize).find(|(_, place)| place.get().is_empty());
        empty.ok_or(Error::CorruptCollection)?.1.set(tx, slot)
    }

    pub fn remove(self, tx: &Tx, position: usize) -> Result<()> {
        let mut round = self.round(position);
        let mut hole = round.next().ok_or(Error::CorruptCollection)?;
        for (position, place) in round.take_while(|(_, place)| !place.get().is_empty()) {
            let (slot, distance) =
                (place.get(), |from: usize| position.wrapping_sub(from) & (self.0.len() - 1));
            if distance(slot.hash as usize) >= distance(hole.0) {
                hole.1.set(tx, slot)?;
                hole = (position, place);
            }
        }
        hole.1.set(tx, Slot::default())
    }

    /// Frees this table, and returns one of `count` slots with the same entries.
    pub fn resized(self, tx: &Tx, owner: &'a impl Sized, count: usize) -> Result<Self> {
        self.0.free(tx)?;
        let run = Run::allocate(tx, owner, count)?;
        let mut slots = vec![Slot::default(); count];
        for slot in self.used() {
            let mut positions = (0..count).map(|step| (slot.hash as usize + step) & (count - 1));
            let position = positions.find(|position| slots[*position].is_empty());
            slots[position.ok_or(Error::CorruptCollection)?] = slot;
        }
        value::fill(tx, run, slots).map(|()| Self(run))
    }
}
