//! Which types may live in objects.

use core::sync::atomic::{
    AtomicI8, AtomicI16, AtomicI32, AtomicI64, AtomicU8, AtomicU16, AtomicU32, AtomicU64,
};

use crate::event::Event;
use crate::lock::Lock;
use crate::stream::Stream;
use crate::{Result, Tx};

/// A type whose bytes mean the same in every process, so that it may live in an object.
///
/// Its destructor never runs there. Derive it, which checks all that the section on safety asks:
///
/// ```
/// # use libtwz::{IPtr, Invariant};
/// #[derive(Invariant)]
/// #[repr(C)]
/// struct Link<T>(T, IPtr<Self>);
/// ```
///
/// These are refused, since they hold addresses or are not valid for any bytes:
///
/// ```compile_fail
/// # use libtwz::{IPtr, Invariant};
/// #[derive(Invariant)]
/// #[repr(C)]
/// struct Link<T: 'static>(T, &'static u64);
/// ```
///
/// ```compile_fail
/// # use libtwz::{IPtr, Invariant};
/// #[derive(Invariant)]
/// #[repr(C)]
/// struct Link<T>(T, Box<u64>);
/// ```
///
/// ```compile_fail
/// # use libtwz::{IPtr, Invariant};
/// #[derive(Invariant)]
/// #[repr(C)]
/// struct Link<T>(T, [String; 2]);
/// ```
///
/// ```compile_fail
/// # use libtwz::{IPtr, Invariant};
/// #[derive(Invariant)]
/// #[repr(C)]
/// struct Link<T>(T, usize);
/// ```
///
/// ```compile_fail
/// # use libtwz::{IPtr, Invariant};
/// #[derive(Invariant)]
/// #[repr(C)]
/// struct Link<T>(T, bool);
/// ```
///
/// # Safety
///
/// The type must have a fixed layout, such as `#[repr(C)]`, must be valid for any bytes, and must hold no address.
/// A `#[repr(C)]` structure whose fields are all `Invariant` is; references, `Box`, `bool` and enums are not.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot live in an object",
    note = "use fixed-width numbers, `IPtr` in place of references and boxes, and structs that derive `Invariant`"
)]
pub unsafe trait Invariant: Sync {
    /// Whether any of its bytes may change outside a transaction. If none may, a commit can take one barrier less.
    const HAS_ATOMICS: bool = true;
    /// Whether [`Self::release`] has anything to do.
    const OWNS: bool = false;

    /// Frees what the value owns. [`Tx::free`] calls it, where other Rust values have their destructors called.
    ///
    /// Derived, it calls the function that `#[twz(release = ...)]` names, if any, and then releases each field.
    fn release(&self, _tx: &Tx) -> Result<()> {
        Ok(())
    }
}

/// A type that can be the base of an object. Opening an object checks `ID`, `VERSION` and the size.
///
/// Derived, the name is the type's own, the ID follows from the name, and the version from the fields' names, offsets
/// and sizes. `#[twz(name = "...", id = ..., version = ...)]` sets any of them.
pub trait BaseType: Invariant {
    /// A number that no other type has. Pick it at random.
    const ID: u64;
    /// Change it with the layout or the meaning of the base, or of anything that the base points to.
    const VERSION: u64;
    /// What tools call the type. The first 64 bytes are kept.
    const NAME: &'static str;
}

/// The hash behind derived IDs and versions: 64-bit FNV-1a. Objects record its results, so it never changes.
#[doc(hidden)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    pub const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    const fn bytes(mut self, mut bytes: &[u8]) -> Self {
        while let [first, rest @ ..] = bytes {
            self.0 = (self.0 ^ *first as u64).wrapping_mul(0x100_0000_01b3);
            bytes = rest;
        }
        self
    }

    pub const fn number(self, number: usize) -> Self {
        self.bytes(&(number as u64).to_le_bytes())
    }

    pub const fn text(self, text: &str) -> Self {
        self.number(text.len()).bytes(text.as_bytes())
    }
}

macro_rules! invariant {
    (has_atomics: $has_atomics:literal, $($type:ty),*) => {$(
        // SAFETY: it is one number, and any bytes are a number.
        unsafe impl Invariant for $type {
            const HAS_ATOMICS: bool = $has_atomics;
        }
    )*};
}

invariant!(has_atomics: false, u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, f32, f64);
invariant!(has_atomics: false, licorice_abi::ObjectId);
invariant!(has_atomics: true, AtomicU8, AtomicU16, AtomicU32, AtomicU64, Event, Lock);
invariant!(has_atomics: true, AtomicI8, AtomicI16, AtomicI32, AtomicI64);

// SAFETY: it has no bytes.
unsafe impl Invariant for () {
    const HAS_ATOMICS: bool = false;
}

// SAFETY: it has no bytes.
unsafe impl<T: ?Sized + Sync> Invariant for core::marker::PhantomData<T> {
    const HAS_ATOMICS: bool = false;
}

// SAFETY: an array is its elements.
unsafe impl<T: Invariant, const N: usize> Invariant for [T; N] {
    const HAS_ATOMICS: bool = T::HAS_ATOMICS;
    const OWNS: bool = T::OWNS;

    fn release(&self, tx: &Tx) -> Result<()> {
        if T::OWNS { self.iter().try_for_each(|element| element.release(tx)) } else { Ok(()) }
    }
}

// SAFETY: it is `repr(C)`, and holds only numbers and bytes.
unsafe impl<const N: usize> Invariant for Stream<N> {}
