//! Physical memory: frames, persistent memory, the heap, kernel stacks, and the entries of page tables.

#![allow(unsafe_code)]

mod address;
mod entry;
mod frame;
pub mod heap;
pub mod mapped;
mod nvm;
pub mod pools;
mod stack;
pub mod tiers;

pub use address::{DIRECT_MAP, Logical, Physical, UserAddress};
pub use entry::{Entry, Format};
pub use frame::{Frame, Words};
pub use nvm::{Nvm, check_borrowed};
pub use pools::{OutOfMemory, admit};
pub use stack::Stack;

/// The page size, for indexing.
pub const PAGE_BYTES: usize = licorice_abi::PAGE_SIZE as usize;
