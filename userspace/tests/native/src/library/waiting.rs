//! Events, locks and streams between processes.

use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::{Error, FOREVER};
use libtwz::event::{Event, wait_any};
use libtwz::lock::{Lock, Token};
use libtwz::stream::Stream;
use libtwz::sys;

use crate::support::*;

tests![
    two_processes_take_turns_through_an_event,
    a_wait_on_several_events_names_the_one_that_happened,
    a_wait_for_an_event_times_out,
    signals_locks_and_streams_stay_out_of_the_kernel_if_nobody_waits,
    a_lock_excludes_other_processes,
    a_lock_passes_to_a_waiter_when_its_holder_is_killed,
    a_stream_carries_more_than_it_holds_in_order,
    writes_from_several_processes_arrive_whole,
    a_writer_that_is_killed_midway_leaves_the_stream_whole,
];

fn token() -> Token {
    Token::current().unwrap()
}

fn two_processes_take_turns_through_an_event() {
    let object = Raw::new();
    let event: &Event = object.mapping.at(8);
    let play = |side: u64| {
        for turn in (side..1000).step_by(2) {
            event.wait_for(FOREVER, || (object.get(0) == turn).then_some(())).unwrap();
            object.set(0, turn + 1);
            event.signal();
        }
    };
    let child = Child::fork(|| play(1));
    play(0);
    child.succeeds();
    assert_eq!(object.get(0), 1000);
}

fn a_wait_on_several_events_names_the_one_that_happened() {
    let objects = [(); 3].map(|()| Raw::new());
    let events = objects.each_ref().map(|object| object.mapping.at::<Event>(0));
    let sleeps = events.map(Event::arm);
    let child = Child::fork(|| events[1].signal());
    assert_eq!(wait_any(&sleeps, FOREVER), Ok(1));
    child.succeeds();
}

fn a_wait_for_an_event_times_out() {
    assert_eq!(Event::new().wait_for(now() + 1_000_000, || None::<()>), Err(Error::TimedOut));
}

fn signals_locks_and_streams_stay_out_of_the_kernel_if_nobody_waits() {
    let (object, event, lock, token) = (Raw::new(), Event::new(), Lock::new(), token());
    let stream: &Stream<64> = object.mapping.at(0);
    let entries = kernel_entries(|| {
        event.signal();
        drop(lock.lock(token));
        stream.write_all(token, b"abc", FOREVER).unwrap();
        assert_eq!(stream.read(token, &mut [0; 8], FOREVER), Ok(3));
    });
    assert_eq!(entries, (0, 0));
}

fn a_lock_excludes_other_processes() {
    let object = Raw::new();
    let add = || {
        let token = token();
        for _ in 0..200 {
            let guard = object.mapping.at::<Lock>(8).lock(token);
            let count = object.get(0);
            sys::thread_yield().unwrap();
            object.set(0, count + 1);
            assert!(!guard.holder_died);
        }
    };
    [(); 3].map(|()| Child::fork(add)).into_iter().for_each(Child::succeeds);
    assert_eq!(object.get(0), 600);
}

/// Says that the process has got this far, by setting the first word of `object`, and waits to be killed.
fn stall(object: &Raw) -> ! {
    object.set(0, 1);
    loop {
        let _ = wait_any(&[], FOREVER);
    }
}

fn a_lock_passes_to_a_waiter_when_its_holder_is_killed() {
    let object = Raw::new();
    let lock: &Lock = object.mapping.at(8);
    let holder = Child::fork(|| {
        let _guard = lock.lock(token());
        stall(&object)
    });
    until(|| object.get(0) == 1);
    let held = object.get(8);
    let waiter = Child::fork(|| assert!(lock.lock(token()).holder_died));
    // A waiter marks the lock's word before it sleeps.
    until(|| object.word(8).load(SeqCst) != held);
    holder.kill();
    waiter.succeeds();
    holder.wait();
    assert!(!lock.lock(token()).holder_died);
}

fn a_stream_carries_more_than_it_holds_in_order() {
    let (object, sent): (_, Vec<u8>) = (Raw::new(), (0..200_000).map(|index| (index % 251) as u8).collect());
    let stream: &Stream<4096> = object.mapping.at(0);
    let writer = Child::fork(|| stream.write_all(token(), &sent, FOREVER).unwrap());
    let (mut received, mut buffer, token) = (Vec::new(), [0; 1500], token());
    while received.len() < sent.len() {
        let length = stream.read(token, &mut buffer, FOREVER).unwrap();
        received.extend_from_slice(&buffer[..length]);
    }
    writer.succeeds();
    assert!(received == sent);
    assert_eq!(stream.read(token, &mut buffer, 0), Err(Error::TimedOut));
}

fn writes_from_several_processes_arrive_whole() {
    let object = Raw::new();
    let stream: &Stream<256> = object.mapping.at(0);
    let write = |byte| (0..100).for_each(|_| stream.write_all(token(), &[byte; 100], FOREVER).unwrap());
    let writers = [1, 2, 3].map(|byte| Child::fork(|| write(byte)));
    let (mut record, mut counts) = ([0; 100], [0; 4]);
    for _ in 0..300 {
        assert_eq!(stream.read(token(), &mut record, FOREVER), Ok(100));
        assert_eq!(record, [record[0]; 100]);
        counts[record[0] as usize] += 1;
    }
    writers.into_iter().for_each(Child::succeeds);
    assert_eq!(counts, [0, 100, 100, 100]);
}

fn a_writer_that_is_killed_midway_leaves_the_stream_whole() {
    let object = Raw::new();
    let stream: &Stream<64> = object.mapping.at(8);
    let writer = Child::fork(|| _ = stream.write_with::<()>(token(), 1, 10, |_, _| stall(&object)));
    until(|| object.get(0) == 1);
    writer.kill();
    stream.write_all(token(), b"after", FOREVER).unwrap();
    writer.wait();
    let mut buffer = [0; 64];
    let length = stream.try_read(token(), &mut buffer);
    assert_eq!(&buffer[..length], b"after");
}
