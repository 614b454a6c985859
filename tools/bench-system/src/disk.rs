//! Files in /home, which is on a disk. What is read is checked, and none of it is in memory beforehand.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::meter::{Meter, Result, Row};
use crate::system::{self, PAGE};

const PATH: &str = "/home/bench-file";
const MIB: usize = 1 << 20;
const LARGE: usize = 64 * MIB;
const CHUNK: usize = 128 << 10;

pub const ROWS: &[Row] = &[
    ("cold sequential read, 1 MiB", read_in_order),
    ("cold random read, 4 KiB", read_at_random),
    ("overwrite 4 KiB, fsync", |meter| write_and_sync(meter, 4 * MIB, |round| scattered(round, 4 * MIB))),
    ("append 4 KiB, fsync", |meter| write_and_sync(meter, 0, |round| round * PAGE)),
];

/// A new file that is on the disk. Each page starts with its own offset.
fn file(size: usize) -> Result<File> {
    let file = File::options().read(true).write(true).create_new(true).open(PATH)?;
    let mut chunk = vec![0x55; CHUNK];
    for start in (0..size).step_by(CHUNK) {
        for (page, offset) in chunk.chunks_mut(PAGE).zip((start..).step_by(PAGE)) {
            page[..8].copy_from_slice(&offset.to_le_bytes());
        }
        file.write_all_at(&chunk, start as u64)?;
    }
    file.sync_all()?;
    Ok(file)
}

fn remove() -> Result {
    fs::remove_file(PATH)?;
    Ok(File::open("/home")?.sync_all()?)
}

/// The offset of a page in a file whose size is a power of two. No page comes twice before all have come.
fn scattered(round: usize, size: usize) -> usize {
    (round * (2 * round + 40_503) + 1) * PAGE % size
}

fn read(file: &File, buffer: &mut [u8], offset: usize) -> Result {
    file.read_exact_at(buffer, offset as u64)?;
    if buffer[..8] == offset.to_le_bytes() { Ok(()) } else { Err("a read gave the wrong bytes".into()) }
}

fn read_in_order(meter: Meter) -> Result {
    let (file, mut chunk) = (file(LARGE)?, vec![0; CHUNK]);
    meter.batches(3, LARGE / MIB, |cost| {
        system::evict(&file)?;
        cost.add(|| (0..LARGE).step_by(CHUNK).try_for_each(|offset| read(&file, &mut chunk, offset)))
    })?;
    remove()
}

fn read_at_random(meter: Meter) -> Result {
    const READS: usize = 1000;
    let file = file(LARGE)?;
    meter.batches(3, READS, |cost| {
        system::evict(&file)?;
        cost.add(|| (0..READS).try_for_each(|round| read(&file, &mut [0; PAGE], scattered(round, LARGE))))
    })?;
    remove()
}

/// It has more rounds than the pager's journal has records, so a checkpoint is among them.
fn write_and_sync(meter: Meter, size: usize, offset: fn(usize) -> usize) -> Result {
    let (file, mut round) = (file(size)?, 0);
    meter.repeat(600, || {
        file.write_all_at(&[round as u8 | 1; PAGE], offset(round) as u64)?;
        round += 1;
        Ok(file.sync_all()?)
    })?;
    remove()
}
