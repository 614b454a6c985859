//! The format of a typed object: a null page, the base, data, and at the top the FOT and the metadata.
//!
//! Any process that may write the object can change any of it at any time. So it is all read through atomics, and
//! only a checked copy is trusted.

use core::ptr::with_exposed_provenance;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

use licorice_abi::{OBJECT_SIZE, PAGE_SIZE, slot_address};

use super::fot::{self, Fot};
use super::{BaseType, Error, Result};

/// Where the base is, above the null page.
pub const BASE_OFFSET: u64 = PAGE_SIZE;
/// Where an object's data ends. The rest is kept for the FOT and the metadata.
pub const DATA_END: u64 = OBJECT_SIZE - (32 << 20);
pub(super) const METADATA_OFFSET: u64 = OBJECT_SIZE - size_of::<Metadata>() as u64;

const MAGIC: u64 = u64::from_le_bytes(*b"Licorice");
const FORMAT: u64 = 1;
const NAME_LENGTH: usize = 64;

#[repr(C)]
pub(super) struct Metadata {
    pub magic: AtomicU64,
    pub format: AtomicU64,
    type_id: AtomicU64,
    type_version: AtomicU64,
    pub base_size: AtomicU64,
    /// The highest FOT index in use.
    pub fot_length: AtomicU64,
    type_name: [AtomicU8; NAME_LENGTH],
    /// Written as zeros and not read.
    reserved: [AtomicU64; 18],
}

const _: () = assert!(size_of::<Metadata>() == 256);

impl Metadata {
    /// The metadata of the object in `slot`.
    ///
    /// # Safety
    ///
    /// The slot must map a readable object for `'a`.
    #[inline]
    pub unsafe fn of<'a>(slot: u32) -> &'a Self {
        // SAFETY: the caller's promise; atomics are valid for any bytes.
        unsafe { &*with_exposed_provenance((slot_address(slot) + METADATA_OFFSET) as usize) }
    }

    /// Makes an object of zeros a typed one. The magic comes last.
    pub fn format<T: BaseType>(&self) {
        self.format.store(FORMAT, Relaxed);
        self.type_id.store(T::ID, Relaxed);
        self.type_version.store(T::VERSION, Relaxed);
        self.base_size.store(size_of::<T>() as u64, Relaxed);
        self.type_name.iter().zip(T::NAME.bytes()).for_each(|(place, byte)| place.store(byte, Relaxed));
        self.magic.store(MAGIC, Release);
    }

    /// Checks the metadata, and copies what it says about the base.
    pub fn describe(&self) -> Result<Description> {
        if self.magic.load(Acquire) != MAGIC {
            return Err(Error::NotTyped);
        }
        match self.format.load(Relaxed) {
            FORMAT => {}
            other => return Err(Error::UnknownFormat(other)),
        }
        let base_size = self.base_size.load(Relaxed);
        if base_size > DATA_END - BASE_OFFSET || self.fot_length.load(Relaxed) > fot::CAPACITY.into() {
            return Err(Error::CorruptMetadata);
        }
        Ok(Description {
            type_id: self.type_id.load(Relaxed),
            type_version: self.type_version.load(Relaxed),
            base_size,
            type_name: self.type_name.each_ref().map(|byte| byte.load(Relaxed)),
        })
    }

    #[inline]
    pub fn fot(&self) -> Fot<'_> {
        Fot::below(self)
    }
}

/// What an object's metadata says about its base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Description {
    /// Its [`BaseType::ID`].
    pub type_id: u64,
    /// Its [`BaseType::VERSION`].
    pub type_version: u64,
    /// Its size in bytes.
    pub base_size: u64,
    type_name: [u8; NAME_LENGTH],
}

impl Description {
    /// Its [`BaseType::NAME`], up to the first byte that cannot be printed.
    pub fn type_name(&self) -> &str {
        let text = self.type_name.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        text.split(char::is_control).next().unwrap_or_default()
    }

    pub(super) fn check<T: BaseType>(&self) -> Result<()> {
        if self.type_id != T::ID {
            Err(Error::WrongType(self.type_id))
        } else if self.type_version != T::VERSION {
            Err(Error::WrongVersion(self.type_version))
        } else if self.base_size != size_of::<T>() as u64 {
            Err(Error::WrongSize(self.base_size))
        } else {
            Ok(())
        }
    }
}

/// Whether a `T` at `offset` is aligned and lies within an object's data.
#[inline]
pub(super) const fn fits<T>(offset: u64) -> bool {
    let last = const { DATA_END - BASE_OFFSET - size_of::<T>() as u64 };
    offset.wrapping_sub(BASE_OFFSET) <= last && offset.is_multiple_of(align_of::<T>() as u64)
}
