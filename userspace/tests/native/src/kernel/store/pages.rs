//! The pages of persistent objects: faults, copies, aliases and ranges.

use libtwz::abi::RangeOperation::{AliasPrivate, AliasShared, Allocate, Reset};
use libtwz::abi::{
    CreateSpec, Error, Hold, Medium, OBJECT_SIZE, ObjectFlags, Protection, SnapshotFlags, UpcallSpec,
};

use super::*;

tests![
    only_a_write_takes_a_frame_and_it_comes_from_the_store,
    a_frame_that_is_used_again_starts_as_zeros,
    allocate_gives_frames_and_keeps_contents,
    seek_finds_frames_and_aliases,
    random_lists_of_copies_between_both_kinds_match_a_model,
    a_list_with_a_bad_range_changes_nothing,
    a_sparse_copy_takes_frames_only_for_what_was_written,
    aliases_show_a_persistent_target_as_it_changes,
    a_snapshot_copies_a_private_persistent_object,
    sync_takes_any_range_of_an_object_that_may_be_read,
];

fn only_a_write_takes_a_frame_and_it_comes_from_the_store() {
    let object = stored();
    let before = free_frames();
    assert!((0..300).all(|page| object.get(page * PAGE) == 0));
    assert_eq!(free_frames(), before);
    let ((), volatile) = frames_taken(|| (0..200).for_each(|page| object.set(page * PAGE, page + 1)));
    assert!(volatile < 20, "{volatile}");
    assert_eq!((before - free_frames(), object.stat().resident_pages), (200, 200));
    assert!((0..200).all(|page| object.get(page * PAGE) == page + 1));
    assert_eq!(
        [object.stat().medium, Raw::new().stat().medium],
        [store_medium() as u32, Medium::Volatile as u32]
    );
}

fn a_frame_that_is_used_again_starts_as_zeros() {
    let object = stored();
    let before = free_frames();
    object.write(0, &[0xff; 3 * PAGE as usize]);
    object.discard(0..2).unwrap();
    object.apply(&range_spec(Reset, 2..3)).unwrap();
    assert_eq!((object.pages(), free_frames()), ([0; 3], before));
    (0..3).for_each(|page| object.set(page * PAGE, 0));
    assert!(object.read(0, 3 * PAGE as usize).iter().all(|&byte| byte == 0));
}

fn allocate_gives_frames_and_keeps_contents() {
    for object in [stored(), Raw::new()] {
        object.set(70 * PAGE, 7);
        object.apply(&range_spec(Allocate, 10..150)).unwrap();
        assert_eq!((object.stat().resident_pages, object.get(70 * PAGE)), (140, 7));
        let before = free_frames();
        (10..150).for_each(|page| object.set(page * PAGE + 8, page));
        assert_eq!((object.stat().resident_pages, free_frames()), (140, before));
    }
    // A hole that has been read shows the frame of zeros, which must give way.
    let (object, source) = (stored(), Raw::numbered(1));
    assert_eq!(object.get(0), 0);
    object.apply(&range_spec(Allocate, 0..1)).unwrap();
    object.copy_from(&[source.range(0, 0, 8)]).unwrap();
    assert_eq!(object.get(0), 1);
}

fn seek_finds_frames_and_aliases() {
    for object in [stored(), Raw::new()] {
        assert_eq!(sys::object_seek(object.id, 0), Ok(None));
        [5 * PAGE, OBJECT_SIZE - 8].into_iter().for_each(|offset| object.set(offset, 1));
        let found =
            [0, 5 * PAGE + 9, 6 * PAGE, OBJECT_SIZE, u64::MAX].map(|from| sys::object_seek(object.id, from));
        assert_eq!(found, [Some(5 * PAGE), Some(5 * PAGE), Some(OBJECT_SIZE - PAGE), None, None].map(Ok));
    }
    let (aliaser, target) = (Raw::new(), stored());
    aliaser.alias(AliasShared, 3..5, &target, 0).unwrap();
    assert_eq!([0, 5 * PAGE].map(|from| sys::object_seek(aliaser.id, from)), [Ok(Some(3 * PAGE)), Ok(None)]);
}

