//! Builds the file tree from the initrd, and makes `/dev`.
//!
//! Missing parents are made, and a later entry replaces an earlier one. A regular file is never mapped: the kernel
//! copies its header and its bytes into it as it is created.

use core::fmt;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use libtwz::lock::Token;
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{CopyRange, CreateSpec, Hold, ObjectId};
use licorice_archive::{Content, Damage};
use linux_raw_sys::general::{S_IFDIR, S_IFREG};
use twix_shared::device::DEVICES;
use twix_shared::directory::{Author, Directory};
use twix_shared::entries::Entry;
use twix_shared::node::{self, Attributes, DATA_OFFSET, Header, Kind, MAX_FILE_SIZE};
use twix_shared::tree::{Last, Place, Tree};
use twix_shared::{Errno, Result, symlink};

const TWIX: &[u8] = b"boot/twix";
const INIT: &[u8] = b"boot/init";
const DIRECTORY_MODE: u32 = S_IFDIR | 0o755;

pub struct Unpacked {
    pub root: ObjectId,
    /// Where twix's executable is in the initrd.
    pub twix: Range<u64>,
}

pub enum Failure<'a> {
    Damaged(Damage),
    Path(&'a [u8], Errno),
}

impl fmt::Display for Failure<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged(damage) => damage.fmt(formatter),
            Self::Path(path, error) => write!(formatter, "cannot unpack /{}: {error}", path.escape_ascii()),
        }
    }
}

/// Unpacks the first `length` bytes of `initrd`. `now` is in nanoseconds since 1970.
pub fn unpack(
    initrd: &Mapping,
    length: u64,
    now: u64,
    log_inbox: ObjectId,
    token: Token,
) -> core::result::Result<Unpacked, Failure<'_>> {
    // SAFETY: the kernel filled this many bytes of the object, and nothing writes to it.
    let archive = unsafe { core::slice::from_raw_parts(initrd.pointer(0), length as usize) };
    let builder =
        Builder::new(initrd.id(), Author { token, now }).map_err(|error| Failure::Path(b"", error))?;
    let mut twix = None;
    for entry in licorice_archive::entries(archive) {
        let entry = entry.map_err(Failure::Damaged)?;
        match (entry.prefix, entry.path, entry.content) {
            (b"", TWIX, Content::File { offset, bytes }) => {
                twix = Some(offset as u64..(offset + bytes.len()) as u64)
            }
            (b"", INIT, _) => {}
            _ => builder.add(&entry).map_err(|error| Failure::Path(entry.path, error))?,
        }
    }
    builder.add_devices(log_inbox).map_err(|error| Failure::Path(b"dev", error))?;
    Ok(Unpacked { root: builder.tree.root(), twix: twix.ok_or(Failure::Path(TWIX, Errno::NOENT))? })
}

struct Builder {
    tree: Tree,
    initrd: ObjectId,
    /// Holds the header of the next node, and keeps new nodes alive until they have names.
    template: Mapping,
    author: Author,
}

impl Builder {
    fn new(initrd: ObjectId, author: Author) -> Result<Self> {
        let root = Directory::create_root(&Attributes::owned_by_root(DIRECTORY_MODE), author.now)?;
        let template = node::create_blank(&Attributes::owned_by_root(S_IFREG | 0o600), node::WRITING)?;
        Ok(Self { tree: Tree::new(root), initrd, template, author })
    }

    fn add(&self, entry: &licorice_archive::Entry) -> Result<()> {
        let start = self.make_directories(self.tree.root(), entry.prefix)?;
        let modified = entry.modified.saturating_mul(1_000_000_000).min(i64::MAX as u64);
        match entry.content {
            Content::Directory => {
                let id = self.make_directories(start, entry.path)?;
                Ok(sys::object_update(id, &Attributes::owned_by_root(S_IFDIR | entry.mode).settings())?)
            }
            Content::File { offset, bytes } => {
                let attributes = Attributes::owned_by_root(S_IFREG | entry.mode);
                let file = self.create(&attributes, modified, offset as u64, bytes.len() as u64)?;
                self.name(start, entry.path, file)
            }
            Content::HardLink(target) => {
                match self.tree.locate(self.tree.root(), target, Last::Keep)?.existing()? {
                    Entry { kind: Kind::Directory, .. } => Err(Errno::PERM),
                    target => self.name(start, entry.path, target),
                }
            }
            Content::SymbolicLink(target) => {
                let link = symlink::create(target, 0, 0, modified)?;
                self.name(start, entry.path, Entry { id: link.id(), kind: Kind::Symlink })
            }
        }
    }

    fn add_devices(&self, log_inbox: ObjectId) -> Result<()> {
        let directory = self.make_directories(self.tree.root(), b"dev")?;
        for device in &DEVICES {
            let node = self.create(&device.attributes, self.author.now, 0, 0)?;
            self.name(directory, device.name.as_bytes(), node)?;
        }
        self.make_directories(directory, b"fd")?;
        for (name, target) in [("stdin", b"fd/0"), ("stdout", b"fd/1"), ("stderr", b"fd/2")] {
            let link = symlink::create(target, 0, 0, self.author.now)?;
            self.name(directory, name.as_bytes(), Entry { id: link.id(), kind: Kind::Symlink })?;
        }
        self.name(directory, b"log", Entry { id: log_inbox, kind: Kind::Native })
    }

    /// Creates a node whose contents are the `size` bytes at `offset` in the initrd.
    fn create(&self, attributes: &Attributes, modified: u64, offset: u64, size: u64) -> Result<Entry> {
        if size > MAX_FILE_SIZE {
            return Err(Errno::FBIG);
        }
        let header = Header::of(&self.template);
        header.start(modified);
        header.size.store(size, Relaxed);
        let sources = [
            CopyRange {
                source: self.template.id(),
                length: size_of::<Header>() as u64,
                ..CopyRange::default()
            },
            CopyRange {
                source: self.initrd,
                source_offset: offset,
                target_offset: DATA_OFFSET,
                length: size,
            },
        ];
        let spec = CreateSpec { anchor: self.template.id(), ..attributes.spec(Hold::empty()) };
        let id = sys::object_create(&spec, &sources[..if size == 0 { 1 } else { 2 }])?;
        Ok(Entry { id, kind: attributes.kind() })
    }

    /// Makes `path` name `entry`, in place of anything but a directory.
    fn name(&self, start: ObjectId, path: &[u8], entry: Entry) -> Result<()> {
        let (parents, name) =
            path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1));
        let Place { directory, name, entry: old, .. } =
            self.tree.locate(self.make_directories(start, parents)?, name, Last::Keep)?;
        if old.is_some_and(|old| old.kind == Kind::Directory) {
            return Err(Errno::ISDIR);
        }
        self.tree.directory(directory)?.lock(self.author).put(&name, entry)
    }

    /// Returns the directory at `path`, after making whichever of its components are missing.
    fn make_directories(&self, start: ObjectId, path: &[u8]) -> Result<ObjectId> {
        path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).try_fold(start, |parent, name| {
            let place = self.tree.locate(parent, name, Last::Follow)?;
            match place.entry {
                Some(Entry { id, kind: Kind::Directory }) => Ok(id),
                Some(_) => Err(Errno::NOTDIR),
                None => {
                    self.tree.make_directory(&place, &Attributes::owned_by_root(DIRECTORY_MODE), self.author)
                }
            }
        })
    }
}
