//! The store: persistent objects on a [`Device`]. The kernel, the image tool and the power-cut simulator share it.
//! `docs/store.md` has the format.
//!
//! A [`Catalog`] is what a store holds, read without writing. A [`Store`] can also change it. Each of its
//! operations is all or nothing across a power cut, and durable when it returns.
//!
//! An object that is deleted and has no tie is *garbage*. It stays usable until its user, who knows about holds,
//! calls [`Store::collect`], or until the next mount.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod cache;
mod catalog;
mod change;
mod device;
mod draft;
mod entry;
mod links;
mod mount;
mod objects;
mod pages;
mod refusal;
mod scan;
mod slot;
mod superblock;
#[cfg(test)]
mod tests;

pub use catalog::{Catalog, Stored};
pub use device::{Device, frame_address};
pub use draft::{Draft, pieces};
pub use entry::{shelves_listed_in, tables};
pub use links::{Link, Relation};
pub use mount::{MAX_SIZE, MIN_SIZE};
pub use refusal::{Damage, Refusal};
pub use slot::Record;
pub use superblock::{VERSION, claimed_frames};

use licorice_abi::{OBJECT_SIZE, PAGE_SIZE};

/// How many pages an object has.
const PAGES: u32 = (OBJECT_SIZE / PAGE_SIZE) as u32;
const PAGE_BYTES: usize = PAGE_SIZE as usize;

/// A mounted store. It answers questions through its [`Catalog`].
pub struct Store<D> {
    device: D,
    catalog: Catalog,
}

impl<D> Store<D> {
    pub fn device(&self) -> &D {
        &self.device
    }

    /// For the bytes of objects' frames. Everything else on the device is the store's.
    pub fn device_mut(&mut self) -> &mut D {
        &mut self.device
    }

    /// Unmounts. There is nothing to write.
    pub fn into_device(self) -> D {
        self.device
    }
}

impl<D> core::ops::Deref for Store<D> {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}
