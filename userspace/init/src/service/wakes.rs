//! The wakes of one round, which go to the kernel together with the sleep that ends it.

use libtwz::event::wake;
use libtwz::mapping::{Mapping, Shared};
use libtwz::sys;
use licorice_abi::{Error, FOREVER, OBJECT_SIZE, SyncOperation};

const CAPACITY: usize = 32;

pub struct Wakes {
    /// The two more are for the sleeps.
    operations: [SyncOperation; CAPACITY + 2],
    count: usize,
}

impl Wakes {
    pub fn new() -> Self {
        Self { operations: [SyncOperation::default(); CAPACITY + 2], count: 0 }
    }

    pub fn add<T: Shared>(&mut self, word: &T) {
        if self.count == CAPACITY {
            self.do_one_by_one();
        }
        self.operations[self.count] = wake(word, u64::MAX);
        self.count += 1;
    }

    /// Drops the wakes in a view that is about to be unmapped.
    pub fn forget(&mut self, view: &Mapping) {
        for index in (0..self.count).rev() {
            if self.operations[index].address / OBJECT_SIZE == view.slot().into() {
                self.count -= 1;
                self.operations[index] = self.operations[self.count];
            }
        }
    }

    pub fn finish_and_sleep(&mut self, sleeps: [SyncOperation; 2], deadline: u64) {
        self.operations[self.count..][..2].copy_from_slice(&sleeps);
        match sys::thread_sync(&self.operations[..self.count + 2], deadline) {
            Ok(_) | Err(Error::TimedOut) => self.count = 0,
            // One process's unusable word must not keep the others asleep.
            Err(_) => self.do_one_by_one(),
        }
    }

    fn do_one_by_one(&mut self) {
        for operation in &self.operations[..core::mem::take(&mut self.count)] {
            let _ = sys::thread_sync(&[*operation], FOREVER);
        }
    }
}
