//! An image that is a disk. Its volume is unpacked into a temporary file, and all changes go back in one commit.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use licorice_abi::PAGE_SIZE;
use licorice_disk::file::FileDrive;
use licorice_disk::{Block, Disk, Failed};
use licorice_store::{Store, frame_address};

use crate::error::Error;
use crate::medium::Medium;

pub struct Packed {
    drive: FileDrive,
    disk: Disk,
}

impl Packed {
    pub fn open(file: File) -> Result<Self, Error> {
        let mut drive = FileDrive::new(file);
        Ok(Self { disk: Disk::open(&mut drive, u64::MAX)?, drive })
    }

    /// A copy of the volume, and the frames that are zeros in it because they cannot be read.
    pub fn unpack(&mut self) -> Result<(File, BTreeSet<u32>), Error> {
        let (copy, mut damaged, mut bytes) = (tempfile::tempfile()?, BTreeSet::new(), [0; _]);
        copy.set_len(frame_address(self.disk.map().frames()))?;
        for frame in self.disk.map().stored() {
            match self.disk.read(&mut self.drive, frame, &mut bytes) {
                Ok(()) => copy.write_all_at(&bytes, frame_address(frame))?,
                Err(Failed) => _ = damaged.insert(frame),
            }
        }
        Ok((copy, damaged))
    }

    pub fn size(&self) -> Result<u64, Error> {
        Ok(self.drive.file.metadata()?.len())
    }

    /// Lengthens the file to `size` bytes, and returns the size that the volume will have.
    pub fn grow(&mut self, size: u64) -> Result<u64, Error> {
        self.drive.file.set_len(size)?;
        self.disk.grow(&self.drive).map_err(|Failed| self.drive.failure())?;
        Ok(frame_address(self.disk.map().frames()))
    }

    /// Makes the volume what `store` has. Free frames give up their blocks, or the next change might find no room.
    pub fn pack(&mut self, store: &Store<Medium>) -> Result<(), Error> {
        let (Self { drive, disk }, copy) = (self, store.device().memory());
        let freed: Vec<_> = disk.map().stored().filter(|&frame| store.is_free(frame)).collect();
        freed.into_iter().for_each(|frame| disk.wipe(frame..frame + 1));
        let runs = std::iter::successors(copy.data_from(0), |run| copy.data_from(run.end));
        let frames = runs.flat_map(|run| (run.start / PAGE_SIZE) as u32..run.end.div_ceil(PAGE_SIZE) as u32);
        let [mut old, mut new]: [Block; 2] = [[0; _]; 2];
        let written = frames.filter(|&frame| !store.is_free(frame)).try_for_each(|frame| {
            copy.read(frame_address(frame), &mut new);
            let is_same = disk.read(drive, frame, &mut old).is_ok() && old == new;
            if is_same { Ok(()) } else { disk.write(drive, frame, &new) }
        });
        // The second commit vouches for the first.
        let committed = written.and_then(|()| disk.commit(drive)).and_then(|()| disk.commit(drive));
        Ok(committed.map_err(|Failed| drive.failure())?)
    }
}
