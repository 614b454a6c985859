//! What one thread sees of transactions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use libtwz::abi::{self, Protection};
use libtwz::{BaseType, Cell, Error, Invariant, Object, Tx, sys, transaction};

use crate::processes::exists;
use crate::support::*;

#[test]
fn a_commit_keeps_every_change_and_an_error_none() {
    for list in [node(0), volatile(0)] {
        // The later rounds change places that the head has values for.
        for round in 1..4 {
            let change =
                |tx: &Tx| list.value.update(tx, |value| value + 1).and_then(|value| list.push(tx, value));
            let before = (list.values(), list.check());
            assert_eq!(list.tx(|tx| change(tx).and(ABORT)), ABORT);
            assert_eq!((list.values(), list.check()), before);
            list.tx(change).unwrap();
            assert_eq!(list.check().unwrap().allocations, round);
        }
        assert_eq!(again(&list).values(), [3, 3, 2, 1]);
    }
}

#[test]
fn a_panic_rolls_back_and_unlocks() {
    let (first, second) = (node(1), node(2));
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        first.tx::<()>(|tx| {
            first.push(tx, 7)?;
            tx.nested(|tx| second.value.set(tx, 7).map(|()| panic!("on purpose")))
        })
    }));
    assert!(outcome.is_err());
    assert_eq!((first.values(), second.values()), (vec![1], vec![2]));
    std::thread::scope(|scope| _ = scope.spawn(|| first.tx(|tx| second.value.set(tx, 3)).unwrap()));
    assert_eq!(second.value.get(), 3);
}

#[test]
fn an_error_of_the_callers_own_type_comes_back() {
    let list = node(1);
    let outcome = list.try_tx(|tx| -> Result<u64, Box<dyn std::error::Error>> {
        list.value.set(tx, 2)?;
        Ok("two".parse()?)
    });
    assert!(outcome.unwrap_err().is::<std::num::ParseIntError>());
    assert_eq!(list.value.get(), 1);
}

#[test]
fn a_savepoint_undoes_only_what_came_after_it() {
    let (list, other) = (node(0), node(0));
    let outcome = list.tx(|tx| {
        list.value.set(tx, 1)?;
        list.push(tx, 10)?;
        let inner = tx.nested(|tx| {
            list.value.set(tx, 2)?;
            list.next.load()?.unwrap().value.set(tx, 11)?;
            // A savepoint that is kept is still undone with the one around it.
            other.tx(|tx| other.push(tx, 5).and(list.pop(tx)))?;
            ABORT
        });
        assert_eq!((inner, list.values(), other.values()), (ABORT, vec![1, 10], vec![0]));
        let panic = catch_unwind(AssertUnwindSafe(|| {
            list.tx::<()>(|tx| list.pop(tx).map(|()| panic!("on purpose")))
        }));
        assert!(panic.is_err());
        list.tx(|tx| list.push(tx, 20))
    });
    assert_eq!((outcome, list.values(), other.values()), (Ok(()), vec![1, 20, 10], vec![0]));
    assert_eq!([&list, &other].map(|object| object.check().unwrap().allocations), [2, 0]);
}

#[test]
fn a_rollback_leaves_the_atomic_next_to_a_cell_alone() {
    #[derive(Invariant, BaseType)]
    #[repr(C)]
    struct Mixed(AtomicU8, Cell<[u8; 9]>, AtomicU8);

    let mixed = stored::<Mixed>();
    mixed.tx(|tx| mixed.1.set(tx, [1; 9])).unwrap();
    let outcome = mixed.tx(|tx| {
        mixed.1.set(tx, [2; 9])?;
        [&mixed.0, &mixed.2].iter().for_each(|atomic| atomic.store(7, Relaxed));
        ABORT
    });
    let mixed = again(&mixed);
    assert_eq!((outcome, mixed.0.load(Relaxed), mixed.1.get(), mixed.2.load(Relaxed)), (ABORT, 7, [1; 9], 7));
}

