//! Finds init in the initrd, and reads its ELF headers.

use core::fmt;
use core::ops::Range;

use crate::{Content, Damage, entries};

const PATH: &[u8] = b"boot/init";
const HEADER_SIZE: usize = 64;
const SEGMENT_SIZE: usize = 56;
const EXECUTABLE: u64 = 2;
const X86_64: u64 = 62;
const LOAD: u64 = 1;
const INTERPRETER: u64 = 3;

/// Why an initrd cannot be booted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Damaged(Damage),
    Missing,
    /// What is wrong with init's file.
    Unusable(&'static str),
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged(damage) => damage.fmt(formatter),
            Self::Missing => formatter.write_str("the initrd has no boot/init"),
            Self::Unusable(problem) => write!(formatter, "boot/init {problem}"),
        }
    }
}

/// A static executable whose segments lie inside its file and inside the room for it, and whose entry is in one.
#[derive(Clone, Copy, Debug)]
pub struct Init<'a> {
    file: &'a [u8],
    table: &'a [[u8; SEGMENT_SIZE]],
    pub entry: u64,
}

/// Bytes of the file, and where they go. Whatever else the segment spans is zeros.
#[derive(Clone, Copy, Debug)]
pub struct Segment<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

/// The little-endian number of `length` bytes at `start`.
fn number(record: &[u8], start: usize, length: usize) -> u64 {
    record[start..start + length].iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn part(file: &[u8], offset: u64, length: u64) -> Option<&[u8]> {
    file.get(offset as usize..)?.get(..length as usize)
}

impl<'a> Init<'a> {
    /// Checks all of `archive`, so that its damage shows before any of it runs. init must fit in `room`.
    pub fn find(archive: &'a [u8], room: Range<u64>) -> Result<Self, Refusal> {
        let mut found = None;
        for entry in entries(archive) {
            let entry = entry.map_err(Refusal::Damaged)?;
            if entry.prefix.is_empty() && entry.path == PATH {
                found = Some(entry.content);
            }
        }
        match found {
            Some(Content::File { bytes, .. }) => Self::check(bytes, room).map_err(Refusal::Unusable),
            Some(_) => Err(Refusal::Unusable("is not a regular file")),
            None => Err(Refusal::Missing),
        }
    }

    /// Checks any program of the same kind. Fails with what is wrong with it.
    pub fn check(file: &'a [u8], room: Range<u64>) -> Result<Self, &'static str> {
        let header = file.get(..HEADER_SIZE).filter(|header| header.starts_with(b"\x7fELF"));
        let header = header.ok_or("is not an ELF file")?;
        if header[4..6] != [2, 1] || number(header, 16, 2) != EXECUTABLE || number(header, 18, 2) != X86_64 {
            return Err("is not an x86-64 executable with fixed addresses");
        }
        let table = part(file, number(header, 32, 8), number(header, 56, 2) * SEGMENT_SIZE as u64)
            .filter(|_| number(header, 54, 2) == SEGMENT_SIZE as u64)
            .ok_or("has a damaged table of segments")?;
        let init = Self { file, table: table.as_chunks().0, entry: number(header, 24, 8) };
        if init.of_kind(INTERPRETER).next().is_some() {
            return Err("is dynamically linked");
        }
        let mut has_entry = false;
        for record in init.of_kind(LOAD) {
            let Segment { address, bytes } = init.segment(record).ok_or("is cut short")?;
            let size = number(record, 40, 8);
            if size < bytes.len() as u64 || address < room.start || address.saturating_add(size) > room.end {
                return Err("has a segment with an impossible address or size");
            }
            has_entry |= (address..address + bytes.len() as u64).contains(&init.entry);
        }
        if has_entry { Ok(init) } else { Err("has its entry outside its segments") }
    }

    fn of_kind(self, kind: u64) -> impl Iterator<Item = &'a [u8; SEGMENT_SIZE]> {
        self.table.iter().filter(move |record| number(*record, 0, 4) == kind)
    }

    fn segment(self, record: &[u8]) -> Option<Segment<'a>> {
        let bytes = part(self.file, number(record, 8, 8), number(record, 32, 8))?;
        Some(Segment { address: number(record, 16, 8), bytes })
    }

    pub fn segments(self) -> impl Iterator<Item = Segment<'a>> {
        self.of_kind(LOAD).filter_map(move |record| self.segment(record))
    }
}
