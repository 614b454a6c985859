//! Invariant pointers: a 24-bit FOT index above a 40-bit offset.

use core::fmt;
use core::marker::{PhantomData, PhantomPinned};
use core::ptr::{from_ref, with_exposed_provenance};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use licorice_abi::{OBJECT_SIZE, Protection, slot_address};

use super::layout::fits;
use super::reached::Reached;
use super::{Error, Invariant, Result};

const OFFSET_BITS: u32 = 40;

/// A pointer, in an object, that leads to the same `T` in every process.
///
/// It has a meaning only through the FOT of the object that it is in. So it cannot be copied or moved out, and one
/// that is anywhere else is always null. Loads acquire and stores release, as on an atomic.
#[repr(transparent)]
pub struct IPtr<T> {
    bits: AtomicU64,
    target: PhantomData<(fn() -> T, PhantomPinned)>,
}

// SAFETY: it is one atomic word, and `load` checks its value.
unsafe impl<T> Invariant for IPtr<T> {}

impl<T> IPtr<T> {
    /// A pointer to nothing. Zeroed memory is one too.
    pub const fn null() -> Self {
        Self { bits: AtomicU64::new(0), target: PhantomData }
    }

    pub fn is_null(&self) -> bool {
        self.bits.load(Acquire) == 0
    }

    /// Makes the pointer null.
    pub fn clear(&self) -> Result<()> {
        self.writable_home().map(|_| self.bits.store(0, Release))
    }

    fn writable_home(&self) -> Result<Reached<'_>> {
        let home = Reached::containing(self)?;
        if home.mapped().protection.contains(Protection::WRITE) { Ok(home) } else { Err(Error::ReadOnly) }
    }
}

impl<T: Invariant> IPtr<T> {
    /// The target, or `None` if the pointer is null.
    ///
    /// The first load that reaches an object from a handle maps it, with as much of its FOT entry's protection as
    /// the caller may have. Later ones make no kernel call.
    #[inline]
    pub fn load(&self) -> Result<Option<&T>> {
        let bits = self.bits.load(Acquire);
        // Only a pointer with index 0 is small enough to pass.
        let address = if fits::<T>(bits) {
            from_ref(self).addr() as u64 & !(OBJECT_SIZE - 1) | bits
        } else if bits == 0 {
            return Ok(None);
        } else {
            let offset = bits & ((1 << OFFSET_BITS) - 1);
            if !fits::<T>(offset) {
                return Err(Error::BadOffset);
            }
            slot_address(Reached::containing(self)?.follow((bits >> OFFSET_BITS) as u32)?) | offset
        };
        // SAFETY: a pointer that is not null is in an object, so `self` borrows the handle that keeps both slots
        // mapped. The place is aligned and within the data, and any bytes are a `T`.
        Ok(Some(unsafe { &*with_exposed_provenance(address as usize) }))
    }

    /// Points at `target`, which must be in a typed object.
    ///
    /// If that is another object, the FOT gets an entry for it unless it has one. The entry requests the protection
    /// that `target` is mapped with. It does not keep the object alive: a tie does.
    pub fn store(&self, target: &T) -> Result<()> {
        let (home, other) = (self.writable_home()?, Reached::containing(target)?);
        let offset = from_ref(target).addr() as u64 % OBJECT_SIZE;
        if !fits::<T>(offset) {
            return Err(Error::BadOffset);
        }
        let index = if home.mapped().id == other.mapped().id { 0 } else { home.index_of(other)? };
        self.bits.store(u64::from(index) << OFFSET_BITS | offset, Release);
        Ok(())
    }
}

impl<T> Default for IPtr<T> {
    fn default() -> Self {
        Self::null()
    }
}

impl<T> fmt::Debug for IPtr<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.bits.load(Acquire);
        write!(formatter, "IPtr({}:{:#x})", bits >> OFFSET_BITS, bits & ((1 << OFFSET_BITS) - 1))
    }
}
