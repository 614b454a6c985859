//! What this process remembers about the transactions in each slot.
//!
//! It is here and not in the object, so that no other writer can mislead it and so that a transaction reads no line
//! that the last one flushed. Only the holder of the object's lock uses it. It is made of atomics so that even a
//! lock word that was scribbled on cannot cause a data race.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::object::reached::SLOTS;
use crate::object::region::Span;

/// How many of a transaction's latest spans are remembered.
const REMEMBERED: usize = 16;

/// A number that one thread at a time uses.
pub(super) struct Number(AtomicU64);

impl Number {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

/// The versions at which this mapping of an object last knew it.
pub(crate) struct Seen {
    /// When it was mapped, or [`Self::NEVER`] if a transaction was under way.
    pub(super) at_mapping: Number,
    /// When the lock was last released through it. While the object has that version, its [`Work`] is up to date.
    pub(super) at_release: Number,
}

impl Seen {
    pub(super) const NEVER: u64 = u64::MAX;

    pub fn reset(&self, version: u64) {
        self.at_mapping.set(version);
        self.at_release.set(Self::NEVER);
    }
}

/// The last few of a series of spans.
pub(super) struct Spans {
    /// How many there were in all.
    pub count: Number,
    ring: [Number; REMEMBERED],
}

impl Spans {
    #[inline]
    pub fn push(&self, span: Span) {
        self.ring[self.count.get() as usize % REMEMBERED].set(span.pack());
        self.count.set(self.count.get() + 1);
    }

    /// Those that are remembered, latest first, each with its number in the series.
    #[inline]
    pub fn numbered(&self) -> impl Iterator<Item = (u64, Span)> + Clone {
        let numbers = self.count.get().saturating_sub(REMEMBERED as u64)..self.count.get();
        numbers.rev().map(|number| (number, Span::unpack(self.ring[number as usize % REMEMBERED].get())))
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Span> + Clone {
        self.numbered().map(|(_, span)| span)
    }
}

/// The bits of [`Work::flags`].
pub(super) mod flag {
    /// The transaction has something to commit or to undo here.
    pub const CHANGED: u64 = 1;
    /// The log has a record that must be durable before the next store.
    pub const OWES_BARRIER: u64 = 2;
    /// Some of the changed bytes also change outside transactions, so a head must not have their values.
    pub const SHARED_BYTES: u64 = 4;
    /// A savepoint was rolled back, and `touched` was emptied.
    pub const FORGOT: u64 = 8;
    /// The frees must be looked for in the log, since `only_free` may not be all of them.
    pub const FREES: u64 = 16;
    /// The log may have `Released` records.
    pub const RELEASES: u64 = 32;
}

#[repr(align(64))]
pub(super) struct Work {
    /// The token of the thread whose transaction holds the object through this slot, or zero.
    pub owner: Number,
    /// The slot of that transaction's next object, or zero.
    pub next: Number,
    pub flags: Number,
    pub generation: Number,
    /// Where the log ends, how much of it is durable, and the checksum that its next record continues.
    pub tail: Number,
    pub durable: Number,
    pub chain: Number,
    /// The number of the last savepoint in the log, and how many spans were touched before it.
    pub savepoint: Number,
    pub before_savepoint: Number,
    /// The largest fresh span, which may take long to fill, and its number among those touched.
    pub largest_fresh: Number,
    pub largest_fresh_number: Number,
    /// The first allocation that was freed, or zero. It saves reading the log, which is not in the cache.
    pub only_free: Number,
    /// How far the heap has reached in this transaction, or zero if it has neither grown nor had a free.
    pub heap_peak: Number,
    /// How far the heap, as an offset, and the log, as a position, are known to have frames.
    pub heap_backed: Number,
    pub log_backed: Number,
    /// How often pages had been given back when those two were found out.
    pub trims: Number,
    /// What this transaction may change with no more logging.
    pub touched: Spans,
    /// What the head has values for.
    pub carried: Spans,
}

// SAFETY: zeros are valid for atomics, which are all that it holds.
static WORK: [Work; SLOTS] = unsafe { core::mem::zeroed() };

impl Work {
    #[inline]
    pub fn of(slot: u32) -> &'static Self {
        &WORK[slot as usize % SLOTS]
    }

    #[inline]
    pub fn has(&self, flags: u64) -> bool {
        self.flags.get() & flags != 0
    }

    #[inline]
    pub fn raise(&self, flags: u64) {
        self.flags.set(self.flags.get() | flags);
    }

    /// Starts `generation`, with an empty log and a head that has values for `carried`.
    #[inline]
    pub fn start(&self, generation: u64, carried: impl Iterator<Item = Span>) {
        self.carried.count.set(0);
        carried.for_each(|span| self.carried.push(span));
        self.generation.set(generation);
        self.chain.set(super::log::seed(generation));
        for number in
            [&self.flags, &self.tail, &self.durable, &self.savepoint, &self.only_free, &self.heap_peak]
        {
            number.set(0);
        }
        self.forget_touched();
    }

    #[inline]
    pub fn forget_touched(&self) {
        for number in [&self.touched.count, &self.before_savepoint, &self.largest_fresh] {
            number.set(0);
        }
    }

    /// Whether `touched` covers all that the transaction has changed.
    #[inline]
    pub fn knows_all_touched(&self) -> bool {
        !self.has(flag::FORGOT) && self.touched.count.get() <= REMEMBERED as u64
    }

    /// A touched span that covers `span`, and its number.
    #[inline]
    pub fn find(&self, span: Span) -> Option<(u64, Span)> {
        let largest = (self.largest_fresh_number.get(), Span::unpack(self.largest_fresh.get()));
        let covers = |(_, touched): &(u64, Span)| touched.covers(span);
        Some(largest).filter(covers).or_else(|| self.touched.numbered().find(covers))
    }
}
