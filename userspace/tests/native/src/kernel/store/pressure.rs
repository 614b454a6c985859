//! The store when it is full, and when several threads use it at once.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::RangeOperation::Allocate;
use libtwz::abi::{Call, Cause, CopyRange, Error, Medium, OBJECT_SIZE, Settings};

use super::*;

tests![
    a_full_store_refuses_more_and_keeps_working,
    a_copy_loses_no_write_to_the_rest_of_its_page,
    threads_that_tie_copy_and_delete_at_once_leave_nothing_behind,
    a_copy_whose_thread_is_killed_is_all_or_nothing,
];

const OBJECT_PAGES: u64 = OBJECT_SIZE / PAGE;

fn a_full_store_refuses_more_and_keeps_working() {
    let (anchor, source, object) = (stored(), Raw::numbered(2), stored());
    let mut tied = vec![stored_in(anchor.id)];
    object.set(0, 7);
    let hogs: Vec<_> = (0..=free_frames() / OBJECT_PAGES).map(|_| stored()).collect();
    for hog in &hogs {
        hog.apply(&range_spec(Allocate, 0..OBJECT_PAGES.min(free_frames() - 1))).unwrap();
    }
    // One frame is left, so these get part of the way.
    assert_eq!(object.apply(&range_spec(Allocate, 0..3)), Err(Error::NoSpace));
    assert_eq!(object.copy_from(&[source.range(0, 0, 2 * PAGE)]), Err(Error::NoSpace));
    assert_eq!(
        sys::object_create(&persistent(held_spec()), &[source.range(0, 0, 2 * PAGE)]),
        Err(Error::NoSpace)
    );
    assert_eq!((object.pages(), free_frames()), ([7, 0], 1));

    let spec = persistent(CreateSpec { flags: ObjectFlags::DELETED, anchor: anchor.id, ..lasting_spec() });
    let refusal = loop {
        match sys::object_create(&spec, &[]) {
            Ok(id) => tied.push(id),
            Err(error) => break error,
        }
    };
    // On a disk, a new frame of records needs a spare too, so the last frame is left for a page.
    let left = u64::from(store_medium() == Medium::Paged);
    assert_eq!((refusal, free_frames()), (Error::NoSpace, left));
    anchor.apply(&range_spec(Allocate, 0..left)).unwrap();
    assert_eq!(try_write(object.address(PAGE), 1), Err(Cause::NoSpace));
    assert_eq!(try_read(object.address(PAGE)), Ok(0));
    // SAFETY: the call can write only the object's page.
    let kernel_write = unsafe { sys::call(Call::SystemInfo, [object.address(PAGE), 8]) };
    assert_eq!(kernel_write, Err(Error::NoSpace));

    sys::object_update(object.id, &Settings { attributes: [1; 4], ..lasting_spec().settings }).unwrap();
    sys::object_delete(tied[0], ObjectFlags::HIDDEN).unwrap();
    sys::object_untie(tied[0], anchor.id).unwrap();
    hogs[0].discard(0..2).unwrap();
    object.copy_from(&[source.range(0, 0, 2 * PAGE)]).unwrap();
    assert_eq!(object.pages(), [1, 2]);
}

fn a_copy_loses_no_write_to_the_rest_of_its_page() {
    let (object, source, is_done) = (stored(), Raw::numbered(1), AtomicBool::new(false));
    let counter = Thread::spawn(|| {
        let rounds = (0..).take_while(|_| !is_done.load(SeqCst));
        rounds.inspect(|_| _ = object.word(2048).fetch_add(1, SeqCst)).count() as u64
    });
    until(|| object.get(2048) > 0);
    (0..500).for_each(|round| object.copy_from(&[source.range(0, round % 64 * 8, 8)]).unwrap());
    is_done.store(true, SeqCst);
    assert_eq!(counter.join().unwrap(), object.get(2048));
}

fn threads_that_tie_copy_and_delete_at_once_leave_nothing_behind() {
    let (anchors, source) = ([stored(), Raw::new()], stored());
    source.set(0, 1);
    let work = |seed: u64| {
        let mut random = Random(seed);
        for _ in 0..1500 {
            // So few IDs that the threads meet.
            let [id, other] = [(); 2].map(|()| ObjectId { low: 100 + random.below(4), high: 0 });
            let anchor = anchors[random.below(2) as usize].id;
            let outcome = match random.below(8) {
                0 | 1 => {
                    let spec = persistent(CreateSpec { id, ..lasting_spec() });
                    sys::object_create(&spec, &[source.range(0, 0, 8)]).map(drop)
                }
                2 => sys::object_delete(id, ObjectFlags::empty()),
                // Ties lead from lower IDs to higher ones, so they make no cycle.
                3 => sys::object_tie(id, if other < id { other } else { anchor }),
                4 => [other, anchor].into_iter().try_for_each(|anchor| sys::object_untie(id, anchor)),
                // SAFETY: nothing has the object mapped.
                5 => unsafe {
                    sys::object_copy(id, &[CopyRange { source: other, ..source.range(0, 0, 99) }])
                },
                6 => sys::object_sync(ObjectId::NONE, 0..0),
                _ => {
                    unload();
                    sys::object_untie(id, anchor)
                }
            };
            assert!(
                matches!(outcome, Ok(()) | Err(Error::Exists | Error::NoSuchObject | Error::NotFound)),
                "{outcome:?}"
            );
        }
    };
    std::thread::scope(|scope| (1..=3).for_each(|seed| _ = scope.spawn(move || work(seed))));
    let ids = [100, 101, 102, 103].map(|low| ObjectId { low, high: 0 });
    ids.into_iter().for_each(|id| _ = sys::object_delete(id, ObjectFlags::empty()));
    drop(anchors);
    assert_eq!(ids.map(exists), [false; 4]);
}

fn a_copy_whose_thread_is_killed_is_all_or_nothing() {
    const PAGES: u64 = 2048;
    let (target, sources) = (stored(), [Raw::numbered(PAGES), Raw::new()]);
    let before = free_frames();
    let copier = Thread::spawn(|| {
        let copies =
            sources.iter().cycle().map(|source| target.copy_from(&[source.range(0, 0, PAGES * PAGE)]));
        copies.take_while(Result::is_ok).count() as u64
    });
    until(|| free_frames() < before);
    drop(copier);
    let copied = (0..PAGES).filter(|page| target.get(page * PAGE) == page + 1).count() as u64;
    assert!(copied == 0 || copied == PAGES, "{copied}");
    assert_eq!(free_frames(), before - copied);
}
