//! The guest's root file system, and the tar archive that carries it as the initrd.
//!
//! An image is a tree: every entry's parent is a folder in it. Host files are read only when the archive is
//! written, so an image that is too large is refused before anything is copied.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use tar::{EntryType, Header};

/// An object spans 1 GiB, and a file's data starts one page into it.
const MAX_FILE_SIZE: u64 = (1 << 30) - 4096;
/// The kernel hands the initrd to init as one object.
pub const MAX_SIZE: u64 = 1 << 30;
const MAX_NAME_LENGTH: usize = 255;
const BLOCK: u64 = 512;
/// The kernel loads this program, and finds it first in the archive.
const INIT: &str = "boot/init";

#[derive(Clone)]
enum Content {
    Folder,
    Bytes(Arc<[u8]>),
    /// Entries with the same `identity` (device and inode) become hard links.
    HostFile {
        path: PathBuf,
        size: u64,
        identity: Option<(u64, u64)>,
    },
    Symlink(PathBuf),
}

#[derive(Clone)]
struct Entry {
    content: Content,
    mode: u32,
    /// Seconds since 1970; `None` for the time at which the archive is written.
    modified: Option<u64>,
}

/// Paths in the guest are absolute, or relative to root's home. A later entry replaces an earlier one.
#[derive(Clone, Default)]
pub struct Image {
    /// By path without the leading slash. The order puts each folder before what it holds.
    entries: BTreeMap<PathBuf, Entry>,
}

impl Image {
    pub fn add_file(&mut self, guest: impl AsRef<Path>, bytes: impl Into<Vec<u8>>, mode: u32) -> Result<()> {
        let content = Content::Bytes(bytes.into().into());
        self.insert(archive_path(guest.as_ref()), Entry { content, mode, modified: None })
    }

    pub fn add_folder(&mut self, guest: impl AsRef<Path>, mode: u32) -> Result<()> {
        self.insert(archive_path(guest.as_ref()), Entry { content: Content::Folder, mode, modified: None })
    }

    /// Copies a host file or folder, with its modes. A folder's content merges into `guest`. A file goes
    /// inside `guest` if that is a folder or ends with a slash.
    pub fn add_host(&mut self, host: impl AsRef<Path>, guest: impl AsRef<Path>) -> Result<()> {
        let (host, guest) = (host.as_ref(), guest.as_ref());
        let metadata = fs::metadata(host).with_context(|| format!("cannot read {}", host.display()))?;
        let mut path = archive_path(guest);
        if !metadata.is_dir()
            && (self.is_folder(&path) || guest.as_os_str().as_encoded_bytes().ends_with(b"/"))
        {
            path.extend(host.file_name());
        }
        self.copy(host, &metadata, path, |mode| mode & 0o7777)
    }

    /// Copies one of the project's own folders over the root. Its modes do not depend on the user's umask.
    pub fn add_tree(&mut self, host: &Path) -> Result<()> {
        let metadata = fs::metadata(host).with_context(|| format!("cannot read {}", host.display()))?;
        self.copy(host, &metadata, PathBuf::new(), |mode| if mode & 0o100 == 0 { 0o644 } else { 0o755 })
    }

    /// An upper bound on the archive's size, close to it unless names are long.
    pub fn size(&self) -> u64 {
        let mut seen = HashMap::new();
        let padded = |size: u64| size.next_multiple_of(BLOCK);
        let long_name = |name: &Path| match name.as_os_str().len() as u64 {
            0..100 => 0,
            length => BLOCK + padded(length + 1),
        };
        let sizes = self.entries.iter().map(|(path, entry)| {
            let body = match (first_link(&mut seen, path, entry), &entry.content) {
                (Some(target), _) => long_name(target),
                (None, Content::Symlink(target)) => long_name(target),
                (None, content) => padded(content.size()),
            };
            BLOCK + long_name(path) + body
        });
        sizes.sum::<u64>() + 2 * BLOCK
    }

