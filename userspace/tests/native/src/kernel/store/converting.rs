//! Changing an object between volatile and persistent.

use libtwz::abi::RangeOperation::AliasShared;
use libtwz::abi::{Error, Medium, OBJECT_SIZE, Protection, Resources};
use libtwz::{BaseType, Cell, IPtr, Invariant, Object};

use super::*;

tests![
    an_object_keeps_its_id_bytes_and_address_both_ways,
    no_write_is_lost_meanwhile,
    grants_and_aliases_go_on_working,
    a_copy_stays_apart,
    a_typed_object_gets_durable_transactions_and_keeps_its_pointers,
    ties_follow_into_the_store_in_either_order,
    copies_and_discards_meanwhile_are_kept,
    a_conversion_past_the_account_costs_nothing,
    what_cannot_be_converted_is_refused_and_unchanged,
];

fn an_object_keeps_its_id_bytes_and_address_both_ways() {
    let (object, before) = (Raw::plain(), (system().store_objects, free_frames()));
    let offsets: Vec<u64> = (0..200).map(|page| page * PAGE).chain([OBJECT_SIZE - 8]).collect();
    for (round, is_persistent) in [true, true, false, false, true, false].into_iter().enumerate() {
        offsets.iter().for_each(|&offset| object.set(offset, offset + round as u64));
        object.discard(200..300).and_then(|()| sys::object_convert(object.id, is_persistent)).unwrap();
        unload();
        let medium = if is_persistent { store_medium() } else { Medium::Volatile };
        assert_eq!((object.stat().medium, object.stat().resident_pages), (medium as u32, 201));
        assert_eq!(object.stat().flags.contains(ObjectFlags::PERSISTENT), is_persistent);
        assert!(offsets.iter().all(|&offset| object.get(offset) == offset + round as u64));
        assert_eq!(system().store_objects, before.0 + u64::from(is_persistent));
    }
    assert_eq!(free_frames(), before.1);
}

fn no_write_is_lost_meanwhile() {
    let object = Raw::numbered(300);
    loses_no_write(&object, 40, 12, |step| sys::object_convert(object.id, step % 2 == 0).unwrap());
    assert!((0..300).all(|page| object.get(page * PAGE) == page + 1));
}

fn grants_and_aliases_go_on_working() {
    let (object, window, friend) = (Raw::plain(), Raw::new(), Context::new());
    sys::context_grant(friend.0, object.id, Protection::READ).unwrap();
    window.alias(AliasShared, 0..1, &object, 5).unwrap();
    for (value, is_persistent) in [(1, true), (2, false), (3, true)] {
        sys::object_convert(object.id, is_persistent).unwrap();
        window.set(0, value);
        assert_eq!(run_in(friend.0, || peek(object.address(5 * PAGE))), Ok(value));
        assert!(run_in(friend.0, || poke(object.address(5 * PAGE), 0)).is_err());
    }
}

fn a_copy_stays_apart() {
    let object = Raw::numbered(2);
    let copy = Raw::create(&held_spec(), &[object.range(0, 0, 2 * PAGE)]);
    sys::object_convert(object.id, true).unwrap();
    object.set(0, 10);
    copy.set(PAGE, 20);
    assert_eq!([object.pages(), copy.pages()], [[10, 2], [1, 20]]);
}

fn a_typed_object_gets_durable_transactions_and_keeps_its_pointers() {
    #[derive(Default, Invariant, BaseType)]
    #[repr(C)]
    struct Link {
        value: Cell<u64>,
        next: IPtr<Link>,
    }

    let mut object = Object::create(Link::default()).unwrap();
    object.next.alloc(Link { value: 7.into(), next: IPtr::null() }).unwrap();
    for is_persistent in [true, false] {
        object = object.set_persistent(is_persistent).unwrap();
        let (calls, _) =
            kernel_entries(|| object.tx(|tx| object.value.update(tx, |it| it + 1).map(drop)).unwrap());
        assert_eq!(
            (object.is_persistent(), calls > 0),
            (is_persistent, is_persistent && store_medium() == Medium::Paged)
        );
    }
    assert_eq!((object.value.get(), object.next.load().unwrap().unwrap().value.get()), (4, 7));
    object.check().unwrap();
}

