//! An object in a slot of the program's own view.

use licorice_abi::{
    CopyRange, CreateSpec, Error, Hold, OBJECT_SIZE, ObjectId, Protection, ViewEntry, slot_address,
};

use crate::sys::{self, Result};
use crate::view::{self, View};

/// A type that may be referenced in an object that others write: it is valid for any bytes, and changes only
/// through atomics or raw pointers.
///
/// # Safety
///
/// Both must be true of every field.
pub unsafe trait Shared: Sync {}

// SAFETY: atomics are valid for any bytes.
unsafe impl Shared for core::sync::atomic::AtomicU8 {}
// SAFETY: as above.
unsafe impl Shared for core::sync::atomic::AtomicU32 {}
// SAFETY: as above.
unsafe impl Shared for core::sync::atomic::AtomicU64 {}
// SAFETY: an array is its elements.
unsafe impl<T: Shared, const N: usize> Shared for [T; N] {}

/// Owns one slot, and the hold that goes with it if there is one. Dropping it frees both.
#[derive(Debug)]
pub struct Mapping {
    slot: u32,
    id: ObjectId,
    protection: Protection,
}

impl Mapping {
    /// Maps `id` with no kernel call. Whether it exists, and what the context may do, is found out at each access.
    pub fn new(id: ObjectId, protection: Protection) -> Result<Self> {
        Self::of_entry(view::entry(id, protection))
    }

    /// Takes a hold on `id` and maps it. The object and the hold's rights last as long as the mapping.
    pub fn held(id: ObjectId, hold: Hold) -> Result<Self> {
        sys::view_hold(ObjectId::NONE, id, hold)?;
        Self::of_entry(view::held_entry(id, hold))
    }

    /// Creates an object and maps it under the spec's hold, which must not be empty.
    pub fn create(spec: &CreateSpec, sources: &[CopyRange]) -> Result<Self> {
        if spec.hold.is_empty() {
            return Err(Error::InvalidArgument);
        }
        Self::of_entry(view::held_entry(sys::object_create(spec, sources)?, spec.hold))
    }

    /// Maps `entry`, taking over its hold whether or not a slot is free.
    pub fn of_entry(entry: ViewEntry) -> Result<Self> {
        match View::own().map(entry) {
            Ok(slot) => Ok(Self { slot, id: entry.id, protection: entry.flags.protection() }),
            Err(error) if entry.hold.is_empty() => Err(error),
            Err(error) => sys::view_release(ObjectId::NONE, entry.id, entry.hold).and(Err(error)),
        }
    }

    pub fn id(&self) -> ObjectId {
        self.id
    }

    pub fn slot(&self) -> u32 {
        self.slot
    }

    /// The protection that the mapping requests.
    pub fn protection(&self) -> Protection {
        self.protection
    }

    /// Where the object's first byte is.
    pub fn address(&self) -> u64 {
        slot_address(self.slot)
    }

    /// A pointer to the byte at `offset`, which wraps at the object's size.
    #[inline]
    pub fn pointer(&self, offset: u64) -> *mut u8 {
        core::ptr::with_exposed_provenance_mut((self.address() + offset % OBJECT_SIZE) as usize)
    }

    /// The `T` at `offset`.
    ///
    /// # Panics
    ///
    /// If it would be misaligned or reach past the object.
    #[inline]
    pub fn at<T: Shared>(&self, offset: u64) -> &T {
        assert!(
            offset.is_multiple_of(align_of::<T>() as u64) && offset <= OBJECT_SIZE - size_of::<T>() as u64
        );
        // SAFETY: the place is aligned and inside the slot, which lasts as long as `self`; `T: Shared`.
        unsafe { &*self.pointer(offset).cast() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: references from `at` borrow `self`, so none is left. The only failure is that the program has
        // unmapped the slot by hand, which leaves nothing to do.
        let _ = unsafe { View::own().unmap(self.slot) };
    }
}
