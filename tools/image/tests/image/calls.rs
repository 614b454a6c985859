//! The back end answers as the kernel does.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use libtwz::lock::{Lock, Token};
use libtwz::sys;
use licorice_abi::{
    CopyRange, CreateSpec, Error, Hold, Medium, OBJECT_SIZE, ObjectFlags, ObjectId, PAGE_SIZE,
    RangeOperation, Tie,
};

use crate::support::*;

const NONE: ObjectId = ObjectId::NONE;
const VOLATILE: ObjectFlags = ObjectFlags::empty();

fn exists(id: ObjectId) -> bool {
    sys::object_stat(id).is_ok()
}

fn copy(
    target: ObjectId,
    source: ObjectId,
    source_offset: u64,
    target_offset: u64,
    length: u64,
) -> sys::Result<()> {
    // SAFETY: the tests reach objects only through atomics.
    unsafe { sys::object_copy(target, &[CopyRange { source, source_offset, target_offset, length }]) }
}

#[test]
fn reading_a_hole_takes_no_frame_and_every_slot_sees_it_filled() {
    let _image = fresh(32);
    let (id, before) = (create(PERSISTENT), free_frames());
    let (reader, writer) = (map(id), map(id));
    assert_eq!((get(&reader, 0), get(&reader, OBJECT_SIZE - 8), free_frames()), (0, 0, before));
    set(&writer, 3 * PAGE_SIZE, 9);
    assert_eq!((get(&reader, 3 * PAGE_SIZE), free_frames()), (9, before - 1));
    assert_eq!(sys::object_seek(id, 0), Ok(Some(3 * PAGE_SIZE)));
    assert_eq!(sys::object_seek(id, 4 * PAGE_SIZE), Ok(None));
}

#[test]
fn a_slot_never_shows_a_frame_that_its_object_has_lost() {
    let _image = fresh(32);
    let (id, other) = (create(PERSISTENT), create(PERSISTENT));
    let object = map(id);
    set(&object, 0, 1);
    change(id, RangeOperation::Discard, 0, 1).unwrap();
    write(other, 0, 2);
    assert_eq!(get(&object, 0), 0);
    copy(id, other, 0, 0, PAGE_SIZE).unwrap();
    assert_eq!(get(&object, 0), 2);
}

#[test]
fn copies_work_between_volatile_and_persistent_objects() {
    let _image = fresh(32);
    for (from, to) in [(VOLATILE, PERSISTENT), (PERSISTENT, VOLATILE), (VOLATILE, VOLATILE)] {
        let (source, target) = (create(from), create(to));
        write(source, PAGE_SIZE, 5);
        write(target, 16, 6);
        copy(target, source, 0, 8, 3 * PAGE_SIZE).unwrap();
        assert_eq!((read(target, 16), read(target, PAGE_SIZE + 8)), (0, 5));
        assert_eq!(copy(target, source, 8, 0, OBJECT_SIZE), Err(Error::InvalidArgument));
    }
}

#[test]
fn holds_and_ties_keep_deleted_objects_of_either_kind() {
    let (image, _file) = fresh(32);
    let before = free_frames();
    for (first, second) in [(VOLATILE, PERSISTENT), (PERSISTENT, VOLATILE), (PERSISTENT, PERSISTENT)] {
        let [anchor, middle, last] = [first, second, first].map(create);
        sys::view_hold(NONE, anchor, Hold::KEEP).unwrap();
        for (id, anchor) in [(middle, anchor), (middle, anchor), (last, middle)] {
            sys::object_tie(id, anchor).unwrap();
            write(id, 0, 1);
        }
        [anchor, middle, last]
            .into_iter()
            .for_each(|id| sys::object_delete(id, ObjectFlags::empty()).unwrap());
        let mut ties = [Tie::default(); 2];
        assert_eq!(sys::object_tied(anchor, NONE, &mut ties), Ok(1));
        assert_eq!(ties[0], Tie { id: middle, count: 2 });
        sys::object_untie(middle, anchor).unwrap();
        assert_eq!(sys::object_stat(middle).unwrap().ties, 1);
        assert!(exists(last) && image.survivors().is_empty() && !image.census().is_empty());

        sys::view_release(NONE, anchor, Hold::KEEP).unwrap();
        assert_eq!([anchor, middle, last].map(exists), [false; 3]);
    }
    assert_eq!((free_frames(), sys::object_list(NONE, &mut [NONE; 4])), (before, Ok(1)));
}

#[test]
fn a_hidden_object_is_found_only_while_it_is_held() {
    let (image, _file) = fresh(32);
    let id = create(PERSISTENT);
    sys::object_tie(id, image.root()).unwrap();
    sys::view_hold(NONE, id, Hold::KEEP).unwrap();
    sys::object_delete(id, ObjectFlags::HIDDEN).unwrap();
    assert!(exists(id));
    sys::view_release(NONE, id, Hold::KEEP).unwrap();
    assert!(!exists(id));
    sys::object_untie(id, image.root()).unwrap();
    assert!(image.census().is_empty());
}

#[test]
fn the_record_shows_the_medium_and_the_public_words() {
    let _image = fresh(32);
    for (flags, medium) in [(PERSISTENT, Medium::Paged), (VOLATILE, Medium::Volatile)] {
        let id = create(flags | ObjectFlags::PUBLIC_WORDS);
        write(id, 8, 4);
        let info = sys::object_stat(id).unwrap();
        assert_eq!(info.flags, flags | ObjectFlags::PUBLIC_WORDS);
        assert_eq!((info.medium, info.public[1], info.resident_pages), (medium as u32, 4, 1));
        let again = CreateSpec { id, flags: flags ^ PERSISTENT, ..CreateSpec::default() };
        assert_eq!(sys::object_create(&again, &[]), Err(Error::Exists));
    }
}

#[test]
fn what_the_back_end_cannot_do_is_an_error() {
    let (image, _file) = fresh(16);
    let id = create(PERSISTENT);
    assert_eq!(change(id, RangeOperation::Allocate, 0, 16), Err(Error::NoSpace));
    assert_eq!(change(id, RangeOperation::Protect, 0, 1), Err(Error::InvalidArgument));
    assert_eq!(sys::view_hold(NONE, id, Hold::KEEP | Hold::MARK_0), Err(Error::InvalidArgument));
    assert_eq!(sys::view_release(NONE, id, Hold::KEEP), Err(Error::NotFound));
    assert_eq!(sys::object_delete(image.root(), ObjectFlags::empty()), Err(Error::Denied));
}

#[test]
fn an_object_may_have_more_pieces_than_linux_allows_mappings() {
    const PIECES: u64 = 40_000;
    let _image = fresh(PIECES + 200);
    let object = map(create(PERSISTENT));
    (0..PIECES).for_each(|piece| set(&object, 2 * piece * PAGE_SIZE, piece));
    assert!((0..PIECES).all(|piece| get(&object, 2 * piece * PAGE_SIZE) == piece));
}

#[test]
fn threads_share_a_lock_that_survives_its_holder() {
    let _image = fresh(32);
    let object = map(create(PERSISTENT));
    let (lock, count): (&Lock, &AtomicU64) = (object.at(0), object.at(PAGE_SIZE));
    std::thread::scope(|scope| {
        scope.spawn(|| std::mem::forget(lock.lock(Token::current().unwrap()))).join().unwrap();
        assert!(lock.lock(Token::current().unwrap()).holder_died);
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..500 {
                    let _guard = lock.lock(Token::current().unwrap());
                    count.store(count.load(Relaxed) + 1, Relaxed);
                }
            });
        }
    });
    assert_eq!(count.load(Relaxed), 2000);
}
