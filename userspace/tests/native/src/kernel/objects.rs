//! The life of an object: creating, deleting, hiding, ties and holds.

use libtwz::abi::{
    Cause, CreateSpec, Error, FOREVER, Hold, MARK_COUNTS_OFFSET, OBJECT_SIZE, ObjectFlags, ObjectId,
    Protection, Settings,
};
use libtwz::event::{sleep_while, wait_any, wake};
use libtwz::mapping::Mapping;
use libtwz::sys;
use libtwz::view::View;

use crate::support::*;

tests![
    a_new_object_is_zeros_from_its_first_byte_to_its_last,
    the_record_shows_settings_and_public_words,
    the_list_has_every_object_once,
    a_plain_mapping_does_not_keep_a_deleted_object,
    holds_are_counted_and_keep_a_deleted_object,
    a_hidden_object_is_found_only_by_its_holders,
    ties_are_counted,
    an_object_lasts_until_its_last_anchor_ends,
    a_long_chain_of_ties_ends_with_its_anchor,
    a_hold_ends_with_its_view,
    marked_holds_are_counted_in_the_object,
    the_release_of_a_marked_hold_wakes_its_count,
];

const OWN: ObjectId = ObjectId::NONE;

fn a_new_object_is_zeros_from_its_first_byte_to_its_last() {
    // Frames that were in use before must come back clean.
    Raw::new().write(0, &[0xff; 64 * PAGE as usize]);
    let object = Raw::new();
    (0..64).for_each(|page| object.set(page * PAGE, 0));
    assert!(object.read(0, 64 * PAGE as usize).iter().all(|&byte| byte == 0));
    assert_eq!(object.get(OBJECT_SIZE - 8), 0);
    object.set(OBJECT_SIZE - 8, 7);
    assert_eq!(object.get(OBJECT_SIZE - 8), 7);
}

fn the_record_shows_settings_and_public_words() {
    let flags = ObjectFlags::DELETED | ObjectFlags::PUBLIC_WORDS;
    let (public, private) = (Raw::create(&CreateSpec { flags, ..held_spec() }, &[]), Raw::new());
    public.set(56, 9);
    private.set(56, 9);
    let settings = Settings {
        owner_rights: Protection::READ_WRITE,
        default_rights: Protection::READ,
        attributes: [0, 2, 3, 4],
    };
    sys::object_update(public.id, &settings).unwrap();
    let record = public.stat();
    assert_eq!((record.id, record.owner, record.flags), (public.id, system().root_context, flags));
    assert_eq!((record.settings, record.public[7]), (settings, 9));
    assert_eq!(private.stat().public, [0; 8]);
}

fn the_list_has_every_object_once() {
    let objects = [(); 20].map(|()| Raw::plain());
    let (mut all, mut batch) = (Vec::new(), [ObjectId::NONE; 7]);
    while let count @ 1.. = sys::object_list(all.last().copied().unwrap_or_default(), &mut batch).unwrap() {
        all.extend_from_slice(&batch[..count]);
    }
    for object in &objects {
        assert_eq!(all.iter().filter(|id| **id == object.id).count(), 1);
    }
}

fn a_plain_mapping_does_not_keep_a_deleted_object() {
    let object = Raw::plain();
    object.set(0, 1);
    sys::object_delete(object.id, ObjectFlags::empty()).unwrap();
    assert!(!exists(object.id));
    assert_eq!(try_read(object.address(0)), Err(Cause::NoSuchObject));
}

fn holds_are_counted_and_keep_a_deleted_object() {
    let (object, hold) = (Raw::plain(), Hold::keeping(Protection::READ));
    object.set(0, 5);
    (0..2).for_each(|_| sys::view_hold(OWN, object.id, hold).unwrap());
    sys::object_delete(object.id, ObjectFlags::empty()).unwrap();
    assert_eq!(sys::view_release(OWN, object.id, Hold::KEEP), Err(Error::NotFound));
    for _ in 0..2 {
        assert_eq!(object.get(0), 5);
        sys::view_release(OWN, object.id, hold).unwrap();
    }
    assert!(!exists(object.id));
}

