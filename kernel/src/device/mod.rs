//! Devices: one object for each PCI function, which shows its registers and counts its interrupts.
//!
//! A driver is a program whose context the device is attached to. The kernel only decides what the device may reach.

mod attachment;
mod domain;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::{
    BAR_SPAN, BLOCKED_OFFSET, CONFIGURATION_OFFSET, DEVICE_INTERRUPTS, DeviceFlags, DeviceInfo, Error,
    ObjectFlags, ObjectId, PAGE_SIZE, Protection, Settings,
};
use licorice_logic::options::IommuUse;
use spin::Once;

use self::attachment::Attachment;
use crate::arch::acpi::Machine;
use crate::arch::pci::{self, Function};
use crate::arch::trap::DEVICE_VECTOR;
use crate::lock::Lock;
use crate::memory::Physical;
use crate::object::{Kept, Key, Object, PAGES, Pin, Record, Role};
use crate::stop::cannot_boot;
use crate::thread::sync;
use crate::{account, context};

/// Further functions get no object. Each has a domain of its own, and an IOMMU has at least 256 in practice.
const MAX_DEVICES: usize = 255;
/// How many of a device's blocked transfers are logged. All are counted.
const LOGGED: u64 = 16;

pub struct Device {
    function: Function,
    /// One more than its place among the devices.
    number: u8,
    vectors: Range<u16>,
    interrupts: AtomicU64,
    blocked: AtomicU64,
    blocked_address: AtomicU64,
    attachment: Lock<Option<Attachment>>,
}

static DEVICES: Once<Vec<Kept>> = Once::new();

pub fn init(machine: &Machine, wanted: IommuUse) {
    let functions = pci::scan(machine);
    let is_isolated =
        wanted != IommuUse::None && domain::start(machine, functions.iter().map(Function::address));
    if wanted == IommuUse::Required && !is_isolated {
        cannot_boot!("iommu=required, and the firmware's DMAR names no IOMMU that can be used");
    }
    let mut next_vector = u16::from(DEVICE_VECTOR);
    let devices = functions.into_iter().zip(1..=MAX_DEVICES as u8).map(|(mut function, number)| {
        let has_room = next_vector + DEVICE_INTERRUPTS as u16 <= 256;
        let vectors =
            next_vector..next_vector + function.route_interrupts(has_room.then_some(next_vector as u8));
        next_vector = vectors.end;
        let (interrupts, blocked, blocked_address, attachment) = Default::default();
        let device = Device { function, number, vectors, interrupts, blocked, blocked_address, attachment };
        create(device).expect("there is memory at boot")
    });
    DEVICES.call_once(|| devices.collect());
}

/// Only the first page is memory, and only the kernel writes it.
fn create(device: Device) -> Result<Kept, Error> {
    let settings = Settings { owner_rights: Protection::READ_WRITE, ..Settings::default() };
    let record = Record::new(context::root().id, settings, ObjectFlags::FIXED_RANGES);
    let object = Object::create(record, |_| Role::Device(Box::new(device)))?;
    object.write(0, &[0])?;
    object.protect(0..1, Protection::READ)?;
    object.protect(1..PAGES, Protection::empty())?;
    object.undelete();
    Ok(object)
}

pub fn all() -> impl Iterator<Item = (&'static Kept, &'static Device)> {
    DEVICES.get().into_iter().flatten().filter_map(|object| Some((object, Device::of(object).ok()?)))
}

fn count(object: &Object, offset: u64) {
    account::unpaid(|| sync::announce(object, offset, |count| count.wrapping_add(1)));
}

pub fn note_interrupt(vector: u8) {
    if let Some((object, device)) = all().find(|(_, device)| device.vectors.contains(&vector.into())) {
        device.interrupts.fetch_add(1, Relaxed);
        count(object, 8 * u64::from(u16::from(vector) - device.vectors.start));
    }
}

pub fn report_blocked() {
    domain::take_faults(|address, page, is_write| {
        let Some((object, device)) = all().find(|(_, device)| device.function.address() == address) else {
            return;
        };
        device.blocked_address.store(page, Relaxed);
        if device.blocked.fetch_add(1, Relaxed) < LOGGED {
            let ([bus, rest], action) = (address.to_be_bytes(), if is_write { "write" } else { "read" });
            crate::log!("iommu: blocked a {action} at {page:#x} by {bus:02x}:{:02x}.{}", rest >> 3, rest & 7);
        }
        count(object, BLOCKED_OFFSET);
    });
}

