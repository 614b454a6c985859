//! The frame tables: one checksummed word for each frame, which says what the frame is for.
//!
//! The frames after the superblock form groups of [`GROUP_FRAMES`], and a group's first frame is its table. A table is
//! written whole even if the store ends within its group, so growing changes no table that is in use.

use crc::{CRC_16_IBM_3740, Crc};
use licorice_logic::frame_set::ones;
use zerocopy::IntoBytes;

use crate::PAGES;
use crate::device::{Device, frame_address};

pub const GROUP_FRAMES: u32 = 512;
/// How many slots an entry can tell apart.
pub const SLOT_LIMIT: u32 = 1 << 26;

const VALUE_BITS: u32 = 48;
static CHECKSUM: Crc<u16> = Crc::<u16>::new(&CRC_16_IBM_3740);

/// Puts a checksum above a 48-bit value. It depends on `place`, so a word that is right elsewhere is wrong here.
pub const fn seal(value: u64, place: u32) -> u64 {
    let [a, b, c, d, e, f, ..] = value.to_le_bytes();
    value | ((CHECKSUM.checksum(&[a, b, c, d, e, f]) ^ place as u16) as u64) << VALUE_BITS
}

pub fn unseal(word: u64, place: u32) -> Option<u64> {
    Some(word % (1 << VALUE_BITS)).filter(|&value| seal(value, place) == word)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// A page of the object whose record is in `slot`.
    Page { slot: u32, page: u32 },
    /// The shelf of slots with this number.
    Shelf(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Live = 1,
    /// Live if the change under way is committed, and free if not.
    Coming = 2,
    /// Free if the change under way is committed, and live if not.
    Going = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Free,
    Table,
    Used(Content, Phase),
}

/// The kinds of entry. Pages and shelves add their phase.
const FREE: u64 = 4;
const TABLE: u64 = 8;
const PAGE: u64 = 0;
const SHELF: u64 = 4;

impl Entry {
    /// What every entry of a new table is.
    pub fn unused(frame: u32) -> Self {
        if frame == table_of(frame) { Self::Table } else { Self::Free }
    }

    /// What the entry becomes when the change under way ends.
    pub fn settled(self, is_committed: bool) -> Self {
        match (self, is_committed) {
            (Self::Used(_, Phase::Coming), false) | (Self::Used(_, Phase::Going), true) => Self::Free,
            (Self::Used(content, _), _) => Self::Used(content, Phase::Live),
            _ => self,
        }
    }

    #[inline]
    pub fn encode(self, frame: u32) -> u64 {
        let (kind, page, number) = match self {
            // Most entries are free, so their checksum is not worked out each time.
            Self::Free => return const { seal(FREE, 0) } ^ u64::from(frame as u16) << VALUE_BITS,
            Self::Table => (TABLE, 0, frame / GROUP_FRAMES),
            Self::Used(Content::Page { slot, page }, phase) => (PAGE + phase as u64, page, slot),
            Self::Used(Content::Shelf(shelf), phase) => (SHELF + phase as u64, 0, shelf),
        };
        seal(kind | u64::from(page) << 4 | u64::from(number) << 22, frame)
    }

    pub fn decode(word: u64, frame: u32) -> Option<Self> {
        let (page, number) = ((word >> 4) as u32 % PAGES, (word >> 22) as u32 % SLOT_LIMIT);
        let phase = [None, Some(Phase::Live), Some(Phase::Coming), Some(Phase::Going)][word as usize % 4];
        let entry = match (Self::unused(frame), phase) {
            (Self::Free, Some(phase)) if word & SHELF != 0 => Self::Used(Content::Shelf(number), phase),
            (Self::Free, Some(phase)) => Self::Used(Content::Page { slot: number, page }, phase),
            (unused, _) => unused,
        };
        (entry.encode(frame) == word).then_some(entry)
    }
}

/// The frame that holds `frame`'s entry. The superblock, frame zero, has none.
pub const fn table_of(frame: u32) -> u32 {
    frame - (frame - 1) % GROUP_FRAMES
}

pub const fn entry_address(frame: u32) -> u64 {
    frame_address(table_of(frame)) + 8 * (frame - table_of(frame)) as u64
}

/// The tables of a device with so many frames. With frame zero and the shelves, they are all that a mount reads.
pub fn tables(frames: u32) -> impl Iterator<Item = u32> + Clone {
    (1..frames).step_by(GROUP_FRAMES as usize)
}

/// The frames of the device that `table` lists as shelves.
pub fn shelves_listed_in<D: Device>(device: &D, table: u32) -> impl Iterator<Item = u32> + use<D> {
    let mut words = [0u64; GROUP_FRAMES as usize];
    device.read(frame_address(table), words.as_mut_bytes());
    let mut found = [0u64; GROUP_FRAMES as usize / 64];
    for (index, &word) in words.iter().enumerate() {
        if word & SHELF != 0 && word % 4 != 0 && device.size() > frame_address(table + index as u32) {
            found[index / 64] |= 1 << (index % 64);
        }
    }
    (0..found.len()).flat_map(move |index| ones(found[index]).map(move |bit| table + index as u32 * 64 + bit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_read_back_and_no_two_flipped_bits_go_unnoticed() {
        let last = Content::Page { slot: SLOT_LIMIT - 1, page: PAGES - 1 };
        let used = [Phase::Live, Phase::Coming, Phase::Going]
            .into_iter()
            .flat_map(|phase| [last, Content::Shelf(5)].map(|content| (Entry::Used(content, phase), 70_000)));
        for (entry, frame) in used.chain([(Entry::Free, 2), (Entry::Table, 513)]) {
            let word = entry.encode(frame);
            assert_eq!(Entry::decode(word, frame), Some(entry));
            assert_eq!(Entry::decode(word, frame + GROUP_FRAMES), None);
            assert_eq!(Entry::decode(0, frame), None);
            for (one, other) in (0..64).flat_map(|one| (one..64).map(move |other| (one, other))) {
                assert_eq!(Entry::decode(word ^ (1 << one | 1 << other), frame), None);
            }
        }
    }
}
