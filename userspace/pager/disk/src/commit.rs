//! Gathering a batch, and committing it.

use core::ops::Range;

use zerocopy::{FromZeros, IntoBytes};

use crate::layout::{
    ANCHORS, Anchor, Block, Item, JOURNAL, JOURNAL_BLOCKS, MAX_BLOCKS, Pointer, block_of, frames_for,
};
use crate::map::{TOP, node};
use crate::{Disk, Drive, Failed};

impl Disk {
    /// An earlier run may have left its last commit in the drive's cache, and the blocks that that freed are still needed.
    fn settle(&mut self, drive: &mut impl Drive) -> Result<(), Failed> {
        if !self.is_settled {
            // A later batch could put the missing bytes in the same blocks, and so bring this one back.
            self.cut_record.map_or(Ok(()), |block| drive.write(block, &[0; _]))?;
            drive.flush(&self.map)?;
            self.is_settled = true;
        }
        Ok(())
    }

    fn note(&mut self, item: Item) {
        match self.record.items.get_mut(self.record.count as usize) {
            Some(place) => (*place, self.record.count) = (item, self.record.count + 1),
            None => self.needs_checkpoint = true,
        }
    }

    fn replace(&mut self, level: usize, index: usize, pointer: Pointer) -> bool {
        self.map.set(level, index, pointer).map(|block| self.space.retire(block)).is_some()
    }

    /// Adds a frame to the batch, and returns the block to which the caller must write `bytes` before it commits.
    pub fn place(&mut self, drive: &mut impl Drive, frame: u32, bytes: &Block) -> Result<u32, Failed> {
        self.settle(drive)?;
        let block = self.space.take().filter(|_| frame < self.map.frames()).ok_or(Failed)?;
        let pointer = Pointer { block, sum: self.map.checksum().of_frame(frame, bytes) };
        self.replace(0, frame as usize, pointer);
        self.note(Item { frame, pointer });
        Ok(block)
    }

    /// Adds a frame to the batch.
    pub fn write(&mut self, drive: &mut impl Drive, frame: u32, bytes: &Block) -> Result<(), Failed> {
        let block = self.place(drive, frame, bytes)?;
        drive.write(block, bytes)
    }

    /// Has the batch make frames zeros.
    pub fn wipe(&mut self, frames: Range<u32>) {
        let frames = frames.start..frames.end.min(self.map.frames());
        if frames.clone().filter(|&frame| self.replace(0, frame as usize, Pointer::default())).count() > 0 {
            self.note(Item { frame: frames.start, pointer: Pointer { block: 0, sum: frames.len() as u32 } });
        }
    }

    /// Has the batch extend the volume over the whole drive.
    pub fn grow(&mut self, drive: &impl Drive) -> Result<(), Failed> {
        let blocks = (drive.blocks().min(MAX_BLOCKS) as u32).max(self.space.blocks());
        self.needs_checkpoint = true;
        self.space.grow(blocks).and_then(|()| self.map.grow(frames_for(blocks))).ok_or(Failed)
    }

    /// Makes the batch durable. An empty one vouches for the one before, so that damage to that is no longer taken for
    /// a power cut.
    pub fn commit(&mut self, drive: &mut impl Drive) -> Result<(), Failed> {
        self.settle(drive)?;
        let is_empty = self.record.count == 0 && !self.needs_checkpoint;
        if is_empty && self.is_sealed {
            return Ok(());
        }
        self.sequence += 1;
        let is_recorded = !self.needs_checkpoint && self.records < JOURNAL_BLOCKS;
        if is_recorded { self.write_record(drive) } else { self.write_checkpoint(drive) }?;
        drive.flush(&self.map)?;
        self.record.zero();
        self.space.commit();
        (self.needs_checkpoint, self.is_sealed) = (false, is_empty && is_recorded);
        if is_empty { self.commit(drive) } else { Ok(()) }
    }

    /// The record has the checksums of its frames, so it needs no flush before it.
    fn write_record(&mut self, drive: &mut impl Drive) -> Result<(), Failed> {
        let block = JOURNAL + self.records;
        self.records += 1;
        self.record.sequence = self.sequence;
        self.record.sum = self.map.checksum().of_sealed(block, &*self.record);
        drive.write(block, &block_of(&*self.record))
    }

    fn write_checkpoint(&mut self, drive: &mut impl Drive) -> Result<(), Failed> {
        for level in 1..=TOP {
            for index in 0..self.map.changed[level].len() {
                if core::mem::take(&mut self.map.changed[level][index]) {
                    let pointer = self.write_node(drive, level, index)?;
                    self.replace(level, index, pointer);
                }
            }
        }
        drive.flush(&self.map)?;
        (self.anchor, self.records) = (1 - self.anchor, 0);
        let (block, blocks) = (ANCHORS[self.anchor as usize], self.space.blocks().into());
        let mut anchor = Anchor { sequence: self.sequence, blocks, root: self.map.levels[TOP][0], sum: 0 };
        anchor.sum = self.map.checksum().of_sealed(block, &anchor);
        drive.write(block, &block_of(&anchor))
    }

    fn write_node(&mut self, drive: &mut impl Drive, level: usize, index: usize) -> Result<Pointer, Failed> {
        let pointers = &self.map.levels[level - 1][node(index)];
        if pointers.iter().all(|pointer| pointer.block == 0) {
            return Ok(Pointer::default());
        }
        let block = self.space.take().ok_or(Failed)?;
        drive.write(block, &block_of(pointers))?;
        Ok(Pointer { block, sum: self.map.checksum().of_node(level, index as u32, pointers.as_bytes()) })
    }
}
