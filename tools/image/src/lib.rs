//! A store image as libtwz's back end. While an [`Image`] is open, `libtwz::sys` and all that is built on it work on
//! that image, through the kernel's own store code.
//!
//! ```
//! use licorice_abi::{CreateSpec, ObjectFlags};
//! use licorice_image::{Access, Image};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("licorice.nvm");
//! let image = Image::create(&path, 4 << 20)?;
//! let spec = CreateSpec { flags: ObjectFlags::PERSISTENT, ..CreateSpec::default() };
//! let id = libtwz::sys::object_create(&spec, &[])?;
//! image.close()?;
//!
//! let _image = Image::open(&path, Access::Read)?;
//! assert!(libtwz::sys::object_stat(id).is_ok());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! - The process runs in the root context, and cannot also use another back end. There are no views but its own, no
//!   aliases, no protected ranges and no marked holds. There are no paths without [`Image::use_paths`].
//! - An object's pages are mapped when they fault. Linux's own calls do not fault them in, so copy bytes through a
//!   buffer on their way to or from a file.
//! - A store to a hole of a full store ends the process with a message. `RangeOperation::Allocate` gives an error
//!   instead.
//! - As under QEMU, the host's page cache counts as durable: a kill loses nothing, and [`Image::close`] writes to the
//!   host's disk. An image that is itself a disk changes only then, all at once.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod backend;
mod disk;
mod error;
#[allow(unsafe_code)]
mod fault;
mod image;
mod machine;
mod medium;
#[allow(unsafe_code)]
mod memory;
mod random;
#[allow(unsafe_code)]
mod slots;
mod trace;
mod traffic;

pub use backend::Paths;
pub use error::Error;
pub use image::{Access, Image};
pub use licorice_store::Refusal;
pub use machine::Census;
pub use memory::Memory;
pub use trace::{Agent, Detail, Event, Origin};
pub use traffic::{Traffic, Writes};
