//! Typed objects, and the invariant pointers between them.
//!
//! An [`Object`] maps one object and checks the type of its base. An [`IPtr`] inside it leads to other places in
//! that object or, through its foreign object table (FOT), in others. Every object that is reached from a handle
//! stays mapped and alive until that handle is dropped, which is why loading a pointer gives a plain reference.

mod backend;
mod error;
mod fot;
mod handle;
mod layout;
mod pointer;
mod reached;
#[cfg(test)]
mod tests;
mod types;

pub use error::{Error, Result};
pub use fot::FotEntry;
pub use handle::{Builder, Object, Untyped};
pub use layout::{BASE_OFFSET, DATA_END, Description};
pub use pointer::IPtr;
pub use types::{BaseType, Fingerprint, Invariant};
