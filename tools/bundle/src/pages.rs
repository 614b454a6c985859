//! Reading and writing the pages of objects, with errors in place of faults.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use libtwz::abi::{
    CopyRange, CreateSpec, Hold, OBJECT_SIZE, ObjectFlags, ObjectId, PAGE_SIZE, Protection, RangeOperation,
    RangeSpec, Settings,
};
use libtwz::mapping::Mapping;
use libtwz::sys;

use crate::error::About;
use crate::format::Bytes;
use crate::{Error, Result};

/// How much is read at once. It fits in the smallest store.
const WINDOW: u64 = 8 * PAGE_SIZE;
pub const WRITING: Hold = Hold::keeping(Protection::READ_WRITE);

type Words = [AtomicU64; PAGE_SIZE as usize / 8];

/// A volatile object that ends with its mapping, or with the process.
pub fn scratch() -> Result<Mapping> {
    let settings = Settings { owner_rights: Protection::READ_WRITE, ..Settings::default() };
    let spec = CreateSpec { flags: ObjectFlags::DELETED, settings, hold: WRITING, ..CreateSpec::default() };
    Mapping::create(&spec, &[]).map_err(Error::System)
}

/// Reads objects through copies, so that a protected range cannot fault and a hole gets no frame.
pub struct Window(Mapping);

impl Window {
    pub fn new() -> Result<Self> {
        scratch().map(Self)
    }

    /// Passes on each page from `offset` on that holds anything but zeros, with its offset.
    pub fn read(
        &self,
        id: ObjectId,
        mut offset: u64,
        mut visit: impl FnMut(u64, &Bytes) -> Result<()>,
    ) -> Result<()> {
        let mut bytes: Bytes = [0; _];
        while offset < OBJECT_SIZE
            && let Some(start) = sys::object_seek(id, offset).about(id)?
        {
            let length = WINDOW.min(OBJECT_SIZE - start);
            let range = CopyRange { source: id, source_offset: start, target_offset: 0, length };
            // SAFETY: the window is read only through atomics.
            unsafe { sys::object_copy(self.0.id(), &[range]) }.about(id)?;
            for page in (0..length).step_by(PAGE_SIZE as usize) {
                for (place, word) in bytes.as_chunks_mut().0.iter_mut().zip(self.0.at::<Words>(page)) {
                    *place = word.load(Relaxed).to_le_bytes();
                }
                if bytes != [0; _] {
                    visit(start + page, &bytes)?;
                }
            }
            offset = start + length;
        }
        Ok(())
    }
}

pub fn write(object: &Mapping, offset: u64, bytes: &Bytes) -> Result<()> {
    let operation = RangeOperation::Allocate as u32;
    let spec = RangeSpec { operation, offset, length: PAGE_SIZE, ..RangeSpec::default() };
    // SAFETY: allocating changes neither contents nor protection.
    unsafe { sys::object_range(object.id(), &spec) }.about(object.id())?;
    for (word, bytes) in object.at::<Words>(offset).iter().zip(bytes.as_chunks().0) {
        word.store(u64::from_le_bytes(*bytes), Relaxed);
    }
    Ok(())
}
