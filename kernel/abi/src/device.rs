//! The layout of a device object, and the records of the calls on devices.

use crate::{OBJECT_SIZE, ObjectId, PAGE_SIZE, Protection};

/// How many of a device's MSI-X interrupts the kernel delivers. The word at `8 * N` counts interrupt N, and is woken.
pub const DEVICE_INTERRUPTS: u32 = 4;
/// The word that counts the device's blocked transfers. It is woken too.
pub const BLOCKED_OFFSET: u64 = 64;
/// Where its page of PCI configuration is. That is read-only.
pub const CONFIGURATION_OFFSET: u64 = PAGE_SIZE;
/// The most bytes of one base address register that are shown.
pub const BAR_SPAN: u64 = OBJECT_SIZE / 8;
/// The most ranges that one device may have pinned.
pub const MAX_PINS: usize = 256;
/// The most pages in one of them.
pub const MAX_PIN_PAGES: u32 = 16_384;

/// Where the memory behind base address register `bar` starts.
pub const fn bar_offset(bar: u32) -> u64 {
    (bar as u64 + 1) * BAR_SPAN
}

flags! {
    DeviceFlags {
        /// An IOMMU keeps it to the pages that are pinned for it.
        const ISOLATED = 1;
    }
}

records! {
    /// One item of the result of `DeviceList`.
    pub struct DeviceInfo {
        pub id: ObjectId,
        /// The context that it is attached to, or none.
        pub context: ObjectId,
        /// The bus in the upper byte, then five bits of device and three of function.
        pub address: u16,
        pub vendor: u16,
        pub model: u16,
        /// How many of its interrupts are delivered.
        pub vectors: u16,
        /// The class, the subclass and the programming interface, from the top byte of three down.
        pub class: u32,
        pub flags: DeviceFlags,
        /// How many bytes each base address register shows; zero for none.
        pub bars: [u32; 6],
        pub pinned_pages: u64,
        pub interrupts: u64,
        /// How many of its transfers the IOMMU has reported as blocked, and the page that the last one was for.
        pub blocked: u64,
        pub blocked_address: u64,
    }

    /// The argument of `DevicePin` and `DeviceUnpin`. The offset and the length are whole pages.
    pub struct PinSpec {
        pub object: ObjectId,
        pub offset: u64,
        pub length: u64,
        /// What the device may do: `READ` or `READ_WRITE`.
        pub rights: Protection,
        pub reserved: u32,
    }
}
