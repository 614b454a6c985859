//! Blocks: the pieces that a heap is cut into, and the size classes of the free ones.
//!
//! A block is a header word and a payload that is aligned to 16 bytes. The header holds the size, three flags and a
//! checksum that includes the block's offset, so a word that is not a header is not taken for one.

use crate::object::layout::{BINS, LOG, mix};

/// Sizes are multiples of this, and payloads are aligned to it.
pub(super) const GRAIN: u64 = 16;
pub(super) const HEADER: u64 = 8;
/// A free block must hold its header, its links and a copy of its size.
pub(super) const SMALLEST: u64 = 32;

pub(super) const USED: u64 = 1;
/// The block below this one is free, and so ends with its size.
pub(super) const AFTER_FREE: u64 = 2;
/// A transaction has freed it, and will hand it back when it commits.
pub(super) const DOOMED: u64 = 4;

/// Sizes up to this have a class each. Above it, each doubling has two.
const EXACT: u64 = 256;
pub(super) const CLASSES: u32 = class((1 << 30) - GRAIN) + 1;
const _: () = assert!(BINS + 8 * CLASSES as u64 <= LOG && CLASSES <= u64::BITS);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Block {
    /// The offset of the header.
    pub at: u64,
    /// With the header.
    pub size: u64,
    pub flags: u64,
}

impl Block {
    /// The block that has this header at `at`, unless the checksum says that it is none.
    #[inline]
    pub fn from_header(at: u64, header: u64) -> Option<Self> {
        let block = Self { at, size: header & 0xffff_fff0, flags: header & (USED | AFTER_FREE | DOOMED) };
        (block.header() == header && block.size >= SMALLEST).then_some(block)
    }

    #[inline]
    pub fn header(self) -> u64 {
        let low = self.size | self.flags;
        mix(self.at << 32, low) << 32 | low
    }

    #[inline]
    pub fn has(self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub fn end(self) -> u64 {
        self.at + self.size
    }
}

/// The neighbours of a free block in the list of its class, or zeros. They are the first word of its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Links {
    pub next: u64,
    pub previous: u64,
}

impl Links {
    pub fn unpack(word: u64) -> Self {
        Self { next: word & 0xffff_ffff, previous: word >> 32 }
    }

    pub fn pack(self) -> u64 {
        self.next | self.previous << 32
    }
}

/// The class of a block's size. Every block of a higher class is larger.
#[inline]
pub(super) const fn class(size: u64) -> u32 {
    if size < EXACT {
        return ((size - SMALLEST) / GRAIN) as u32;
    }
    let half = (size >> (size.ilog2() - 1)) as u32 & 1;
    ((EXACT - SMALLEST) / GRAIN) as u32 + 2 * (size.ilog2() - EXACT.ilog2()) + half
}

/// The offset of the word that names the first free block of a class.
pub(super) fn bin(class: u32) -> u64 {
    BINS + 8 * u64::from(class)
}