fn a_hidden_object_is_found_only_by_its_holders() {
    let (anchor, object) = (Raw::new(), Raw::plain());
    sys::object_tie(object.id, anchor.id).unwrap();
    let held = Mapping::held(object.id, Hold::keeping(Protection::READ_WRITE)).unwrap();
    sys::object_delete(object.id, ObjectFlags::HIDDEN).unwrap();
    assert!(object.stat().flags.contains(ObjectFlags::DELETED | ObjectFlags::HIDDEN));
    assert_eq!(try_write(held.address(), 3), Ok(3));

    drop(held);
    assert!(!exists(object.id));
    assert_eq!(sys::view_hold(OWN, object.id, Hold::KEEP), Err(Error::NoSuchObject));
    assert_eq!(try_read(object.address(0)), Err(Cause::NoSuchObject));
}

fn ties_are_counted() {
    let anchor = Raw::new();
    let id = tied_to(anchor.id);
    sys::object_tie(id, anchor.id).unwrap();
    assert_eq!(sys::object_untie(anchor.id, id), Err(Error::NotFound));
    for ties in [2, 1] {
        assert_eq!(sys::object_stat(id).unwrap().ties, ties);
        sys::object_untie(id, anchor.id).unwrap();
    }
    assert!(!exists(id));
}

fn an_object_lasts_until_its_last_anchor_ends() {
    let (first, second, undeleted) = (Raw::new(), Raw::new(), Raw::plain());
    let child = tied_to(first.id);
    let grandchildren = [(); 3].map(|()| tied_to(child));
    sys::object_tie(child, second.id).unwrap();
    sys::object_tie(undeleted.id, child).unwrap();
    drop(first);
    assert!(exists(child) && grandchildren.into_iter().all(exists));
    drop(second);
    assert!(!exists(child) && !grandchildren.into_iter().any(exists));
    assert_eq!(undeleted.stat().ties, 0);
}

fn a_long_chain_of_ties_ends_with_its_anchor() {
    let anchor = Raw::new();
    let last = (0..5000).fold(anchor.id, |previous, _| tied_to(previous));
    assert!(exists(last));
    drop(anchor);
    assert!(!exists(last));
}

fn a_hold_ends_with_its_view() {
    let (view, object) = (View::create(None).unwrap(), Raw::new());
    let id = object.id;
    sys::view_hold(view.id().unwrap(), id, Hold::KEEP).unwrap();
    drop(object);
    assert!(exists(id));
    drop(view);
    assert!(!exists(id));
}

fn counting_marks() -> Raw {
    Raw::create(&CreateSpec { flags: ObjectFlags::DELETED | ObjectFlags::COUNT_MARKS, ..held_spec() }, &[])
}

fn marked_holds_are_counted_in_the_object() {
    let (object, view) = (counting_marks(), View::create(None).unwrap());
    let counts = || [0, 8].map(|word| object.get(MARK_COUNTS_OFFSET + word));
    sys::view_hold(OWN, object.id, Hold::KEEP | Hold::MARK_0).unwrap();
    sys::view_hold(view.id().unwrap(), object.id, Hold::KEEP | Hold::MARK_0 | Hold::MARK_1).unwrap();
    assert_eq!(counts(), [2, 1]);
    drop(view);
    assert_eq!(counts(), [1, 0]);
    sys::view_release(OWN, object.id, Hold::KEEP | Hold::MARK_0).unwrap();
    assert_eq!(counts(), [0, 0]);
}

fn the_release_of_a_marked_hold_wakes_its_count() {
    let object = counting_marks();
    let count = object.word(MARK_COUNTS_OFFSET);
    sys::view_hold(OWN, object.id, Hold::KEEP | Hold::MARK_0).unwrap();
    let waiter = Thread::spawn(|| {
        while object.get(MARK_COUNTS_OFFSET) == 1 {
            let _ = wait_any(&[sleep_while(count, 1)], FOREVER);
        }
        object.get(MARK_COUNTS_OFFSET)
    });
    until(|| sys::thread_sync(&[wake(count, 1)], FOREVER) == Ok(1));
    sys::thread_yield().unwrap();
    sys::view_release(OWN, object.id, Hold::KEEP | Hold::MARK_0).unwrap();
    assert_eq!(waiter.join(), Ok(0));
}
