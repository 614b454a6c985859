//! The model's frames. The one that was freed last is the next to be used, as in the kernel.

use std::cell::Cell;

use licorice_abi::PAGE_SIZE;

pub use self::address::{Logical, Physical, UserAddress};
pub use self::entry::{Entry, Format};
use crate::atomic::Ordering;
use crate::machine::{self, step};

include!(concat!(env!("OUT_DIR"), "/in_memory.rs"));

const FIRST_FRAME: u64 = 16 << 20;

/// A physical address, and which use of its frame is meant. So a stale reference is known as such.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub address: u64,
    pub lease: u64,
}

/// A table entry, and the lease that its frame had when it was stored.
#[derive(Default)]
pub struct Word(Cell<(u64, u64)>);

pub type Words = [Word; 512];

impl Word {
    pub fn load(&self, _: Ordering) -> u64 {
        self.0.get().0
    }

    pub fn store(&self, value: u64, _: Ordering) {
        step();
        machine::with(|machine| {
            // What the old entry led to may be cached from here on.
            if ![0, value].contains(&self.0.get().0) {
                machine.fill_tlbs();
            }
            self.0.set((value, machine.memory.at(value & crate::tlb::ADDRESS).lease));
            machine.has_changed = true;
        });
    }
}

#[derive(Default)]
pub struct Memory {
    /// Each with its lease, which is zero while it is free.
    frames: Vec<(&'static [Word; 512], u64)>,
    free: Vec<usize>,
    leases: u64,
    /// Whether some allocations fail.
    pub is_short: bool,
}

fn index(address: u64) -> usize {
    (address.wrapping_sub(FIRST_FRAME) / PAGE_SIZE) as usize
}

impl Memory {
    pub fn at(&self, address: u64) -> Target {
        Target { address, lease: self.frames.get(index(address)).map_or(0, |frame| frame.1) }
    }

    /// An entry of a table and its lease, unless the table has been freed.
    pub fn entry(&self, table: Target, place: usize) -> Option<(u64, u64)> {
        let (words, lease) = self.frames.get(index(table.address))?;
        (*lease != 0 && *lease == table.lease).then(|| words[place].0.get())
    }
}

#[derive(Debug)]
pub struct OutOfMemory;

pub fn admit() -> Result<(), OutOfMemory> {
    if machine::with(|machine| machine.memory.is_short) && fastrand::u8(..) == 0 {
        Err(OutOfMemory)
    } else {
        Ok(())
    }
}

/// The model has one tier.
pub mod tiers {
    #[derive(Default)]
    pub struct Wish;

    impl Wish {
        pub fn prefer(&self, _: u32) {}
    }
}

pub struct Frame(pub Target);

impl Frame {
    pub fn zeroed() -> Result<Self, OutOfMemory> {
        admit()?;
        machine::with(|machine| {
            let memory = &mut machine.memory;
            let index = memory.free.pop().unwrap_or_else(|| {
                memory.frames.push((Box::leak(Box::new(std::array::from_fn(|_| Word::default()))), 0));
                memory.frames.len() - 1
            });
            memory.leases += 1;
            memory.frames[index].0.iter().for_each(|word| word.0.set((0, 0)));
            memory.frames[index].1 = memory.leases;
            Ok(Self(memory.at(FIRST_FRAME + index as u64 * PAGE_SIZE)))
        })
    }

    pub fn for_table() -> Result<Self, OutOfMemory> {
        Self::zeroed()
    }

    /// The kernel sets up its frame of zeros this way. The model has none.
    pub fn zeros() {}

    /// Nothing in the model reads it.
    pub fn set_label(&self, _: u64) {}

    pub fn address(&self) -> Physical {
        Physical(self.0.address)
    }

    pub fn words(&self) -> &[Word; 512] {
        machine::with(|machine| machine.memory.frames[index(self.0.address)].0)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        step();
        machine::with(|machine| {
            machine.fill_tlbs();
            machine.memory.frames[index(self.0.address)].1 = 0;
            machine.memory.free.push(index(self.0.address));
            machine.has_changed = true;
        });
    }
}
