//! The part of a node that is in the kernel's record.

use libtwz::sys;
use licorice_abi::{CreateSpec, Hold, ObjectFlags, ObjectId, ObjectInfo, Protection, Settings};
use linux_raw_sys::general::{S_IFDIR, S_IFIFO, S_IFMT, S_IFREG};

use super::{Kind, MAX_FILE_SIZE, SHORT_TARGET};
use crate::Result;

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
    pub is_persistent: bool,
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
        // Only the roots of the tree and of the store are not deleted, and they need no tie.
        let is_root = kind == Kind::Directory && !info.flags.contains(ObjectFlags::DELETED);
        Self {
            kind,
            attributes,
            is_persistent: info.flags.contains(ObjectFlags::PERSISTENT),
            links: if is_root { 1 } else { info.ties },
            size: size.min(MAX_FILE_SIZE),
            pages: info.resident_pages,
            modified: modified.cast_signed(),
            changed: changed.cast_signed(),
            accessed: accessed.cast_signed(),
            short_target,
        }
    }
}
