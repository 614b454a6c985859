//! The mutex and the queue, between threads and between processes that get killed.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use libtwz::abi::Protection;
use libtwz::backend::private;
use libtwz::collections::{IMutex, IQueue, IString};
use libtwz::{BaseType, Cell, Error, Invariant, Object};

use crate::processes::{Child, linger, part, say};
use crate::{create, object};

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Office {
    ledger: IMutex<[Cell<u64>; 2]>,
    jobs: IQueue<IString>,
}

/// In a child, the office of its parent.
fn parents_office() -> Option<Object<Office>> {
    part().map(|words| Object::open(words[0].parse().unwrap(), Protection::READ_WRITE).unwrap())
}

fn child(office: &Object<Office>) -> Child {
    Child::start(private(), &[&office.id().to_string()])
}

#[test]
fn a_mutex_lets_one_thread_in_at_a_time() {
    let root = object!(count: IMutex<AtomicU64>);
    let add = || {
        let count = root.count.lock().unwrap();
        let before = count.load(Relaxed);
        thread::yield_now();
        count.store(before + 1, Relaxed);
        assert!(!count.holder_died());
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..100).for_each(|_| add()))));
    assert_eq!(root.count.lock().unwrap().load(Relaxed), 400);
}

#[test]
fn a_killed_holder_is_reported_until_the_value_is_repaired() {
    if let Some(office) = parents_office() {
        let ledger = office.ledger.lock().unwrap();
        office.tx(|tx| ledger[0].set(tx, 1)).unwrap();
        office.tx(|tx| ledger[1].set(tx, 1).map(|()| (say("halfway"), linger()))).unwrap();
        return;
    }
    let office = create(Office::default());
    let mut holder = child(&office);
    holder.hear();
    assert!(office.ledger.try_lock().unwrap().is_none());
    assert!(office.ledger.lock_timeout(Duration::from_millis(1)).unwrap().is_none());
    thread::scope(|scope| {
        scope.spawn(|| {
            let ledger = office.ledger.lock().unwrap();
            assert_eq!((ledger.holder_died(), ledger[0].get(), ledger[1].get()), (true, 1, 0));
        });
        holder.kill();
    });
    let mut ledger = office.ledger.lock().unwrap();
    assert!(ledger.holder_died());
    ledger.mark_repaired();
    ledger.unlock().unwrap();
    assert!(!office.ledger.lock().unwrap().holder_died());
}

#[test]
fn a_holder_that_panics_counts_as_dead() {
    let office = create(Office::default());
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        let _ledger = office.ledger.lock().unwrap();
        resume_unwind(Box::new(()))
    }));
    assert!(panicked.is_err() && office.ledger.lock().unwrap().holder_died());
}

#[test]
fn a_wait_that_could_never_end_is_refused() {
    let office = create(Office::default());
    let held = office.ledger.lock().unwrap();
    assert_eq!(office.ledger.lock().err(), Some(Error::WouldDeadlock));
    drop(held);
    assert_eq!(office.tx(|_| office.ledger.lock().map(drop)), Err(Error::WouldDeadlock));
    assert_eq!(office.tx(|_| office.jobs.pop_wait(None)), Err(Error::WouldDeadlock));
    assert_eq!(office.tx(|_| Ok(office.ledger.try_lock()?.is_some())), Ok(true));
}

#[test]
fn a_reader_can_neither_lock_nor_wait() {
    let office = create(Office::default());
    let reader = Object::<Office>::open(office.id(), Protection::READ).unwrap();
    assert_eq!(reader.ledger.lock().err(), Some(Error::ReadOnly));
    assert_eq!(reader.jobs.wait(None), Err(Error::ReadOnly));
}

#[test]
fn waiting_on_an_empty_queue_times_out() {
    let office = create(Office::default());
    assert_eq!(office.jobs.pop_wait(Some(Duration::from_millis(1))), Ok(None));
    assert_eq!(office.jobs.wait(Some(Duration::ZERO)), Ok(false));
    office.tx(|tx| office.jobs.push(tx, "job")).unwrap();
    assert_eq!(office.jobs.wait(Some(Duration::ZERO)), Ok(true));
}

#[test]
fn every_value_reaches_exactly_one_consumer_in_order() {
    let root = object!(queue: IQueue<u64>);
    let consume = || (0..300).map(|_| root.queue.pop_wait(None).unwrap().unwrap()).collect::<Vec<_>>();
    let shares = thread::scope(|scope| {
        let consumers = [(); 3].map(|()| scope.spawn(consume));
        for value in 0..900 {
            assert!(root.tx(|tx| root.queue.push(tx, u64::MAX).and(Err::<(), _>(Error::Aborted))).is_err());
            root.tx(|tx| root.queue.push(tx, value)).unwrap();
        }
        consumers.map(|consumer| consumer.join().unwrap())
    });
    assert!(shares.iter().all(|share| share.is_sorted()));
    let mut all = shares.concat();
    all.sort();
    assert_eq!(all, Vec::from_iter(0..900));
}

#[test]
fn a_killed_worker_loses_no_job_and_adds_none() {
    if let Some(office) = parents_office() {
        office.jobs.wait(None).unwrap();
        let work = |tx: &_| {
            say(office.jobs.pop(tx)?.unwrap());
            office.jobs.push(tx, "never committed").map(|_| linger())
        };
        return office.tx(work).unwrap();
    }
    let office = create(Office::default());
    let mut worker = child(&office);
    office.tx(|tx| office.jobs.push(tx, "job")).unwrap();
    assert_eq!(worker.hear(), "job");
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(office.jobs.pop_wait(None).unwrap().unwrap(), "job"));
        worker.kill();
    });
    assert!(office.jobs.is_empty());
}

#[test]
fn a_locks_holder_cannot_take_it_again_by_trying() {
    libtwz::backend::private();
    let (lock, token) = (libtwz::lock::Lock::new(), libtwz::lock::Token::cached().unwrap());
    let held = lock.lock(token);
    assert!(lock.try_lock(token).is_none());
    drop(held);
    assert!(lock.try_lock(token).is_some_and(|guard| !guard.holder_died));
}
