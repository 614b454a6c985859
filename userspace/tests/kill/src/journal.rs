//! Appends a record and calls `fsync`. Full volumes are deleted, all but the last.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};

use crate::{Result, Work, pattern};

/// Records straddle pages.
const RECORD_BYTES: usize = 700;
const VOLUME_RECORDS: u64 = 50;

pub struct Journal;

impl Work for Journal {
    fn recover(_: u64) -> Result<(Self, u64)> {
        let volumes = fs::read_dir(".")?.map(|entry| Ok(entry?.file_name().to_string_lossy().parse()?));
        let volumes: Vec<u64> = volumes.collect::<Result<_>>()?;
        let Some(&last) = volumes.iter().max() else { return Ok((Self, 0)) };
        if let Some(old) = volumes.iter().find(|&&volume| volume + 1 < last) {
            return Err(format!("volume {old} was deleted before {last} began, and is back").into());
        }
        let records = whole_records(last)?;
        // The step that follows a full volume begins by deleting the one before it.
        let was_deleted = records == VOLUME_RECORDS && volumes.len() == 1;
        if last > 0 && !was_deleted && whole_records(last - 1)? != VOLUME_RECORDS {
            return Err(format!("volume {} has lost records", last - 1).into());
        }
        File::options().write(true).open(last.to_string())?.set_len(records * RECORD_BYTES as u64)?;
        Ok((Self, last * VOLUME_RECORDS + records))
    }

    fn step(&mut self, done: u64) -> Result<()> {
        let volume = done / VOLUME_RECORDS;
        if volume >= 2 && done.is_multiple_of(VOLUME_RECORDS) {
            match fs::remove_file((volume - 2).to_string()) {
                // The step was cut after this.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            }
        }
        let mut file = File::options().append(true).create(true).open(volume.to_string())?;
        file.write_all(&pattern(done, RECORD_BYTES))?;
        Ok(file.sync_data()?)
    }
}

/// After them may come a part of the next record, with zeros for the bytes that did not land.
fn whole_records(volume: u64) -> Result<u64> {
    let (bytes, first) = (fs::read(volume.to_string())?, volume * VOLUME_RECORDS);
    let records = bytes.chunks(RECORD_BYTES).zip(first..);
    let whole = records.take_while(|(record, step)| *record == pattern(*step, RECORD_BYTES)).count();
    let (rest, next) = (&bytes[whole * RECORD_BYTES..], pattern(first + whole as u64, RECORD_BYTES));
    if rest.len() > next.len()
        || rest.iter().zip(next).any(|(&found, written)| found != written && found != 0)
    {
        return Err(format!("volume {volume} has foreign bytes after {whole} records").into());
    }
    Ok(whole as u64)
}
