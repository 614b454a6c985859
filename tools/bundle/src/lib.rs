//! Bundles: an object and all that it leads to, as one stream of bytes. `docs/twzimg.md` has the format.
//!
//! Objects keep their IDs and their bytes, so their pointers work wherever they arrive. Everything goes through
//! `libtwz::sys`, and so works on Licorice, on a directory of objects and on an image alike.

#![deny(unsafe_code)]

mod error;
mod export;
mod file;
mod format;
mod import;
#[allow(unsafe_code)]
mod pages;
mod plan;

use std::fmt;

pub use error::{Error, Result};
pub use export::export;
pub use file::{export_to_file, open_file};
pub use import::{import, import_as};
use libtwz::abi::ObjectId;

/// What a bundle has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The object that it was made for.
    pub root: ObjectId,
    pub objects: usize,
    /// The pages that hold anything but zeros.
    pub pages: u64,
    /// For an export: the FOT entries that hold a name, whose targets are not in the bundle.
    pub named_entries: usize,
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "root: {}\nobjects: {}\npages: {}", self.root, self.objects, self.pages)?;
        match self.named_entries {
            0 => Ok(()),
            count => write!(out, "\nnames_not_followed: {count}"),
        }
    }
}
