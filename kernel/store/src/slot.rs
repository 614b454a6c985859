//! Slots: the checksummed records of objects and of the ties between them.
//!
//! A *shelf* is a frame of [`SHELF_SLOTS`] slots. A slot holds its own number, so its image also serves as an item of
//! the journal.

use crc::{CRC_32_ISCSI, Crc, Table};
use licorice_abi::{CreateSpec, Error, Kind, ObjectFlags, ObjectId, Protection, Settings};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::device::{Device, frame_address};

pub const SHELF_SLOTS: u32 = 32;
pub const SLOT_BYTES: u64 = size_of::<Image>() as u64;

pub fn checksum(bytes: &[u8]) -> u64 {
    static CHECKSUM: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);
    CHECKSUM.checksum(bytes).into()
}

/// What the store keeps about an object besides its pages and ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// `Data` or `View`.
    pub kind: Kind,
    /// Always with `PERSISTENT`.
    pub flags: ObjectFlags,
    pub owner: ObjectId,
    pub settings: Settings,
}

impl Record {
    /// The record that `spec` asks for.
    pub fn new(spec: &CreateSpec, owner: ObjectId) -> Result<Self, Error> {
        let kind = Kind::from_number(spec.kind.into()).ok_or(Error::InvalidArgument)?;
        let record =
            Self { kind, flags: spec.flags | ObjectFlags::PERSISTENT, owner, settings: spec.settings };
        if record.is_valid() { Ok(record) } else { Err(Error::InvalidArgument) }
    }

    pub(crate) fn is_valid(&self) -> bool {
        matches!(self.kind, Kind::Data | Kind::View)
            && self.flags.contains(ObjectFlags::PERSISTENT)
            && ObjectFlags::all().contains(self.flags)
            && Protection::all().contains(self.settings.owner_rights | self.settings.default_rights)
    }
}

/// Whether no stored object may have this ID.
pub fn is_reserved(id: ObjectId) -> bool {
    id == ObjectId::NONE || id == ObjectId::ROOT_CONTEXT
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Free,
    Object { id: ObjectId, record: Record },
    Tie { id: ObjectId, anchor: ObjectId, count: u32 },
}

/// The kinds of slot. 4 and 5 are set aside for grants and for included contexts, which join two IDs as a tie does.
const FREE: u32 = 1;
const OBJECT: u32 = 2;
const TIE: u32 = 3;

/// A slot as it is on the device. What its kind does not use is zero.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Image {
    kind: u32,
    pub number: u32,
    id: ObjectId,
    /// An object's owner, or a tie's anchor.
    other: ObjectId,
    /// An object's kind, or a tie's count.
    value: u32,
    flags: ObjectFlags,
    settings: Settings,
    reserved: [u64; 4],
    checksum: u64,
}

impl Slot {
    pub fn encode(self, number: u32) -> Image {
        let empty = Image { number, ..Image::new_zeroed() };
        let mut image = match self {
            Self::Free => Image { kind: FREE, ..empty },
            Self::Object { id, record: Record { kind, flags, owner, settings } } => {
                Image { kind: OBJECT, id, other: owner, value: kind as u32, flags, settings, ..empty }
            }
            Self::Tie { id, anchor, count } => Image { kind: TIE, id, other: anchor, value: count, ..empty },
        };
        image.checksum = checksum(&image.as_bytes()[..core::mem::offset_of!(Image, checksum)]);
        image
    }
}

impl Image {
    pub fn read(device: &impl Device, address: u64) -> Self {
        let mut image = Self::new_zeroed();
        device.read(address, image.as_mut_bytes());
        image
    }

    pub fn decode(&self) -> Option<Slot> {
        let Self { id, other, value, flags, settings, .. } = *self;
        let slot = match self.kind {
            FREE => Slot::Free,
            OBJECT if !is_reserved(id) => {
                let record = Record { kind: Kind::from_number(value.into())?, flags, owner: other, settings };
                record.is_valid().then_some(Slot::Object { id, record })?
            }
            TIE if value > 0 && id != other => Slot::Tie { id, anchor: other, count: value },
            _ => return None,
        };
        (slot.encode(self.number) == *self).then_some(slot)
    }
}

/// Where a slot is, given the frame of its shelf.
pub const fn slot_address(frame: u32, number: u32) -> u64 {
    frame_address(frame) + (number % SHELF_SLOTS) as u64 * SLOT_BYTES
}
