//! The calls on devices, and those of the pager.

use licorice_abi::pager::ServeFlags;
use licorice_abi::{Call, DeviceInfo, Error, ObjectId, PAGE_SIZE, PinSpec};

use super::{Result, harmless, input, output};

/// Describes the devices from number `first` on, and returns how many it wrote.
pub fn device_list(first: usize, devices: &mut [DeviceInfo]) -> Result<usize> {
    harmless(Call::DeviceList, [first as u64, output(devices), devices.len() as u64])
        .map(|reply| reply.0 as usize)
}

/// Gives a device to `context`, after taking it from the one that had it. Root context only.
pub fn device_attach(device: ObjectId, context: ObjectId) -> Result<()> {
    harmless(Call::DeviceAttach, [device.low, device.high, context.low, context.high]).map(drop)
}

/// Cuts a device off from memory, ends its pins, and takes it from its context.
pub fn device_detach(device: ObjectId) -> Result<()> {
    harmless(Call::DeviceDetach, [device.low, device.high]).map(drop)
}

/// Lets a device reach some pages, and writes the address at which it finds each. `addresses` must have one for each.
pub fn device_pin(device: ObjectId, spec: &PinSpec, addresses: &mut [u64]) -> Result<()> {
    if addresses.len() as u64 != spec.length / PAGE_SIZE {
        return Err(Error::InvalidArgument);
    }
    harmless(Call::DevicePin, [device.low, device.high, input(spec), output(addresses)]).map(drop)
}

/// Ends the pin with the same object and range.
pub fn device_unpin(device: ObjectId, spec: &PinSpec) -> Result<()> {
    harmless(Call::DeviceUnpin, [device.low, device.high, input(spec)]).map(drop)
}

/// Makes the threads of `view` the pager. It is for init.
#[doc(hidden)]
pub fn pager_appoint(queue: ObjectId, view: ObjectId) -> Result<()> {
    harmless(Call::PagerAppoint, [queue.low, queue.high, view.low, view.high]).map(drop)
}

/// Waits for the pager to open its disk, and mounts the store. It is for init.
#[doc(hidden)]
pub fn pager_mount() -> Result<()> {
    harmless(Call::PagerMount, []).map(drop)
}

/// Has the kernel take the answers in the queue. It is for the pager.
#[doc(hidden)]
pub fn pager_serve(flags: ServeFlags) -> Result<()> {
    harmless(Call::PagerServe, [flags.bits().into()]).map(drop)
}
