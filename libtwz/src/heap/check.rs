//! The walk that checks all of a heap's records against each other.

use super::block::{self, AFTER_FREE, HEADER, USED};
use super::draft::Draft;
use crate::object::layout::{BIN_MAP, DATA_END};
use crate::object::region::Region;
use crate::{Error, Result};

/// How an object's heap is used. See [`Object::check`](crate::Object::check).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// How many allocations there are.
    pub allocations: u64,
    /// How many bytes they can hold.
    pub allocated_bytes: u64,
    /// How many gaps lie between them.
    pub gaps: u64,
    /// The size of those gaps.
    pub gap_bytes: u64,
    /// How many bytes are free above the last allocation.
    pub unused_bytes: u64,
}

pub(crate) fn check(region: Region) -> Result<Usage> {
    let require = |is_sound: bool| if is_sound { Ok(()) } else { Err(Error::CorruptHeap) };
    let heap = Draft::new(region)?;
    let mut usage = Usage { unused_bytes: DATA_END.saturating_sub(heap.extent.end), ..Usage::default() };
    // The lists must hold the very blocks that the walk finds free, and not merely as many.
    let (mut at, mut is_after_free, mut unlisted) = (heap.extent.start, false, 0u64);
    while at < heap.extent.end {
        let block = heap.block(at)?;
        require(block.has(AFTER_FREE) == is_after_free)?;
        is_after_free = !block.has(USED);
        if block.has(USED) {
            usage.allocations += 1;
            usage.allocated_bytes += block.size - HEADER;
        } else {
            usage.gaps += 1;
            usage.gap_bytes += heap.free_block(at)?.size;
            unlisted = unlisted.wrapping_add(block.header());
        }
        at = block.end();
    }
    let mut map = 0;
    for class in 0..block::CLASSES {
        for block in heap.list(class) {
            unlisted = unlisted.wrapping_sub(block?.header());
            map |= 1 << class;
        }
    }
    require(!is_after_free && unlisted == 0 && map == heap.get(BIN_MAP)).map(|()| usage)
}
