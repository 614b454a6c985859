//! A folder of object files, and the log of changes that says what they are.
//!
//! Every process keeps its own copy of the state, and catches up under the directory's lock, which all of this needs.
//! Only the last write can be unfinished. Anything else that is wrong is damage, and nothing is guessed.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::string::ToString;
use std::vec::Vec;
use std::{format, io, vec};

use licorice_abi::ObjectId;

use super::entry::{ENTRY_SIZE, decode, encode};
use super::failure::{Failure, Result};
use super::os;
use super::state::{Change, State};

const NAME: &str = "catalog";
/// How many outdated entries a log may have beyond as many as are current.
const SLACK: usize = 2048;
/// The room that is kept behind the log, so that objects can be opened and deleted on a full disk.
const HEADROOM: u64 = 64 << 10;

pub struct Catalog {
    pub state: State,
    pub folder: PathBuf,
    is_durable: bool,
    file: File,
    /// The file's inode. Another one at its path is a compacted log.
    inode: u64,
    /// How many entries `state` reflects.
    length: u64,
}

/// The files of `folder` that are named by an ID.
fn object_files(folder: &Path) -> io::Result<Vec<(ObjectId, PathBuf)>> {
    let with_id = |entry: fs::DirEntry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()));
    fs::read_dir(folder)?.filter_map(|entry| entry.map(with_id).transpose()).collect()
}

impl Catalog {
    /// Makes the folder and an empty log, unless they exist.
    pub fn format(folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        os::reading().append(true).create(true).open(folder.join(NAME))?.sync_all()?;
        os::sync_folder(folder)
    }

    /// Empties a folder of volatile objects.
    pub fn wipe(folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        object_files(folder)?.iter().try_for_each(|(_, path)| os::remove(path))?;
        // Truncating frees its room even while it is open. A new inode tells those who have it open.
        if let Ok(old) = os::reading().write(true).open(folder.join(NAME)) {
            old.set_len(0)?;
        }
        // On a full disk, it takes what room there is.
        os::create(&folder.join(NAME)).map(|file| drop(os::reserve(&file, 0..HEADROOM)))
    }

    /// The state stays empty until [`Self::catch_up`].
    pub fn open(folder: PathBuf, is_durable: bool) -> Result<Self> {
        let path = folder.join(NAME);
        let file = os::reading().write(true).open(&path);
        let file = file.map_err(|error| Failure::Unusable(format!("{}: {error}", path.display())))?;
        Ok(Self {
            state: State::default(),
            folder,
            is_durable,
            inode: file.metadata()?.ino(),
            file,
            length: 0,
        })
    }

    pub fn path_of(&self, id: ObjectId) -> PathBuf {
        self.folder.join(id.to_string())
    }

    fn end(&self) -> u64 {
        self.length * ENTRY_SIZE as u64
    }

    /// Reads what other processes have added.
    pub fn catch_up(&mut self) -> Result<()> {
        let status = fs::metadata(self.folder.join(NAME))?;
        if status.ino() != self.inode || status.len() < self.end() {
            *self = Self::open(self.folder.clone(), self.is_durable)?;
        }
        let mut buffer = Vec::new();
        while self.end() < status.len() {
            buffer.resize((status.len() - self.end()).min(1 << 20) as usize, 0);
            self.file.read_exact_at(&mut buffer, self.end())?;
            for bytes in buffer.chunks(ENTRY_SIZE) {
                let Some((change, _)) = decode(bytes) else { return self.drop_unfinished(status.len()) };
                self.state.apply(change);
                self.length += 1;
            }
        }
        Ok(())
    }

    /// Refuses a log that lacks a file's record. It has lost entries, so what it calls garbage may be in use.
    pub fn check_complete(&self) -> Result<()> {
        match object_files(&self.folder)?.iter().find(|(id, _)| !self.state.records.contains_key(id)) {
            Some((id, _)) => Err(Failure::Unusable(format!(
                "{} is damaged: it has no record of {id}, a file beside it",
                self.folder.join(NAME).display()
            ))),
            None => Ok(()),
        }
    }

    /// Cuts the log at its first bad entry, if all from there on belongs to a write that never finished.
    fn drop_unfinished(&mut self, size: u64) -> Result<()> {
        let mut bytes = [0; ENTRY_SIZE];
        for index in self.length..size / ENTRY_SIZE as u64 {
            self.file.read_exact_at(&mut bytes, index * ENTRY_SIZE as u64)?;
            if bytes != [0; ENTRY_SIZE] && decode(&bytes).is_none_or(|(_, durable)| durable > self.length) {
                let path = self.folder.join(NAME);
                return Err(Failure::Unusable(format!(
                    "{} is damaged at byte {}",
                    path.display(),
                    self.end()
                )));
            }
        }
        self.file.set_len(self.end())?;
        Ok(self.sync()?)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.sync_file(&self.file)
    }

    pub fn sync_file(&self, file: &File) -> io::Result<()> {
        if self.is_durable { file.sync_data() } else { Ok(()) }
    }

    pub fn sync_folder(&self) -> io::Result<()> {
        if self.is_durable { os::sync_folder(&self.folder) } else { Ok(()) }
    }

    /// Fails if the disk is too full for anything new.
    pub fn keep_headroom(&self) -> io::Result<()> {
        os::reserve(&self.file, self.end()..self.end() + HEADROOM)
    }

    /// Makes the changes, durably if this catalog is. A crash in here keeps some first part of them.
    pub fn append(&mut self, changes: &[Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        if self.length as usize > 2 * self.state.size() + SLACK {
            self.compact()?;
        }
        let bytes: Vec<u8> = changes.iter().flat_map(|&change| encode(change, self.length)).collect();
        if let Err(error) = self.file.write_all_at(&bytes, self.end()).and_then(|()| self.sync()) {
            self.file.set_len(self.end())?;
            return Err(error.into());
        }
        changes.iter().for_each(|&change| self.state.apply(change));
        self.length += changes.len() as u64;
        Ok(())
    }

    /// Replaces the log by the shortest that says the same, if the disk has room for both.
    fn compact(&mut self) -> Result<()> {
        let mut bytes = vec![];
        for (index, change) in self.state.changes().enumerate() {
            bytes.extend(encode(change, index as u64));
        }
        let path = self.folder.join("catalog.new");
        let write = || {
            let file = os::create(&path)?;
            os::reserve(&file, 0..bytes.len() as u64 + HEADROOM)?;
            file.write_all_at(&bytes, 0)?;
            self.sync_file(&file)?;
            io::Result::Ok((file.metadata()?.ino(), file))
        };
        let Ok((inode, file)) = write() else { return Ok(os::remove(&path)?) };
        fs::rename(&path, self.folder.join(NAME))?;
        (self.file, self.inode, self.length) = (file, inode, self.state.size() as u64);
        Ok(self.sync_folder()?)
    }
}
