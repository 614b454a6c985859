//! Nibble: a concurrent, log-structured key-value store in objects. Any number of threads and processes use one
//! store with no server, and any of them may be killed at any point.
//!
//! ```
//! # let path = libtwz::backend::private().join("fruit").into_os_string().into_encoded_bytes();
//! let store = nibble::Options::new(64 << 20).create(&path)?;
//! store.put("apple", "red")?;
//! store.put(7, [1, 2, 3])?;
//! assert_eq!(store.get("apple")?.as_deref(), Some(&b"red"[..]));
//! assert!(store.delete(7)?);
//! # Ok::<(), nibble::Error>(())
//! ```
//!
//! `docs/nibble.md` is the manual, and `docs/nibble-design.md` has the format and the protocols.

#![deny(unsafe_code)]

mod background;
mod check;
mod clients;
#[allow(unsafe_code)]
mod cpu;
mod engine;
mod error;
mod guard;
mod index;
mod iter;
mod key;
mod layout;
mod log;
#[allow(unsafe_code)]
mod memory;
mod options;
mod read;
mod stats;
mod store;
mod write;

pub use error::{Error, Result};
pub use guard::Guard;
pub use iter::{Iter, Keys};
pub use key::Key;
pub use options::{MAX_KEY, MAX_SIZE, MAX_VALUE, MIN_SIZE, Options};
#[doc(hidden)]
pub use options::{Placement, Tuning};
pub use stats::{LogStats, Stats};
pub use store::Store;
pub use write::Swap;
