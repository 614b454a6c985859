//! The standard library of Licorice: objects, and pointers that mean the same in every process.
//!
//! ```no_run
//! use libtwz::{BaseType, IPtr, Invariant, Object};
//!
//! #[derive(Invariant, BaseType)]
//! #[repr(C)]
//! struct Node {
//!     value: u64,
//!     next: IPtr<Node>,
//! }
//!
//! let first = Object::create(Node { value: 1, next: IPtr::null() })?;
//! let second = Object::create(Node { value: 2, next: IPtr::null() })?;
//! first.base().next.store(second.base())?;
//!
//! // Any process that opens `first.id()` can do this, wherever it maps the two objects.
//! assert_eq!(first.base().next.load()?.map(|node| node.value), Some(2));
//! # Ok::<(), libtwz::object::Error>(())
//! ```
//!
//! | module | job |
//! |---|---|
//! | [`object`] | typed objects and invariant pointers |
//! | [`name`] | paths for objects |
//! | [`mapping`], [`view`] | raw objects, and the slots that they are mapped in |
//! | [`event`], [`lock`], [`stream`] | waiting and talking between processes |
//! | [`log`] | the system log |
//! | [`sys`], [`abi`] | the kernel's calls and their structures |
//!
//! The library needs neither `std` nor an allocator. `docs/libtwz.md` is its manual.

#![no_std]

#[cfg(target_os = "linux")]
extern crate std;

pub use licorice_abi as abi;

#[doc(hidden)]
pub mod backend;
pub mod durable;
pub mod event;
pub mod lock;
pub mod log;
pub mod mapping;
pub mod name;
pub mod object;
pub mod stream;
pub mod sys;
pub mod view;

pub use libtwz_derive::{BaseType, Invariant};
pub use object::{BaseType, IPtr, Invariant, Object};
