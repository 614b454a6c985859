//! `twzimg get`: copies files and folders out of an image.
//!
//! An image is not trusted. Nothing is written through a symbolic link or outside the copy, no folder is entered
//! twice, and no file becomes set-user-ID. A file appears whole or not at all.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use libtwz::abi::ObjectId;
use twix_shared::node::{Kind, Status};

use crate::home::{At, Home, Place, means_contents};
use crate::{complain, list};

pub const CHUNK: usize = 64 << 10;

pub fn run(out: &mut dyn Write, home: &Home, path: &OsStr, host: &Path, force: bool) -> Result<()> {
    let place = home.place(path)?;
    if host == Path::new("-") {
        let kind = home.volume.status(place.bytes()).at(&place)?.1.kind;
        ensure!(kind == Kind::Regular, "{place} is not a regular file");
        return read(home, &place, |_, bytes| out.write_all(bytes));
    }
    let goes_inside = host.is_dir() && !means_contents(path);
    let host = if goes_inside { host.join(OsStr::from_bytes(place.split().1)) } else { host.into() };
    let damaged = home.image.damaged_pages().into_iter().map(|(id, _)| id).collect();
    let mut copier = Copier { home, force, damaged, entered: BTreeSet::new(), failures: 0 };
    copier.copy(&place, &host)?;
    ensure!(copier.failures == 0, "{} of the files in {place} could not be copied", copier.failures);
    Ok(())
}

/// Passes a regular file on in pieces, each with its offset.
fn read(home: &Home, place: &Place, mut take: impl FnMut(u64, &[u8]) -> io::Result<()>) -> Result<()> {
    let (file, mut buffer, mut offset) = (home.volume.open_file(place.bytes()).at(place)?, vec![0; CHUNK], 0);
    while let count @ 1.. = file.read_at(offset, &mut buffer).at(place)? {
        take(offset, &buffer[..count])?;
        offset += count as u64;
    }
    Ok(())
}

struct Copier<'a> {
    home: &'a Home,
    force: bool,
    /// Touching a damaged page of a disk would end the process.
    damaged: BTreeSet<ObjectId>,
    entered: BTreeSet<ObjectId>,
    failures: usize,
}

impl Copier<'_> {
    fn copy(&mut self, place: &Place, host: &Path) -> Result<()> {
        let (id, status) = self.home.volume.status(place.bytes()).at(place)?;
        let outcome = match status.kind {
            Kind::Directory if !self.entered.insert(id) => bail!("{place}: the folder has another name too"),
            Kind::Directory => self.copy_folder(place, &status, host),
            Kind::Regular if self.damaged.contains(&id) => bail!("{place} has a damaged page"),
            Kind::Regular => self.replace(host, false, |draft| self.copy_file(place, &status, draft)),
            Kind::Symlink => {
                let target = self.home.volume.read_link(place.bytes()).at(place)?;
                self.replace(host, true, |draft| Ok(symlink(OsStr::from_bytes(&target), draft)?))
            }
            Kind::Native => bail!("{place} is an object and no file; `twzimg export` copies it"),
            Kind::Fifo | Kind::Device | Kind::Socket => {
                bail!("{place} is a FIFO, a device or a socket, and has no contents")
            }
        };
        outcome.with_context(|| host.display().to_string())
    }

    /// Goes on after a file that fails.
    fn copy_folder(&mut self, place: &Place, status: &Status, host: &Path) -> Result<()> {
        let (names, is_new) =
            (list::names(self.home, place)?, !host.symlink_metadata().is_ok_and(|it| it.is_dir()));
        if is_new {
            fs::create_dir(host)?;
        }
        for name in names {
            let is_plain = !name.contains(&b'/') && !matches!(&name[..], b"" | b"." | b"..");
            ensure!(is_plain, "{place} has an entry with an impossible name");
            if let Err(error) = self.copy(&place.join(&name), &host.join(OsStr::from_bytes(&name))) {
                complain(format_args!("{error:#}"));
                self.failures += 1;
            }
        }
        if is_new { Ok(describe(&File::open(host)?, status)?) } else { Ok(()) }
    }

    /// A link is replaced only by a link, and a device never: it may be /dev/stdout or /dev/null.
    fn replace(&self, host: &Path, is_link: bool, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        if let Ok(status) = host.symlink_metadata() {
            self.home.check_other(&status)?;
            ensure!(
                status.is_file() || is_link && status.is_symlink(),
                "it exists, and is not a regular file"
            );
            ensure!(self.force, "it exists; --force replaces it");
        }
        let draft: PathBuf = host.with_file_name(format!(".twzimg-{}.part", std::process::id()));
        ensure!(draft.symlink_metadata().is_err(), "{} is in the way", draft.display());
        make(&draft)
            .and_then(|()| Ok(fs::rename(&draft, host)?))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    fn copy_file(&self, place: &Place, status: &Status, host: &Path) -> Result<()> {
        let file = File::create_new(host)?;
        file.set_permissions(Permissions::from_mode(0o600))?;
        read(
            self.home,
            place,
            |offset, bytes| if is_zeros(bytes) { Ok(()) } else { file.write_all_at(bytes, offset) },
        )?;
        file.set_len(status.size)?;
        describe(&file, status)?;
        // A power cut must not take both the file that is replaced and this one.
        Ok(if self.force { file.sync_all() } else { Ok(()) }?)
    }
}

pub fn is_zeros(bytes: &[u8]) -> bool {
    static ZEROS: [u8; CHUNK] = [0; CHUNK];
    ZEROS.starts_with(bytes)
}

/// Gives a copy the original's mode and time.
fn describe(copy: &File, status: &Status) -> io::Result<()> {
    let (epoch, distance) = (SystemTime::UNIX_EPOCH, Duration::from_nanos(status.modified.unsigned_abs()));
    copy.set_modified(if status.modified < 0 { epoch - distance } else { epoch + distance })?;
    copy.set_permissions(Permissions::from_mode(status.attributes.mode & 0o777))
}
