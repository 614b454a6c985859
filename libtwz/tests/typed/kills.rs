//! Processes that are killed in a transaction.

use libtwz::abi::{CopyRange, CreateSpec, OBJECT_SIZE, ObjectFlags, PAGE_SIZE, Protection};
use libtwz::backend::private;
use libtwz::mapping::Mapping;
use libtwz::{Object, transaction};

use crate::processes::{Child, STORED, exists, linger, part, say, spec};
use crate::support::*;

fn open_all(words: &[String]) -> Vec<Object<Node>> {
    words.iter().map(|id| Object::open(id.parse().unwrap(), Protection::READ_WRITE).unwrap()).collect()
}

fn start(objects: &[&Object<Node>]) -> Child {
    let ids: Vec<String> = objects.iter().map(|object| object.id().to_string()).collect();
    Child::start(private(), &Vec::from_iter(ids.iter().map(String::as_str)))
}

/// The child's part: it changes every object, says the ID of one that it has created, and never commits.
fn hang(words: &[String]) {
    let objects = open_all(words);
    let outcome = transaction(|tx| {
        objects.iter().try_for_each(|object| object.value.set(tx, 99).and(object.push(tx, 99)))?;
        say(tx.create(&*objects[0], Node::new(0))?.id());
        linger();
        ABORT
    });
    assert_eq!(outcome, ABORT);
}

#[test]
fn whoever_comes_first_undoes_a_killed_transaction() {
    if let Some(words) = part() {
        return hang(&words);
    }
    let (objects, finder) = ([1, 2, 3, 4].map(node), node(0));
    let [opened, locked, read, reached] = &objects;
    finder.tx(|tx| finder.next.store(tx, reached)).unwrap();
    let reader = Object::<Node>::open(read.id(), Protection::READ).unwrap();
    let mut child = start(&objects.each_ref());
    let created = child.hear().parse().unwrap();
    // Opening neither waits for a living writer nor disturbs it.
    assert_eq!(again(opened).values(), [99, 99]);
    child.kill();
    assert_eq!((again(opened).values(), exists(created)), (vec![1], false));
    assert_eq!(locked.tx(|_| Ok(locked.values())), Ok(vec![2]));
    assert_eq!(reader.read(|| Ok(reader.values())), Ok(vec![3]));
    assert_eq!(finder.values(), [0, 4]);
    assert!(objects.iter().all(|object| object.check().unwrap().allocations == 0));
}

#[test]
fn a_waiter_takes_the_lock_when_its_holder_is_killed() {
    if let Some(words) = part() {
        return hang(&words);
    }
    let list = node(1);
    let mut child = start(&[&list]);
    child.hear();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| list.tx(|tx| list.value.update(tx, |value| value + 1)));
        // The top bit of the lock word says that someone sleeps on it.
        while word(&list, crate::format::LOCK).load(std::sync::atomic::Ordering::Relaxed) >> 63 == 0 {
            std::thread::yield_now();
        }
        child.kill();
        assert_eq!(waiter.join().unwrap(), Ok(2));
    });
}

#[test]
fn kills_at_any_moment_keep_what_was_acknowledged_in_every_object_alike() {
    if let Some(words) = part() {
        let objects = open_all(&words);
        loop {
            let step = |tx: &_, list: &Node| {
                let value = list.value.update(tx, |value| value + 1)?;
                list.pop(tx).and(list.push(tx, value)).map(|()| value)
            };
            say(objects[0].tx(|tx| objects.iter().try_fold(0, |_, list| step(tx, list))).unwrap());
        }
    }
    let objects = [node(0), volatile(0), node(0)];
    for round in 0..rounds(12) as usize {
        let mut children = [start(&objects.each_ref()), start(&[&objects[2], &objects[1], &objects[0]])];
        let heard = children.each_mut().map(|child| child.hear());
        let said = heard.into_iter().chain(children.into_iter().flat_map(Child::kill));
        let acknowledged = said.filter_map(|text| text.parse::<u64>().ok()).max().unwrap();
        let found = [0, 1, 2].map(|index| again(&objects[(round + index) % 3]).values());
        assert!(
            found[0][0] >= acknowledged && found.iter().all(|values| *values == [found[0][0]; 2]),
            "{found:?}"
        );
        assert!(objects.iter().all(|object| object.check().unwrap().allocations == 1));
    }
}

#[test]
fn a_byte_copy_from_the_middle_of_a_transaction_opens_as_before_it() {
    let list = node(1);
    let (source, length) = (list.id(), OBJECT_SIZE - PAGE_SIZE);
    let whole = [CopyRange { source, source_offset: PAGE_SIZE, target_offset: PAGE_SIZE, length }];
    let spec = CreateSpec { flags: STORED | ObjectFlags::NULL_PAGE, ..spec(STORED) };
    let bytes = list.tx(|tx| list.push(tx, 2).and(Ok(Mapping::create(&spec, &whole)?))).unwrap();
    let copy = Object::<Node>::open(bytes.id(), Protection::READ_WRITE).unwrap();
    copy.tx(|tx| copy.push(tx, 3)).unwrap();
    assert_eq!((list.values(), copy.values()), (vec![1, 2], vec![1, 3]));
}

#[test]
fn a_transaction_that_read_a_killed_ones_change_runs_again() {
    if let Some(words) = part() {
        return hang(&words);
    }
    let (home, other) = (node(0), node(1));
    let mut child = start(&[&other]);
    child.hear();
    child.kill();
    let outcome = home.tx(|tx| {
        let value = other.value.get();
        // This recovers it, so that the lock is free when the transaction takes it.
        drop(again(&other));
        other.value.set(tx, value + 1)
    });
    assert_eq!((outcome, other.values()), (Ok(()), vec![2]));
}