#[test]
fn a_long_log_spills_and_gives_most_of_its_frames_back() {
    let table = stored::<Table>();
    let fill =
        |tx: &Tx, step: u64| (0..).zip(&table.0).try_for_each(|(index, cell)| cell.set(tx, index * step));
    table.tx(|tx| fill(tx, 1)).unwrap();
    let resident = || sys::object_stat(table.id()).unwrap().resident_pages;
    let at_rest = resident();
    let outcome = table.tx(|tx| {
        (2..5).try_for_each(|step| fill(tx, step))?;
        assert!(resident() > at_rest + 300);
        ABORT
    });
    assert_eq!((outcome, resident()), (ABORT, at_rest));
    assert!(table.0.iter().map(Cell::get).eq(0..20_000) && at_rest < 64);
}

#[test]
fn a_transaction_spans_many_objects() {
    let nodes: Vec<_> = (0..200).map(|_| volatile(0)).collect();
    let set_all = |tx: &Tx, value| nodes.iter().try_for_each(|node| node.value.set(tx, value));
    transaction(|tx| set_all(tx, 1)).unwrap();
    assert_eq!(transaction(|tx| set_all(tx, 2).and(ABORT)), ABORT);
    assert!(nodes.iter().all(|node| node.value.get() == 1));
}

#[test]
fn a_handle_may_be_dropped_before_the_commit_and_an_object_may_have_two() {
    let (first, second) = (node(1), node(2));
    for (ending, expected) in [(ABORT, [1, 2]), (Ok(()), [11, 22])] {
        let outcome = first.tx(|tx| {
            for object in [&second, &first, &second] {
                again(object).value.update(tx, |value| value + 10)?;
            }
            ending
        });
        assert_eq!((outcome, [first.value.get(), second.value.get()]), (ending, expected));
    }
    let id = second.id();
    drop(second);
    assert!(!exists(id), "the transaction kept a mapping");
}

#[test]
fn a_change_needs_a_writable_object() {
    let (list, outside) = (node(1), Node::new(1));
    let reader = Object::<Node>::open(list.id(), Protection::READ).unwrap();
    assert_eq!(reader.tx(|_| Ok(())), Err(Error::ReadOnly));
    assert_eq!(list.tx(|tx| reader.value.set(tx, 2)), Err(Error::ReadOnly));
    assert_eq!(list.tx(|tx| outside.value.set(tx, 2)), Err(Error::NotInObject));
    assert_eq!(list.tx(|tx| outside.next.store(tx, &list)), Err(Error::NotInObject));
    assert_eq!(list.tx(|tx| list.next.store(tx, &outside)), Err(Error::NotInObject));
    assert_eq!((list.values(), outside.values()), (vec![1], vec![1]));
}

#[test]
fn a_created_object_lasts_only_if_the_transaction_commits() {
    let list = node(1);
    let mut ids = Vec::new();
    let mut create = |tx: &Tx| {
        let child = tx.create(&list.next, Node::new(2))?;
        assert!(child.is_persistent());
        ids.push(child.id());
        child.value.set(tx, 3).and(list.next.store(tx, &child))
    };
    assert_eq!(list.tx(|tx| create(tx).and(ABORT)), ABORT);
    assert_eq!(list.tx(|tx| Ok(tx.nested(|tx| create(tx).and(ABORT)))), Ok(ABORT));
    list.tx(&mut create).unwrap();
    assert_eq!(ids.iter().copied().map(exists).collect::<Vec<_>>(), [false, false, true]);
    assert_eq!((again(&list).values(), list.fot().count()), (vec![1, 3], 1));
}

#[test]
fn a_released_object_ends_only_if_the_transaction_commits() {
    let list = node(1);
    let id = list.tx(|tx| tx.create(&*list, Node::new(2))).unwrap().id();
    assert_eq!(list.tx(|tx| tx.release(&*list, id).and(ABORT)), ABORT);
    assert_eq!(list.tx(|tx| Ok(tx.nested(|tx| tx.release(&*list, id).and(ABORT)))), Ok(ABORT));
    assert!(exists(id));
    list.tx(|tx| tx.release(&*list, id)).unwrap();
    assert!(!exists(id));
    assert_eq!(list.tx(|tx| tx.release(&*list, id)), Err(abi::Error::NotFound.into()));
}
