//! The bytes of one mapped object, by offset. The log, the heap and the FOT reach memory only through here.
//!
//! Offsets wrap at the object's size, so no value read from an object can lead outside it.

use core::arch::asm;
use core::ops::Range;
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

use licorice_abi::{Medium, OBJECT_SIZE, slot_address};

use super::layout::{BASE_OFFSET, DATA_END, FOT_FLOOR, LOG};
use crate::{Result, durable};

/// The size of a cache line.
pub(crate) const LINE: u64 = 64;

/// A run of bytes in an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    const MASK: u64 = OBJECT_SIZE - 1;

    #[inline]
    pub const fn new(start: u64, length: u64) -> Self {
        Self { start, end: start + length }
    }

    #[inline]
    pub const fn word(offset: u64) -> Self {
        Self::new(offset, 8)
    }

    /// From the low 60 bits of a word: the length above the start, 30 bits each.
    #[inline]
    pub const fn unpack(word: u64) -> Self {
        Self::new(word & Self::MASK, word >> 30 & Self::MASK)
    }

    #[inline]
    pub const fn pack(self) -> u64 {
        self.start | self.length() << 30
    }

    #[inline]
    pub const fn length(self) -> u64 {
        self.end - self.start
    }

    #[inline]
    pub const fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// How many aligned words it touches.
    #[inline]
    pub const fn word_count(self) -> u64 {
        self.end.div_ceil(8) - self.start / 8
    }

    /// The offsets of those words.
    #[inline]
    pub fn words(self) -> impl Iterator<Item = u64> {
        (self.start / 8..self.end.div_ceil(8)).map(|index| index * 8)
    }

    #[inline]
    pub const fn is_data(self) -> bool {
        Self { start: BASE_OFFSET, end: DATA_END }.covers(self)
    }

    /// Whether a transaction may change it: it is data, or part of the FOT or of the heap's tables.
    pub const fn is_transacted(self) -> bool {
        self.is_data() || Self { start: FOT_FLOOR, end: LOG }.covers(self)
    }
}

/// A mapped object. Whoever has one answers for the mapping: a borrowed handle, or a transaction that pins it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    base: u64,
    medium: Medium,
}

impl Region {
    /// # Safety
    ///
    /// The slot must map a readable object for as long as the result, or any reference from it, is used.
    #[inline]
    pub unsafe fn new(slot: u32, medium: Medium) -> Self {
        Self { base: slot_address(slot), medium }
    }

    #[inline]
    pub fn medium(self) -> Medium {
        self.medium
    }

    #[inline]
    pub fn address(self, offset: u64) -> usize {
        (self.base + offset % OBJECT_SIZE) as usize
    }

    /// The aligned word that holds `offset`.
    #[inline]
    pub fn word<'a>(self, offset: u64) -> &'a AtomicU64 {
        // SAFETY: the place is aligned and in the slot, which the maker of `self` keeps mapped. Any bytes are valid.
        unsafe { &*with_exposed_provenance(self.address(offset & !7)) }
    }

    #[inline]
    pub fn byte<'a>(self, offset: u64) -> &'a AtomicU8 {
        // SAFETY: as for a word.
        unsafe { &*with_exposed_provenance(self.address(offset)) }
    }

    #[inline]
    pub fn get(self, offset: u64) -> u64 {
        self.word(offset).load(Relaxed)
    }

    #[inline]
    pub fn set(self, offset: u64, value: u64) {
        self.word(offset).store(value, Release);
    }

    /// Stores a word of the log or of a head, for [`Self::flush_streamed`]. On persistent memory it goes past the
    /// cache, which takes about half as long as a store and a flush.
    #[inline]
    pub fn stream(self, offset: u64, value: u64) {
        match self.medium {
            // SAFETY: it is a store to an atomic word. Only the lock's holder relies on it, and that thread's next
            // barrier comes before it lets go.
            Medium::Nvm => unsafe {
                asm!("movnti [{}], {}", in(reg) self.word(offset), in(reg) value, options(nostack, preserves_flags));
            },
            _ => self.set(offset, value),
        }
    }

    /// Starts to make words durable that were stored by [`Self::stream`].
    #[inline]
    #[track_caller]
    pub fn flush_streamed(self, span: Span) -> Result<()> {
        if self.medium == Medium::Nvm { Ok(()) } else { self.flush_span(span) }
    }

    /// Puts back the words that `span` touches, from `saved`, but leaves every byte outside it alone.
    pub fn restore(self, span: Span, saved: impl Iterator<Item = u64>) {
        for (offset, word) in span.words().zip(saved) {
            if span.covers(Span::word(offset)) {
                self.set(offset, word);
            } else {
                let bytes = (offset..).zip(word.to_le_bytes());
                let inside = bytes.filter(|(at, _)| (span.start..span.end).contains(at));
                inside.for_each(|(at, byte)| self.byte(at).store(byte, Release));
            }
        }
    }

    /// Fills a new allocation with zeros.
    #[inline]
    pub fn zero(self, span: Span) {
        assert!(span.is_data());
        let start = with_exposed_provenance_mut::<u8>(self.address(span.start));
        // SAFETY: the span is in the slot, and any bytes are valid for whatever refers to it.
        unsafe { start.write_bytes(0, span.length() as usize) };
    }

    #[inline]
    pub fn addresses(self, span: Span) -> Range<usize> {
        self.address(span.start)..(self.base + span.end.min(OBJECT_SIZE)) as usize
    }

    /// Starts to make `span` durable.
    #[inline]
    #[track_caller]
    pub fn flush_span(self, span: Span) -> Result<()> {
        Ok(durable::persist(self.medium, self.addresses(span))?)
    }

    /// Returns once all that was flushed is durable.
    #[inline]
    #[track_caller]
    pub fn await_flushes(self) -> Result<()> {
        Ok(durable::barrier(self.medium)?)
    }
}

/// Flushes many spans between which nothing is stored. Flushing a cache line a second time would wait for the first.
pub(crate) struct Flusher {
    region: Region,
    /// The numbers of lines that were flushed lately, each at its number's place.
    lines: [u32; 32],
}

impl Flusher {
    #[inline]
    pub fn new(region: Region) -> Self {
        Self { region, lines: [0; _] }
    }

    #[inline]
    #[track_caller]
    pub fn flush_once(&mut self, mut span: Span) -> Result<()> {
        if self.region.medium == Medium::Nvm && span.length() != 0 {
            let mut is_done = |line: u64| {
                core::mem::replace(&mut self.lines[line as usize % 32], line as u32) == line as u32
            };
            let (first, last) = (span.start / LINE, (span.end - 1) / LINE);
            let start = first + u64::from(is_done(first));
            let end = last + u64::from(last == first || !is_done(last));
            span = Span { start: start * LINE, end: end * LINE };
        }
        if span.length() == 0 { Ok(()) } else { self.region.flush_span(span) }
    }
}
