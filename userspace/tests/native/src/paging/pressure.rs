//! More data than memory.

use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::RangeOperation::Allocate;

use super::*;

tests![an_object_larger_than_memory_can_be_copied, threads_that_fault_and_copy_in_little_memory_lose_nothing];

fn an_object_larger_than_memory_can_be_copied() {
    let pages = system().total_frames + 1024;
    let (source, target) = (numbered(pages), stored());
    target.copy_from(&[source.range(0, 0, pages * PAGE)]).unwrap();
    drop(source);
    assert!(is_numbered(&target, 0..pages));
}

fn threads_that_fault_and_copy_in_little_memory_lose_nothing() {
    const PAGES: u64 = 4096;
    const THREADS: u64 = 8;
    const STEPS: u64 = 600;
    /// The kernel keeps about 3,700 frames free, which leaves the cache a fraction of the object.
    const LEFT: u64 = 5000;
    let ballast = Raw::new();
    ballast.apply(&range_spec(Allocate, 0..system().free_frames - LEFT)).unwrap();
    let object = numbered(PAGES);
    let work = |seed: u64| {
        let (mut random, copy) = (Random(seed), stored());
        for step in 0..STEPS {
            let page = random.below(PAGES - 16);
            object.word(page * PAGE + 8).fetch_add(1, SeqCst);
            assert!(is_numbered(&object, page..page + 1));
            if step % 16 == 0 {
                copy.copy_from(&[object.range(page * PAGE, 8, 16 * PAGE)]).unwrap();
                assert!((0..16).all(|index| copy.get(index * PAGE + 8) == page + index + 1));
            }
        }
    };
    let reads = reads_in(|| {
        std::thread::scope(|scope| (1..=THREADS).for_each(|seed| _ = scope.spawn(move || work(seed))))
    });
    assert!(reads > PAGES / 2, "only {reads} pages were read, so memory was not short");
    assert_eq!((0..PAGES).map(|page| object.get(page * PAGE + 8)).sum::<u64>(), THREADS * STEPS);
}
