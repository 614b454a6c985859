//! Nodes: the objects that are files, directories, symbolic links, pipes, terminals and devices.
//!
//! A node is deleted from birth, so it lasts while a tie (a link) or a hold (an open file) keeps it. All that `stat`
//! reports is in the kernel's public record of it. `docs/files.md` gives the formats.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libtwz::lock::Lock;
use libtwz::mapping::{Mapping, Shared};
use libtwz::{sys, view};
use licorice_abi::{
    CreateSpec, Hold, MARK_COUNTS_OFFSET, OBJECT_SIZE, ObjectFlags, ObjectId, ObjectInfo, PAGE_SIZE,
    Protection, Settings, ViewEntry,
};
use linux_raw_sys::general::{S_IFDIR, S_IFIFO, S_IFMT, S_IFREG};

use crate::{Errno, Result};

/// Where a regular file's bytes start.
pub const DATA_OFFSET: u64 = PAGE_SIZE;
pub const MAX_FILE_SIZE: u64 = OBJECT_SIZE - DATA_OFFSET;
/// Where the part of a node that depends on its kind starts.
pub const BODY_OFFSET: u64 = 128;
/// "twix", and the version of every node format.
pub const FORMAT: u64 = u64::from_le_bytes(*b"twix\x01\0\0\0");
/// The longest target that a symbolic link repeats in its public words.
pub const SHORT_TARGET: usize = 24;
/// The hold of someone who changes a node.
pub const WRITING: Hold = Hold::keeping(Protection::READ_WRITE);

/// What a directory entry names. The numbers are those of `d_type`, except for `Native`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    Fifo = 1,
    Device = 2,
    Directory = 4,
    Regular = 8,
    Symlink = 10,
    /// An object that is not a node, named by `libtwz::name::link`.
    Native = 15,
}

impl Kind {
    pub fn from_number(number: u8) -> Option<Self> {
        [Self::Regular, Self::Directory, Self::Symlink, Self::Device, Self::Fifo, Self::Native]
            .into_iter()
            .find(|&kind| kind as u8 == number)
    }

    pub fn dirent_type(self) -> u8 {
        (if self == Self::Native { Self::Regular } else { self }) as u8
    }
}

/// The start of every node. Its first eight words are public. Times are signed nanoseconds since 1970.
#[repr(C)]
pub struct Header {
    pub size: AtomicU64,
    pub modified: AtomicU64,
    pub changed: AtomicU64,
    pub accessed: AtomicU64,
    pub format: AtomicU64,
    pub short_target: [AtomicU64; SHORT_TARGET / 8],
    /// In a pipe or a terminal, the kernel's counts of the two kinds of end.
    pub marks: [AtomicU64; 2],
    /// Held by whoever changes the node's contents.
    pub lock: Lock,
    /// Room for the ID of the next object of a large file. Zero in this version.
    next: [AtomicU64; 2],
    /// In the root: held while a directory changes its parent, so that two moves cannot make a cycle.
    pub moves_lock: Lock,
}

// SAFETY: every field is made of atomic words.
unsafe impl Shared for Header {}

const _: () = assert!(core::mem::offset_of!(Header, marks) as u64 == MARK_COUNTS_OFFSET);
const _: () = assert!(size_of::<Header>() as u64 <= BODY_OFFSET);

impl Header {
    #[inline]
    pub fn of(node: &Mapping) -> &Self {
        node.at(0)
    }

    /// Makes zeroed memory the header of a node that was created at `now`.
    pub fn start(&self, now: u64) {
        self.accessed.store(now, Relaxed);
        self.touch(now);
        self.format.store(FORMAT, Release);
    }

    /// Records a change to the contents.
    #[inline]
    pub fn touch(&self, now: u64) {
        self.modified.store(now, Relaxed);
        self.changed.store(now, Relaxed);
    }

    /// A regular file's size, whatever has been scribbled on it.
    #[inline]
    pub fn file_size(&self) -> u64 {
        self.size.load(Acquire).min(MAX_FILE_SIZE)
    }
}

/// What only a node's owner may change. It is kept in the kernel's record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    /// `st_mode`, with the file type.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// `st_rdev`.
    pub device: u64,
}

impl Attributes {
    pub fn owned_by_root(mode: u32) -> Self {
        Self { mode, ..Self::default() }
    }

    pub fn kind(&self) -> Kind {
        Kind::from_number(((self.mode & S_IFMT) >> 12) as u8).unwrap_or(Kind::Native)
    }

