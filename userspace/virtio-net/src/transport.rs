//! The registers of a virtio 1.0 device on PCI.

use libtwz::device::Device;

use crate::Error;
use crate::ring::{LENGTH, Ring};

const CAPABILITIES: u64 = 0x34;
const VENDOR_CAPABILITY: u8 = 9;
/// The kinds of capability.
const COMMON: u8 = 1;
const NOTIFY: u8 = 2;
const SPECIFIC: u8 = 4;

// The common registers.
const DEVICE_FEATURE_SELECT: u64 = 0x00;
const DEVICE_FEATURE: u64 = 0x04;
const DRIVER_FEATURE_SELECT: u64 = 0x08;
const DRIVER_FEATURE: u64 = 0x0c;
const STATUS: u64 = 0x14;
const QUEUE_SELECT: u64 = 0x16;
const QUEUE_SIZE: u64 = 0x18;
const QUEUE_VECTOR: u64 = 0x1a;
const QUEUE_ENABLE: u64 = 0x1c;
const QUEUE_NOTIFY_OFFSET: u64 = 0x1e;
const QUEUE_TABLES: u64 = 0x20;
const COMMON_SIZE: u64 = 0x38;

/// The status after each step: there is a driver, it has chosen its features, and it is ready.
const FOUND: u8 = 1 | 2;
const AGREED: u8 = FOUND | 8;
const READY: u8 = AGREED | 4;
const VERSION_1: u64 = 1 << 32;
/// The device's addresses go through the IOMMU.
const ACCESS_PLATFORM: u64 = 1 << 33;
const RESET_POLLS: u32 = 1_000_000;

#[derive(Clone, Copy)]
pub struct Registers {
    bar: u32,
    offset: u64,
}

pub struct Transport {
    pub device: Device,
    common: Registers,
}

/// Finds the registers of one kind, of which there must be `size` bytes, and the capability that names them.
fn find(device: &Device, kind: u8, size: u64) -> Result<(Registers, u64), Error> {
    let link = |place: u64| Some(u64::from(device.configuration::<u8>(place) & !3)).filter(|&next| next != 0);
    let is_it = |&place: &u64| {
        [0, 3].map(|field| device.configuration::<u8>(place + field)) == [VENDOR_CAPABILITY, kind]
    };
    let place = core::iter::successors(link(CAPABILITIES), |place| link(place + 1)).take(64).find(is_it);
    let place = place.ok_or(Error::Unsupported)?;
    let (bar, offset) =
        (device.configuration::<u8>(place + 4).into(), device.configuration::<u32>(place + 8).into());
    Ok((Registers { bar, offset }.checked(device, size)?, place))
}

impl Registers {
    fn checked(self, device: &Device, size: u64) -> Result<Self, Error> {
        let length = device.info().bars.get(self.bar as usize).copied().unwrap_or(0);
        let fits = self.offset + size <= length.into() && self.offset.is_multiple_of(size.min(4));
        if fits { Ok(self) } else { Err(Error::Unsupported) }
    }
}

/// Reads or writes a common register.
macro_rules! common {
    ($it:ident[$register:expr]) => {
        $it.device.read($it.common.bar, $it.common.offset + $register)
    };
    ($it:ident[$register:expr] = $value:expr) => {
        // SAFETY: the card is only told of pages of its rings, which are reached through atomics and raw pointers.
        unsafe { $it.device.write($it.common.bar, $it.common.offset + $register, $value) }
    };
}

impl Transport {
    /// Resets the device, and agrees on `features`, all of which it must have.
    pub fn start(device: Device, features: u64) -> Result<Self, Error> {
        let it = Self { common: find(&device, COMMON, COMMON_SIZE)?.0, device };
        common!(it[STATUS] = 0_u8);
        (0..RESET_POLLS).find(|_| it.status() == 0).ok_or(Error::Refused)?;
        common!(it[STATUS] = FOUND);
        for half in 0..2_u32 {
            let [needed, welcome] =
                [features | VERSION_1, ACCESS_PLATFORM].map(|bits| (bits >> (32 * half)) as u32);
            common!(it[DEVICE_FEATURE_SELECT] = half);
            let offered: u32 = common!(it[DEVICE_FEATURE]);
            if offered & needed != needed {
                return Err(Error::Unsupported);
            }
            common!(it[DRIVER_FEATURE_SELECT] = half);
            common!(it[DRIVER_FEATURE] = needed | offered & welcome);
        }
        common!(it[STATUS] = AGREED);
        if it.status() == AGREED { Ok(it) } else { Err(Error::Refused) }
    }

    fn status(&self) -> u8 {
        common!(self[STATUS])
    }

    /// The first bytes of the registers that depend on the type of device.
    pub fn specific<const N: usize>(&self) -> Result<[u8; N], Error> {
        let (Registers { bar, offset }, _) = find(&self.device, SPECIFIC, N as u64)?;
        Ok(core::array::from_fn(|index| self.device.read(bar, offset + index as u64)))
    }

    /// Makes `ring` the queue `number`, with interrupt 0. Returns the register that notifies it.
    pub fn add_queue(&self, number: u16, ring: &Ring) -> Result<Registers, Error> {
        common!(self[QUEUE_SELECT] = number);
        common!(self[QUEUE_VECTOR] = 0_u16);
        let [size, vector, place]: [u16; 3] =
            [QUEUE_SIZE, QUEUE_VECTOR, QUEUE_NOTIFY_OFFSET].map(|it| common!(self[it]));
        if size < LENGTH || vector != 0 {
            return Err(Error::Unsupported);
        }
        common!(self[QUEUE_SIZE] = LENGTH);
        for (table, address) in (0..3).zip(ring.addresses) {
            common!(self[QUEUE_TABLES + 8 * table] = address as u32);
            common!(self[QUEUE_TABLES + 8 * table + 4] = (address >> 32) as u32);
        }
        common!(self[QUEUE_ENABLE] = 1_u16);
        let (Registers { bar, offset }, capability) = find(&self.device, NOTIFY, 2)?;
        let stride = u64::from(self.device.configuration::<u32>(capability + 16));
        Registers { bar, offset: offset + u64::from(place) * stride }.checked(&self.device, 2)
    }

    pub fn finish(&self) {
        common!(self[STATUS] = READY);
    }

    pub fn notify(&self, register: Registers, queue: u16) {
        // SAFETY: as for the common registers.
        unsafe { self.device.write(register.bar, register.offset, queue) }
    }
}
