//! How a change is stored in a catalog. `docs/hosted.md` has the layout.

use licorice_abi::{ObjectFlags, ObjectId, Settings};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::state::{Change, Record, Role};

/// It divides a sector, so a power cut keeps an entry whole or leaves zeros.
pub const ENTRY_SIZE: usize = 128;

const PUT: u32 = 1;
const TIE: u32 = 2;
const HOLD: u32 = 3;
const JOIN: u32 = 4;
const END: u32 = 5;

/// The roles, by their stored numbers.
const ROLES: [Role; 3] = [Role::Object, Role::Name, Role::UnsettledName];

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    checksum: u32,
    kind: u32,
    /// How many entries were durable when this one was written.
    durable: u64,
    id: ObjectId,
    keeper: ObjectId,
    count: u64,
    role: u32,
    flags: ObjectFlags,
    settings: Settings,
    object_kind: u32,
    reserved: [u32; 5],
}

impl Entry {
    fn checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[size_of::<u32>()..])
    }
}

pub fn encode(change: Change, durable: u64) -> [u8; ENTRY_SIZE] {
    let blank = Entry { durable, ..Entry::new_zeroed() };
    let mut entry = match change {
        Change::Put { id, record: Record { role, kind: object_kind, flags, settings }, anchor } => {
            Entry { kind: PUT, id, keeper: anchor, role: role as u32, flags, settings, object_kind, ..blank }
        }
        Change::Tie { id, anchor, count } => Entry { kind: TIE, id, keeper: anchor, count, ..blank },
        Change::Hold { id, process, is_held } => {
            Entry { kind: HOLD, id, keeper: process, count: is_held.into(), ..blank }
        }
        Change::Join { process } => Entry { kind: JOIN, id: process, ..blank },
        Change::End { id } => Entry { kind: END, id, ..blank },
    };
    entry.checksum = entry.checksum();
    zerocopy::transmute!(entry)
}

/// The change, and how many entries were durable before it.
pub fn decode(bytes: &[u8]) -> Option<(Change, u64)> {
    let entry = Entry::read_from_bytes(bytes).ok().filter(|entry| entry.checksum == entry.checksum())?;
    let Entry { id, keeper, count, flags, settings, object_kind: kind, .. } = entry;
    let change = match entry.kind {
        PUT => {
            let record = Record { role: *ROLES.get(entry.role as usize)?, kind, flags, settings };
            Change::Put { id, record, anchor: keeper }
        }
        TIE => Change::Tie { id, anchor: keeper, count },
        HOLD => Change::Hold { id, process: keeper, is_held: count != 0 },
        JOIN => Change::Join { process: id },
        END => Change::End { id },
        _ => return None,
    };
    Some((change, entry.durable))
}
