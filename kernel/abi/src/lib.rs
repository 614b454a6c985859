//! What the kernel shares with userspace: call numbers, errors, and the layout of every structure that crosses
//! between them. `docs/kernel-calls.md` describes each call.
//!
//! Every structure is plain bytes with no padding, so the kernel copies it once and checks the copy.

#![no_std]
#![forbid(unsafe_code)]

/// Declares a set of flags that can be read from untrusted bytes.
macro_rules! flags {
    ($(#[$meta:meta])* $name:ident { $($body:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(transparent)]
        pub struct $name(u32);

        bitflags::bitflags! { impl $name: u32 { $($body)* } }
    };
}

/// Declares an enum whose numbers cross the kernel boundary.
macro_rules! numbered {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $number:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        #[non_exhaustive]
        pub enum $name { $($(#[$doc])* $variant = $number,)* }

        impl $name {
            /// The variant with this number, if there is one.
            #[inline]
            pub const fn from_number(number: u64) -> Option<Self> {
                match number {
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

/// Declares structures with a C layout that are valid for any bytes.
macro_rules! records {
    ($($(#[$meta:meta])* pub struct $name:ident { $($body:tt)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        pub struct $name { $($body)* }
    )*};
}

mod call;
mod context;
mod device;
mod id;
mod object;
pub mod pager;
mod system;
mod thread;
mod tier;
mod view;

pub use call::*;
pub use context::*;
pub use device::*;
pub use id::*;
pub use object::*;
pub use system::*;
pub use thread::*;
pub use tier::*;
pub use view::*;

/// The unit of mapping, protection and copy-on-write.
pub const PAGE_SIZE: u64 = 4096;
/// The span of every object, and so of every slot.
pub const OBJECT_SIZE: u64 = 1 << 30;
