//! A draft of one change to a heap: the free lists, read with checks and changed on the side.
//!
//! Nothing reaches the object until the whole change is known. So one barrier serves all of its undo records, and a
//! change that finds damage or runs out of room leaves the heap as it was.

use super::block::{self, AFTER_FREE, Block, GRAIN, HEADER, Links, SMALLEST, USED};
use crate::object::layout::{BIN_MAP, DATA_END, HEAP_LENGTH, base_end, mix};
use crate::object::region::{Region, Span};
use crate::tx::{Member, Writers};
use crate::{Error, Result};

/// More words than any change writes.
const ROOM: usize = 24;

/// The part of an object that is cut into blocks. It starts above the base, and all above it is free.
#[inline]
pub(super) fn extent(region: Region) -> Result<Span> {
    let (start, word) = (base_end(region).next_multiple_of(GRAIN) + HEADER, region.get(HEAP_LENGTH));
    let length = word & 0xffff_fff0;
    let is_sound = word == length_word(length) && length <= DATA_END.saturating_sub(start);
    if is_sound { Ok(Span::new(start, length)) } else { Err(Error::CorruptHeap) }
}

/// The heap's length below its checksum. Zeros are not a valid word, or damage could pass for an empty heap.
#[inline]
pub(crate) fn length_word(length: u64) -> u64 {
    mix(1, length) << 32 | length
}

pub(super) struct Draft {
    region: Region,
    /// The heap as it was before the change.
    pub extent: Span,
    count: usize,
    offsets: [u32; ROOM],
    values: [u64; ROOM],
}

impl Draft {
    pub fn new(region: Region) -> Result<Self> {
        Ok(Self { region, extent: extent(region)?, count: 0, offsets: [0; ROOM], values: [0; ROOM] })
    }

    fn position(&self, offset: u64) -> Option<usize> {
        self.offsets[..self.count].iter().position(|&written| u64::from(written) == offset)
    }

    pub fn get(&self, offset: u64) -> u64 {
        self.position(offset).map_or_else(|| self.region.get(offset), |index| self.values[index])
    }

    pub fn set(&mut self, offset: u64, value: u64) {
        let index = self.position(offset).unwrap_or(self.count);
        self.count = self.count.max(index + 1);
        (self.offsets[index], self.values[index]) = (offset as u32, value);
    }

    pub fn put(&mut self, block: Block) {
        self.set(block.at, block.header());
    }

    /// Makes the heap end at `end`.
    pub fn set_end(&mut self, end: u64) {
        self.set(HEAP_LENGTH, length_word(end - self.extent.start));
    }

    fn writes(&self) -> impl Iterator<Item = (u64, u64)> {
        self.offsets[..self.count].iter().zip(&self.values).map(|(&offset, &value)| (offset.into(), value))
    }

    /// Logs every word of the change.
    pub fn prepare(&self, member: Member<'_>) -> Result<()> {
        self.writes()
            .try_for_each(|(offset, _)| member.prepare(Span::word(offset), Writers::Transactions).map(drop))
    }

    /// Makes the change. `fresh` is then free to be overwritten with no undo record.
    pub fn apply(&self, member: Member<'_>, fresh: Option<(Span, Writers)>) -> Result<()> {
        self.prepare(member)?;
        fresh.map_or(Ok(()), |(span, writers)| member.note_fresh(span, writers))?;
        member.secure()?;
        self.writes().for_each(|(offset, value)| self.region.set(offset, value));
        Ok(())
    }

    /// The block whose header is at `at`.
    pub fn block(&self, at: u64) -> Result<Block> {
        let is_inside = at % GRAIN == HEADER && (self.extent.start..self.extent.end).contains(&at);
        let block = is_inside.then(|| Block::from_header(at, self.get(at))).flatten();
        block.filter(|block| block.end() <= self.extent.end).ok_or(Error::CorruptHeap)
    }

    /// The free block at `at`. Its neighbours are in use, since it would have been merged with them.
    pub fn free_block(&self, at: u64) -> Result<Block> {
        let block = self.block(at)?;
        let is_sound = block.flags == 0 && self.get(block.end() - 8) == block.size;
        if is_sound { Ok(block) } else { Err(Error::CorruptHeap) }
    }

    pub fn links(&self, block: Block) -> Links {
        Links::unpack(self.get(block.at + HEADER))
    }

    /// The free blocks of a class. Each must name the one before it, so the walk cannot go round in a circle.
    pub fn list(&self, class: u32) -> impl Iterator<Item = Result<Block>> {
        let mut expected = Links { next: self.get(block::bin(class)), previous: 0 };
        core::iter::from_fn(move || {
            let at = Some(core::mem::take(&mut expected.next)).filter(|&at| at != 0)?;
            Some(self.free_block(at).and_then(|block| {
                let links = self.links(block);
                if links.previous != expected.previous || block::class(block.size) != class {
                    return Err(Error::CorruptHeap);
                }
                expected = Links { next: links.next, previous: at };
                Ok(block)
            }))
        })
    }

    /// Changes one link of the free block at `at`, which must lead to `old` now.
    fn relink(&mut self, at: u64, link: fn(&mut Links) -> &mut u64, old: u64, new: u64) -> Result<()> {
        let mut links = self.links(self.free_block(at)?);
        if core::mem::replace(link(&mut links), new) != old {
            return Err(Error::CorruptHeap);
        }
        self.set(at + HEADER, links.pack());
        Ok(())
    }

    /// Takes a free block out of its list.
    pub fn unlink(&mut self, block: Block) -> Result<()> {
        let (Links { next, previous }, class) = (self.links(block), block::class(block.size));
        if next != 0 {
            self.relink(next, |links| &mut links.previous, block.at, previous)?;
        }
        if previous != 0 {
            return self.relink(previous, |links| &mut links.next, block.at, next);
        }
        if self.get(block::bin(class)) != block.at {
            return Err(Error::CorruptHeap);
        }
        self.set(block::bin(class), next);
        if next == 0 {
            self.set(BIN_MAP, self.get(BIN_MAP) & !(1 << class));
        }
        Ok(())
    }

    /// Makes `span` a free block, and the first of its list.
    pub fn insert(&mut self, span: Span) -> Result<()> {
        debug_assert!(span.length() >= SMALLEST);
        let class = block::class(span.length());
        let next = self.get(block::bin(class));
        match next {
            0 => self.set(BIN_MAP, self.get(BIN_MAP) | 1 << class),
            _ => self.relink(next, |links| &mut links.previous, 0, span.start)?,
        }
        self.put(Block { at: span.start, size: span.length(), flags: 0 });
        self.set(span.start + HEADER, Links { next, previous: 0 }.pack());
        self.set(span.end - 8, span.length());
        self.set(block::bin(class), span.start);
        Ok(())
    }

    /// Tells the block in use at `at` whether the one below it is free.
    pub fn set_after_free(&mut self, at: u64, is_after_free: bool) -> Result<()> {
        let block = Some(self.block(at)?).filter(|block| block.has(USED)).ok_or(Error::CorruptHeap)?;
        self.put(Block {
            flags: block.flags & !AFTER_FREE | if is_after_free { AFTER_FREE } else { 0 },
            ..block
        });
        Ok(())
    }
}
