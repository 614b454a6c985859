//! The kernel forgets persistent objects that are not in use, and nobody can tell.

use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::{Cause, CopyRange, FOREVER, Hold, MARK_COUNTS_OFFSET, Medium, Protection, Settings};
use libtwz::event::{sleep_while, wake};
use libtwz::mapping::Mapping;

use super::*;

tests![
    an_object_comes_back_with_its_record_and_bytes,
    protections_and_grants_outlast_being_idle,
    a_sleeper_on_an_idle_object_can_be_woken,
    marks_are_counted_afresh,
    objects_at_rest_take_little_memory,
];

fn lasting(flags: ObjectFlags) -> Raw {
    Raw::adopt(sys::object_create(&persistent(CreateSpec { flags, ..lasting_spec() }), &[]).unwrap())
}

fn an_object_comes_back_with_its_record_and_bytes() {
    let (object, guarded) = (lasting(ObjectFlags::PUBLIC_WORDS), lasting(ObjectFlags::NULL_PAGE));
    (0..100).for_each(|page| object.set(page * PAGE, page + 1));
    let settings =
        Settings { default_rights: Protection::READ, attributes: [1, 2, 3, 4], ..lasting_spec().settings };
    sys::object_update(object.id, &settings).unwrap();
    let before = object.stat();
    assert_eq!((before.settings, before.public[0]), (settings, 1));
    unload();
    assert_eq!(object.stat(), before);
    assert!((0..100).all(|page| object.get(page * PAGE) == page + 1));
    assert_eq!(try_read(guarded.address(0)), Err(Cause::RangeProtected));
}

fn protections_and_grants_outlast_being_idle() {
    let (context, [protected, granted]) = (Context::new(), [(); 2].map(|()| lasting(ObjectFlags::empty())));
    protected.protect(0..1, Protection::READ).unwrap();
    sys::context_grant(context.0, granted.id, Protection::READ).unwrap();
    unload();
    assert_eq!(try_write(protected.address(0), 1), Err(Cause::RangeProtected));
    assert_eq!(run_in(context.0, || peek(granted.address(0))), Ok(0));
}

fn a_sleeper_on_an_idle_object_can_be_woken() {
    let object = lasting(ObjectFlags::empty());
    // A round shows nothing if the thread falls asleep just before the wake, so there are several.
    for _ in 0..20 {
        let sleeper =
            Thread::spawn(|| sys::thread_sync(&[sleep_while(object.word(0), 0)], FOREVER).unwrap_or(9));
        until(|| {
            unload();
            sys::thread_sync(&[wake(object.word(0), 1)], FOREVER) == Ok(1)
        });
        assert_eq!(sleeper.join().unwrap(), 0);
    }
}

fn marks_are_counted_afresh() {
    let object = lasting(ObjectFlags::COUNT_MARKS);
    let counts = || [0, 8].map(|offset| object.word(MARK_COUNTS_OFFSET + offset).load(SeqCst));
    // As a power cut leaves them.
    [0, 8].into_iter().for_each(|offset| object.set(MARK_COUNTS_OFFSET + offset, 5));
    unload();
    let held = Mapping::held(object.id, Hold::keeping(Protection::READ) | Hold::MARK_1).unwrap();
    assert_eq!(counts(), [0, 1]);
    drop(held);
    assert_eq!(counts(), [0, 0]);
}

fn objects_at_rest_take_little_memory() {
    const COUNT: u64 = 4000;
    let (anchor, page) = (stored(), Raw::numbered(2));
    let mut open = Vec::with_capacity(COUNT as usize);
    let before = trimmed();
    let spec = persistent(CreateSpec { anchor: anchor.id, hold: Hold::KEEP, ..held_spec() });
    open.extend((0..COUNT).map(|_| sys::object_create(&spec, &[page.range(0, 0, 2 * PAGE)]).unwrap()));
    for &id in &open {
        assert_eq!(
            Raw::create(&held_spec(), &[CopyRange { source: id, ..page.range(PAGE, 0, 8) }]).get(0),
            2
        );
        sys::view_release(ObjectId::NONE, id, Hold::KEEP).unwrap();
    }
    let after = system();
    let heap = (after.heap_bytes - before.heap_bytes) / COUNT;
    assert!(heap < 512, "{heap} bytes of the kernel's heap for each");
    let frames = before.store_free_frames - after.store_free_frames;
    // On a disk, each frame of records has a spare for its next version.
    let copies = if store_medium() == Medium::Paged { 2 } else { 1 };
    assert!(frames <= 2 * COUNT + copies * (COUNT / 16 + 1), "{frames} frames of the store");
}
