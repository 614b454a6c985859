//! Where each frame is: the tree of the last checkpoint, with the changes since.

use alloc::vec::Vec;
use core::ops::Range;

use crate::layout::{BLOCK_BYTES, Checksum, Pointer};

/// How many pointers a node has.
pub const FAN: usize = BLOCK_BYTES / size_of::<Pointer>();
/// Level 0 points to the frames, each other to the nodes that hold the one below, and this one is the root alone.
pub const TOP: usize = 3;

pub struct Map {
    checksum: Checksum,
    frames: u32,
    pub(crate) levels: [Vec<Pointer>; TOP + 1],
    /// For each pointer above level 0, whether its node has changed since it was written.
    pub(crate) changed: [Vec<bool>; TOP + 1],
}

/// Makes `items` so long, with defaults.
pub fn lengthen<T: Clone + Default>(items: &mut Vec<T>, length: usize) -> Option<()> {
    items.try_reserve_exact(length - items.len()).ok().map(|()| items.resize(length, T::default()))
}

impl Map {
    pub(crate) fn empty(checksum: Checksum) -> Self {
        Self { checksum, frames: 0, levels: Default::default(), changed: Default::default() }
    }

    pub(crate) fn grow(&mut self, frames: u32) -> Option<()> {
        let mut count = frames as usize;
        for level in 0..=TOP {
            lengthen(&mut self.levels[level], count.next_multiple_of(FAN))?;
            lengthen(&mut self.changed[level], if level == 0 { 0 } else { count })?;
            count = count.div_ceil(FAN);
        }
        self.frames = frames;
        Some(())
    }

    pub fn frames(&self) -> u32 {
        self.frames
    }

    pub fn checksum(&self) -> Checksum {
        self.checksum
    }

    /// Where a frame is, unless it is all zeros.
    #[inline]
    pub fn find(&self, frame: u32) -> Option<Pointer> {
        self.levels[0].get(frame as usize).copied().filter(|pointer| pointer.block != 0)
    }

    /// The frames that have a block.
    pub fn stored(&self) -> impl Iterator<Item = u32> {
        let leaves = (0..self.changed[1].len())
            .filter(|&leaf| self.changed[1][leaf] || self.levels[1][leaf].block != 0);
        leaves.flat_map(node).map(|frame| frame as u32).filter(|&frame| self.find(frame).is_some())
    }

    /// Replaces a pointer, and returns the block that it had.
    pub(crate) fn set(&mut self, level: usize, index: usize, pointer: Pointer) -> Option<u32> {
        let old = core::mem::replace(&mut self.levels[level][index], pointer);
        if old != pointer && level < TOP {
            self.changed[level + 1][index / FAN] = true;
        }
        (old.block != 0).then_some(old.block)
    }
}

/// The pointers that the node with this index holds, on the level below its own pointer.
pub fn node(index: usize) -> Range<usize> {
    index * FAN..(index + 1) * FAN
}
