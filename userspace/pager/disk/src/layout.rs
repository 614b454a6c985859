//! Where things are on the disk, and their bytes. All numbers are little-endian.

use core::ops::Range;

use xxhash_rust::xxh64::xxh64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub const BLOCK_BYTES: usize = 4096;
pub type Block = [u8; BLOCK_BYTES];

/// The first bytes of the disk. These and the version after them keep their places in every format.
pub const MAGIC: [u8; 8] = *b"LICODISK";
pub const VERSION: u64 = 1;
pub const MIN_BLOCKS: u64 = 1 << 14;
/// The rest of a larger drive stays unused.
pub const MAX_BLOCKS: u64 = 1 << 27;

pub const LABEL: u32 = 0;
pub const ANCHORS: [u32; 2] = [1, 2];
pub const JOURNAL: u32 = 3;
pub const JOURNAL_BLOCKS: u32 = 509;
pub const HEAP: u32 = JOURNAL + JOURNAL_BLOCKS;
pub const RECORD_ITEMS: usize = 339;

/// How many frames the volume has on a disk of so many blocks. The rest hold the map twice over, and the new versions
/// of the store's tables and of the other frames in one batch.
pub const fn frames_for(blocks: u32) -> u32 {
    blocks - HEAP - blocks / 128 - 3584
}

/// A block, and the checksum of what it must hold. Block zero stands for zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Pointer {
    pub block: u32,
    pub sum: u32,
}

/// The checksums of one disk. They depend on its salt, and on what the bytes are meant to be.
#[derive(Clone, Copy)]
pub struct Checksum(pub(crate) u64);

impl Checksum {
    pub fn of_frame(self, frame: u32, bytes: &Block) -> u32 {
        self.of_node(0, frame, bytes)
    }

    pub(crate) fn of_node(self, level: usize, index: u32, bytes: &[u8]) -> u32 {
        xxh64(bytes, self.0 ^ ((level as u64) << 32 | u64::from(index))) as u32
    }

    /// For a structure at `block` that ends with its own checksum.
    pub(crate) fn of_sealed(self, block: u32, structure: &(impl IntoBytes + Immutable)) -> u64 {
        let bytes = structure.as_bytes();
        xxh64(&bytes[..bytes.len() - 8], !(self.0 ^ u64::from(block)))
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Label {
    pub magic: [u8; 8],
    pub version: u64,
    pub salt: u64,
    pub sum: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Anchor {
    pub sequence: u64,
    pub blocks: u64,
    pub root: Pointer,
    pub sum: u64,
}

/// A frame's new place; or with block zero, the start of a run of frames that become zeros, whose length is the sum.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Item {
    pub frame: u32,
    pub pointer: Pointer,
}

impl Item {
    pub fn frames(&self) -> Range<u32> {
        self.frame..self.frame + if self.pointer.block == 0 { self.pointer.sum } else { 1 }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Record {
    pub sequence: u64,
    pub count: u32,
    pub items: [Item; RECORD_ITEMS],
    pub reserved: u64,
    pub sum: u64,
}

const _: () = assert!(size_of::<Record>() == BLOCK_BYTES);

/// A block that starts with `structure`.
pub fn block_of(structure: &(impl IntoBytes + Immutable + ?Sized)) -> Block {
    let mut block = Block::new_zeroed();
    block[..size_of_val(structure)].copy_from_slice(structure.as_bytes());
    block
}
