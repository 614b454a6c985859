//! The calls on objects, within one process.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use libtwz::abi::{
    CopyRange, CreateSpec, Error, Medium, OBJECT_SIZE, ObjectFlags, ObjectId, PAGE_SIZE, Protection,
    RangeOperation, RangeSpec, Settings, Tie,
};
use libtwz::mapping::Mapping;
use libtwz::view::{self, View};
use libtwz::{durable, sys};

use crate::support::*;

fn change(id: ObjectId, spec: &RangeSpec) -> sys::Result<()> {
    // SAFETY: these tests refer only to atomics.
    unsafe { sys::object_range(id, spec) }
}

#[test]
fn two_mappings_show_the_same_bytes_and_the_last_one_ends_the_object() {
    for flags in [TEMPORARY, STORED] {
        let first = object(flags);
        let (id, second) = (first.id(), Mapping::held(first.id(), HELD).unwrap());
        word(&first, OBJECT_SIZE - 8).store(7, Relaxed);
        drop(first);
        assert_eq!(word(&second, OBJECT_SIZE - 8).load(Relaxed), 7);
        assert!(exists(id));
        drop(second);
        assert!(!exists(id) && !files(libtwz::backend::private()).contains(&id));
    }
}

#[test]
fn ties_are_counted_and_end_with_their_anchor() {
    for flags in [[TEMPORARY; 2], [STORED; 2], [TEMPORARY, STORED], [STORED, TEMPORARY]] {
        let anchor = object(flags[0]);
        let tied = CreateSpec { flags: flags[1], anchor: anchor.id(), ..CreateSpec::default() };
        let id = sys::object_create(&tied, &[]).unwrap();
        let below = sys::object_create(&CreateSpec { anchor: id, ..tied }, &[]).unwrap();
        sys::object_tie(id, anchor.id()).unwrap();
        let mut ties = [Tie::default(); 2];
        assert_eq!(sys::object_tied(anchor.id(), ObjectId::NONE, &mut ties), Ok(1));
        assert_eq!((ties[0], sys::object_stat(id).unwrap().ties), (Tie { id, count: 2 }, 2));
        assert_eq!(sys::object_tied(anchor.id(), id, &mut ties), Ok(0));
        sys::object_untie(id, anchor.id()).unwrap();
        assert_eq!(sys::object_untie(below, anchor.id()), Err(Error::NotFound));
        assert!(exists(id) && exists(below));
        drop(anchor);
        assert!(!exists(id) && !exists(below));
    }
}

#[test]
fn a_record_says_what_was_asked_for() {
    let stored = object(STORED | ObjectFlags::PUBLIC_WORDS);
    let settings = Settings { attributes: [1, 2, 3, 4], ..Settings::default() };
    sys::object_update(stored.id(), &settings).unwrap();
    word(&stored, 8).store(9, Relaxed);
    durable::persist(Medium::Paged, durable::addresses(word(&stored, 8))).unwrap();
    durable::barrier(Medium::Paged).unwrap();
    let info = sys::object_stat(stored.id()).unwrap();
    assert_eq!((info.settings, info.public[1], info.medium), (settings, 9, Medium::Paged as u32));
    assert_eq!(sys::object_stat(object(TEMPORARY).id()).unwrap().medium, Medium::Volatile as u32);
}

#[test]
fn a_chosen_id_can_be_used_once() {
    let (first, spec) = (object(STORED), spec(TEMPORARY));
    let chosen = CreateSpec { id: first.id(), ..spec };
    assert_eq!(sys::object_create(&chosen, &[]), Err(Error::Exists));
    drop(first);
    assert_eq!(Mapping::create(&chosen, &[]).unwrap().id(), chosen.id);
}

#[test]
fn holes_stay_holes() {
    let source = object(STORED);
    word(&source, 100 << 20).store(1, Relaxed);
    let whole = CopyRange { source: source.id(), length: OBJECT_SIZE, ..CopyRange::default() };
    let copy = Mapping::create(&spec(STORED), &[whole]).unwrap();
    assert_eq!(sys::object_seek(copy.id(), 0), Ok(Some(100 << 20)));
    assert_eq!(sys::object_seek(copy.id(), 200 << 20), Ok(None));
    assert_eq!(word(&copy, 100 << 20).load(Relaxed), 1);

    let range =
        |operation| RangeSpec { operation, offset: 100 << 20, length: 8 << 20, ..RangeSpec::default() };
    change(copy.id(), &range(RangeOperation::Discard as u32)).unwrap();
    assert_eq!(sys::object_seek(copy.id(), 0), Ok(None));
    change(copy.id(), &range(RangeOperation::Allocate as u32)).unwrap();
    assert!(sys::object_stat(copy.id()).unwrap().resident_pages >= (8 << 20) / PAGE_SIZE);
    assert_eq!(word(&copy, 100 << 20).load(Relaxed), 0);
}

#[test]
fn a_copy_within_an_object_works_as_memmove() {
    const SIZE: usize = 600_000;
    let mut seed = 1u64;
    let mut random = |below: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % below
    };
    for round in 0..8 {
        let (target, mut model) = (object([TEMPORARY, STORED][round % 2]), vec![0; SIZE]);
        let bytes: &[AtomicU8; SIZE] = target.at(0);
        for _ in 0..[20, 2000][round / 2 % 2] {
            let place = random(SIZE);
            model[place] = place as u8 | 1;
            bytes[place].store(model[place], Relaxed);
        }
        let ranges = [(); 3].map(|()| {
            let length = random(SIZE);
            let (from, to) = (random(SIZE - length), random(SIZE - length));
            model.copy_within(from..from + length, to);
            let [source_offset, target_offset, length] = [from, to, length].map(|it| it as u64);
            CopyRange { source: target.id(), source_offset, target_offset, length }
        });
        // SAFETY: the bytes are atomics.
        unsafe { sys::object_copy(target.id(), &ranges) }.unwrap();
        assert!(bytes.iter().map(|byte| byte.load(Relaxed)).eq(model), "round {round}");
    }
}

#[test]
fn bad_arguments_are_refused() {
    let (source, missing) = (object(STORED), ObjectId { low: 5, high: 5 });
    let range = CopyRange { source: source.id(), length: 8, ..CopyRange::default() };
    let create = |spec, range| sys::object_create(&spec, &[range]).unwrap_err();
    assert_eq!(create(spec(STORED), CopyRange { source: missing, ..range }), Error::NoSuchObject);
    assert_eq!(create(spec(STORED), CopyRange { target_offset: u64::MAX, ..range }), Error::InvalidArgument);
    assert_eq!(create(CreateSpec { anchor: missing, ..spec(STORED) }, range), Error::NoSuchObject);
    assert_eq!(create(spec(ObjectFlags::from_bits_retain(1 << 20)), range), Error::InvalidArgument);
    assert_eq!(sys::view_release(ObjectId::NONE, missing, HELD), Err(Error::NotFound));
    assert_eq!(change(source.id(), &RangeSpec::default()), Err(Error::NoSuchCall));
}

#[test]
fn another_view_maps_nothing_in_this_process() {
    let (mine, other) = (object(TEMPORARY), object(TEMPORARY));
    word(&mine, 0).store(3, Relaxed);
    let view = View::create(None).unwrap();
    view.map_at(mine.slot(), view::entry(other.id(), Protection::READ)).unwrap();
    assert_eq!(view.entry(mine.slot()).unwrap().id, other.id());
    // SAFETY: nothing runs in that view.
    unsafe { view.unmap(mine.slot()) }.unwrap();
    assert_eq!(word(&mine, 0).load(Relaxed), 3);
}
