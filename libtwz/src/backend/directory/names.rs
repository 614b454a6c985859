//! Paths for objects on Linux.
//!
//! A name is a symbolic link to a *note*: a small file in the directory, which is also an anchor that the object is
//! tied to. The note says where its link was made. It is marked unsettled while that link is made or removed, and
//! after a crash it stays only if the link is there. A link that other programs move keeps working, and one that they
//! remove leaves its note until [`Session::prune`]: nothing is ended on a guess.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::vec::Vec;
use std::{format, fs};

use licorice_abi::{Error, ObjectFlags, ObjectId};

use super::contents::random_id;
use super::failure::Result;
use super::os;
use super::session::{PERSISTENT_FOLDER, Session};
use super::state::{Record, Role};
use crate::name::Errno;

const NOTE: &str = "This is the name of a Licorice object. It was made as:\n";
const MAX_LINKS: usize = 40;

/// A name that was made in a directory of objects.
#[derive(Clone, Debug)]
pub struct Name {
    /// Where its link was made.
    pub path: PathBuf,
    /// Whether the link is still there.
    pub is_in_place: bool,
    /// None if it named a volatile object that has ended.
    pub object: Option<ObjectId>,
    note: ObjectId,
}

/// The note that a link's target spells, in whichever directory.
fn note_in(target: &Path) -> Option<ObjectId> {
    target.parent()?.ends_with(PERSISTENT_FOLDER).then(|| target.file_name()?.to_str()?.parse().ok())?
}

/// The note that the link at `path` itself leads to.
fn note_at(path: &Path) -> io::Result<Option<ObjectId>> {
    match fs::read_link(path) {
        Ok(target) => Ok(note_in(&target)),
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidInput => Ok(None),
            _ => Err(error),
        },
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Session {
    fn is_note(&self, id: ObjectId) -> bool {
        self.record(id).is_some_and(|record| record.role != Role::Object)
    }

    fn named_by(&self, note: ObjectId) -> Option<ObjectId> {
        self.tied(note, ObjectId::NONE, 1).first().map(|tie| tie.id)
    }

    pub fn lookup(&self, path: &Path) -> Result<ObjectId> {
        let mut path = path.to_path_buf();
        for _ in 0..MAX_LINKS {
            let target = match fs::read_link(&path) {
                Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(Errno::NXIO.into()),
                target => target?,
            };
            match note_in(&target) {
                Some(note) if self.is_note(note) => return Ok(self.named_by(note).ok_or(Errno::NOENT)?),
                Some(_) if target.starts_with(&self.path) => return Err(Errno::NOENT.into()),
                Some(_) => return Err(Errno::XDEV.into()),
                None => path = folder_of(&path).join(target),
            }
        }
        Err(Errno(libc::ELOOP).into())
    }

    pub fn link(&mut self, path: &Path, id: ObjectId) -> Result<()> {
        self.find(id)?;
        // A name whose object has ended is free, as it would be on Licorice.
        if note_at(path)?.is_some() && self.lookup(path).is_err_and(|it| Errno::from(it) == Errno::NOENT) {
            self.unlink(path)?;
        }
        if path.symlink_metadata().is_ok() {
            return Err(Errno::EXIST.into());
        }
        let folder = folder_of(path).canonicalize()?;
        let place = folder.join(path.file_name().ok_or(Errno::NOENT)?);
        let (note, flags) = (random_id()?, ObjectFlags::PERSISTENT);
        let record = Record { role: Role::UnsettledName, flags, ..Record::default() };
        self.make(note, record, ObjectId::NONE, |_, mut file| {
            file.write_all(&[NOTE.as_bytes(), place.as_os_str().as_bytes(), b"\n"].concat())?;
            Ok(file.set_permissions(fs::Permissions::from_mode(0o444))?)
        })?;
        let outcome =
            self.change_tie(id, note, 1).and_then(|()| Ok(symlink(self.persistent.path_of(note), path)?));
        match outcome {
            Ok(()) => self.settle(note),
            Err(failure) => self.end_note(note).and(Err(failure)),
        }
    }

    pub fn unlink(&mut self, path: &Path) -> Result<()> {
        let note = note_at(path)?.filter(|&note| self.is_note(note));
        if let Some(note) = note {
            self.set_role(note, Role::UnsettledName)?;
        }
        let removed = fs::remove_file(path).and_then(|()| os::sync_folder(folder_of(path)));
        match (removed, note) {
            // If this was a copy of the link, the first keeps the note.
            (Ok(()), Some(note)) => self.settle(note),
            (Err(error), Some(note)) => self.set_role(note, Role::Name).and(Err(error.into())),
            (removed, None) => Ok(removed?),
        }
    }

    fn set_role(&mut self, note: ObjectId, role: Role) -> Result<()> {
        self.put(note, Record { role, ..self.record(note).ok_or(Error::NoSuchObject)? })
    }

    fn end_note(&mut self, note: ObjectId) -> Result<()> {
        self.put(note, Record { flags: ObjectFlags::DELETED, ..Record::default() })
    }

    fn read_note(&self, note: ObjectId) -> io::Result<Name> {
        let file = self.persistent.path_of(note);
        let text = fs::read(&file)?;
        let place = text.strip_prefix(NOTE.as_bytes()).and_then(|rest| rest.strip_suffix(b"\n"));
        let place = place.ok_or_else(|| io::Error::other(format!("{} is damaged", file.display())))?;
        let path = PathBuf::from(OsStr::from_bytes(place));
        // A link that cannot be read may well be there.
        let is_in_place = note_at(&path).map_or(true, |found| found == Some(note));
        Ok(Name { path, is_in_place, object: self.named_by(note), note })
    }

    /// Keeps a note if its link is in place or if there is no telling, and ends it if not.
    fn settle(&mut self, note: ObjectId) -> Result<()> {
        match self.read_note(note) {
            Ok(Name { is_in_place: false, .. }) => self.end_note(note),
            name => {
                let synced = name.and_then(|name| os::sync_folder(folder_of(&name.path)));
                self.set_role(note, Role::Name).and(synced.map_err(Into::into))
            }
        }
    }

    fn notes(&self, role: Role) -> Vec<ObjectId> {
        self.records().filter(|(_, record)| record.role == role).map(|(id, _)| id).collect()
    }

    pub fn settle_names(&mut self) -> Result<()> {
        for note in self.notes(Role::UnsettledName) {
            // A folder that cannot be synced is no reason to refuse the whole directory.
            if let Err(failure) = self.settle(note)
                && self.record(note).is_some_and(|record| record.role == Role::UnsettledName)
            {
                return Err(failure);
            }
        }
        Ok(())
    }

    pub fn names(&self) -> Result<Vec<Name>> {
        self.notes(Role::Name).into_iter().map(|note| Ok(self.read_note(note)?)).collect()
    }

    /// Ends the names whose links are not where they were made, and returns them.
    pub fn prune(&mut self) -> Result<Vec<Name>> {
        let mut names = self.names()?;
        names.retain(|name| !name.is_in_place);
        names.iter().try_for_each(|name| self.end_note(name.note))?;
        Ok(names)
    }
}
