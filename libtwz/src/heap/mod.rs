//! The allocator inside an object: boundary tags, and a free list for each class of sizes.
//!
//! All of its state is in the object, and changes through the undo log of the transaction that asks. Freed blocks
//! are merged at once with their free neighbours, or with the free space above the heap, so no two free blocks touch.
//! A transaction's frees wait for its commit. That is what lets it fill a new block with no undo record: whatever the
//! block held was free when the transaction began.

mod block;
mod check;
mod draft;

use block::{AFTER_FREE, Block, DOOMED, GRAIN, HEADER, SMALLEST, USED};
pub use check::Usage;
pub(crate) use check::check;
pub(crate) use draft::length_word;
use draft::{Draft, extent};

use crate::object::layout::{BIN_MAP, DATA_END, HEAP_LENGTH};
use crate::object::region::{Region, Span};
use crate::tx::{Member, Writers};
use crate::{Error, Result};

/// How many blocks of a request's own class are tried before a larger one is split, or the heap grows.
const PROBES: usize = 8;

/// Where the base and the heap end.
pub(crate) fn end(region: Region) -> u64 {
    extent(region).map_or(DATA_END, |extent| extent.end)
}

/// Allocates `length` bytes, which hold anything. Whatever the member has prepared is secured too.
#[inline]
pub(crate) fn allocate(member: Member<'_>, length: u64, align: u64, writers: Writers) -> Result<Span> {
    if length > DATA_END || align > DATA_END {
        return Err(Error::ObjectFull);
    }
    let size = (length + HEADER).next_multiple_of(GRAIN).max(SMALLEST);
    let (region, extent) = (member.region, extent(member.region)?);
    if align > GRAIN || region.get(BIN_MAP) >> block::class(size) != 0 {
        return allocate_anywhere(member, Request { length, size, align, writers });
    }
    // No free block can serve, so the new one goes on top. Even its header needs no undo record.
    let block = Block { at: extent.end, size, flags: USED };
    member.make_room(block.end())?;
    member.prepare(Span::word(HEAP_LENGTH), Writers::Transactions)?;
    member.note_fresh(Span::new(block.at, HEADER + length), writers)?;
    member.secure()?;
    region.set(block.at, block.header());
    region.set(HEAP_LENGTH, length_word(block.end() - extent.start));
    Ok(Span::new(block.at + HEADER, length))
}

#[derive(Clone, Copy)]
struct Request {
    length: u64,
    /// Of the block.
    size: u64,
    align: u64,
    writers: Writers,
}

impl Request {
    /// The block for it in free space that starts at `start`. What it skips is enough for a free block, or nothing.
    fn place(self, start: u64) -> Block {
        let aligned = |from: u64| (from + HEADER).next_multiple_of(self.align) - HEADER;
        match aligned(start) == start {
            true => Block { at: start, size: self.size, flags: USED },
            false => Block { at: aligned(start + SMALLEST), size: self.size, flags: USED | AFTER_FREE },
        }
    }

    /// A free block that can hold it, among the first `probes` of each class.
    fn find(self, draft: &Draft, probes: usize) -> Result<Option<Block>> {
        let map = draft.get(BIN_MAP);
        for class in (block::class(self.size)..block::CLASSES).filter(|class| map >> class & 1 != 0) {
            for free in draft.list(class).take(probes) {
                let free = free?;
                if self.place(free.at).end() <= free.end() {
                    return Ok(Some(free));
                }
            }
        }
        Ok(None)
    }
}

fn allocate_anywhere(member: Member<'_>, request: Request) -> Result<Span> {
    let mut draft = Draft::new(member.region)?;
    let free = match request.find(&draft, PROBES)? {
        Some(free) => Some(free),
        None => match member.make_room(request.place(draft.extent.end).end()) {
            Ok(()) => None,
            Err(full) => Some(request.find(&draft, usize::MAX)?.ok_or(full)?),
        },
    };
    let start = free.map_or(draft.extent.end, |free| free.at);
    let mut block = request.place(start);
    if let Some(free) = free {
        draft.unlink(free)?;
        // The caller overwrites these two with no undo record, and a rollback needs them.
        draft.set(free.at + HEADER, 0);
        draft.set(free.end() - 8, 0);
        if free.end() - block.end() >= SMALLEST {
            draft.insert(Span { start: block.end(), end: free.end() })?;
        } else {
            block.size = free.end() - block.at;
            draft.set_after_free(free.end(), false)?;
        }
    } else {
        draft.set_end(block.end());
    }
    if block.at != start {
        draft.insert(Span { start, end: block.at })?;
    }
    draft.put(block);
    let payload = Span::new(block.at + HEADER, request.length);
    draft.apply(member, Some((payload, request.writers))).map(|()| payload)
}

/// The block in use whose payload starts at `offset`.
fn allocated(region: Region, offset: u64) -> Result<Block> {
    let block = Draft::new(region)?.block(offset.wrapping_sub(HEADER)).ok();
    block.filter(|block| block.has(USED)).ok_or(Error::NotAllocated)
}

/// How many bytes the allocation at `offset` can hold.
pub(crate) fn capacity(region: Region, offset: u64) -> Result<u64> {
    allocated(region, offset).map(|block| block.size - HEADER)
}

/// Marks the allocation at `offset`, so that it cannot be freed again and so that the commit hands it back.
pub(crate) fn free(member: Member<'_>, offset: u64, writers: Writers) -> Result<()> {
    let block = allocated(member.region, offset)?;
    if block.has(DOOMED) {
        return Err(Error::NotAllocated);
    }
    member.prepare(Span::word(block.at), Writers::Transactions)?;
    // What the commit will probably change can share this barrier. That includes words of the payload.
    if writers == Writers::Transactions && member.is_small() {
        let mut draft = Draft::new(member.region)?;
        merge(&mut draft, block)?;
        draft.prepare(member)?;
    }
    member.secure()?;
    member.note_free(offset)?;
    member.region.set(block.at, Block { flags: block.flags | DOOMED, ..block }.header());
    Ok(())
}

/// Hands back the allocation at `offset`, which [`free`] has marked.
pub(crate) fn reclaim(member: Member<'_>, offset: u64) -> Result<()> {
    let mut draft = Draft::new(member.region)?;
    let block = Some(draft.block(offset.wrapping_sub(HEADER))?).filter(|block| block.has(DOOMED));
    member.note_heap_end(draft.extent.end);
    merge(&mut draft, block.ok_or(Error::CorruptHeap)?)?;
    draft.apply(member, None)
}

/// Makes a block free space, together with any that it touches.
fn merge(draft: &mut Draft, block: Block) -> Result<()> {
    let mut span = Span::new(block.at, block.size);
    // A header that is left inside a larger block must not pass for an allocation.
    draft.set(block.at, 0);
    if block.has(AFTER_FREE) {
        let below = draft.free_block(block.at.wrapping_sub(draft.get(block.at - 8)))?;
        if below.end() != block.at {
            return Err(Error::CorruptHeap);
        }
        draft.unlink(below)?;
        span.start = below.at;
    }
    if span.end == draft.extent.end {
        draft.set_end(span.start);
        return Ok(());
    }
    if draft.block(span.end)?.has(USED) {
        draft.set_after_free(span.end, true)?;
    } else {
        let above = draft.free_block(span.end)?;
        draft.unlink(above)?;
        span.end = above.end();
    }
    draft.insert(span)
}
