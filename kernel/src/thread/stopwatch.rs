//! Time that one CPU at a time adds to, and that any may read.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::arch::clock;

/// Its lowest bit says whether it runs. Above that is the total, less the time of the start while it runs.
#[derive(Default)]
pub struct Stopwatch(AtomicU64);

impl Stopwatch {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn start(&self, now: u64) {
        self.0.store(self.0.load(Relaxed).wrapping_sub(now << 1) | 1, Release);
    }

    pub fn stop(&self) {
        self.0.store(self.0.load(Relaxed).wrapping_add(clock::now() << 1) & !1, Release);
    }

    pub fn is_running(&self) -> bool {
        self.0.load(Relaxed) & 1 == 1
    }

    /// In nanoseconds.
    pub fn read(&self) -> u64 {
        loop {
            let word = self.0.load(Acquire);
            let total = if word & 1 == 0 { word } else { word.wrapping_add(clock::now() << 1) };
            if self.0.load(Acquire) == word {
                // Another CPU's clock may be a little ahead of this one's.
                return (total.cast_signed() >> 1).max(0).cast_unsigned();
            }
        }
    }
}
