//! Copy-from. Into a persistent object it is all or nothing.
//!
//! The bytes that it replaces are first saved in the file `undo`, at their own offsets, and behind them goes a list
//! of their ranges. While that file exists the copy has not happened, and whoever finds it puts the bytes back.

use std::format;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::vec::Vec;

use licorice_abi::{CopyRange, Error, MAX_COPY_RANGES, OBJECT_SIZE, ObjectId};
use zerocopy::{FromBytes, IntoBytes};

use super::contents::span;
use super::failure::{Failure, Result};
use super::session::Session;
use super::{bytes, os};

const UNDO: &str = "undo";
const UNFINISHED_UNDO: &str = "undo.new";

impl Session {
    pub fn check_sources(&self, sources: &[CopyRange]) -> Result<()> {
        if sources.len() as u64 > MAX_COPY_RANGES {
            return Err(Error::LimitReached.into());
        }
        sources.iter().try_for_each(|range| {
            span(range.source_offset, range.length).and(span(range.target_offset, range.length))?;
            self.find(range.source).map(drop)
        })
    }

    /// Copies a checked list into the open file `target`.
    pub fn copy_into(&self, target: &File, sources: &[CopyRange]) -> Result<()> {
        sources.iter().try_for_each(|range| {
            let from = span(range.source_offset, range.length)?;
            Ok(bytes::copy(&self.file(range.source)?, from, target, range.target_offset)?)
        })
    }

    pub fn copy(&self, id: ObjectId, sources: &[CopyRange]) -> Result<()> {
        self.check_sources(sources)?;
        let target = self.file(id)?;
        if !self.is_persistent(id) {
            return self.copy_into(&target, sources);
        }
        let outcome = self.save(id, sources).and_then(|()| {
            self.copy_into(&target, sources)?;
            self.commit(&target)
        });
        outcome.inspect_err(|_| drop(self.undo_copy()))
    }

    fn save(&self, id: ObjectId, sources: &[CopyRange]) -> Result<()> {
        let in_place =
            |range: &CopyRange| CopyRange { source: id, source_offset: range.target_offset, ..*range };
        let (saved, folder): (Vec<_>, _) = (sources.iter().map(in_place).collect(), &self.persistent.folder);
        let undo = os::create(&folder.join(UNFINISHED_UNDO))?;
        undo.write_all_at(saved.as_bytes(), OBJECT_SIZE)?;
        let checksum = crc32fast::hash(saved.as_bytes()).to_le_bytes();
        undo.write_all_at(&checksum, OBJECT_SIZE + saved.as_bytes().len() as u64)?;
        self.copy_into(&undo, &saved)?;
        undo.sync_data()?;
        fs::rename(folder.join(UNFINISHED_UNDO), folder.join(UNDO))?;
        Ok(self.persistent.sync_folder()?)
    }

    /// Makes the target's present bytes final.
    fn commit(&self, target: &File) -> Result<()> {
        target.sync_data()?;
        fs::remove_file(self.persistent.folder.join(UNDO))?;
        Ok(self.persistent.sync_folder()?)
    }

    /// Takes back a copy that was cut short, if there is one.
    pub fn undo_copy(&self) -> Result<()> {
        os::remove(&self.persistent.folder.join(UNFINISHED_UNDO))?;
        let path = self.persistent.folder.join(UNDO);
        let mut undo = match os::reading().open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            undo => undo?,
        };
        let mut list = Vec::new();
        undo.seek(SeekFrom::Start(OBJECT_SIZE))?;
        (&undo).take(MAX_COPY_RANGES * size_of::<CopyRange>() as u64 + 4).read_to_end(&mut list)?;
        let list = list.split_last_chunk().filter(|(list, sum)| crc32fast::hash(list).to_le_bytes() == **sum);
        let (list, _) = list.ok_or_else(|| Failure::Unusable(format!("{} is damaged", path.display())))?;
        let ranges = list.chunks(size_of::<CopyRange>()).filter_map(|it| CopyRange::read_from_bytes(it).ok());
        let mut target = None;
        // The holes come first, since on a full disk the bytes need the room that the copy took.
        for restore in [bytes::copy_holes, bytes::copy] {
            for range in ranges.clone().filter(|range| self.is_persistent(range.source)) {
                let file = target.insert(self.file(range.source)?);
                restore(&undo, span(range.target_offset, range.length)?, file, range.target_offset)?;
            }
        }
        self.commit(target.as_ref().unwrap_or(&undo))
    }
}
