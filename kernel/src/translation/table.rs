//! A frame that holds a page table, and the count of them.

use core::ops::Deref;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::memory::{Frame, OutOfMemory};

pub const ENTRIES: u32 = 512;

static COUNT: AtomicU64 = AtomicU64::new(0);

pub struct Table(Frame);

impl Table {
    pub fn new() -> Result<Self, OutOfMemory> {
        let frame = Frame::for_table()?;
        COUNT.fetch_add(1, Relaxed);
        Ok(Self(frame))
    }

    pub fn count() -> u64 {
        COUNT.load(Relaxed)
    }
}

impl Deref for Table {
    type Target = Frame;

    fn deref(&self) -> &Frame {
        &self.0
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
    }
}
