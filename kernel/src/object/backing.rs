//! What the store lies on: persistent memory, or the cache of a disk.

use core::ops::Range;

use licorice_store::Device;

use crate::memory::Nvm;
use crate::pager;

pub(super) enum Backing {
    Nvm(Nvm),
    /// Each use takes the disk's lock.
    Disk,
}

/// Passes methods on to whichever it is.
macro_rules! delegate {
    ($(fn $name:ident($receiver:ty $(, $argument:ident: $kind:ty)*) $(-> $result:ty)?;)*) => {$(
        #[inline]
        fn $name(self: $receiver $(, $argument: $kind)*) $(-> $result)? {
            match self {
                Self::Nvm(nvm) => nvm.$name($($argument),*),
                Self::Disk => pager::lock().cache.$name($($argument),*),
            }
        }
    )*};
}

impl Device for Backing {
    delegate! {
        fn size(&Self) -> u64;
        fn read(&Self, address: u64, buffer: &mut [u8]);
        fn write(&mut Self, address: u64, bytes: &[u8]);
        fn load(&Self, address: u64) -> u64;
        fn store(&mut Self, address: u64, word: u64);
        fn zero(&mut Self, addresses: Range<u64>);
        fn flush(&mut Self, addresses: Range<u64>);
        fn fence(&mut Self);
        fn is_blank(&Self) -> bool;
        fn claim(&mut Self, frame: u32, is_shelf: bool);
        fn release(&mut Self, frame: u32);
        fn copies_on_write(&Self) -> bool;
        fn admits(&Self, bytes: usize) -> bool;
    }
}

impl Backing {
    /// It is for code that only persistent memory reaches.
    pub fn nvm(&self) -> &Nvm {
        match self {
            Self::Nvm(nvm) => nvm,
            Self::Disk => unreachable!("a disk has no frames of its own"),
        }
    }
}
