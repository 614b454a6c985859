//! The standard library of Licorice: objects, and pointers that mean the same in every process.
//!
//! ```no_run
//! use libtwz::{BaseType, IPtr, Invariant, Object};
//!
//! #[repr(C)]
//! struct Node {
//!     value: u64,
//!     next: IPtr<Node>,
//! }
//!
//! // SAFETY: the layout is fixed, and both fields are `Invariant`.
//! unsafe impl Invariant for Node {}
//!
//! impl BaseType for Node {
//!     const ID: u64 = 0x6f1c_52a9_d3e0_77b4;
//!     const VERSION: u64 = 1;
//!     const NAME: &str = "Node";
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

pub use licorice_abi as abi;

pub mod event;
pub mod lock;
pub mod log;
pub mod mapping;
pub mod name;
pub mod object;
pub mod stream;
pub mod sys;
pub mod view;

pub use object::{BaseType, IPtr, Invariant, Object};
