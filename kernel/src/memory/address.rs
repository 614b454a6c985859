//! The three kinds of address.

use licorice_abi::{OBJECT_SIZE, USER_END};

/// Where physical address zero is in the kernel's half.
pub const DIRECT_MAP: u64 = 0xffff_8000_0000_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Physical(pub u64);

impl Physical {
    /// The address behind a pointer into the direct map.
    pub fn of(pointer: *const u8) -> Self {
        Self(pointer.addr() as u64 - DIRECT_MAP)
    }

    pub fn pointer<T>(self) -> *mut T {
        (DIRECT_MAP + self.0) as *mut T
    }
}

/// An address between the two levels of translation: a logical slot and an offset in its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Logical(pub u64);

/// An address in one of a view's slots. Holding one proves that it is canonical, not that it is mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserAddress(u64);

impl UserAddress {
    pub const NULL: Self = Self(0);

    pub fn new(address: u64) -> Option<Self> {
        (address < USER_END).then_some(Self(address))
    }

    pub fn get(self) -> u64 {
        self.0
    }

    pub fn slot(self) -> u32 {
        (self.0 / OBJECT_SIZE) as u32
    }

    /// The offset in the slot's object.
    pub fn offset(self) -> u64 {
        self.0 % OBJECT_SIZE
    }
}
