//! Paths for objects on Linux.
//!
//! A name is a symbolic link to a *note*: a small file in the directory, which is also an anchor that the object is
//! tied to. The note says where its link was made. It is marked unsettled while that link is made or removed, and
//! after a crash it stays only if the link is there. A link that other programs move keeps working, and one that they
//! remove leaves its note until [`Session::prune`]: nothing is ended on a guess.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::vec::Vec;

use licorice_abi::{Error, ObjectFlags, ObjectId};

use super::contents::random_id;
use super::failure::{Failure, Result};
use super::os;
use super::session::{PERSISTENT_FOLDER, Session};
use super::state::{Record, Role};
use crate::name::Errno;

const NOTE: &str = "This is the name of a Licorice object. It was made as:\n";
const MAX_NOTE: u64 = 1 << 16;
const MAX_LINKS: usize = 40;

/// A name that was made in a directory of objects.
#[derive(Clone, Debug)]
pub struct Name {
    /// Where its link was made, or its note if that no longer says.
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

/// Whether `path` is the link of a name, in whichever directory of objects.
pub fn is_name(path: &Path) -> bool {
    matches!(note_at(path), Ok(Some(_)))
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
        let outcome = self.change_tie(id, note, 1).and_then(|()| {
            symlink(self.persistent.path_of(note), path)?;
            let synced = os::sync_folder(&folder).map_err(Failure::from);
            synced.and_then(|()| self.set_role(note, Role::Name)).inspect_err(|_| drop(fs::remove_file(path)))
        });
        outcome.inspect_err(|_| drop(self.end_note(note)))
    }

    pub fn unlink(&mut self, path: &Path) -> Result<()> {
        let note = note_at(path)?.filter(|&note| self.is_note(note));
        if let Some(note) = note {
            self.set_role(note, Role::UnsettledName)?;
        }
        let removed = fs::remove_file(path).and_then(|()| os::sync_folder(folder_of(path)));
        match (removed, note) {
            (Ok(()), Some(note)) if self.place_of(note).is_none() => self.end_note(note),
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

    /// Where the note says that its link was made, unless something has been written over it through that link.
    fn place_of(&self, note: ObjectId) -> Option<PathBuf> {
        let mut text = Vec::new();
        os::reading().open(self.persistent.path_of(note)).ok()?.take(MAX_NOTE).read_to_end(&mut text).ok()?;
        Some(OsStr::from_bytes(text.strip_prefix(NOTE.as_bytes())?.strip_suffix(b"\n")?).into())
    }

    /// A link counts as in place if there is no telling.
    fn name_of(&self, note: ObjectId) -> Name {
        let place = self.place_of(note);
        let is_gone = place.as_ref().is_some_and(|path| note_at(path).is_ok_and(|found| found != Some(note)));
        let path = place.unwrap_or_else(|| self.persistent.path_of(note));
        Name { path, is_in_place: !is_gone, object: self.named_by(note), note }
    }

    /// Keeps a note if its link is in place, and ends it if not.
    fn settle(&mut self, note: ObjectId) -> Result<()> {
        if self.name_of(note).is_in_place { self.set_role(note, Role::Name) } else { self.end_note(note) }
    }

    fn notes(&self, role: Role) -> Vec<ObjectId> {
        self.records().filter(|(_, record)| record.role == role).map(|(id, _)| id).collect()
    }

    pub fn settle_names(&mut self) -> Result<()> {
        self.notes(Role::UnsettledName).into_iter().try_for_each(|note| {
            // The link's coming or going should be durable first, but its folder may be gone or closed to us.
            let _ = self.place_of(note).map(|path| os::sync_folder(folder_of(&path)));
            self.settle(note)
        })
    }

    pub fn names(&self) -> Vec<Name> {
        self.notes(Role::Name).into_iter().map(|note| self.name_of(note)).collect()
    }

    /// Ends the names whose links are not where they were made, and returns them.
    pub fn prune(&mut self) -> Result<Vec<Name>> {
        let mut names = self.names();
        names.retain(|name| !name.is_in_place);
        names.iter().try_for_each(|name| self.end_note(name.note))?;
        Ok(names)
    }
}
