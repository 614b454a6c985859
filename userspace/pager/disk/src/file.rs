//! A disk in a file of the host's.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use licorice_abi::ObjectId;
use licorice_store::{Device, Store};

use crate::{BLOCK_BYTES, Block, Disk, Drive, Failed, MAGIC, Map};

/// In the magic number's place from the first write of formatting to the last.
const FORMATTING: [u8; 8] = *b"licodfmt";

pub struct FileDrive {
    pub file: File,
    /// The host's reason for the last failure.
    error: Option<io::Error>,
}

impl FileDrive {
    pub fn new(file: File) -> Self {
        Self { file, error: None }
    }

    fn note(&mut self, outcome: io::Result<()>) -> Result<(), Failed> {
        outcome.map_err(|error| (self.error = Some(error), Failed).1)
    }

    /// Why a change to the disk has just failed.
    pub fn failure(&mut self) -> io::Error {
        let full =
            || io::Error::new(io::ErrorKind::StorageFull, "the disk has no room for so large a change");
        self.error.take().unwrap_or_else(full)
    }
}

fn offset(block: u32) -> u64 {
    u64::from(block) * BLOCK_BYTES as u64
}

impl Drive for FileDrive {
    fn blocks(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len() / BLOCK_BYTES as u64)
    }

    fn read(&mut self, block: u32, into: &mut Block) -> Result<(), Failed> {
        self.note(self.file.read_exact_at(into, offset(block)))
    }

    fn write(&mut self, block: u32, bytes: &Block) -> Result<(), Failed> {
        self.note(self.file.write_all_at(bytes, offset(block)))
    }

    fn flush(&mut self, _: &Map) -> Result<(), Failed> {
        self.note(self.file.sync_data())
    }
}

fn starts_with(file: &File, magic: [u8; 8]) -> bool {
    let mut start = [0; 8];
    file.read_exact_at(&mut start, 0).is_ok() && start == magic
}

/// Whether `file` is a disk, of whatever version and in whatever state.
pub fn is_disk(file: &File) -> bool {
    starts_with(file, MAGIC)
}

/// Whether `file` is all zeros, or was cut off while it was being formatted.
pub fn is_blank(file: &File) -> io::Result<bool> {
    let (mut buffer, zeros, mut done) = (vec![0; 1 << 20], vec![0; 1 << 20], 0);
    loop {
        match file.read_at(&mut buffer, done)? {
            0 => return Ok(true),
            count if buffer[..count] == zeros[..count] => done += count as u64,
            _ => return Ok(starts_with(file, FORMATTING)),
        }
    }
}

/// A volume whose frames are zeros until they are written.
pub struct Sparse {
    pub frames: BTreeMap<u32, Block>,
    pub size: u64,
}

impl Device for Sparse {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, address: u64, buffer: &mut [u8]) {
        match self.frames.get(&((address / offset(1)) as u32)) {
            Some(frame) => buffer.copy_from_slice(&frame[address as usize % BLOCK_BYTES..][..buffer.len()]),
            None => buffer.fill(0),
        }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        let frame = self.frames.entry((address / offset(1)) as u32).or_insert([0; _]);
        frame[address as usize % BLOCK_BYTES..][..bytes.len()].copy_from_slice(bytes);
    }

    fn store(&mut self, address: u64, word: u64) {
        self.write(address, &word.to_le_bytes());
    }

    fn flush(&mut self, _: Range<u64>) {}

    fn fence(&mut self) {}

    fn is_blank(&self) -> bool {
        self.frames.is_empty()
    }
}

/// Makes a drive a disk with an empty store, whatever it holds. Fails with `None` if the drive does.
pub fn format(drive: &mut impl Drive) -> Result<(), Option<io::Error>> {
    let random = || RandomState::new().hash_one(0);
    let mut disk = Disk::format(drive, random()).map_err(io::Error::other)?;
    let volume = Sparse { frames: BTreeMap::new(), size: offset(disk.map().frames()) };
    let store = Store::mount_or_format(volume, ObjectId { low: random(), high: random() | 1 });
    let frames = store.map_err(io::Error::other)?.into_device().frames;
    let mut mark: Block = [0; _];
    mark[..FORMATTING.len()].copy_from_slice(&FORMATTING);
    let mut write = || {
        drive.write(0, &mark).and_then(|()| drive.flush(disk.map()))?;
        frames.iter().try_for_each(|(&frame, bytes)| disk.write(drive, frame, bytes))?;
        disk.commit(drive).and_then(|()| disk.label(drive))
    };
    write().map_err(|Failed| None)
}

/// Formats a whole file.
pub fn format_file(file: &File) -> io::Result<()> {
    let mut drive = FileDrive::new(file.try_clone()?);
    format(&mut drive).map_err(|error| error.unwrap_or_else(|| drive.failure()))
}