/// Only a tie in the store stops a conversion back.
fn ties_follow_into_the_store_in_either_order() {
    for order in [[0, 1], [1, 0]] {
        let anchor = Raw::plain();
        let ids = [anchor.id, tied_to(anchor.id)];
        sys::object_tie(ids[1], ids[0]).unwrap();
        order.into_iter().for_each(|index| sys::object_convert(ids[index], true).unwrap());
        unload();
        for _ in 0..2 {
            assert_eq!(ids.map(|id| sys::object_convert(id, false)), [Err(Error::Tied); 2]);
            sys::object_untie(ids[1], ids[0]).unwrap();
        }
        assert!(!exists(ids[1]));
    }
}

fn copies_and_discards_meanwhile_are_kept() {
    let (object, source) = (Raw::numbered(2000), Raw::numbered(300));
    for is_persistent in [true, false, true, false] {
        std::thread::scope(|scope| {
            let converter = scope.spawn(|| sys::object_convert(object.id, is_persistent).unwrap());
            // A call that the conversion overtakes fails, and changes nothing.
            let insist = |call: &dyn Fn() -> sys::Result<()>| call().or_else(|_| call()).unwrap();
            for page in 0..6 {
                object.set(page * 300 * PAGE, 0);
                insist(&|| {
                    object.copy_from(&[source.range(
                        0,
                        page * 300 * PAGE,
                        [8, 100 * PAGE][page as usize % 2],
                    )])
                });
                insist(&|| object.discard(page * 300 + 200..page * 300 + 201));
            }
            converter.join().unwrap();
        });
        for first in (0..6).map(|page| page * 300 * PAGE) {
            assert_eq!([object.get(first), object.get(first + 200 * PAGE)], [1, 0]);
            [first, first + 200 * PAGE].into_iter().for_each(|offset| object.set(offset, 9));
        }
    }
}

fn a_conversion_past_the_account_costs_nothing() {
    let user = Context::new();
    let id = run_in(user.0, || sys::object_create(&lasting_spec(), &[])).unwrap().unwrap();
    let object = Raw::adopt(id);
    (0..1000).for_each(|page| object.set(page * PAGE, page + 1));
    sys::object_convert(id, true).unwrap();
    sys::context_limit(user.0, &Resources { frames: 500, objects: 100, threads: 10 }).unwrap();
    assert_eq!(run_in(user.0, || sys::object_convert(id, false)), Ok(Err(Error::OutOfMemory)));
    assert!(
        sys::context_stat(user.0).unwrap().used.frames < 50 && object.stat().medium == store_medium() as u32
    );
    assert!((0..1000).all(|page| object.get(page * PAGE) == page + 1));
}

fn what_cannot_be_converted_is_refused_and_unchanged() {
    let (anchor, aliaser, closed, stranger) = (stored(), Raw::new(), Raw::plain(), Context::new());
    let (tied, folder) = (stored_in(anchor.id), Folder::new());
    std::fs::write(folder.join("file"), "text").unwrap();
    aliaser.alias(AliasShared, 0..1, &closed, 0).unwrap();
    let file = libtwz::name::lookup(folder.join("file")).unwrap();
    for (id, is_persistent, error) in [
        (anchor.id, false, Error::Tied),
        (tied, false, Error::Tied),
        (aliaser.id, true, Error::WrongKind),
        (file, true, Error::WrongKind),
        (stranger.0, true, Error::WrongKind),
    ] {
        let before = sys::object_stat(id).unwrap().medium;
        assert_eq!(sys::object_convert(id, is_persistent), Err(error));
        assert_eq!(sys::object_stat(id).unwrap().medium, before);
    }
    assert_eq!(sys::object_convert(MISSING, true), Err(Error::NoSuchObject));
    assert_eq!(run_in(stranger.0, || sys::object_convert(closed.id, true)), Ok(Err(Error::Denied)));
}
