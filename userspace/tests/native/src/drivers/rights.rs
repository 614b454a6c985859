//! Who may use a device, and for how long.

use libtwz::abi::{
    BLOCKED_OFFSET, CONFIGURATION_OFFSET, Call, Cause, DeviceFlags, Error, FOREVER, Hold, ObjectFlags,
    PinSpec, SpawnSpec, bar_offset,
};

use super::*;

tests![
    a_user_can_list_devices_and_do_nothing_else,
    a_driver_cannot_pin_what_its_context_may_not_use,
    a_driver_cannot_aim_interrupts_or_configure_its_device,
    the_kernel_takes_no_register_for_memory,
    a_drivers_death_detaches_its_device,
    a_hold_on_a_device_ends_with_the_attachment,
    twz_lists_each_device_with_its_driver,
];

/// A register of the drive's that has its version, and so is not zero.
const VERSION: u64 = bar_offset(0) + 8;

fn mapped() -> Mapping {
    Mapping::new(spare().id, Protection::READ_WRITE).unwrap()
}

fn first_page(object: ObjectId, rights: Protection) -> PinSpec {
    PinSpec { object, offset: 0, length: PAGE, rights, reserved: 0 }
}

fn a_user_can_list_devices_and_do_nothing_else() {
    let (driver, id) = (Driver::start(), spare().id);
    let user = Child::fork(|| {
        become_user(1000);
        let (own, device) = (Raw::new(), mapped());
        let spec = first_page(own.id, Protection::READ_WRITE);
        let outcomes = [
            Device::open(id).map(drop),
            sys::device_attach(id, ObjectId::NONE),
            sys::device_detach(id),
            sys::device_pin(id, &spec, &mut [0]),
            sys::device_unpin(id, &spec),
            sys::view_hold(ObjectId::NONE, id, Hold::keeping(Protection::READ)),
            sys::context_attach(spare().context),
            sys::context_grant(ObjectId::NONE, id, Protection::READ),
        ];
        assert_eq!(outcomes, [Err(Error::Denied); 8]);
        for offset in [0, CONFIGURATION_OFFSET, VERSION] {
            assert_eq!(try_read(device.address() + offset), Err(Cause::Denied));
        }
    });
    user.succeeds();
    assert_eq!(spare().context, driver.context.0);
    assert_eq!(sys::object_delete(id, ObjectFlags::empty()), Err(Error::Denied));
}

fn a_driver_cannot_pin_what_its_context_may_not_use() {
    let (driver, closed, id) = (Driver::start(), Raw::plain(), spare().id);
    let as_driver =
        |rights| run_in(driver.context.0, || sys::device_pin(id, &first_page(closed.id, rights), &mut [0]));
    assert_eq!(as_driver(Protection::READ), Ok(Err(Error::Denied)));
    // The caller's own rights are not enough either.
    assert_eq!(driver.try_pin(closed.id, 0..1, Protection::READ), Err(Error::Denied));
    driver.grant(closed.id, Protection::READ);
    assert_eq!(as_driver(Protection::READ_WRITE), Ok(Err(Error::Denied)));
    assert_eq!(driver.try_pin(closed.id, 0..1, Protection::READ_WRITE), Err(Error::Denied));
    driver.grant(closed.id, Protection::READ_WRITE);
    assert_eq!(as_driver(Protection::READ_WRITE), Ok(Ok(())));
    assert_eq!(run_in(driver.context.0, || sys::device_attach(id, ObjectId::NONE)), Ok(Err(Error::Denied)));
}

fn a_driver_cannot_aim_interrupts_or_configure_its_device() {
    const MSI_X: u8 = 0x11;
    let (driver, mapping) = (Driver::start(), mapped());
    let (device, start) = (&driver.controller.device, mapping.address());
    let byte = |offset: u8| device.configuration::<u8>(offset.into());
    let mut capabilities = std::iter::successors(Some(byte(0x34)), |&place| Some(byte(place + 1)));
    let table: u32 = device.configuration(u64::from(capabilities.find(|&it| byte(it) == MSI_X).unwrap()) + 4);
    for offset in [0, BLOCKED_OFFSET, CONFIGURATION_OFFSET, bar_offset(table & 7) + u64::from(table & !7)] {
        assert!(run_in(driver.context.0, || peek(start + offset)).is_ok());
        assert_eq!(run_in(driver.context.0, || poke(start + offset, 0)), Err(Cause::RangeProtected));
    }
    for offset in [CONFIGURATION_OFFSET + PAGE, bar_offset(0) + u64::from(spare().bars[0]), bar_offset(6)] {
        assert_eq!(try_read(start + offset), Err(Cause::RangeProtected));
    }
}