fn random_lists_of_copies_between_both_kinds_match_a_model() {
    const SPAN: u64 = 12 * PAGE;
    // The span straddles a boundary of the kernel's leaves, tables and steps.
    const START: u64 = (2 << 20) - SPAN / 2;
    let mut random = Random(3);
    let (objects, mut models) = ([stored(), stored(), Raw::new()], [(); 3].map(|()| vec![0; SPAN as usize]));
    for step in 0..600 {
        let target = random.below(3) as usize;
        let mut list = Vec::new();
        let bytes = random.bytes(100);
        let offset = random.below(SPAN - 100);
        objects[target].write(START + offset, &bytes);
        models[target][offset as usize..][..100].copy_from_slice(&bytes);
        for _ in 0..random.below(4) {
            let (source, unit) = (random.below(3) as usize, [1, PAGE][random.below(2) as usize]);
            let length = random.below(5 * PAGE / unit) * unit;
            let [to, from] = [(); 2].map(|()| random.below((SPAN - length) / unit + 1) * unit);
            list.push(objects[source].range(START + from, START + to, length));
            let bytes = models[source][from as usize..][..length as usize].to_vec();
            models[target][to as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        objects[target].copy_from(&list).unwrap();
        if random.below(2) == 0 {
            let page = random.below(SPAN / PAGE - 2);
            objects[target].discard(START / PAGE + page..START / PAGE + page + 3).unwrap();
            models[target][(page * PAGE) as usize..][..3 * PAGE as usize].fill(0);
        }
        if step % 5 == 4 {
            let agrees = |(object, model): (&Raw, &Vec<u8>)| object.read(START, SPAN as usize) == *model;
            assert!(objects.iter().zip(&models).all(agrees), "step {step}");
        }
    }
}

fn a_list_with_a_bad_range_changes_nothing() {
    let (target, source) = (stored(), Raw::numbered(2));
    let (list, before) = ([source.range(0, 0, 2 * PAGE), source.range(OBJECT_SIZE, 0, 1)], system());
    assert_eq!(target.copy_from(&list), Err(Error::InvalidArgument));
    assert_eq!(sys::object_create(&persistent(lasting_spec()), &list), Err(Error::InvalidArgument));
    assert_eq!(target.pages(), [0, 0]);
    assert_eq!((free_frames(), system().store_objects), (before.store_free_frames, before.store_objects));
}

fn a_sparse_copy_takes_frames_only_for_what_was_written() {
    let (mut source, offsets) = (Raw::new(), [0, 2 << 20, OBJECT_SIZE - 8]);
    offsets.iter().for_each(|&offset| source.set(offset, !offset));
    for spec in [persistent(held_spec()), persistent(held_spec()), held_spec()] {
        let copy = Raw::create(&spec, &[source.range(0, 0, OBJECT_SIZE)]);
        source.set(0, 1);
        source = copy;
        assert_eq!(source.stat().resident_pages, 3);
        assert_eq!(offsets.map(|offset| !source.get(offset)), offsets);
    }
}

fn aliases_show_a_persistent_target_as_it_changes() {
    let (target, shared, private) = (stored(), Raw::new(), Raw::new());
    shared.alias(AliasShared, 0..3, &target, 63).unwrap();
    private.alias(AliasPrivate, 0..3, &target, 63).unwrap();
    assert_eq!((shared.pages(), private.pages(), target.stat().resident_pages), ([0; 3], [0; 3], 0));
    shared.set(0, 1);
    target.set(64 * PAGE, 2);
    private.set(0, 3);
    assert_eq!((shared.pages(), private.pages(), target.get(63 * PAGE)), ([1, 2, 0], [3, 2, 0], 1));

    let copy = Raw::create(&held_spec(), &[private.range(0, 0, 3 * PAGE)]);
    target.copy_from(&[private.range(0, 65 * PAGE, 8)]).unwrap();
    target.discard(64..65).unwrap();
    assert_eq!((shared.pages(), private.pages(), copy.pages()), ([1, 0, 3], [3, 0, 3], [3, 2, 0]));
    assert_eq!(stored().alias(AliasShared, 0..1, &copy, 0), Err(Error::WrongKind));
}

fn a_snapshot_copies_a_private_persistent_object() {
    let hold = Hold::keeping(Protection::READ_WRITE) | Hold::PRIVATE;
    let (anchor, object) = (Raw::plain(), Raw::create(&persistent(CreateSpec { hold, ..held_spec() }), &[]));
    object.set(0, 10);
    let snapshot = sys::view_snapshot(ObjectId::NONE, anchor.id, SnapshotFlags::empty()).unwrap();
    object.set(0, 20);
    let there = Running::increment(snapshot, object.address(0), UpcallSpec::default()).status();
    assert_eq!([object.get(0), there], [20, 11]);
    assert!(!sys::object_stat(snapshot).unwrap().flags.contains(ObjectFlags::PERSISTENT));
}

/// QEMU has no cache to write back. The power-cut simulator checks what a sync does.
fn sync_takes_any_range_of_an_object_that_may_be_read() {
    let (object, aliaser, stranger) = (
        Raw::adopt(sys::object_create(&persistent(lasting_spec()), &[]).unwrap()),
        Raw::new(),
        Context::new(),
    );
    [0, 64 * PAGE, OBJECT_SIZE - 8].into_iter().for_each(|offset| object.set(offset, 1));
    aliaser.alias(AliasShared, 1..100, &object, 0).unwrap();
    for id in [object.id, aliaser.id, ObjectId::NONE] {
        for range in [0..0, 3..5, PAGE - 1..70 * PAGE + 1, 0..OBJECT_SIZE, OBJECT_SIZE..OBJECT_SIZE] {
            assert_eq!(sys::object_sync(id, range), Ok(()));
        }
        assert_eq!(sys::object_sync(id, 1..OBJECT_SIZE + 1), Err(Error::InvalidArgument));
    }
    assert_eq!(sys::object_sync(MISSING, 0..1), Err(Error::NoSuchObject));
    let calls = || {
        let tied = sys::object_tied(object.id, ObjectId::NONE, &mut []);
        [sys::object_sync(object.id, 0..1).err(), sys::object_seek(object.id, 0).err(), tied.err()]
    };
    assert_eq!(run_in(stranger.0, calls), Ok([Some(Error::Denied); 3]));
    assert_eq!(object.stat().resident_pages, 3);
}
