//! Transactions under the kernel: its calls, its rights and its store. libtwz's own tests have the rest.

use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::{self, Protection};
use libtwz::object::{Builder, Target};
use libtwz::{BaseType, Cell, Error, IPtr, Invariant, Object, Tx, name, transaction};

use crate::support::*;

tests![
    a_transaction_with_an_allocation_stays_out_of_the_kernel,
    a_small_persistent_object_takes_two_pages_and_goes_with_its_name,
    a_killed_transaction_is_refused_to_a_reader_until_a_writer_has_undone_it,
    processes_that_lock_in_opposite_orders_lose_no_update,
    the_child_of_a_fork_leaves_its_parents_transaction_alone,
    a_transaction_refuses_one_object_too_many,
    an_allocation_larger_than_the_store_is_an_error,
];

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Counter {
    value: Cell<u64>,
    next: IPtr<Counter>,
}

fn stored() -> Object<Counter> {
    Builder::new().persistent().default_rights(Protection::READ).create_zeroed().unwrap()
}

fn increment(tx: &Tx, counter: &Counter) -> libtwz::Result<()> {
    counter.value.update(tx, |value| value + 1).map(drop)
}

fn a_transaction_with_an_allocation_stays_out_of_the_kernel() {
    let (first, second) = (stored(), stored());
    let entries = kernel_entries(|| {
        first.tx(|tx| increment(tx, &first).and(increment(tx, &second))).unwrap();
        first.next.alloc(Counter::default()).and_then(|_| first.next.free()).unwrap();
        first.read(|| Ok(first.value.get())).unwrap();
    });
    // On a disk, each of its few pages also faults again if it has just been written back.
    assert!(entries_for(3, 16, 0).contains(&(entries.0 + entries.1)), "{entries:?}");
    assert_eq!(second.value.get(), 2);
}

fn a_small_persistent_object_takes_two_pages_and_goes_with_its_name() {
    let (path, folder) = (format!("/home/native-{}", std::process::id()), Folder::new());
    let [kept, passing] =
        [&path, &folder.join("counter")].map(|at| Object::open_or_create(at, Counter::default).unwrap());
    assert_eq!((kept.is_persistent(), passing.is_persistent()), (true, false));
    kept.next.alloc(Counter { value: 7.into(), next: IPtr::null() }).unwrap();
    passing.tx(|tx| passing.next.bind(tx, Target::path(&path))).unwrap();
    let id = kept.id();
    drop(kept);
    assert_eq!(passing.next.load().unwrap().unwrap().next.load().unwrap().unwrap().value.get(), 7);
    assert_eq!(libtwz::sys::object_stat(id).unwrap().resident_pages, 2);
    drop(passing);
    name::unlink(&path).unwrap();
    assert!(!exists(id));
}

fn a_killed_transaction_is_refused_to_a_reader_until_a_writer_has_undone_it() {
    // No handle is kept here, since its hold would give its rights to every context.
    let id = Builder::new()
        .persistent()
        .until_deleted()
        .default_rights(Protection::READ)
        .create(Counter::default());
    let (id, context, ready) = (id.map(|object| object.id()).unwrap(), Context::new(), Raw::new());
    let open = move |protection| Object::<Counter>::open(id, protection);
    let child = Child::fork(|| {
        let counter = open(Protection::READ_WRITE).unwrap();
        let hang = |tx: &Tx| increment(tx, &counter).map(|()| ready.set(0, 1)).map(|()| until(|| false));
        counter.tx(hang).unwrap();
    });
    until(|| ready.word(0).load(SeqCst) == 1);
    child.kill();
    child.wait();
    let look = || open(Protection::READ).map(|counter| counter.value.get());
    assert_eq!(run_in(context.0, look), Ok(Err(Error::NeedsRecovery)));
    assert_eq!((look(), run_in(context.0, look)), (Ok(0), Ok(Ok(0))));
    open(Protection::READ).unwrap().delete().unwrap();
}

fn processes_that_lock_in_opposite_orders_lose_no_update() {
    let counters = [stored(), stored()];
    // The children inherit a thread that has had a transaction, and must not take its token for theirs.
    counters[0].tx(|_| Ok(())).unwrap();
    let children = [0, 1, 0].map(|own| {
        Child::fork(|| {
            let (own, other) = (&counters[own], &counters[1 - own]);
            (0..300).for_each(|_| {
                own.tx(|tx| increment(tx, own).and(other.value.set(tx, other.value.get() + 1))).unwrap()
            });
        })
    });
    children.into_iter().for_each(Child::succeeds);
    assert_eq!(counters.map(|counter| counter.value.get()), [900, 900]);
}

fn the_child_of_a_fork_leaves_its_parents_transaction_alone() {
    let counter = stored();
    let outcome = counter.tx(|tx| {
        increment(tx, &counter)?;
        Child::fork(|| {
            assert_eq!([increment(tx, &counter), counter.tx(|_| Ok(()))], [Err(Error::Forked); 2])
        })
        .succeeds();
        increment(tx, &counter)
    });
    assert_eq!((outcome, counter.value.get()), (Ok(()), 2));
}

fn a_transaction_refuses_one_object_too_many() {
    let counters = Vec::from_iter((0..=Tx::MAX_OBJECTS).map(|_| Object::create(Counter::default()).unwrap()));
    let lock_all =
        |counters: &[Object<Counter>]| transaction(|tx| counters.iter().try_for_each(|it| tx.lock(it)));
    assert_eq!((lock_all(&counters), lock_all(&counters[1..])), (Err(Error::TooManyObjects), Ok(())));
}

fn an_allocation_larger_than_the_store_is_an_error() {
    const SIZE: usize = 900 << 20;
    let (counter, free) = (stored(), || system().store_free_frames);
    let before = free();
    assert!(before * PAGE < SIZE as u64, "the test needs a smaller store");
    let outcome =
        counter.tx(|tx| increment(tx, &counter).and(tx.alloc_zeroed::<_, [u8; SIZE]>(&counter).map(drop)));
    assert_eq!((outcome, counter.value.get(), free()), (Err(abi::Error::NoSpace.into()), 0, before));
    let large = counter.tx(|tx| tx.alloc_zeroed::<_, [u8; 3 << 20]>(&counter)).unwrap();
    assert!(free() <= before - 768);
    counter.tx(|tx| tx.free(large)).unwrap();
    assert_eq!(free(), before);
}
