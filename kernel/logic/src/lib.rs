//! The parts of the kernel that need no hardware, kept apart so that `cargo test` reaches them.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod bitmap;
pub mod firmware;
pub mod frame_set;
pub mod logical_slots;
pub mod memory_types;
pub mod options;
pub mod page_map;
pub mod ram;
pub mod range_map;
pub mod tiers;
pub mod vmx;
pub mod waiters;
