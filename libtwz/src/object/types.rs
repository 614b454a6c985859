//! Which types may live in objects.

use core::sync::atomic::{
    AtomicI8, AtomicI16, AtomicI32, AtomicI64, AtomicU8, AtomicU16, AtomicU32, AtomicU64,
};

use crate::event::Event;
use crate::lock::Lock;
use crate::stream::Stream;

/// A type whose bytes mean the same in every process, so that it may live in an object.
///
/// Its destructor never runs there.
///
/// # Safety
///
/// The type must have a fixed layout, such as `#[repr(C)]`, must be valid for any bytes, and must hold no address.
/// A `#[repr(C)]` structure whose fields are all `Invariant` is; references, `Box`, `bool` and enums are not.
pub unsafe trait Invariant: Sync {}

/// A type that can be the base of an object. Opening an object checks `ID`, `VERSION` and the size.
pub trait BaseType: Invariant {
    /// A number that no other type has. Pick it at random.
    const ID: u64;
    /// Change it with the layout or the meaning of the base, or of anything that the base points to.
    const VERSION: u64;
    /// What tools call the type. The first 64 bytes are kept.
    const NAME: &'static str;
}

macro_rules! invariant {
    ($($type:ty),*) => {$(
        // SAFETY: it is one number, and any bytes are a number.
        unsafe impl Invariant for $type {}
    )*};
}

invariant!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, f32, f64);
invariant!(AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicI8, AtomicI16, AtomicI32, AtomicI64);
invariant!(Event, Lock, licorice_abi::ObjectId);

// SAFETY: an array is its elements.
unsafe impl<T: Invariant, const N: usize> Invariant for [T; N] {}
// SAFETY: it is `repr(C)`, and holds only numbers and bytes.
unsafe impl<const N: usize> Invariant for Stream<N> {}
