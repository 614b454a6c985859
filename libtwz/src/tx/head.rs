//! The head of the log: the record that commits one transaction and starts the next one's generation.
//!
//! There are two places for it, used in turn, and the whole one with the higher generation counts. A small
//! transaction puts the new values of all that it changed in the head. They serve twice. Recovery restores them, so the
//! changes and their commit can share one barrier. And they are undo records for the next transaction, which needs
//! no barrier before it changes the same places again.

use crate::object::layout::{HEADS, VOTE, mix};
use crate::object::region::{LINE, Region, Span};
use crate::{Error, Result};

/// A head is its checksum, its generation above its length, and then spans, each followed by the words it touches.
const WORDS: usize = (VOTE - HEADS) as usize / 2 / 8;
/// How many words there are for spans and their values.
pub(super) const ROOM: u64 = WORDS as u64 - 2;
const GENERATION_MASK: u64 = u64::MAX >> 8;

/// The generation after `generation`.
#[inline]
pub(super) fn next(generation: u64) -> u64 {
    (generation + 1) & GENERATION_MASK
}

#[inline]
fn start(generation: u64) -> u64 {
    HEADS + generation % 2 * 8 * WORDS as u64
}

/// Writes the head of `generation` with the present values of `spans`, which take `length` words of its room. The
/// result is what was streamed.
#[inline]
pub(super) fn write(region: Region, generation: u64, length: u64, spans: impl Iterator<Item = Span>) -> Span {
    let (mut offset, mut sum) = (start(generation) + 8, 0);
    let mut put = |word: u64| {
        region.stream(offset, word);
        (offset, sum) = (offset + 8, mix(sum, word));
    };
    put(generation << 8 | length);
    for span in spans {
        put(span.pack());
        span.words().for_each(|offset| put(region.get(offset)));
    }
    // Whole lines reach the medium sooner. Recovery's empty head is not padded: a zero could be the one word that the
    // torn head below it lacks, and would commit a transaction that has been undone.
    let end = if length == 0 { offset } else { offset.next_multiple_of(LINE) };
    (offset / 8..end / 8).for_each(|index| region.stream(8 * index, 0));
    region.stream(start(generation), sum);
    Span { start: start(generation), end: offset }
}

/// A checked copy of a head. Zeros are an empty head of generation 0.
pub(super) struct Head {
    pub generation: u64,
    length: usize,
    words: [u64; ROOM as usize],
}

impl Head {
    /// The head in the place of `generation`, if it is whole.
    fn read(region: Region, generation: u64) -> Option<Self> {
        let [checksum, title] = [0, 8].map(|offset| region.get(start(generation) + offset));
        let mut head = Self { generation: title >> 8, length: title as u8 as usize, words: [0; _] };
        let words = head.words.get_mut(..head.length)?;
        (0..)
            .zip(&mut *words)
            .for_each(|(index, word)| *word = region.get(start(generation) + 16 + 8 * index));
        let is_whole = words.iter().copied().fold(mix(0, title), mix) == checksum;
        let is_in_place = title == 0 || start(head.generation) == start(generation);
        let understood: usize = head.entries().map(|(_, values)| 1 + values.len()).sum();
        (is_whole && is_in_place && understood == head.length).then_some(head)
    }

    /// The head that counts, and whether the other is whole too. If it is not, a commit was cut short.
    pub fn newest(region: Region) -> Result<(Self, bool)> {
        match [0, 1].map(|generation| Self::read(region, generation)) {
            [Some(even), Some(odd)] => {
                Ok((if next(even.generation) == odd.generation { odd } else { even }, true))
            }
            [Some(head), None] | [None, Some(head)] => Ok((head, false)),
            [None, None] => Err(Error::CorruptLog),
        }
    }

    /// The head of a generation that has not ended.
    pub fn of(region: Region, generation: u64) -> Result<Self> {
        Self::read(region, generation).filter(|head| head.generation == generation).ok_or(Error::CorruptLog)
    }

    /// Where it is stored.
    pub fn span(&self) -> Span {
        Span::new(start(self.generation), 8 * (2 + self.length as u64))
    }

    /// Each span, with the committed values of the words that it touches.
    pub fn entries(&self) -> impl Iterator<Item = (Span, &[u64])> {
        let mut rest = &self.words[..self.length];
        core::iter::from_fn(move || {
            let (&first, tail) = rest.split_first()?;
            let span = Some(Span::unpack(first)).filter(|span| span.is_transacted())?;
            let values;
            (values, rest) = tail.split_at_checked(span.word_count() as usize)?;
            Some((span, values))
        })
    }

    /// Whether the object has the values that the head has.
    pub fn matches(&self, region: Region) -> bool {
        self.entries().all(|(span, values)| {
            span.words().zip(values).all(|(offset, value)| {
                let differences = (offset..).zip((region.get(offset) ^ value).to_le_bytes());
                differences.filter(|(at, _)| (span.start..span.end).contains(at)).all(|(_, bits)| bits == 0)
            })
        })
    }
}
