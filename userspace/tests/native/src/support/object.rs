//! Raw objects that a test reads and writes only by copying, so that any kernel call on them is safe.

use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::{
    CopyRange, CreateSpec, Error, Hold, Kind, OBJECT_SIZE, ObjectFlags, ObjectId, ObjectInfo, Protection,
    RangeOperation, RangeSpec, Settings,
};
use libtwz::mapping::Mapping;
use libtwz::sys::{self, Result};
use libtwz::view::View;

use super::PAGE;

/// An object that lasts until it is deleted, and that only its owner may use.
pub fn lasting_spec() -> CreateSpec {
    CreateSpec {
        settings: Settings { owner_rights: Protection::all(), ..Settings::default() },
        ..CreateSpec::default()
    }
}

/// An object that lasts while the caller's view holds it.
pub fn held_spec() -> CreateSpec {
    CreateSpec { flags: ObjectFlags::DELETED, hold: Hold::keeping(Protection::READ_WRITE), ..lasting_spec() }
}

/// Creates an object that only a tie to `anchor` keeps.
pub fn tied_to(anchor: ObjectId) -> ObjectId {
    sys::object_create(&CreateSpec { flags: ObjectFlags::DELETED, anchor, ..lasting_spec() }, &[]).unwrap()
}

pub fn exists(id: ObjectId) -> bool {
    sys::object_stat(id).inspect_err(|error| assert_eq!(*error, Error::NoSuchObject)).is_ok()
}

/// A security context with no grants. It is deleted when this is dropped.
pub struct Context(pub ObjectId);

impl Context {
    pub fn new() -> Self {
        Self(sys::object_create(&CreateSpec { kind: Kind::Context as u32, ..lasting_spec() }, &[]).unwrap())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        sys::object_delete(self.0, ObjectFlags::empty()).unwrap();
    }
}

/// A mapped object, which ends when this is dropped unless the test has made something else keep it.
pub struct Raw {
    pub mapping: Mapping,
    pub id: ObjectId,
    delete: bool,
}

impl Raw {
    /// An object mapped under a hold.
    pub fn new() -> Self {
        Self::create(&held_spec(), &[])
    }

    /// An object mapped with no hold, so that each access depends on the active context.
    pub fn plain() -> Self {
        Self::adopt(sys::object_create(&lasting_spec(), &[]).unwrap())
    }

    /// Maps an object with no hold, and takes on deleting it.
    pub fn adopt(id: ObjectId) -> Self {
        Self { mapping: Mapping::new(id, Protection::READ_WRITE).unwrap(), id, delete: true }
    }

    pub fn create(spec: &CreateSpec, sources: &[CopyRange]) -> Self {
        let mapping = Mapping::create(spec, sources).unwrap();
        Self { id: mapping.id(), mapping, delete: false }
    }

    /// An object in which each of the first `pages` pages starts with its own number plus one.
    pub fn numbered(pages: u64) -> Self {
        let object = Self::new();
        (0..pages).for_each(|page| object.set(page * PAGE, page + 1));
        object
    }

    /// The first word of each of the first `N` pages.
    pub fn pages<const N: usize>(&self) -> [u64; N] {
        std::array::from_fn(|page| self.get(page as u64 * PAGE))
    }

    pub fn address(&self, offset: u64) -> u64 {
        self.mapping.address() + offset
    }

    pub fn word(&self, offset: u64) -> &AtomicU64 {
        self.mapping.at(offset)
    }

    pub fn get(&self, offset: u64) -> u64 {
        self.word(offset).load(SeqCst)
    }

    pub fn set(&self, offset: u64, value: u64) {
        self.word(offset).store(value, SeqCst);
    }

    pub fn read(&self, offset: u64, length: usize) -> Vec<u8> {
        assert!(offset + length as u64 <= OBJECT_SIZE);
        let mut bytes = vec![0; length];
        // SAFETY: the range is inside the mapping.
        unsafe { self.mapping.pointer(offset).copy_to(bytes.as_mut_ptr(), length) };
        bytes
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        assert!(offset + bytes.len() as u64 <= OBJECT_SIZE);
        // SAFETY: the range is inside the mapping, and only atomics refer to it.
        unsafe { self.mapping.pointer(offset).copy_from(bytes.as_ptr(), bytes.len()) };
    }

    pub fn stat(&self) -> ObjectInfo {
        sys::object_stat(self.id).unwrap()
    }

    /// An item of a copy-from list, with this object as the source.
    pub fn range(&self, source_offset: u64, target_offset: u64, length: u64) -> CopyRange {
        CopyRange { source: self.id, source_offset, target_offset, length }
    }

    pub fn copy_from(&self, sources: &[CopyRange]) -> Result<()> {
        // SAFETY: only atomics refer to the object's bytes.
        unsafe { sys::object_copy(self.id, sources) }
    }

    pub fn apply(&self, spec: &RangeSpec) -> Result<()> {
        // SAFETY: as above.
        unsafe { sys::object_range(self.id, spec) }
    }

    pub fn protect(&self, pages: std::ops::Range<u64>, protection: Protection) -> Result<()> {
        self.apply(&RangeSpec { protection, ..range_spec(RangeOperation::Protect, pages) })
    }

    pub fn discard(&self, pages: std::ops::Range<u64>) -> Result<()> {
        self.apply(&range_spec(RangeOperation::Discard, pages))
    }

    /// Makes `pages` show the pages of `target` from `first` on, readable and writable.
    pub fn alias(
        &self,
        how: RangeOperation,
        pages: std::ops::Range<u64>,
        target: &Raw,
        first: u64,
    ) -> Result<()> {
        self.apply(&RangeSpec { target: target.id, target_offset: first * PAGE, ..range_spec(how, pages) })
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        if self.delete {
            // The test may have deleted it already.
            let _ = sys::object_delete(self.id, ObjectFlags::empty());
        }
    }
}

pub fn range_spec(operation: RangeOperation, pages: std::ops::Range<u64>) -> RangeSpec {
    RangeSpec {
        operation: operation as u32,
        protection: Protection::READ_WRITE,
        offset: pages.start * PAGE,
        length: (pages.end - pages.start) * PAGE,
        ..RangeSpec::default()
    }
}

/// The object behind a socket.
pub fn object_of(socket: &impl AsRawFd) -> Mapping {
    let mut status = std::mem::MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: the call fills the structure, for which zeros are valid too.
    let inode =
        unsafe { (libc::fstat(socket.as_raw_fd(), status.as_mut_ptr()), status.assume_init().st_ino).1 };
    let (_, entry) = View::own().entries().find(|(_, entry)| entry.id.low == inode).unwrap();
    Mapping::new(entry.id, Protection::READ_WRITE).unwrap()
}
