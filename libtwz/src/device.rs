//! Devices, for drivers: their registers, their interrupts, and the pages that they may reach. `docs/devices.md` is
//! the manual.

use core::ops::Range;
use core::sync::atomic::AtomicU64;

use licorice_abi::{
    BLOCKED_OFFSET, CONFIGURATION_OFFSET, DEVICE_INTERRUPTS, DeviceInfo, Error, ObjectId, PAGE_SIZE, PinSpec,
    Protection, bar_offset,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::mapping::Mapping;
use crate::sys::{self, Result};

/// Every PCI function but the bridges, in the order of their addresses. On Linux there are none.
pub fn list() -> impl Iterator<Item = DeviceInfo> {
    (0..).map_while(|number| {
        let mut found = [DeviceInfo::default()];
        (crate::backend::hosted().is_none() && sys::device_list(number, &mut found) == Ok(1))
            .then_some(found[0])
    })
}

/// A device that is mapped.
pub struct Device {
    mapping: Mapping,
    info: DeviceInfo,
}

impl Device {
    /// Maps a device that is attached to the caller's context.
    pub fn open(id: ObjectId) -> Result<Self> {
        let info = list().find(|info| info.id == id).ok_or(Error::NotFound)?;
        if !sys::object_stat(id)?.caller_rights.contains(Protection::READ_WRITE) {
            return Err(Error::Denied);
        }
        Ok(Self { mapping: Mapping::new(id, Protection::READ_WRITE)?, info })
    }

    /// What it was like when it was opened.
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn place<T>(&self, start: u64, length: u64, offset: u64) -> *mut T {
        let fits = offset.checked_add(size_of::<T>() as u64).is_some_and(|end| end <= length);
        assert!(fits && offset.is_multiple_of(align_of::<T>() as u64), "no such register");
        self.mapping.pointer(start + offset).cast()
    }

    fn register<T>(&self, bar: u32, offset: u64) -> *mut T {
        self.place(bar_offset(bar), self.info.bars[bar as usize].into(), offset)
    }

    /// Reads its PCI configuration space. Like the next two, it panics if `offset` is misaligned or too large.
    pub fn configuration<T: FromBytes>(&self, offset: u64) -> T {
        // SAFETY: the place is aligned and in the mapping, and any bytes are a `T`.
        unsafe { self.place::<T>(CONFIGURATION_OFFSET, PAGE_SIZE, offset).read_volatile() }
    }

    /// Reads a register behind base address register `bar`.
    pub fn read<T: FromBytes>(&self, bar: u32, offset: u64) -> T {
        // SAFETY: as for `configuration`.
        unsafe { self.register::<T>(bar, offset).read_volatile() }
    }

    /// Writes a register, after all the caller's earlier stores.
    ///
    /// # Safety
    ///
    /// Whatever the device then does to memory must break no reference.
    pub unsafe fn write<T: IntoBytes>(&self, bar: u32, offset: u64, value: T) {
        core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
        // SAFETY: the place is aligned and in the mapping.
        unsafe { self.register::<T>(bar, offset).write_volatile(value) }
    }

    /// The word that counts one of its MSI-X interrupts, and is woken at each.
    pub fn interrupts(&self, vector: u32) -> &AtomicU64 {
        assert!(vector < DEVICE_INTERRUPTS, "no such interrupt");
        self.mapping.at(8 * u64::from(vector))
    }

    /// Likewise for the transfers that the IOMMU has blocked.
    pub fn blocked(&self) -> &AtomicU64 {
        self.mapping.at(BLOCKED_OFFSET)
    }

    /// Lets it reach pages of a volatile object from page `first` on, one for each of `addresses`, and fills in where
    /// it finds them.
    pub fn pin(&self, object: ObjectId, first: u32, rights: Protection, addresses: &mut [u64]) -> Result<()> {
        let (offset, length) = (u64::from(first) * PAGE_SIZE, addresses.len() as u64 * PAGE_SIZE);
        sys::device_pin(self.info.id, &PinSpec { object, offset, length, rights, reserved: 0 }, addresses)
    }

    /// Ends the pin of exactly these pages.
    pub fn unpin(&self, object: ObjectId, pages: Range<u32>) -> Result<()> {
        let (offset, length) = (u64::from(pages.start) * PAGE_SIZE, pages.len() as u64 * PAGE_SIZE);
        sys::device_unpin(
            self.info.id,
            &PinSpec { object, offset, length, rights: Protection::READ, reserved: 0 },
        )
    }
}
