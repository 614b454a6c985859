//! A segment's lock, for many readers or one writer. Its words hold tokens, so a waiter also sleeps on the holder's life.
//!
//! Each side announces itself and then looks for the other, and all accesses are sequentially consistent. A reader that finds
//! a writer steps back, so writers do not starve.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::FOREVER;
use libtwz::event::{Event, sleep_while_alive, wait_any};
use libtwz::lock::Token;
use libtwz::mapping::Shared;
use libtwz::sys::Result;

const READERS: usize = 256;

/// Zeroed memory is free.
#[repr(C)]
pub struct Lock {
    writer: AtomicU64,
    /// One while a writer is inside. So it stays one if that dies.
    is_written: AtomicU64,
    /// No reader has had a place from here on.
    places: AtomicU64,
    released: Event,
    readers: [AtomicU64; READERS],
}

// SAFETY: every field is made of atomic words.
unsafe impl Shared for Lock {}

/// The word that a holder has.
#[derive(Clone, Copy)]
pub enum Claim {
    Writer,
    Reader(usize),
}

impl Lock {
    /// Returns once `word` has been zero, or has been made so because its holder has died.
    #[inline]
    fn wait_for(&self, word: &AtomicU64, waits: bool) -> Result<()> {
        if word.load(SeqCst) == 0 { Ok(()) } else { self.sleep_on(word, waits) }
    }

    #[cold]
    fn sleep_on(&self, word: &AtomicU64, waits: bool) -> Result<()> {
        loop {
            let (released, holder) = (self.released.arm(), word.load(SeqCst));
            if holder == 0 {
                return Ok(());
            }
            // A thread has a lock that it wants only if it has executed another program inside.
            if Token::cached()?.0 == holder
                || wait_any(&[released, sleep_while_alive(holder)], if waits { FOREVER } else { 0 })? == 1
            {
                _ = word.compare_exchange(holder, 0, SeqCst, SeqCst);
            }
        }
    }

    /// Returns the claim, and whether the last writer died inside. Unless it `waits`, it times out at once.
    #[inline]
    pub fn take(&self, token: u64, writes: bool, waits: bool) -> Result<(Claim, bool)> {
        if !writes {
            return self.take_shared(token, waits).map(|claim| (claim, self.is_written.load(SeqCst) != 0));
        }
        while self.writer.compare_exchange(0, token, SeqCst, SeqCst).is_err() {
            self.wait_for(&self.writer, waits)?;
        }
        let mut readers = self.readers.iter().take(self.places.load(SeqCst) as usize);
        readers
            .try_for_each(|reader| self.wait_for(reader, waits))
            .inspect_err(|_| self.give_up(&self.writer))?;
        Ok((Claim::Writer, self.is_written.swap(1, SeqCst) != 0))
    }

    #[inline]
    fn take_shared(&self, token: u64, waits: bool) -> Result<Claim> {
        loop {
            let is_taken = |place: &AtomicU64| place.compare_exchange(0, token, SeqCst, SeqCst).is_ok();
            let Some(place) = self.readers.iter().position(is_taken) else {
                // Places that the dead have left are freed first.
                if !self.readers.iter().any(|place| self.wait_for(place, false).is_ok()) {
                    self.wait_for(&self.readers[token as usize % READERS], waits)?;
                }
                continue;
            };
            if self.places.load(SeqCst) <= place as u64 {
                self.places.fetch_max(place as u64 + 1, SeqCst);
            }
            if self.writer.load(SeqCst) == 0 {
                return Ok(Claim::Reader(place));
            }
            self.give_up(&self.readers[place]);
            self.wait_for(&self.writer, waits)?;
        }
    }

    #[inline]
    fn give_up(&self, word: &AtomicU64) {
        word.store(0, SeqCst);
        self.released.signal();
    }

    /// With `is_suspect`, the next holder is told that a writer has died.
    #[inline]
    pub fn release(&self, claim: Claim, is_suspect: bool) {
        match claim {
            Claim::Reader(place) => self.give_up(&self.readers[place]),
            Claim::Writer => {
                self.is_written.store(is_suspect.into(), SeqCst);
                self.give_up(&self.writer);
            }
        }
    }
}
