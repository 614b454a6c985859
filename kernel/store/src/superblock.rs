//! Frame zero: what the store is, how large, and whether a change is committed.
//!
//! The magic number and the version keep their places in every later format.

use alloc::vec::Vec;

use licorice_abi::{ObjectId, PAGE_SIZE};
use zerocopy::IntoBytes;

use crate::device::{Device, frame_address};
use crate::entry::{seal, unseal};
use crate::refusal::{Damage, Refusal};
use crate::slot::{Image, SLOT_BYTES, checksum};
use crate::{MAX_SIZE, MIN_SIZE};

/// The format that this release writes.
pub const VERSION: u64 = 2;
/// The oldest that it reads. A store in that format is a valid one in the latest, but for the number.
const FIRST_VERSION: u64 = 1;

pub const MAGIC: u64 = u64::from_le_bytes(*b"LICORICE");
/// In the magic number's place from the first write of formatting to the last.
pub const FORMATTING: u64 = u64::from_le_bytes(*b"licorfmt");

pub const MAGIC_ADDRESS: u64 = 0;
pub const VERSION_ADDRESS: u64 = 8;
pub const SIZE_ADDRESS: u64 = 40;
pub const COMMIT_ADDRESS: u64 = 48;
pub const JOURNAL_ADDRESS: u64 = 128;
const JOURNAL_ITEMS: u64 = (PAGE_SIZE - JOURNAL_ADDRESS) / SLOT_BYTES;

/// The words before the journal.
type Header = [u64; JOURNAL_ADDRESS as usize / 8];

pub struct Superblock {
    pub version: u64,
    pub root: ObjectId,
    pub frames: u32,
    /// The slots of the committed change, if there is one.
    pub journal: Option<Vec<Image>>,
}

pub fn size_word(frames: u32) -> u64 {
    seal(frames.into(), 0)
}

/// How many frames a store may have whose first words these are. With none, they are not a store's.
pub fn claimed_frames(word: impl Fn(usize) -> u64) -> u64 {
    if word(0) == MAGIC {
        unseal(word(SIZE_ADDRESS as usize / 8), 0).filter(|&it| it > 0).unwrap_or(u64::MAX)
    } else {
        0
    }
}

/// The commit word for a change with so many items in the journal, or for no change.
pub fn commit_word(items: Option<usize>) -> u64 {
    seal(items.map_or(1, |items| 2 + items as u64), 1)
}

pub fn header(root: ObjectId, frames: u32, items: Option<usize>) -> Header {
    let mut header = Header::default();
    // The checksum does not depend on the version, so that one store upgrades the format.
    let sum = checksum([MAGIC, FIRST_VERSION, root.low, root.high].as_bytes());
    header[..5].copy_from_slice(&[MAGIC, VERSION, root.low, root.high, sum]);
    header[SIZE_ADDRESS as usize / 8] = size_word(frames);
    header[COMMIT_ADDRESS as usize / 8] = commit_word(items);
    header
}

impl Superblock {
    pub fn read(device: &impl Device) -> Result<Self, Refusal> {
        let size = device.size();
        if size < PAGE_SIZE {
            return Err(Refusal::TooSmall { size });
        }
        let found: Header = core::array::from_fn(|index| device.load(8 * index as u64));
        let [magic, version, low, high, _, frames, commit, ..] = found;
        match magic {
            MAGIC if version > VERSION => return Err(Refusal::Newer { version }),
            MAGIC => {}
            _ if size < MIN_SIZE => return Err(Refusal::TooSmall { size }),
            FORMATTING => return Err(Refusal::Blank),
            0 if device.is_blank() => return Err(Refusal::Blank),
            _ => return Err(Refusal::Foreign),
        }
        let frames = unseal(frames, 0).filter(|frames| (MIN_SIZE..=MAX_SIZE).contains(&(frames * PAGE_SIZE)));
        let frames = frames.ok_or(Damage::Superblock.at(SIZE_ADDRESS))? as u32;
        let commit = unseal(commit, 1).filter(|&commit| commit <= 2 + JOURNAL_ITEMS);
        let items = commit.ok_or(Damage::Superblock.at(COMMIT_ADDRESS))?.checked_sub(2);
        let root = ObjectId { low, high };
        let mut expected = header(root, frames, items.map(|items| items as usize));
        expected[VERSION_ADDRESS as usize / 8] = version.max(FIRST_VERSION);
        if let Some(index) = (0..found.len()).find(|&index| found[index] != expected[index]) {
            return Err(Damage::Superblock.at(8 * index as u64));
        }
        if frame_address(frames) > size {
            return Err(Refusal::Truncated { needed: frame_address(frames), size });
        }
        let item = |index| {
            let address = JOURNAL_ADDRESS + index * SLOT_BYTES;
            let image = Image::read(device, address);
            image.decode().map(|_| image).ok_or(Damage::Journal.at(address))
        };
        let journal = items.map(|items| (0..items).map(item).collect()).transpose()?;
        Ok(Self { version, root, frames, journal })
    }
}