fn the_kernel_takes_no_register_for_memory() {
    let mapping = mapped();
    let address = mapping.address() + VERSION;
    assert_ne!(peek(address), 0);
    // SAFETY: neither call can write anything but registers that are read-only.
    let outcomes =
        unsafe { [sys::call(Call::SystemInfo, [address, 4]), sys::call(Call::ThreadSync, [address, 1, 0])] };
    assert_eq!(outcomes, [Err(Error::BadAddress); 2]);
    let sleep = libtwz::event::sleep_while(mapping.at(VERSION), 0);
    assert_eq!(sys::thread_sync(&[sleep], 0), Err(Error::BadAddress));
    let range =
        libtwz::abi::CopyRange { source: mapping.id(), source_offset: VERSION, target_offset: 0, length: 8 };
    assert_eq!(Raw::create(&held_spec(), &[range]).get(0), 0);
}

fn a_drivers_death_detaches_its_device() {
    let (driver, object) = (Driver::start(), Raw::numbered(1));
    let (context, is_master) =
        (driver.context.0, || peek(mapped().address() + CONFIGURATION_OFFSET) >> 34 & 1 == 1);
    driver.pin(&object, 0);
    let spec = SpawnSpec { context, ..SpawnSpec::default() };
    let thread = Thread::with(spec, &|_| false, || sys::thread_sync(&[], FOREVER).unwrap_or(0));
    drop(driver);
    assert_eq!((spare().context, is_master()), (context, true));
    drop(thread);
    until(|| !exists(context) && spare().context == ObjectId::NONE);
    assert_eq!((spare().pinned_pages, is_master()), (0, false));
    object.discard(0..1).unwrap();
    assert_eq!(
        sys::device_pin(spare().id, &first_page(object.id, Protection::READ), &mut [0]),
        Err(Error::NotFound)
    );
}

fn a_hold_on_a_device_ends_with_the_attachment() {
    let (id, mapping, stranger) = (spare().id, mapped(), Context::new());
    let (hold, register) = (Hold::keeping(Protection::READ_WRITE), mapping.address() + VERSION);
    let endings: [fn(Context) -> Option<Context>; 3] = [
        |_| None,
        |context| sys::device_detach(spare().id).map(|()| context).ok(),
        |context| sys::device_attach(spare().id, ObjectId::ROOT_CONTEXT).map(|()| context).ok(),
    ];
    for (index, end) in endings.into_iter().enumerate() {
        let context = Context::new();
        sys::device_attach(id, context.0).unwrap();
        assert_eq!(run_in(context.0, || sys::view_hold(ObjectId::NONE, id, hold)), Ok(Ok(())));
        assert!(run_in(stranger.0, || peek(register)).is_ok());
        let _context = end(context);
        assert_eq!(run_in(stranger.0, || peek(register)), Err(Cause::Denied), "ending {index}");
        sys::view_release(ObjectId::NONE, id, hold).unwrap();
    }
    sys::device_detach(id).unwrap();
}

fn twz_lists_each_device_with_its_driver() {
    let (driver, output) = (Driver::start(), || run_program("/bin/twz", &["devices"]).unwrap());
    let (listing, DeviceInfo { id, flags, blocked, .. }) = (output(), spare());
    assert_eq!(listing.lines().count(), 1 + device::list().count());
    let line = listing.lines().find(|line| line.contains(&id.to_string())).unwrap();
    let words: Vec<_> = line.split_whitespace().collect();
    let dma = if flags.contains(DeviceFlags::ISOLATED) { "isolated" } else { "trusted" };
    assert_eq!(words[1..5], ["nvme", "1b36:0010", dma, &OWN_PAGES.to_string()]);
    assert_eq!(words[6..], [blocked.to_string(), id.to_string(), driver.context.0.to_string()]);
    drop(driver);
    assert!(output().lines().skip(1).all(|line| line.ends_with(" -")));
}
