//! Short ways to make images and objects.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{
    CreateSpec, InfoFlags, ObjectFlags, ObjectId, PAGE_SIZE, Protection, RangeOperation, RangeSpec,
};
use licorice_image::Image;
use tempfile::TempDir;

pub const PERSISTENT: ObjectFlags = ObjectFlags::PERSISTENT;

/// A path in a folder that lasts as long as it does.
pub struct ImageFile {
    path: PathBuf,
    _folder: TempDir,
}

impl AsRef<Path> for ImageFile {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

pub fn fresh(frames: u64) -> (Image, ImageFile) {
    let folder = tempfile::tempdir().unwrap();
    let file = ImageFile { path: folder.path().join("image"), _folder: folder };
    (Image::create(&file, frames * PAGE_SIZE).unwrap(), file)
}

pub fn create(flags: ObjectFlags) -> ObjectId {
    sys::object_create(&CreateSpec { flags, ..CreateSpec::default() }, &[]).unwrap()
}

pub fn map(id: ObjectId) -> Mapping {
    Mapping::new(id, Protection::READ_WRITE).unwrap()
}

pub fn get(object: &Mapping, offset: u64) -> u64 {
    object.at::<AtomicU64>(offset).load(Relaxed)
}

pub fn set(object: &Mapping, offset: u64, value: u64) {
    object.at::<AtomicU64>(offset).store(value, Relaxed);
}

pub fn read(id: ObjectId, offset: u64) -> u64 {
    get(&map(id), offset)
}

pub fn write(id: ObjectId, offset: u64, value: u64) {
    set(&map(id), offset, value);
}

pub fn change(id: ObjectId, operation: RangeOperation, first: u64, count: u64) -> sys::Result<()> {
    let (offset, length) = (first * PAGE_SIZE, count * PAGE_SIZE);
    let spec = RangeSpec { operation: operation as u32, offset, length, ..RangeSpec::default() };
    // SAFETY: the tests reach objects only through atomics and raw pointers.
    unsafe { sys::object_range(id, &spec) }
}

pub fn free_frames() -> u64 {
    sys::system_info(InfoFlags::empty()).unwrap().store_free_frames
}
