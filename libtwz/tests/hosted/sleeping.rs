//! `ThreadSync` on futexes.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use libtwz::abi::{Error, FOREVER, ObjectFlags, SyncOperation};
use libtwz::event::{deadline_after, sleep_while, wait_any, wake};
use libtwz::mapping::Mapping;
use libtwz::sys;

use crate::support::*;

#[test]
fn a_wake_through_another_mapping_ends_the_right_sleep() {
    let first = object(TEMPORARY);
    let second = Mapping::held(first.id(), HELD).unwrap();
    for count in [1, 3, 200] {
        let sleeps: Vec<_> = (0..count).map(|index| sleep_while(word(&first, 8 * index), 0)).collect();
        let last = word(&second, 8 * (count - 1));
        thread::scope(|scope| {
            let sleeper = scope.spawn(|| wait_any(&sleeps, FOREVER));
            // Only the upper half changes, which a futex alone would not see.
            last.store(1 << 40, SeqCst);
            sys::thread_sync(&[wake(last, 1)], FOREVER).unwrap();
            assert_eq!(sleeper.join().unwrap(), Ok(count as usize - 1));
        });
        last.store(0, SeqCst);
    }
}

#[test]
fn a_wake_ends_a_sleep_on_an_unchanged_word() {
    let shared = object(TEMPORARY);
    thread::scope(|scope| {
        let sleeper = scope.spawn(|| wait_any(&[sleep_while(word(&shared, 0), 0)], FOREVER));
        while sys::thread_sync(&[wake(word(&shared, 0), 1)], FOREVER) == Ok(0) {
            thread::yield_now();
        }
        assert_eq!(sleeper.join().unwrap(), Ok(0));
    });
}

#[test]
fn a_sleep_lasts_until_its_deadline() {
    let (shared, deadline) = (object(TEMPORARY), deadline_after(Duration::from_millis(3)).unwrap());
    assert_eq!(wait_any(&[sleep_while(word(&shared, 0), 0)], deadline), Err(Error::TimedOut));
    assert!(deadline_after(Duration::ZERO).unwrap() >= deadline);
    assert_eq!(deadline_after(Duration::MAX), Ok(FOREVER));
}

#[test]
fn a_bad_word_is_an_error_and_not_a_fault() {
    let guarded = object(TEMPORARY | ObjectFlags::NULL_PAGE);
    let good = sleep_while(word(&guarded, 4096), 0);
    let sleep_at = |address| wait_any(&[SyncOperation { address, ..good }], FOREVER);
    assert_eq!(sleep_at(guarded.address()), Err(Error::BadAddress));
    assert_eq!(sleep_at(good.address + 4), Err(Error::InvalidArgument));
}
