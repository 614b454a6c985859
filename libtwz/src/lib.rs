//! The standard library of Licorice: objects, and pointers that mean the same in every process.
//!
//! ```no_run
//! use libtwz::{BaseType, Cell, IPtr, Invariant, Object};
//!
//! #[derive(Default, Invariant, BaseType)]
//! #[repr(C)]
//! struct List {
//!     length: Cell<u64>,
//!     first: IPtr<Node>,
//! }
//!
//! #[derive(Invariant)]
//! #[repr(C)]
//! struct Node {
//!     value: u64,
//!     next: IPtr<Node>,
//! }
//!
//! let list = Object::open_or_create("/home/list", List::default)?;
//!
//! // All of this happens or none of it, even if the power fails.
//! list.tx(|tx| {
//!     let value = list.length.update(tx, |length| length + 1)?;
//!     let node = tx.alloc(&list.first, Node { value, next: IPtr::null() })?;
//!     node.next.store(tx, list.first.load()?)?;
//!     list.first.store(tx, node)
//! })?;
//!
//! assert_eq!(list.first.load()?.map(|node| node.value), Some(list.length.get()));
//! # Ok::<(), libtwz::Error>(())
//! ```
//!
//! | module | job |
//! |---|---|
//! | [`object`] | typed objects, invariant pointers and the FOT; [`Tx`] changes them |
//! | [`name`] | paths for objects |
//! | [`mapping`], [`view`] | raw objects, and the slots that they are mapped in |
//! | [`event`], [`lock`], [`stream`] | waiting and talking between processes |
//! | [`tier`] | moving objects between fast and slow memory |
//! | [`device`] | PCI functions, for drivers |
//! | `gate` | letting other contexts run a function of this program, and nothing else |
//! | `resume` | starting a program again after a reboot |
//! | [`log`] | the system log |
//! | [`sys`], [`abi`] | the kernel's calls and their structures |
//!
//! The library needs neither `std` nor an allocator. `docs/libtwz.md` is its manual.

#![no_std]

#[cfg(target_os = "linux")]
extern crate std;

// Lets the derives, which name the crate, work inside it.
extern crate self as libtwz;

pub use licorice_abi as abi;

#[doc(hidden)]
pub mod backend;
#[cfg(target_os = "linux")]
pub mod collections;
pub mod device;
pub mod durable;
mod error;
pub mod event;
#[cfg(target_os = "linux")]
pub mod gate;
mod heap;
pub mod lock;
pub mod log;
pub mod mapping;
pub mod name;
pub mod object;
#[cfg(target_os = "linux")]
pub mod resume;
pub mod stream;
pub mod sys;
pub mod tier;
#[doc(hidden)]
pub mod tx;
pub mod view;

pub use error::{Error, Result};
pub use libtwz_derive::{BaseType, Invariant};
pub use object::{BaseType, Cell, IPtr, Invariant, Object};
#[doc(inline)]
pub use tx::{Tx, transaction, try_transaction};
