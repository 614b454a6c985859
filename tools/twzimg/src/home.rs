//! An open image with its tree of files, and paths in that tree.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use libtwz::abi::ObjectId;
use licorice_image::{Access, Image};
use twix_shared::Errno;
use twix_shared::node::{Kind, Status};
use twix_shared::volume::Volume;

pub struct Home {
    /// It is dropped before the image that it is in.
    pub volume: Volume,
    pub image: Image,
    /// The device and the inode of the image's file.
    file: (u64, u64),
}

impl Home {
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        Self::of(open_image(path, access)?, path).with_context(|| path.display().to_string())
    }

    pub fn of(image: Image, path: &Path) -> Result<Self> {
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let (volume, file) =
            (Volume::open(now).map_err(|error| anyhow!("/home: {error}"))?, path.metadata()?);
        Ok(Self { volume, image, file: (file.dev(), file.ino()) })
    }

    /// Refuses a file of the host's that is the image.
    pub fn check_other(&self, status: &Metadata) -> Result<()> {
        ensure!((status.dev(), status.ino()) != self.file, "it is the image itself");
        Ok(())
    }

    /// The place that an argument means. Each folder on the way is checked, as a walk would trust its entry.
    pub fn place(&self, argument: &OsStr) -> Result<Place> {
        let place = Place::parse(argument)?;
        for (slash, _) in place.0.iter().enumerate().filter(|(_, byte)| **byte == b'/') {
            let folder = Place(place.0[..slash].into());
            match self.volume.status(folder.bytes()).at(&folder)?.1.kind {
                Kind::Directory => {}
                Kind::Symlink => bail!("{folder} is a symbolic link, and twzimg follows none"),
                _ => bail!("{folder} is not a folder"),
            }
        }
        Ok(place)
    }

    /// What is at `place`, if anything. A symbolic link is not followed.
    pub fn find(&self, place: &Place) -> Result<Option<(ObjectId, Status)>> {
        match self.volume.status(place.bytes()) {
            Err(Errno::NOENT) => Ok(None),
            found => found.map(Some).at(place),
        }
    }

    /// Writes the image to the host's disk.
    pub fn close(self) -> Result<()> {
        drop(self.volume);
        self.image.close().context("cannot write the image to the disk")
    }
}

pub fn open_image(path: &Path, access: Access) -> Result<Image> {
    ensure!(!path.is_dir(), "{}: this needs an image, and that is a folder", path.display());
    Image::open(path, access).with_context(|| path.display().to_string())
}

/// Whether `path` ends in `.`, and so means a folder's contents.
pub fn means_contents(path: &OsStr) -> bool {
    path.as_bytes().rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()) == Some(b".")
}

/// A path from /home on, with a slash before each name. It is shown as the guest sees it.
#[derive(Clone)]
pub struct Place(Vec<u8>);

impl Place {
    pub const HOME: Self = Self(Vec::new());

    fn parse(argument: &OsStr) -> Result<Self> {
        let (path, mut place) = (Path::new(argument), Self::HOME);
        for part in path.strip_prefix("/home").unwrap_or(path) {
            match part.as_bytes() {
                b"/" => bail!("{}: an image holds only what is under /home", path.display()),
                b".." => bail!("{}: a path in an image cannot have `..`", path.display()),
                b"." => {}
                name => place = place.join(name),
            }
        }
        Ok(place)
    }

    pub fn join(&self, name: &[u8]) -> Self {
        Self([&self.0, &b"/"[..], name].concat())
    }

    /// The folder and the last name. Those of /home are itself and `home`.
    pub fn split(&self) -> (Self, &[u8]) {
        match self.0.iter().rposition(|&byte| byte == b'/') {
            Some(slash) => (Self(self.0[..slash].into()), &self.0[slash + 1..]),
            None => (Self::HOME, b"home"),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        if self.0.is_empty() { b"/" } else { &self.0 }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "/home{}", Printable(&self.0))
    }
}

/// Bytes from an image, which must not steer a terminal or pass for another line.
pub struct Printable<'a>(pub &'a [u8]);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for letter in chunk.valid().chars() {
                let is_plain = !letter.is_control() && letter != '\\';
                if is_plain { out.write_char(letter)? } else { letter.escape_default().fmt(out)? }
            }
            chunk.invalid().escape_ascii().fmt(out)?;
        }
        Ok(())
    }
}

pub fn os_error(errno: Errno) -> io::Error {
    io::Error::from_raw_os_error(errno.0)
}

/// Says where in the image an error was.
pub trait At<T> {
    fn at(self, place: &Place) -> Result<T>;
}

impl<T> At<T> for Result<T, Errno> {
    fn at(self, place: &Place) -> Result<T> {
        self.map_err(os_error).with_context(|| place.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_the_guests_or_relative_to_home() {
        let shown = |path: &str| Place::parse(path.as_ref()).map(|place| place.to_string()).ok();
        for path in ["/home/a/b", "a/b", "./a//b/", "//home/a/./b"] {
            assert_eq!(shown(path).unwrap(), "/home/a/b");
        }
        assert_eq!(["", "/home/"].map(|path| shown(path).unwrap()), ["/home"; 2]);
        assert_eq!(["/", "/homely", "a/../b"].map(shown), [None, None, None]);
    }

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        assert_eq!(Printable(b"caf\xc3\xa9\n\x1b\\\xff").to_string(), r"café\n\u{1b}\\\xff");
    }
}
