//! Writes the files and folders that the guest sends back.
//!
//! The guest is not trusted. It chooses only single names inside the folder that the user named, and
//! nothing there is opened through a symbolic link, so it cannot write anywhere else.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Context, Result, bail, ensure};
use hostlink::Kind;

const LONGEST_LINK: usize = 4096;

/// A file or folder to copy out of the guest when its command has ended.
#[derive(Clone, Debug)]
pub struct Get {
    pub guest: PathBuf,
    /// A folder's content merges into this. A file goes inside it if it is a folder or ends with a slash.
    pub host: PathBuf,
}

/// An entry whose content is arriving.
enum Open {
    File(File),
    Folder {
        mode: Option<u32>,
    },
    Symlink {
        target: Vec<u8>,
    },
    /// Writing it failed, so its content is dropped.
    Failed,
}

pub struct Receiver<'a> {
    waiting: slice::Iter<'a, Get>,
    /// The request whose top entry comes next.
    current: Option<&'a Get>,
    /// From the top entry down.
    open: Vec<(PathBuf, Open)>,
    /// What could not be copied, and why.
    pub problems: Vec<String>,
}

/// The methods fail only if the guest breaks the protocol. Trouble with a host file becomes a problem.
impl<'a> Receiver<'a> {
    pub fn new(requests: &'a [Get]) -> Self {
        Self { waiting: requests.iter(), current: None, open: Vec::new(), problems: Vec::new() }
    }

    pub fn next_path(&mut self) -> Result<()> {
        ensure!(self.open.is_empty(), "a path starts inside another");
        self.current = Some(self.waiting.next().context("there are more paths than were asked for")?);
        Ok(())
    }

    pub fn open(&mut self, kind: Kind, mode: u16, name: &[u8]) -> Result<()> {
        // The guest's root is not the host's, so set-user-ID and the like stay behind.
        let mode = u32::from(mode) & 0o777;
        let (path, opened) = match self.open.last() {
            None => {
                let request = self.current.take().context("an entry belongs to no path")?;
                ensure!(kind != Kind::Symlink, "a path's top entry is a link");
                let path = request.destination(kind);
                let opened = open_top(&path, kind, mode);
                (path, opened)
            }
            Some((folder, Open::Folder { .. })) => {
                let is_one_name = !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/');
                ensure!(is_one_name, "\"{}\" is not a file's name", name.escape_ascii());
                let path = folder.join(OsStr::from_bytes(name));
                let opened = open_inner(&path, kind, mode);
                (path, opened)
            }
            Some((_, Open::Failed)) => (PathBuf::new(), Ok(Open::Failed)),
            Some(_) => bail!("an entry lies inside a file"),
        };
        let opened = opened.unwrap_or_else(|error| {
            self.problems.push(cannot_write(&path, &error));
            Open::Failed
        });
        self.open.push((path, opened));
        Ok(())
    }

    pub fn data(&mut self, bytes: &[u8]) -> Result<()> {
        let (path, open) = self.open.last_mut().context("data belongs to no file")?;
        match open {
            Open::File(file) => {
                if let Err(error) = file.write_all(bytes) {
                    self.problems.push(cannot_write(path, &error));
                    *open = Open::Failed;
                }
            }
            Open::Symlink { target } => {
                ensure!(target.len() + bytes.len() <= LONGEST_LINK, "a link's target is too long");
                target.extend(bytes);
            }
            Open::Failed => {}
            Open::Folder { .. } => bail!("a folder has data"),
        }
        Ok(())
    }

    pub fn close(&mut self) -> Result<()> {
        let (path, open) = self.open.pop().context("nothing is open")?;
        let closed = match open {
            Open::Folder { mode: Some(mode) } => fs::set_permissions(&path, Permissions::from_mode(mode)),
            Open::Symlink { target } => symlink(OsStr::from_bytes(&target), &path),
            Open::Folder { mode: None } | Open::File(_) | Open::Failed => Ok(()),
        };
        self.problems.extend(closed.err().map(|error| cannot_write(&path, &error)));
        Ok(())
    }

    /// Whether the guest has dealt with every request.
    pub fn is_complete(&self) -> bool {
        self.waiting.len() == 0 && self.open.is_empty()
    }
}

impl Get {
    fn destination(&self, kind: Kind) -> PathBuf {
        let is_folder = self.host.is_dir() || self.host.as_os_str().as_bytes().ends_with(b"/");
        match self.guest.file_name() {
            Some(name) if kind == Kind::File && is_folder => self.host.join(name),
            _ => self.host.clone(),
        }
    }
}

