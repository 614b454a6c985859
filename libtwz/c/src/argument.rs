//! Arguments from C, and the checks that turn them into libtwz's types.
//!
//! Each type here has the layout of a C pointer, and no Rust code makes one. So holding one proves that C passed it,
//! under the contract in the crate's first comment.

use std::alloc::Layout;
use std::ffi::{CStr, c_char, c_uint, c_void};
use std::ops::Range;
use std::ptr::{from_ref, with_exposed_provenance};

use libtwz::abi::{OBJECT_SIZE, Protection};
use libtwz::object::{BASE_OFFSET, DATA_END, Description, Fingerprint};
use libtwz::tx::raw;
use libtwz::{Error, IPtr};

use crate::failure::{Failure, INVALID, NOT_IN_OBJECT, Result};

/// Stands for a value whose size only C knows.
pub type Opaque = [u8; 0];

pub fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Failure::new(INVALID, format_args!("the {name} is NULL")))
}

/// A string, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn bytes(&self, name: &str) -> Result<&[u8]> {
        // SAFETY: C passed it as a string.
        required((!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes()), name)
    }

    pub fn utf8(&self, name: &str) -> Result<&str> {
        str::from_utf8(self.bytes(name)?)
            .map_err(|_| Failure::new(INVALID, format_args!("the {name} is not UTF-8")))
    }
}

/// An address that should be in an object.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Place(*const c_void);

impl Place {
    pub fn address(self) -> usize {
        self.0.expose_provenance()
    }

    /// The place, if it is in the data of a mapped object.
    #[inline]
    pub fn checked(self) -> Result<&'static Opaque> {
        self.range(0)?;
        // SAFETY: the address is not null, and the type has no bytes.
        let place = unsafe { &*with_exposed_provenance::<Opaque>(self.address()) };
        Ok(raw::medium_of(place).map(|_| place)?)
    }

    /// The addresses of `size` bytes from here, if their offsets are those of data.
    #[inline]
    pub fn range(self, size: usize) -> Result<Range<usize>> {
        match fits(self.address(), size) {
            true => Ok(self.address()..self.address() + size),
            false => Err(Failure::new(NOT_IN_OBJECT, "the place is not within the data of a typed object")),
        }
    }

    /// The invariant pointer that is here.
    #[inline]
    pub fn pointer(self) -> Result<&'static IPtr<Opaque>> {
        let place = from_ref(self.checked()?).cast::<IPtr<Opaque>>();
        self.range(size_of::<IPtr<Opaque>>())?;
        if !place.is_aligned() {
            return Err(Failure::new(INVALID, "the invariant pointer is not aligned"));
        }
        // SAFETY: it is aligned, in an object that C keeps open, and any bytes are a pointer.
        Ok(unsafe { &*with_exposed_provenance(self.address()) })
    }
}

/// Whether `size` bytes at `address` have the offsets of an object's data.
#[inline]
pub fn fits(address: usize, size: usize) -> bool {
    let offset = address as u64 % OBJECT_SIZE;
    (BASE_OFFSET..=DATA_END).contains(&offset) && size as u64 <= DATA_END - offset
}

/// The first value for something new, or null for zeros.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Initial(*const u8);

impl Initial {
    /// # Safety
    ///
    /// `place` must be `size` new and writable bytes, where `size` is what C gave as the value's.
    pub unsafe fn copy_to(self, place: *mut u8, size: usize) {
        if !self.0.is_null() {
            // SAFETY: the caller's promise, and C's.
            unsafe { self.0.copy_to(place, size) };
        }
    }
}

/// `twz_type`.
#[repr(C)]
pub struct Type {
    name: Text,
    version: u64,
    size: u64,
    id: u64,
}

impl Type {
    pub fn describe(&self) -> Result<Description> {
        let name = self.name.utf8("type's name")?;
        let id = if self.id == 0 { Fingerprint::EMPTY.text(name).0 } else { self.id };
        Ok(Description::new(id, self.version, self.size, name))
    }
}

pub fn protection(bits: c_uint) -> Result<Protection> {
    let known = Protection::from_bits(bits).filter(|protection| Protection::READ_WRITE.contains(*protection));
    known.ok_or_else(|| Failure::new(INVALID, format_args!("{bits:#x} is not a protection")))
}

/// The layout of `count` values in a row.
pub fn layout(count: usize, size: usize, alignment: usize) -> Result<Layout> {
    if !alignment.is_power_of_two() {
        return Err(Failure::new(INVALID, format_args!("{alignment} is not an alignment")));
    }
    let layout = Layout::from_size_align(count.saturating_mul(size), alignment);
    Ok(layout.map_err(|_| Error::ObjectFull)?)
}
