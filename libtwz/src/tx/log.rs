//! The undo log: a chain of checksummed records, in the object that they are about.
//!
//! It starts in the top page and goes on downwards from the FOT's floor. Each record's checksum continues that of the
//! one before, and the first starts from the generation. So the log ends at the first record that is torn, and a new
//! generation empties it with no store to it.

use core::ops::Range;

use crate::object::layout::{BASE_OFFSET, FOT_FLOOR, HEADS, LOG, mix};
use crate::object::region::{Region, Span};
use crate::{Error, Result};

/// How many words of the log are in the top page. A position in the log counts words.
pub(super) const INLINE: u64 = (HEADS - LOG) / 8;
const CAPACITY: u64 = INLINE + (FOT_FLOOR - BASE_OFFSET) / 8;
/// The most bytes that one record saves.
pub(super) const LONGEST_UNDO: u64 = 32 << 10;
/// A record's last word has its size in words below its checksum, so that the log can be walked backwards.
const SIZE_MASK: u64 = 0xffff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The payload is the words that the span touches, as they were.
    Undo = 1,
    /// The span was free when the transaction began. It must be flushed, but never restored.
    Fresh = 2,
    /// The allocation at the span's start goes back to the heap at the commit.
    Free = 3,
    /// A savepoint starts here. The payload is the number of the one before.
    Savepoint = 4,
    /// The object with the payload's ID is tied to this one, which a rollback undoes.
    Created = 5,
    /// The object with the payload's ID is untied from this one after the commit.
    Released = 6,
    /// The transaction is decided by votes. The payload is its number, and the IDs of all objects that it changed.
    Group = 7,
}

impl Kind {
    const ALL: [Self; 7] =
        [Self::Undo, Self::Fresh, Self::Free, Self::Savepoint, Self::Created, Self::Released, Self::Group];

    /// The size in words of a record of this kind.
    #[inline]
    pub fn size(self, span: Span) -> u64 {
        2 + if self == Self::Fresh { 0 } else { span.word_count() }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub kind: Kind,
    pub span: Span,
    pub position: u64,
}

impl Record {
    fn end(self) -> u64 {
        self.position + self.kind.size(self.span)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Log(pub Region);

/// The checksum that the first record of a generation continues.
#[inline]
pub(super) fn seed(generation: u64) -> u64 {
    mix(1, generation << 8)
}

/// The bytes that hold the part of the log up to `end` that is not in the top page.
#[inline]
pub(super) fn spilled(end: u64) -> Span {
    Span { start: FOT_FLOOR - 8 * end.min(CAPACITY).saturating_sub(INLINE), end: FOT_FLOOR }
}

#[inline]
fn offset(position: u64) -> u64 {
    if position < INLINE { LOG + 8 * position } else { spilled(position + 1).start }
}

impl Log {
    #[inline]
    pub fn word(self, position: u64) -> u64 {
        self.0.get(offset(position))
    }

    /// Writes a record that continues the checksum `chain`, and returns the new checksum.
    #[inline]
    pub fn write(self, record: Record, chain: u64, payload: impl Iterator<Item = u64>) -> u64 {
        let (mut position, mut sum) = (record.position, chain);
        let mut put = |word: u64| {
            self.0.stream(offset(position), word);
            (position, sum) = (position + 1, mix(sum, word));
        };
        put((record.kind as u64) << 60 | record.span.pack());
        payload.for_each(put);
        let last = sum & !SIZE_MASK | record.kind.size(record.span);
        self.0.stream(offset(position), last);
        last
    }

    /// Starts to make some words of the log durable.
    #[inline]
    #[track_caller]
    pub fn flush_words(self, words: Range<u64>) -> Result<()> {
        let inline = Span { start: LOG + 8 * words.start.min(INLINE), end: LOG + 8 * words.end.min(INLINE) };
        let below = Span { start: spilled(words.end).start, end: spilled(words.start).start };
        for span in [inline, below] {
            self.0.flush_streamed(span)?;
        }
        Ok(())
    }

    /// The record whose first word is at `position`, if that word makes sense. Its checksum is not looked at.
    fn record(self, position: u64) -> Option<Record> {
        let header = self.word(position);
        let kind = *Kind::ALL.get(((header >> 60) as usize).wrapping_sub(1))?;
        let record = Record { kind, span: Span::unpack(header), position };
        let is_in_bounds = !matches!(kind, Kind::Undo | Kind::Fresh) || record.span.is_transacted();
        (is_in_bounds && kind.size(record.span) <= SIZE_MASK && record.end() <= CAPACITY).then_some(record)
    }

    /// Where each whole record of this generation ends, in order.
    pub fn ends(self, generation: u64) -> impl Iterator<Item = u64> {
        let (mut position, mut chain) = (0, seed(generation));
        core::iter::from_fn(move || {
            let end = self.record(position)?.end();
            let sum = (position..end - 1).map(|position| self.word(position)).fold(chain, mix);
            (chain, position) = (sum & !SIZE_MASK | (end - position), end);
            (self.word(end - 1) == chain).then_some(end)
        })
    }

    /// The records in `words`, last first.
    pub fn backwards(self, words: Range<u64>) -> impl Iterator<Item = Result<Record>> {
        let mut end = words.end;
        core::iter::from_fn(move || {
            let last = Some(core::mem::take(&mut end)).filter(|&last| last > words.start)?;
            let record =
                last.checked_sub(self.word(last - 1) & SIZE_MASK).and_then(|start| self.record(start));
            let record = record.filter(|record| record.end() == last).ok_or(Error::CorruptLog);
            Some(record.inspect(|record| end = record.position))
        })
    }

    pub fn payload(self, record: Record) -> impl Iterator<Item = u64> + Clone {
        (record.position + 1..record.end() - 1).map(move |position| self.word(position))
    }

    /// Calls `visit` with each record of one kind in `words`, last first.
    pub fn each(
        self,
        kind: Kind,
        words: Range<u64>,
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        self.backwards(words).try_for_each(|record| match record? {
            record if record.kind == kind => visit(record),
            _ => Ok(()),
        })
    }
}
