//! Full stores, and memory that comes back.

use std::thread;

use nibble::{Error, Options, Swap};

use crate::support::*;

#[test]
fn a_full_store_has_lost_nothing_and_takes_a_record_for_each_that_goes() {
    for (length, logs, in_place) in
        [(100, 1, false), (100, 1, true), (1500, 1, false), (9000, 1, false), (100, 4, false)]
    {
        let store = volatile(Options::new(MIB).logs(logs).in_place(in_place));
        let count = fill(&store, 0, length);
        assert_eq!(count, MIB / logs as u64 / (length as u64 + 12) * logs as u64);
        assert_eq!(store.put(0, stamped(9, length)), Err(Error::Full));
        (0..count).for_each(|key| assert_eq!(store.get(key), Ok(Some(stamped(key, length)))));
        for key in (0..count).step_by(count as usize / 50) {
            assert_eq!(
                (store.delete(key), fill(&store, count + 2 * key, length)),
                (Ok(true), count + 2 * key + 1)
            );
        }
        assert_eq!(store.check(), Ok(count));
    }
}

#[test]
fn a_batch_that_fills_the_store_says_how_far_it_got() {
    let store = volatile(Options::new(MIB));
    let pairs: Vec<_> = (0..20_000).map(|key| (key, stamped(key, 100))).collect();
    let (count, outcome) = store.put_counting(&pairs);
    assert_eq!((outcome, store.check()), (Err(Error::Full), Ok(count as u64)));
    assert_eq!([count - 1, count].map(|key| store.contains(key as u64)), [Ok(true), Ok(false)]);
}

#[test]
fn a_batch_of_swaps_says_which_missed_and_keeps_the_others() {
    let (store, mut missed) = (volatile(Options::new(MIB)), vec![7]);
    let numbers: Vec<_> = (0..=5000u64).map(u64::to_le_bytes).collect();
    let mut swaps: Vec<Swap> =
        numbers.windows(2).map(|it| (&b"n"[..], Some(&it[0][..]), &it[1][..])).collect();
    swaps[0].1 = None;
    swaps.insert(4500, (b"n", None, b"late"));
    swaps.insert(2, (b"absent", Some(b""), b"new"));
    assert_eq!((store.swap_many(&swaps, &mut missed), missed), ((5002, Ok(())), vec![2, 4501]));
    assert_eq!((store.get("n"), store.check()), (Ok(Some(numbers[5000].into())), Ok(1)));
    assert_eq!(store.stats().unwrap().total().live_bytes, 4 + 1 + 8);
}

#[test]
fn threads_fill_a_store_to_the_byte_and_room_for_small_records_serves_a_large_one() {
    let store = &volatile(Options::new(4 * MIB));
    let refused = |thread: u64| fill(store, thread << 32, 52) - (thread << 32);
    let count: u64 = thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|thread| scope.spawn(move || refused(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(count, 4 * MIB / 64);
    store.keys().step_by(2).for_each(|key| assert_eq!(store.delete(key.unwrap()), Ok(true)));
    assert_eq!(store.put("12345678", vec![1; 2 * MIB as usize - 11]), Err(Error::Full));
    store.put("12345678", vec![1; 2 * MIB as usize - 12]).unwrap();
    assert_eq!(store.check(), Ok(count / 2 + 1));
}

#[test]
fn a_store_that_is_nearly_full_goes_on_compacting_under_several_writers() {
    let store = &volatile(Options::new(2 * MIB));
    let count = 2 * MIB / 212 * 98 / 100;
    (0..count).for_each(|key| store.put(key, stamped(key, 200)).unwrap());
    let update = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let keys = std::iter::repeat_with(|| random.u64(..count));
        keys.take(5000 * effort() as usize).for_each(|key| store.put(key, stamped(key, 200)).unwrap());
    };
    thread::scope(|scope| (0..3).for_each(|seed| _ = scope.spawn(move || update(seed))));
    assert_eq!(store.check(), Ok(count));
    assert!(store.stats().unwrap().total().resident_bytes < 2 * MIB * 5 / 4);
}

#[test]
fn a_thread_writes_to_its_own_log_until_that_is_full_and_then_spills() {
    let tuning = nibble::Tuning { placement: nibble::Placement::Single, ..Default::default() };
    let store = volatile(Options::new(2 * MIB).logs(2).tuning(tuning));
    let live = || store.stats().unwrap().logs.iter().map(|log| log.live_bytes).collect::<Vec<_>>();
    (0..5).for_each(|_| (0..4096).for_each(|key| store.put(key, stamped(key, 116)).unwrap()));
    assert_eq!(live(), [MIB / 2, 0]);
    (4096..3 * 4096).for_each(|key| store.put(key, stamped(key, 116)).unwrap());
    assert_eq!(live(), [MIB, MIB / 2]);
}

#[test]
fn the_index_shrinks_and_the_log_gives_memory_back_unasked() {
    let store = volatile(Options::new(64 * MIB));
    let empty = store.stats().unwrap().index_bytes;
    (0..400_000).for_each(|key| store.put(key, stamped(key, 60)).unwrap());
    let full = store.stats().unwrap();
    assert!(full.index_bytes > 20 * empty && full.index_bytes < 400_000 * 23, "{full:?}");
    (0..400_000).filter(|key| key % 20 != 0).for_each(|key| assert_eq!(store.delete(key), Ok(true)));
    assert!(store.stats().unwrap().index_bytes < full.index_bytes / 6);
    until(|| store.stats().unwrap().total().resident_bytes < full.total().resident_bytes / 5);
    assert_eq!(store.check(), Ok(20_000));
}

#[test]
fn swaps_that_fail_under_a_guard_take_no_memory() {
    let store = volatile(Options::new(MIB));
    let _guard = store.guard().unwrap();
    (0..100).for_each(|_| assert_eq!(store.compare_and_swap(1, Some(b"no"), Some(&[0; 100_000])), Ok(false)));
    assert!(store.stats().unwrap().total().resident_bytes < MIB / 4);
}
