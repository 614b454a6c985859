//! Transactions and readers in several threads. Each has its own handles, as a process would.

use std::sync::Barrier;
use std::thread;

use libtwz::abi::Protection;
use libtwz::{Object, Tx, transaction};

use crate::support::*;

#[test]
fn transfers_in_any_order_neither_deadlock_nor_lose_an_update() {
    let accounts = [volatile(1000), node(1000), volatile(1000), node(1000)];
    let work = |seed| {
        let (accounts, mut random) = (accounts.each_ref().map(again), fastrand::Rng::with_seed(seed));
        for _ in 0..rounds(1000) {
            let [from, to] = [(); 2].map(|()| &accounts[random.usize(..4)]);
            // Neither is locked when it is read.
            let transfer = |tx: &Tx| {
                let amount = from.value.get().min(7);
                from.value.set(tx, from.value.get().wrapping_sub(amount))?;
                thread::yield_now();
                to.value.set(tx, to.value.get() + amount)
            };
            if random.bool() { from.tx(transfer) } else { transaction(transfer) }.unwrap();
            let total =
                transaction(|tx| accounts.iter().map(|it| tx.lock(&**it).map(|()| it.value.get())).sum());
            assert_eq!(total, Ok(4000));
        }
    };
    thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || work(seed))));
}

#[test]
fn of_two_threads_that_want_each_others_object_one_runs_again() {
    let (objects, both_locked) = ([node(0), node(0)], Barrier::new(2));
    let work = |own: usize| {
        let mut runs = 0;
        let outcome = objects[own].tx(|tx| {
            runs += 1;
            objects[own].value.update(tx, |value| value + 1)?;
            if runs == 1 {
                both_locked.wait();
            }
            // Even an error that is dropped must not let half of the transaction commit.
            let _ = tx
                .lock(&*objects[1 - own])
                .and_then(|()| objects[1 - own].value.update(tx, |value| value + 10));
            Ok(())
        });
        outcome.map(|()| runs).unwrap()
    };
    let runs =
        thread::scope(|scope| [0, 1].map(|own| scope.spawn(move || work(own))).map(|it| it.join().unwrap()));
    assert!(runs.contains(&1) && runs != [1, 1], "{runs:?}");
    assert_eq!(objects.map(|object| object.value.get()), [11, 11]);
}

#[test]
fn a_transaction_runs_again_only_if_another_thread_changed_what_it_may_have_read() {
    let (home, other) = (node(0), node(0));
    let add_elsewhere = || {
        let add = || other.tx(|tx| other.value.update(tx, |value| value + 10)).unwrap();
        thread::scope(|scope| scope.spawn(add).join().unwrap())
    };
    let increment = |other: &Object<Node>, is_disturbed: bool| {
        let mut runs = 0;
        let outcome = home.tx(|tx| {
            let value = other.value.get();
            runs += 1;
            if is_disturbed && runs == 1 {
                add_elsewhere();
            }
            // Locking it on the way must not hide that the value was read before.
            other.read(|| Ok(()))?;
            other.value.set(tx, value + 1)
        });
        outcome.map(|()| (runs, other.value.get())).unwrap()
    };
    assert_eq!([increment(&other, false), increment(&other, false)], [(1, 1), (1, 2)]);
    assert_eq!(increment(&other, true), (2, 13));
    add_elsewhere();
    assert_eq!(increment(&again(&other), false), (1, 24));
}

#[test]
fn a_reader_never_sees_half_a_transaction() {
    let list = volatile(0);
    list.next.alloc(Node::new(0)).unwrap();
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 1..=rounds(3000) {
                let ending = if round % 3 == 0 { ABORT } else { Ok(()) };
                let outcome = list.tx(|tx| {
                    list.value.set(tx, round)?;
                    thread::yield_now();
                    list.pop(tx).and(list.push(tx, round)).and(ending)
                });
                assert_eq!(outcome, ending);
            }
        });
        let readers =
            [Protection::READ, Protection::READ_WRITE].map(|it| Object::<Node>::open(list.id(), it).unwrap());
        while !writer.is_finished() {
            for list in &readers {
                let (own, next) =
                    list.read(|| Ok((list.value.get(), list.next.load()?.map(|it| it.value.get())))).unwrap();
                assert!(Some(own) == next && (own == 0 || own % 3 != 0), "{own}, {next:?}");
                assert_eq!(list.check().map(|usage| usage.allocations), Ok(1));
            }
        }
    });
}

#[test]
fn a_thread_opens_and_reads_an_object_in_its_own_transaction() {
    let list = node(1);
    let seen = list.tx(|tx| {
        list.value.set(tx, 2)?;
        let reader = Object::<Node>::open(list.id(), Protection::READ)?;
        Ok([reader.read(|| Ok(reader.value.get()))?, list.read(|| Ok(list.value.get()))?])
    });
    assert_eq!((seen, list.value.get()), (Ok([2, 2]), 2));
}