    pub fn write_archive(&self, output: impl Write) -> Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 20, output));
        let mut seen = HashMap::new();
        let init = self.entries.get_key_value(Path::new(INIT));
        for (path, entry) in init.into_iter().chain(self.entries.iter().filter(|(path, _)| *path != INIT)) {
            let link = first_link(&mut seen, path, entry);
            entry
                .append(&mut archive, path, link, now)
                .with_context(|| format!("cannot pack /{}", path.display()))?;
        }
        Ok(archive.into_inner()?.flush()?)
    }

    fn copy(
        &mut self,
        host: &Path,
        metadata: &fs::Metadata,
        path: PathBuf,
        guest_mode: fn(u32) -> u32,
    ) -> Result<()> {
        let unreadable = || format!("cannot read {}", host.display());
        let content = if metadata.is_dir() {
            Content::Folder
        } else if metadata.is_symlink() {
            Content::Symlink(fs::read_link(host).with_context(unreadable)?)
        } else {
            ensure!(metadata.is_file(), "{} is not a file, a folder or a symbolic link", host.display());
            let identity = (metadata.nlink() > 1).then(|| (metadata.dev(), metadata.ino()));
            Content::HostFile { path: host.into(), size: metadata.len(), identity }
        };
        let (mode, modified) = (guest_mode(metadata.mode()), metadata.mtime().try_into().ok());
        self.insert(path.clone(), Entry { content, mode, modified })?;
        if metadata.is_dir() {
            for child in fs::read_dir(host).with_context(unreadable)? {
                let child = child.with_context(unreadable)?;
                let metadata = child.metadata().with_context(unreadable)?;
                self.copy(&child.path(), &metadata, path.join(child.file_name()), guest_mode)?;
            }
        }
        Ok(())
    }

    /// Adds `entry` and its missing parents. A folder that is already there keeps its mode.
    fn insert(&mut self, path: PathBuf, entry: Entry) -> Result<()> {
        let shown = path.display();
        if self.is_folder(&path) {
            ensure!(matches!(entry.content, Content::Folder), "/{shown} is a folder in the guest");
            return Ok(());
        }
        let name_length = path.file_name().map_or(0, |name| name.len());
        ensure!(name_length <= MAX_NAME_LENGTH, "/{shown} has a name of more than {MAX_NAME_LENGTH} bytes");
        ensure!(
            entry.content.size() <= MAX_FILE_SIZE,
            "/{shown} is too large: a file holds 1 GiB less 4 KiB"
        );
        let parent = path.parent().unwrap_or(Path::new(""));
        if !self.is_folder(parent) {
            if self.entries.contains_key(parent) {
                bail!("/{} is not a folder in the guest", parent.display());
            }
            self.insert(parent.into(), Entry { content: Content::Folder, mode: 0o755, modified: None })?;
        }
        self.entries.insert(path, entry);
        Ok(())
    }

    fn is_folder(&self, path: &Path) -> bool {
        path == "" || self.entries.get(path).is_some_and(|entry| matches!(entry.content, Content::Folder))
    }
}

impl Content {
    fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::HostFile { size, .. } => *size,
            Self::Folder | Self::Symlink(_) => 0,
        }
    }
}

impl Entry {
    fn append(
        &self,
        archive: &mut tar::Builder<impl Write>,
        path: &Path,
        link: Option<&Path>,
        now: u64,
    ) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_mode(self.mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(self.modified.unwrap_or(now));
        header.set_size(if link.is_some() { 0 } else { self.content.size() });
        header.set_entry_type(match (link, &self.content) {
            (Some(_), _) => EntryType::Link,
            (None, Content::Folder) => EntryType::Directory,
            (None, Content::Symlink(_)) => EntryType::Symlink,
            (None, _) => EntryType::Regular,
        });
        match (link, &self.content) {
            (Some(target), _) => archive.append_link(&mut header, path, target)?,
            (None, Content::Symlink(target)) => archive.append_link(&mut header, path, target)?,
            (None, Content::Folder) => archive.append_data(&mut header, path, io::empty())?,
            (None, Content::Bytes(bytes)) => archive.append_data(&mut header, path, &bytes[..])?,
            (None, Content::HostFile { path: host, size, .. }) => {
                let file = File::open(host).with_context(|| format!("cannot read {}", host.display()))?;
                let mut data = file.take(*size);
                archive.append_data(&mut header, path, &mut data)?;
                ensure!(data.limit() == 0, "{} is shorter than its size says", host.display());
            }
        }
        Ok(())
    }
}