/// Opens the path that the user named. That one may well be a link or a device, and is written through.
fn open_top(path: &Path, kind: Kind, mode: u32) -> io::Result<Open> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    if kind == Kind::Folder {
        return open_folder(path, mode);
    }
    let file = File::create(path)?;
    if path.symlink_metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    Ok(Open::File(file))
}

/// Opens a path that the guest named, in place of any file or link that is there.
fn open_inner(path: &Path, kind: Kind, mode: u32) -> io::Result<Open> {
    if path.symlink_metadata().is_ok_and(|old| !old.is_dir()) {
        fs::remove_file(path)?;
    }
    match kind {
        Kind::Folder => open_folder(path, mode),
        Kind::Symlink => Ok(Open::Symlink { target: Vec::new() }),
        Kind::File => {
            let file = File::create_new(path)?;
            file.set_permissions(Permissions::from_mode(mode))?;
            Ok(Open::File(file))
        }
    }
}

/// A new folder gets its mode when it is closed, in case that forbids writing. An old one keeps its own.
fn open_folder(path: &Path, mode: u32) -> io::Result<Open> {
    if path.is_dir() {
        return Ok(Open::Folder { mode: None });
    }
    fs::create_dir(path)?;
    Ok(Open::Folder { mode: Some(mode) })
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(host: PathBuf) -> [Get; 1] {
        [Get { guest: "/guest/result".into(), host }]
    }

    /// A receiver inside the top folder of the first request.
    fn in_folder(requests: &[Get]) -> Receiver<'_> {
        let mut receiver = Receiver::new(requests);
        receiver.next_path().unwrap();
        receiver.open(Kind::Folder, 0o750, b"").unwrap();
        receiver
    }

    fn send(receiver: &mut Receiver, kind: Kind, mode: u16, name: &str, content: &[u8]) {
        receiver.open(kind, mode, name.as_bytes()).unwrap();
        receiver.data(content).unwrap();
        receiver.close().unwrap();
    }

    fn mode(path: &Path) -> u32 {
        path.metadata().unwrap().permissions().mode() & 0o7777
    }

    #[test]
    fn a_folder_arrives_with_its_links_and_modes_but_no_set_user_id() {
        let host = tempfile::tempdir().unwrap();
        let top = host.path().join("new/top");
        let requests = request(top.clone());
        let mut receiver = in_folder(&requests);
        send(&mut receiver, Kind::File, 0o4711, "file", b"data");
        send(&mut receiver, Kind::Symlink, 0o777, "link", b"file");
        receiver.close().unwrap();
        assert!(receiver.is_complete() && receiver.problems.is_empty());
        assert_eq!(fs::read(top.join("link")).unwrap(), b"data");
        assert_eq!((mode(&top), mode(&top.join("file"))), (0o750, 0o711));
    }

    #[test]
    fn a_file_goes_inside_an_existing_folder_under_the_name_that_was_asked_for() {
        let host = tempfile::tempdir().unwrap();
        let requests = request(host.path().into());
        let mut receiver = Receiver::new(&requests);
        receiver.next_path().unwrap();
        send(&mut receiver, Kind::File, 0o644, "../ignored", b"data");
        assert_eq!(fs::read(host.path().join("result")).unwrap(), b"data");
    }

    #[test]
    fn names_that_leave_the_folder_are_refused() {
        let host = tempfile::tempdir().unwrap();
        let requests = request(host.path().join("top"));
        let absolute = host.path().join("absolute");
        for name in [&b".."[..], b".", b"", b"../up", absolute.as_os_str().as_bytes()] {
            assert!(in_folder(&requests).open(Kind::File, 0o644, name).is_err());
        }
    }

    #[test]
    fn a_link_from_the_guest_is_never_written_through() {
        let host = tempfile::tempdir().unwrap();
        let outside = host.path().join("outside");
        fs::create_dir(&outside).unwrap();
        let requests = request(host.path().join("top"));
        let mut receiver = in_folder(&requests);
        send(&mut receiver, Kind::Symlink, 0o777, "file", b"../outside/file");
        send(&mut receiver, Kind::File, 0o644, "file", b"data");
        send(&mut receiver, Kind::Symlink, 0o777, "folder", b"../outside");
        receiver.open(Kind::Folder, 0o755, b"folder").unwrap();
        send(&mut receiver, Kind::File, 0o644, "inner", b"data");
        assert_eq!(receiver.problems, [""; 0]);
        assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
    }

    #[test]
    fn a_destination_that_cannot_be_written_is_one_problem() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let requests = request(file.path().into());
        let mut receiver = in_folder(&requests);
        send(&mut receiver, Kind::File, 0o644, "inner", b"data");
        receiver.close().unwrap();
        assert_eq!(receiver.problems.len(), 1);
    }
}
