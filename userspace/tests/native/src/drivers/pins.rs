//! Transfers to pinned pages, and what a pin holds against. None of this needs an IOMMU.

use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::RangeOperation::{AliasShared, Reset};
use libtwz::abi::{CreateSpec, Error, FOREVER, Hold, MAX_PIN_PAGES, MAX_PINS, ObjectFlags};
use libtwz::event::{sleep_while, wait_any};
use libtwz::view::View;

use super::*;

tests![
    a_transfer_reaches_a_pinned_page_and_its_interrupt_wakes_a_sleeper,
    copies_from_before_and_after_a_pin_do_not_see_the_device,
    a_copy_into_a_pinned_page_leaves_it_the_devices,
    the_child_of_a_fork_does_not_see_the_device,
    a_pinned_page_cannot_be_discarded_or_replaced,
    a_pin_keeps_a_deleted_object,
    a_pin_outlasts_the_eviction_of_its_objects_slot,
    only_plain_volatile_pages_can_be_pinned_and_only_so_many,
];

fn a_transfer_reaches_a_pinned_page_and_its_interrupt_wakes_a_sleeper() {
    let (mut driver, object, device) = (Driver::start(), Raw::numbered(3), Device::open(spare().id).unwrap());
    let (address, before, count) = (driver.pin(&object, 1), spare(), device.interrupts(0).load(SeqCst));
    let sleeper =
        Thread::spawn(|| wait_any(&[sleep_while(device.interrupts(0), count)], FOREVER).is_ok().into());
    until(|| sys::object_stat(View::own().id().unwrap()).unwrap().awake_threads == 1);
    driver.identify(address).unwrap();
    assert_eq!(sleeper.join(), Ok(1));
    assert!(has_identity(&object, 1) && (object.get(0), object.get(2 * PAGE)) == (1, 3));
    let after = spare();
    assert!(after.interrupts > before.interrupts && device.interrupts(0).load(SeqCst) > count);
    assert_eq!((after.blocked, after.pinned_pages), (before.blocked, u64::from(OWN_PAGES) + 1));
}

fn copies_from_before_and_after_a_pin_do_not_see_the_device() {
    let (mut driver, object) = (Driver::start(), Raw::numbered(128));
    let copy = || Raw::create(&held_spec(), &[object.range(0, 0, 128 * PAGE)]);
    let (before, address, after) = (copy(), driver.pin(&object, 1), copy());
    // A store after a copy must not move the page either.
    object.set(PAGE, 9);
    driver.identify(address).unwrap();
    assert!(has_identity(&object, 1));
    assert_eq!([before.pages(), after.pages()], [[1, 2, 3]; 2]);

    driver.unpin(&object, 1);
    let unpinned = copy();
    object.write(PAGE, &[0; 16]);
    assert!(has_identity(&unpinned, 1) && !has_identity(&object, 1));
}

fn a_copy_into_a_pinned_page_leaves_it_the_devices() {
    let (mut driver, object, source) = (Driver::start(), Raw::new(), Raw::numbered(3));
    let address = driver.pin(&object, 1);
    object.copy_from(&[source.range(0, 0, 3 * PAGE)]).unwrap();
    assert_eq!(object.pages(), [1, 2, 3]);
    driver.identify(address).unwrap();
    assert!(has_identity(&object, 1) && source.pages() == [1, 2, 3]);
}

fn the_child_of_a_fork_does_not_see_the_device() {
    let private = CreateSpec { hold: held_spec().hold | Hold::PRIVATE, ..held_spec() };
    let (mut driver, object, is_done) = (Driver::start(), Raw::create(&private, &[]), Raw::new());
    let address = driver.pin(&object, 0);
    object.set(0, 7);
    let child = Child::fork(|| {
        until(|| is_done.get(0) == 1);
        assert_eq!(object.get(0), 7);
        object.set(0, 8);
    });
    object.set(0, 9);
    driver.identify(address).unwrap();
    is_done.set(0, 1);
    child.succeeds();
    assert!(has_identity(&object, 0));
}

fn a_pinned_page_cannot_be_discarded_or_replaced() {
    let (mut driver, object, other) = (Driver::start(), Raw::numbered(3), Raw::new());
    let address = driver.pin(&object, 1);
    assert_eq!(object.discard(0..3), Err(Error::Pinned));
    assert_eq!(object.apply(&range_spec(Reset, 1..2)), Err(Error::Pinned));
    assert_eq!(object.alias(AliasShared, 1..2, &other, 0), Err(Error::Pinned));
    object.discard(2..3).unwrap();
    assert_eq!(object.pages(), [1, 2, 0]);
    driver.identify(address).unwrap();
    assert!(has_identity(&object, 1));
    driver.unpin(&object, 1);
    object.discard(0..3).unwrap();
    assert_eq!(object.pages(), [0; 3]);
}

fn a_pin_keeps_a_deleted_object() {
    let (mut driver, object) = (Driver::start(), Raw::plain());
    let address = driver.pin(&object, 0);
    sys::object_delete(object.id, ObjectFlags::empty()).unwrap();
    sys::system_collect().unwrap();
    driver.identify(address).unwrap();
    assert!(has_identity(&object, 0));
    driver.unpin(&object, 0);
    assert!(!exists(object.id));
}

fn a_pin_outlasts_the_eviction_of_its_objects_slot() {
    let (mut driver, object) = (Driver::start(), Raw::numbered(1));
    let address = driver.pin(&object, 0);
    // Where there are logical slots at all, these are more.
    let others: Vec<_> = (0..200).map(|_| Raw::numbered(1)).collect();
    trimmed();
    driver.identify(address).unwrap();
    assert!(has_identity(&object, 0) && others.iter().all(|other| other.get(0) == 1));
}

fn only_plain_volatile_pages_can_be_pinned_and_only_so_many() {
    let (driver, object, target) = (Driver::start(), Raw::new(), Raw::new());
    let stored =
        Raw::create(&CreateSpec { flags: held_spec().flags | ObjectFlags::PERSISTENT, ..held_spec() }, &[]);
    let pin = |id, pages| driver.try_pin(id, pages, Protection::READ_WRITE).map(drop);
    [object.id, stored.id].into_iter().for_each(|id| driver.grant(id, Protection::READ_WRITE));
    object.alias(AliasShared, 1000..1001, &target, 0).unwrap();
    for (id, pages, error) in [
        (stored.id, 0..1, Error::WrongKind),
        (View::own().id().unwrap(), 0..1, Error::WrongKind),
        (object.id, 999..1001, Error::WrongKind),
        (spare().id, 0..1, Error::Denied),
        (object.id, 0..0, Error::InvalidArgument),
        (object.id, 2000..2001 + MAX_PIN_PAGES, Error::LimitReached),
    ] {
        assert_eq!(pin(id, pages.clone()), Err(error), "{pages:?}");
    }
    pin(object.id, 0..2).unwrap();
    assert_eq!(pin(object.id, 1..3), Err(Error::Pinned));
    assert_eq!(driver.controller.device.unpin(object.id, 0..1), Err(Error::NotFound));
    // The driver's own pages are a pin too.
    (2..MAX_PINS as u32).for_each(|page| pin(object.id, page..page + 1).unwrap());
    assert_eq!(pin(object.id, 500..501), Err(Error::LimitReached));
    object.discard(500..501).unwrap();
}