/// The earlier path to the same host file, if `entry` is a hard link.
fn first_link<'a>(
    seen: &mut HashMap<(u64, u64), &'a Path>,
    path: &'a Path,
    entry: &Entry,
) -> Option<&'a Path> {
    let Content::HostFile { identity: Some(identity), .. } = entry.content else { return None };
    Some(*seen.entry(identity).or_insert(path)).filter(|first| *first != path)
}

/// A guest's path as the archive spells it: from the root, with no `.`, `..` or leading slash.
fn archive_path(guest: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for component in Path::new(hostlink::HOME).join(guest).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => drop(path.pop()),
            _ => {}
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    /// One line for each entry of the archive: type, mode, path, and the content or the link's target.
    fn listing(image: &Image) -> Vec<String> {
        let mut bytes = Vec::new();
        image.write_archive(&mut bytes).unwrap();
        assert_eq!(bytes.len() as u64, image.size());
        let mut archive = tar::Archive::new(&bytes[..]);
        let lines = archive.entries().unwrap().map(|entry| {
            let mut entry = entry.unwrap();
            let mut content = entry.link_name().unwrap().unwrap_or_default().display().to_string();
            entry.read_to_string(&mut content).unwrap();
            let (kind, mode) = (entry.header().entry_type(), entry.header().mode().unwrap());
            format!("{kind:?} {mode:o} {} {content}", entry.path().unwrap().display()).trim_end().to_owned()
        });
        lines.collect()
    }

    fn host_file(folder: &Path, name: &str, mode: u32) -> PathBuf {
        let path = folder.join(name);
        fs::write(&path, "data").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        path
    }

    #[test]
    fn init_comes_first_and_folders_before_their_content() {
        let mut image = Image::default();
        image.add_file("/a/./b/../c", "old", 0o600).unwrap();
        image.add_file("/boot/init", "elf", 0o755).unwrap();
        image.add_file("../a/c", "new", 0o644).unwrap();
        let expected =
            ["Regular 755 boot/init elf", "Directory 755 a", "Regular 644 a/c new", "Directory 755 boot"];
        assert_eq!(listing(&image), expected);
    }

    #[test]
    fn a_host_folder_keeps_its_modes_links_and_long_names() {
        let host = tempfile::tempdir().unwrap();
        let long = "n".repeat(200);
        fs::hard_link(host_file(host.path(), &long, 0o751), host.path().join("twin")).unwrap();
        symlink("../elsewhere", host.path().join("link")).unwrap();
        let mut image = Image::default();
        image.add_folder("/tmp", 0o1777).unwrap();
        image.add_host(host.path(), "/tmp").unwrap();
        let expected = [
            "Directory 1777 tmp".to_owned(),
            "Symlink 777 tmp/link ../elsewhere".to_owned(),
            format!("Regular 751 tmp/{long} data"),
            format!("Link 751 tmp/twin tmp/{long}"),
        ];
        assert_eq!(listing(&image), expected);
    }

    #[test]
    fn a_file_goes_inside_a_folder_that_exists_or_ends_with_a_slash() {
        let host = tempfile::tempdir().unwrap();
        let file = host_file(host.path(), "file", 0o644);
        let mut image = Image::default();
        for guest in ["/new/", "/", "/new/renamed"] {
            image.add_host(&file, guest).unwrap();
        }
        let expected = [
            "Regular 644 file data",
            "Directory 755 new",
            "Regular 644 new/file data",
            "Regular 644 new/renamed data",
        ];
        assert_eq!(listing(&image), expected);
    }

    #[test]
    fn what_the_guest_could_not_unpack_is_refused() {
        let host = tempfile::tempdir().unwrap();
        let huge = host.path().join("huge");
        File::create(&huge).unwrap().set_len(MAX_FILE_SIZE + 1).unwrap();
        let mut image = Image::default();
        image.add_file("/bin/sh", "", 0o755).unwrap();
        let complaint = |result: Result<()>| result.unwrap_err().to_string();
        assert_eq!(complaint(image.add_file("/bin/sh/a/b", "", 0)), "/bin/sh is not a folder in the guest");
        assert_eq!(complaint(image.add_file("/bin", "", 0)), "/bin is a folder in the guest");
        assert!(complaint(image.add_file("n".repeat(256), "", 0)).contains("more than 255 bytes"));
        assert!(complaint(image.add_host(&huge, "/huge")).contains("too large"));
        assert!(complaint(image.add_host("/dev/null", "/null")).contains("is not a file"));
    }
}
