//! Which blocks are in use. The lowest free one is taken, which keeps an image's file small.

use alloc::vec::Vec;

use crate::layout::HEAP;
use crate::map::lengthen;

#[derive(Default)]
pub struct Space {
    blocks: u32,
    used: Vec<u64>,
    /// The blocks that become free at the next commit, and the words that have any.
    going: Vec<u64>,
    going_words: Vec<u32>,
    /// No word below this one has a free block.
    lowest: usize,
}

impl Space {
    /// It takes all the memory that it will need.
    pub fn grow(&mut self, blocks: u32) -> Option<()> {
        let words = blocks.div_ceil(64) as usize;
        lengthen(&mut self.used, words).and(lengthen(&mut self.going, words))?;
        let pending = self.going_words.len();
        lengthen(&mut self.going_words, words)?;
        self.going_words.truncate(pending);
        (self.blocks, self.lowest) = (blocks, HEAP as usize / 64);
        Some(())
    }

    pub fn blocks(&self) -> u32 {
        self.blocks
    }

    /// Marks a block as in use, and says whether it was a free one.
    pub fn claim(&mut self, block: u32) -> bool {
        let is_free =
            (HEAP..self.blocks).contains(&block) && self.used[block as usize / 64] >> (block % 64) & 1 == 0;
        if is_free {
            self.used[block as usize / 64] |= 1 << (block % 64);
        }
        is_free
    }

    pub fn take(&mut self) -> Option<u32> {
        self.lowest += self.used[self.lowest..].iter().position(|&word| word != u64::MAX)?;
        Some(self.lowest as u32 * 64 + self.used[self.lowest].trailing_ones())
            .filter(|&block| self.claim(block))
    }

    pub fn retire(&mut self, block: u32) {
        let word = &mut self.going[block as usize / 64];
        if *word == 0 {
            self.going_words.push(block / 64);
        }
        *word |= 1 << (block % 64);
    }

    /// Frees the retired blocks.
    pub fn commit(&mut self) {
        for index in self.going_words.drain(..).map(|index| index as usize) {
            self.used[index] &= !core::mem::take(&mut self.going[index]);
            self.lowest = self.lowest.min(index);
        }
    }
}

const _: () = assert!(HEAP.is_multiple_of(64));
