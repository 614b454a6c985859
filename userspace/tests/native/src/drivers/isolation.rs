//! What the IOMMU keeps a device from.

use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::{DeviceFlags, FOREVER, Inclusion, OBJECT_SIZE};
use libtwz::event::{sleep_while, wait_any};

use super::*;

tests![
    the_pages_beside_a_pin_are_out_of_reach,
    an_object_that_is_pinned_for_another_device_is_out_of_reach,
    a_page_is_out_of_reach_once_it_is_unpinned,
    a_page_that_is_pinned_for_reading_cannot_be_written,
    a_pin_gives_no_more_than_the_context_has_now,
    physical_addresses_are_out_of_reach,
    a_new_driver_does_not_inherit_the_pins_of_the_last,
];

impl Driver {
    /// Checks that a transfer to `address` is reported, and changes none of the first pages of `object`.
    #[track_caller]
    fn is_blocked(&mut self, address: u64, object: &Raw) {
        let contents = || object.read(0, 3 * PAGE as usize);
        let (before, count) = (contents(), self.controller.device.blocked().load(SeqCst));
        assert!(spare().flags.contains(DeviceFlags::ISOLATED));
        // A drive need not notice that its writes go nowhere.
        assert!(matches!(self.identify(address), Ok(()) | Err(nvme::Error::Failed(_))));
        assert!(contents() == before, "the transfer went through");
        wait_any(&[sleep_while(self.controller.device.blocked(), count)], FOREVER).unwrap();
        assert_eq!((spare().blocked > count, spare().blocked_address), (true, address));
    }

    /// Checks that a transfer to `address` reaches `page`, and wipes it again.
    #[track_caller]
    fn reaches(&mut self, address: u64, object: &Raw, page: u64) {
        self.identify(address).unwrap();
        assert!(has_identity(object, page));
        object.write(page * PAGE, &[0; PAGE as usize]);
    }
}

fn the_pages_beside_a_pin_are_out_of_reach() {
    let (mut driver, object) = (Driver::start(), Raw::numbered(3));
    let address = driver.pin(&object, 1);
    assert_eq!(address % OBJECT_SIZE, PAGE);
    driver.is_blocked(address - PAGE, &object);
    driver.is_blocked(address + PAGE, &object);
    driver.reaches(address, &object, 1);
}

fn an_object_that_is_pinned_for_another_device_is_out_of_reach() {
    let (mut driver, objects) = (Driver::start(), [(); 2].map(|()| Raw::numbered(3)));
    let other = Device::open(device::list().find(|it| it.class != nvme::CLASS).unwrap().id).unwrap();
    sys::device_attach(other.info().id, driver.context.0).unwrap();
    // The first has the same slot as the driver's own memory.
    let mut address = [0];
    for object in &objects {
        driver.grant(object.id, Protection::READ_WRITE);
        other.pin(object.id, 0, Protection::READ_WRITE, &mut address).unwrap();
    }
    driver.is_blocked(address[0], &objects[1]);
}

fn a_page_is_out_of_reach_once_it_is_unpinned() {
    let (mut driver, object) = (Driver::start(), Raw::numbered(3));
    let address = driver.pin(&object, 0);
    driver.reaches(address, &object, 0);
    driver.unpin(&object, 0);
    driver.is_blocked(address, &object);
}

fn a_page_that_is_pinned_for_reading_cannot_be_written() {
    let (mut driver, object) = (Driver::start(), Raw::numbered(3));
    driver.grant(object.id, Protection::READ_WRITE);
    let address = driver.try_pin(object.id, 0..1, Protection::READ).unwrap()[0];
    driver.is_blocked(address, &object);
}

fn a_pin_gives_no_more_than_the_context_has_now() {
    let (mut driver, object, group) = (Driver::start(), Raw::numbered(3), Context::new());
    let (address, context) = (driver.pin(&object, 0), driver.context.0);
    driver.reaches(address, &object, 0);
    driver.grant(object.id, Protection::READ);
    driver.is_blocked(address, &object);
    driver.grant(object.id, Protection::READ_WRITE);
    driver.reaches(address, &object, 0);
    sys::context_revoke(context, object.id).unwrap();
    driver.is_blocked(address, &object);

    sys::context_grant(group.0, object.id, Protection::READ_WRITE).unwrap();
    sys::context_include(context, group.0, Inclusion::MEMBER).unwrap();
    driver.reaches(address, &object, 0);
    drop(group);
    driver.is_blocked(address, &object);
}

fn physical_addresses_are_out_of_reach() {
    let (mut driver, object) = (Driver::start(), Raw::numbered(3));
    // The kernel starts at the first.
    for address in [1 << 20, 16 << 20, 0] {
        driver.is_blocked(address, &object);
    }
}

fn a_new_driver_does_not_inherit_the_pins_of_the_last() {
    let (last, object) = (Driver::start(), Raw::numbered(3));
    let address = last.pin(&object, 0);
    let mut driver = Driver::start();
    driver.grant(object.id, Protection::READ_WRITE);
    driver.is_blocked(address, &object);
}