    /// The kernel's form, in which the mode's bits are also the object's rights.
    pub fn settings(&self) -> Settings {
        let rights = |bits: u32| {
            let mut rights = Protection::empty();
            rights.set(Protection::READ, bits & 4 != 0);
            // Taking bytes out of a pipe changes it.
            rights.set(Protection::WRITE, bits & 2 != 0 || (self.mode & S_IFMT == S_IFIFO && bits & 4 != 0));
            rights.set(Protection::EXECUTE, bits & 1 != 0 && self.mode & S_IFMT != S_IFDIR);
            rights
        };
        Settings {
            owner_rights: rights(self.mode >> 6),
            default_rights: rights(self.mode),
            attributes: [self.mode.into(), u64::from(self.uid) | u64::from(self.gid) << 32, self.device, 0],
        }
    }

    /// How to create a node with these attributes.
    pub fn spec(&self, hold: Hold) -> CreateSpec {
        let mut flags = ObjectFlags::DELETED | ObjectFlags::PUBLIC_WORDS;
        flags.set(ObjectFlags::COUNT_MARKS, matches!(self.kind(), Kind::Fifo | Kind::Device));
        CreateSpec { flags, settings: self.settings(), hold, ..CreateSpec::default() }
    }
}

/// What anyone who knows an object's ID may learn about it as a file.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub kind: Kind,
    pub attributes: Attributes,
    pub links: u64,
    pub size: u64,
    pub pages: u64,
    pub modified: i64,
    pub changed: i64,
    pub accessed: i64,
    pub short_target: [u64; SHORT_TARGET / 8],
}

impl Status {
    pub fn of(id: ObjectId) -> Result<Self> {
        Ok(Self::from_record(&sys::object_stat(id)?))
    }

    fn from_record(info: &ObjectInfo) -> Self {
        let [mode, owner, device, _] = info.settings.attributes;
        let mut attributes =
            Attributes { mode: mode as u32, uid: owner as u32, gid: (owner >> 32) as u32, device };
        let kind =
            if info.flags.contains(ObjectFlags::PUBLIC_WORDS) { attributes.kind() } else { Kind::Native };
        let mut public = info.public;
        if kind == Kind::Native {
            let bits = |rights: Protection| (rights.bits() & 1) << 2 | rights.bits() & 2;
            let (owner, others) = (bits(info.settings.owner_rights), bits(info.settings.default_rights));
            attributes = Attributes::owned_by_root(S_IFREG | owner << 6 | others << 3 | others);
            public = Default::default();
        }
        let [size, modified, changed, accessed, _, short_target @ ..] = public;
        // The root directory has no tie. It is the one node that is not deleted.
        let is_root = kind == Kind::Directory && !info.flags.contains(ObjectFlags::DELETED);
        Self {
            kind,
            attributes,
            links: info.ties + u64::from(is_root),
            size: size.min(MAX_FILE_SIZE),
            pages: info.resident_pages,
            modified: modified.cast_signed(),
            changed: changed.cast_signed(),
            accessed: accessed.cast_signed(),
            short_target,
        }
    }
}

/// Creates a node with no name, all zeros, and maps it under `hold`.
pub fn create_blank(attributes: &Attributes, hold: Hold) -> Result<Mapping> {
    let id = sys::object_create(&attributes.spec(hold), &[]).map_err(no_space)?;
    map_entry(view::held_entry(id, hold))
}

/// Creates a node with no name and an empty body.
pub fn create(attributes: &Attributes, hold: Hold, now: u64) -> Result<Mapping> {
    let node = create_blank(attributes, hold)?;
    Header::of(&node).start(now);
    Ok(node)
}

/// Takes a hold on a node and maps it.
pub fn open(id: ObjectId, hold: Hold) -> Result<Mapping> {
    sys::view_hold(ObjectId::NONE, id, hold)?;
    map_entry(view::held_entry(id, hold))
}

/// Maps `entry` in a slot that lasts across `exec`.
pub fn map_entry(entry: ViewEntry) -> Result<Mapping> {
    Mapping::of_entry(ViewEntry { flags: entry.flags | view::RUNTIME, ..entry }).map_err(|_| Errno::NFILE)
}

/// Files live in memory, so running out of it is running out of space.
pub fn no_space(error: licorice_abi::Error) -> Errno {
    match error.into() {
        Errno::NOMEM => Errno::NOSPC,
        other => other,
    }
}

/// A hold with no rights and no slot: the object stays, so that its ID goes on meaning something.
#[derive(Debug)]
pub struct Kept(ObjectId);

impl Kept {
    const HOLD: Hold = Hold::keeping(Protection::empty());

    pub fn new(id: ObjectId) -> Result<Self> {
        sys::view_hold(ObjectId::NONE, id, Self::HOLD)?;
        Ok(Self(id))
    }

    pub fn id(&self) -> ObjectId {
        self.0
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // This fails only if the program has released the hold by hand, which leaves nothing to do.
        let _ = sys::view_release(ObjectId::NONE, self.0, Self::HOLD);
    }
}
