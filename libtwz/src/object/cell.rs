//! Cells: the values in an object that transactions change.

use core::cell::UnsafeCell;
use core::fmt;

use super::Invariant;
use crate::tx::Writers;
use crate::{Result, Tx};

/// A value in an object that anyone can read, and that only a transaction can change.
///
/// A read takes no lock, so it may see what another thread's transaction has not yet committed, and a value of more
/// than eight bytes may be half changed. To rule out both, read in [`Object::tx`](super::Object::tx) or
/// [`Object::read`](super::Object::read).
#[derive(Default)]
#[repr(transparent)]
pub struct Cell<T>(UnsafeCell<T>);

// SAFETY: it is written only in an object, under that object's lock. Other processes share that memory, so it is read
// as a device's would be: by volatile copies, of a type that is valid for any bytes.
unsafe impl<T: Invariant + Copy> Sync for Cell<T> {}

// SAFETY: it has the layout of `T`, and only `set` changes it.
unsafe impl<T: Invariant + Copy> Invariant for Cell<T> {
    const HAS_ATOMICS: bool = false;
}

impl<T: Invariant + Copy> Cell<T> {
    /// A cell for a value that is about to be put in an object.
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// A copy of the value.
    #[inline]
    pub fn get(&self) -> T {
        // SAFETY: the place is aligned and mapped, and any bytes are a `T`.
        unsafe { self.0.get().read_volatile() }
    }

    /// Changes the value, as part of `tx`.
    #[inline]
    pub fn set(&self, tx: &Tx, value: T) -> Result<()> {
        tx.open(self, Writers::Transactions)?;
        // SAFETY: the cell is in a writable object whose lock this thread holds, and lends out no reference.
        unsafe { self.0.get().write_volatile(value) };
        Ok(())
    }

    /// Sets the value to what `change` makes of it, and returns the new value.
    #[inline]
    pub fn update(&self, tx: &Tx, change: impl FnOnce(T) -> T) -> Result<T> {
        tx.claim(self)?;
        let value = change(self.get());
        self.set(tx, value).map(|()| value)
    }
}

impl<T: Invariant + Copy> From<T> for Cell<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: Invariant + Copy + fmt::Debug> fmt::Debug for Cell<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Cell").field(&self.get()).finish()
    }
}
