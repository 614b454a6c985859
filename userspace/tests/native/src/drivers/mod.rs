//! Devices, with a real driver. The machine must have an NVMe drive that nothing uses.

mod isolation;
mod pins;
mod rights;

use std::ops::Range;

use libtwz::abi::{DeviceInfo, ObjectId, Protection};
use libtwz::device::{self, Device};
use libtwz::mapping::Mapping;
use libtwz::sys;
use nvme::{Command, Controller, IDENTIFY, OWN_PAGES};

use crate::support::*;

pub const MODULES: &[&[crate::Test]] = &[pins::TESTS, isolation::TESTS, rights::TESTS];

/// The drive, as it is now.
fn spare() -> DeviceInfo {
    device::list().find(|device| device.class == nvme::CLASS).expect("the machine has a drive")
}

/// Whether the drive has described itself at this page.
fn has_identity(object: &Raw, page: u64) -> bool {
    object.read(page * PAGE + 4, 6) == b"spare "
}

/// The drive, running, and attached to a context of its own.
struct Driver {
    controller: Controller<()>,
    context: Context,
    _memory: Raw,
}

impl Driver {
    fn start() -> Self {
        let (context, memory, id) = (Context::new(), Raw::new(), spare().id);
        sys::device_attach(id, context.0).unwrap();
        sys::context_grant(context.0, memory.id, Protection::READ_WRITE).unwrap();
        let mapping = Mapping::new(memory.id, Protection::READ_WRITE).unwrap();
        let controller = Controller::enable(Device::open(id).unwrap(), mapping).unwrap();
        Self { controller, context, _memory: memory }
    }

    fn grant(&self, id: ObjectId, rights: Protection) {
        sys::context_grant(self.context.0, id, rights).unwrap();
    }

    fn try_pin(&self, id: ObjectId, pages: Range<u32>, rights: Protection) -> sys::Result<Vec<u64>> {
        let mut addresses = vec![0; pages.len()];
        self.controller.device.pin(id, pages.start, rights, &mut addresses).map(|()| addresses)
    }

    /// Lets the drive write a page, and returns where it finds it.
    fn pin(&self, object: &Raw, page: u32) -> u64 {
        self.grant(object.id, Protection::READ_WRITE);
        self.try_pin(object.id, page..page + 1, Protection::READ_WRITE).unwrap()[0]
    }

    fn unpin(&self, object: &Raw, page: u32) {
        self.controller.device.unpin(object.id, page..page + 1).unwrap();
    }

    /// Has the drive write its description to the page at `address`, and sleeps until its interrupt.
    fn identify(&mut self, address: u64) -> Result<(), nvme::Error> {
        let command = Command { opcode: IDENTIFY, namespace: 0, data: [address, 0], words: [1, 0, 0] };
        // SAFETY: the tests pin only raw objects.
        unsafe { self.controller.administer(command) }
    }
}
