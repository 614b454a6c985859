//! Reading ahead, and what programs can tell the pager.

use libtwz::abi::RangeOperation::AliasShared;
use libtwz::abi::{Error, Medium, OBJECT_SIZE};
use libtwz::durable;

use super::*;

tests![
    pages_are_read_ahead_of_a_reader_in_order_but_not_of_one_at_random,
    prefetched_pages_come_in_without_a_fault,
    evicted_pages_leave_memory_unless_they_wait_to_be_written,
    what_is_to_be_written_first_is_on_the_disk_when_a_later_store_is,
    ordering_stores_takes_no_wait,
    advice_needs_the_right_to_read_and_a_range,
];

fn pages_are_read_ahead_of_a_reader_in_order_but_not_of_one_at_random() {
    let object = cold(1024);
    for page in [900, 700, 800] {
        assert_eq!(reads_in(|| assert!(is_numbered(&object, page..page + 1))), 1);
    }
    let before = system().disk_reads;
    assert!(is_numbered(&object, 0..32));
    until(|| system().disk_reads - before >= 64);
}

fn prefetched_pages_come_in_without_a_fault() {
    // This is more than all the tags can ask for at once.
    const PAGES: u64 = 1000;
    let (object, window) = (cold(PAGES), Raw::new());
    window.alias(AliasShared, 0..PAGES, &object, 0).unwrap();
    for advised in [&object, &window] {
        let before = system().disk_reads;
        advise(advised, 0..PAGES, Advice::Prefetch);
        until(|| system().disk_reads - before == PAGES);
        assert_eq!(reads_in(|| assert!(is_numbered(&object, 0..PAGES))), 0);
        advise(advised, 0..PAGES, Advice::Evict);
    }
}

fn evicted_pages_leave_memory_unless_they_wait_to_be_written() {
    let object = numbered(64);
    advise(&object, 0..64, Advice::Evict);
    assert!(is_numbered(&object, 0..64));
    sys::object_sync(object.id, 0..64 * PAGE).unwrap();
    let before = system().cached_frames;
    advise(&object, 16..48, Advice::Evict);
    assert_eq!(before - system().cached_frames, 32);
    assert_eq!(reads_in(|| assert!(is_numbered(&object, 0..64))), 32);
}

fn what_is_to_be_written_first_is_on_the_disk_when_a_later_store_is() {
    let (first, later) = (numbered(16), stored());
    advise(&first, 0..16, Advice::WriteFirst);
    later.set(0, 1);
    sys::object_sync(later.id, 0..8).unwrap();
    // Only pages that the disk has can be evicted.
    advise(&first, 0..16, Advice::Evict);
    assert_eq!(reads_in(|| assert!(is_numbered(&first, 0..16))), 16);
}

fn ordering_stores_takes_no_wait() {
    let object = numbered(1);
    let persist = || durable::persist(Medium::Paged, durable::addresses(object.word(0)));
    let ordered = kernel_entries(|| persist().and(durable::order(Medium::Paged)).unwrap());
    let before = system().disk_commits;
    let waited = kernel_entries(|| {
        object.set(0, 2);
        persist().and(durable::barrier(Medium::Paged)).unwrap();
    });
    assert_eq!((ordered.0, waited.0), (1, 2));
    assert!(system().disk_commits >= before + 2);
}

fn advice_needs_the_right_to_read_and_a_range() {
    let spec = CreateSpec { flags: ObjectFlags::PERSISTENT, ..lasting_spec() };
    let (closed, stranger) = (Raw::adopt(sys::object_create(&spec, &[]).unwrap()), Context::new());
    for advice in [Advice::Prefetch, Advice::Evict, Advice::WriteFirst] {
        assert_eq!(
            run_in(stranger.0, || sys::object_advise(closed.id, 0..PAGE, advice)),
            Ok(Err(Error::Denied))
        );
        assert_eq!(sys::object_advise(closed.id, 1..OBJECT_SIZE + 1, advice), Err(Error::InvalidArgument));
        assert_eq!(sys::object_advise(closed.id, 0..OBJECT_SIZE, advice), Ok(()));
    }
}
