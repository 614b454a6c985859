//! A *volume* of frames on a disk, which changes only in batches that are all or nothing. The pager, `twzimg` and the
//! tests all run this code. `docs/disk.md` has the format.
//!
//! No block that the last commit needs is ever written. A batch goes to free blocks, and is committed either by one
//! record in the journal or by a *checkpoint*: a new tree of the whole map, and an anchor that points to it.
//!
//! Of the drive it assumes only that a write is durable once a later flush has succeeded. Until then it may be lost,
//! overtaken or torn.

#![cfg_attr(not(target_os = "linux"), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod commit;
#[cfg(target_os = "linux")]
pub mod file;
mod layout;
mod map;
mod open;
mod refusal;
mod space;

use alloc::boxed::Box;

pub use layout::{BLOCK_BYTES, Block, Checksum, MAGIC, MAX_BLOCKS, MIN_BLOCKS, Pointer, VERSION};
pub use map::Map;
pub use refusal::Refusal;

use crate::layout::Record;
use crate::space::Space;

/// The drive could not do what it was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failed;

pub trait Drive {
    fn blocks(&self) -> u64;
    fn read(&mut self, block: u32, into: &mut Block) -> Result<(), Failed>;
    /// It may leave the writing, and a failure, to the next flush.
    fn write(&mut self, block: u32, bytes: &Block) -> Result<(), Failed>;
    /// Makes every write durable. Meanwhile the drive may read frames through `map`.
    fn flush(&mut self, map: &Map) -> Result<(), Failed>;
}

/// An open volume. After any failure to change it, it serves only to read the frames that the batch did not have.
pub struct Disk {
    map: Map,
    space: Space,
    /// That of the last commit.
    sequence: u64,
    /// Which of the two anchors is in force, and how many records follow it.
    anchor: u32,
    records: u32,
    /// The batch so far, unless only a checkpoint can commit it.
    record: Box<Record>,
    needs_checkpoint: bool,
    /// Whether what was read at opening is known to be durable.
    is_settled: bool,
    /// The block of a record that was found without all of its frames.
    cut_record: Option<u32>,
    /// Whether damage to the last commit could be told from a power cut in it.
    is_sealed: bool,
}

impl Disk {
    pub fn map(&self) -> &Map {
        &self.map
    }

    /// Reads a frame, and fails if its checksum is wrong.
    pub fn read(&self, drive: &mut impl Drive, frame: u32, into: &mut Block) -> Result<(), Failed> {
        let Some(pointer) = self.map.find(frame) else {
            into.fill(0);
            return Ok(());
        };
        drive.read(pointer.block, into)?;
        if pointer.sum == self.map.checksum().of_frame(frame, into) { Ok(()) } else { Err(Failed) }
    }
}