/// Must follow a change to what a context may do with an object that has pins. No lock may be held.
pub fn check_rights_again() {
    all()
        .for_each(|(_, device)| device.attachment.lock().iter_mut().for_each(Attachment::check_rights_again));
}

/// Detaches the devices of a context that has ended.
pub fn forget_context(context: Key) {
    all().for_each(|(object, _)| _ = detach(object, |old| old.key == context));
}

/// Stops a device and ends its pins, if its context passes `wanted`. The revoke reaches the holds that the driver took.
/// No lock may be held.
pub fn detach(object: &Arc<Object>, wanted: impl FnOnce(&Object) -> bool) -> Result<(), Error> {
    let device = Device::of(object)?;
    let mut attachment = device.attachment.lock();
    let Some(old) = attachment.take_if(|old| wanted(&old.context)) else { return Ok(()) };
    device.function.set_bus_master(false);
    let context = old.context.id;
    drop((old, attachment));
    object.revoke(context)
}

/// Gives a device to `context`, once the last driver has lost it.
pub fn attach(object: &Arc<Object>, context: &Kept) -> Result<(), Error> {
    detach(object, |_| true)?;
    // The grant comes first, so that no detach can miss it.
    object.grant(context.id, Protection::READ_WRITE)?;
    if let vacant @ None = &mut *Device::of(object)?.attachment.lock() {
        *vacant = Some(Attachment::new(Arc::clone(context)));
        return Ok(());
    }
    object.revoke(context.id).and(Err(Error::Exists))
}

impl Device {
    pub fn of(object: &Object) -> Result<&Self, Error> {
        match &object.role {
            Role::Device(device) => Ok(device),
            _ => Err(Error::WrongKind),
        }
    }

    /// What the object's `page` shows, unless that is memory or nothing, and what may be done with it.
    pub fn registers(&self, page: u32) -> Option<(Physical, Protection)> {
        let (offset, Function { bars, messages, .. }) = (u64::from(page) * PAGE_SIZE, &self.function);
        if offset == CONFIGURATION_OFFSET {
            return Some((self.function.configuration(), Protection::READ));
        }
        let bar = bars.get(((offset / BAR_SPAN) as usize).checked_sub(1)?)?;
        let address = Some(bar.start + offset % BAR_SPAN).filter(|address| bar.contains(address))?;
        let has_messages = address < messages.end && messages.start < address + PAGE_SIZE;
        Some((Physical(address), if has_messages { Protection::READ } else { Protection::READ_WRITE }))
    }

    /// Returns the address at which the device finds each page.
    pub fn pin(&self, pin: Pin, rights: Protection) -> Result<Vec<u64>, Error> {
        self.attachment.lock().as_mut().ok_or(Error::NotFound)?.pin(&self.function, self.number, pin, rights)
    }

    pub fn unpin(&self, id: ObjectId, pages: Range<u32>) -> Result<(), Error> {
        self.attachment.lock().as_mut().ok_or(Error::NotFound)?.unpin(&self.function, id, pages)
    }

    pub fn describe(&self, id: ObjectId) -> DeviceInfo {
        let (Function { vendor, model, class, bars, .. }, attachment) =
            (&self.function, self.attachment.lock());
        DeviceInfo {
            id,
            context: attachment.as_ref().map_or(ObjectId::NONE, |it| it.context.id),
            address: self.function.address(),
            vendor: *vendor,
            model: *model,
            vectors: self.vectors.len() as u16,
            class: *class,
            flags: if domain::is_on() { DeviceFlags::ISOLATED } else { DeviceFlags::empty() },
            bars: bars.each_ref().map(|bar| (bar.end - bar.start) as u32),
            pinned_pages: attachment.as_ref().map_or(0, Attachment::pinned_pages),
            interrupts: self.interrupts.load(Relaxed),
            blocked: self.blocked.load(Relaxed),
            blocked_address: self.blocked_address.load(Relaxed),
        }
    }
}
