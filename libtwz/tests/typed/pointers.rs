//! Pointers, the FOT, and names.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, thread};

use libtwz::abi::{self, ObjectId, Protection};
use libtwz::name::{self, Errno};
use libtwz::object::{FotEntry, Resolver, Target, id_of};
use libtwz::{BaseType, Error, IPtr, Invariant, Object};

use crate::processes::{exists, folder};
use crate::support::*;

#[derive(Invariant, BaseType)]
#[repr(C)]
struct Fan([IPtr<Node>; 200]);

fn value(pointer: &IPtr<Node>) -> libtwz::Result<u64> {
    pointer.load().map(|node| node.unwrap().value.get())
}

fn new_path() -> String {
    folder().join("name").into_os_string().into_string().unwrap()
}

#[test]
fn pointers_to_one_target_share_an_entry_and_one_inside_an_object_needs_none() {
    let (fan, targets) = (stored::<Fan>(), Vec::from_iter((0..50).map(node)));
    fan.tx(|tx| fan.0.iter().zip(targets.iter().cycle()).try_for_each(|(to, target)| to.store(tx, target)))
        .unwrap();
    let inside = fan.0[0].alloc(Node::new(0)).unwrap();
    // Another mapping of the same object is still the same object.
    again(&fan).tx(|tx| fan.0[50].store(tx, again(&fan).0[0].load()?)).unwrap();
    assert!(ptr::eq(fan.0[50].load().unwrap().unwrap(), inside));
    assert!(again(&fan).0.iter().map(value).eq((0..200).map(|index| Ok(index % 50))));
    assert_eq!((fan.fot().count(), fan.0[50].fot_index(), fan.0[51].fot_index()), (50, None, Some(2)));
}

#[test]
fn a_cycle_leads_back_to_the_same_address_and_a_load_stays_with_its_own_handle() {
    let (first, second) = (node(1), node(2));
    first.tx(|tx| first.next.store(tx, &second).and(second.next.store(tx, &first))).unwrap();
    let reached = first.next.load().unwrap().unwrap();
    assert!(!ptr::eq(reached, &*second) && ptr::eq(reached.next.load().unwrap().unwrap(), &*first));
    let id = second.id();
    drop(second);
    assert_eq!((reached.value.get(), id_of(&reached.value)), (2, Ok(id)));
    let clone = first.clone();
    drop(first);
    assert!(exists(id));
    drop(clone);
    assert!(!exists(id));
}

#[test]
fn racing_threads_keep_one_mapping_of_each_object() {
    let fan = stored::<Fan>();
    fan.tx(|tx| fan.0.iter().take(60).try_for_each(|to| to.store(tx, &tx.create(to, Node::new(0))?)))
        .unwrap();
    let reach_all =
        || Vec::from_iter(fan.0.iter().map(|to| to.load().unwrap().map(|node| ptr::from_ref(node).addr())));
    let answers =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(reach_all)).map(|it| it.join().unwrap()));
    assert!(answers.iter().all(|answer| *answer == answers[0]));
}

#[test]
fn retargeting_moves_every_pointer_of_the_entry_despite_each_cache() {
    let (fan, old, new) = (stored::<Fan>(), node(1), node(2));
    fan.tx(|tx| fan.0[..2].iter().try_for_each(|pointer| pointer.store(tx, &old))).unwrap();
    let other = again(&fan);
    let seen = || [&fan.0[1], &other.0[0], &other.0[1]].map(value);
    assert_eq!(seen(), [Ok(1); 3]);
    assert_eq!(fan.tx(|tx| fan.0[0].retarget(tx, Target::id(new.id())).and(ABORT)), ABORT);
    assert_eq!(seen(), [Ok(1); 3]);
    fan.tx(|tx| fan.0[0].retarget(tx, Target::id(new.id()).protection(Protection::READ))).unwrap();
    assert_eq!(seen(), [Ok(2); 3]);
    assert_eq!(fan.tx(|tx| fan.0[0].load()?.unwrap().value.set(tx, 3)), Err(Error::ReadOnly));
    assert_eq!(fan.tx(|tx| fan.0[2].retarget(tx, Target::id(new.id()))), Err(Error::BadFotEntry(0)));
    assert_eq!(fan.tx(|tx| tx.retarget(&*fan, 2, Target::id(new.id()))), Err(Error::BadFotEntry(2)));
}

#[test]
fn a_load_during_retargeting_finds_the_old_target_or_the_new() {
    let (list, targets) = (volatile(0), [node(1), node(2)]);
    list.tx(|tx| list.next.store(tx, &targets[0])).unwrap();
    thread::scope(|scope| {
        let retarget = |target: &Object<Node>| list.tx(|tx| list.next.retarget(tx, Target::id(target.id())));
        let targets = &targets;
        let writer = scope.spawn(move || targets.iter().cycle().take(20_000).try_for_each(retarget));
        while !writer.is_finished() {
            assert!(matches!(value(&list.next), Ok(1 | 2)));
        }
        writer.join().unwrap().unwrap();
    });
}

#[test]
fn a_path_is_bound_at_each_handles_first_load_and_must_lead_to_the_right_type() {
    let (list, path) = (node(0), new_path());
    list.tx(|tx| list.next.bind(tx, Target::path(&path))).unwrap();
    assert_eq!(value(&list.next), Err(Errno::NOENT.into()));
    node(1).link(&path).unwrap();
    assert_eq!(value(&list.next), Ok(1));
    name::unlink(&path).map_err(Error::from).and(node(2).link(&path)).unwrap();
    assert_eq!([value(&list.next), value(&again(&list).next)], [Ok(1), Ok(2)]);
    name::unlink(&path).map_err(Error::from).and(stored::<Fan>().link(&path)).unwrap();
    assert_eq!(value(&again(&list).next), Err(Error::WrongType(Fan::ID)));
    assert!(
        matches!(list.fot().next(), Some((1, Ok(FotEntry::Name { name, resolver: 0, .. }))) if *name == path)
    );
}

#[test]
fn a_name_is_freed_with_its_entry_and_has_limits() {
    let (list, target) = (node(0), node(1));
    let bind = |name: &str| list.tx(|tx| list.next.bind(tx, Target::path(name)));
    assert_eq!([bind(""), bind(&"x".repeat(256))], [Err(Error::BadName); 2]);
    (0..2).for_each(|_| bind(&"x".repeat(255)).unwrap());
    assert_eq!((list.fot().count(), list.check().unwrap().allocations), (1, 1));
    let retarget = |id| list.tx(|tx| list.next.retarget(tx, Target::id(id)));
    assert_eq!(retarget(ObjectId::NONE), Err(abi::Error::NoSuchObject.into()));
    retarget(target.id()).unwrap();
    assert_eq!((value(&list.next), list.check().unwrap().allocations), (Ok(1), 0));
}

#[test]
fn a_resolver_serves_once_it_is_registered() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    static HEX: Resolver = Resolver::new("test.hex", &|name| {
        CALLS.fetch_add(1, Relaxed);
        name.parse().map_err(|_| Error::BadName)
    });
    static IMPOSTOR: Resolver = Resolver::new("test.hex", &|_| Err(Error::BadName));

    let (list, target) = (node(0), node(7));
    list.tx(|tx| list.next.bind(tx, Target::named(&HEX, &target.id().to_string()))).unwrap();
    assert_eq!(value(&list.next), Err(Error::UnknownResolver(HEX.id())));
    assert_eq!(
        [HEX.register(), HEX.register(), IMPOSTOR.register()],
        [Ok(()), Ok(()), Err(Error::ResolverRefused)]
    );
    assert_eq!(([value(&list.next), value(&list.next)], CALLS.load(Relaxed)), ([Ok(7); 2], 1));
}

#[test]
fn all_who_race_to_create_a_path_open_one_object() {
    let path = new_path();
    let count = || {
        let list = Object::open_or_create(&path, Node::default).unwrap();
        list.tx(|tx| list.value.update(tx, |value| value + 1)).unwrap();
    };
    thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(count)));
    let list = Object::<Node>::open_path(&path, Protection::READ).unwrap();
    assert_eq!((list.value.get(), list.is_persistent()), (6, true));
    assert_eq!(
        Object::open_or_create(&path, || Fan([const { IPtr::null() }; _])).err(),
        Some(Error::WrongType(Node::ID))
    );
    assert_eq!(
        Object::open_or_create(format!("{path}-not/x"), Node::default).err(),
        Some(Errno::NOENT.into())
    );
}

#[test]
fn a_removed_entry_is_used_for_the_next_target() {
    let (fan, targets) = (stored::<Fan>(), [1, 2, 3].map(node));
    fan.tx(|tx| fan.0[0].bind(tx, Target::path("/name")).and(fan.0[1].store(tx, &targets[0]))).unwrap();
    fan.tx(|tx| (1..=2).try_for_each(|index| tx.remove_fot_entry(&fan, index))).unwrap();
    assert_eq!((fan.fot().count(), fan.check().unwrap().allocations), (0, 0));
    assert_eq!(value(&fan.0[1]), Err(Error::BadFotEntry(2)));
    assert_eq!(fan.tx(|tx| tx.remove_fot_entry(&fan, 2)), Err(Error::BadFotEntry(2)));
    fan.tx(|tx| fan.0.iter().zip(targets.iter().rev()).try_for_each(|(to, target)| to.store(tx, target)))
        .unwrap();
    assert!(
        fan.0[..3]
            .iter()
            .map(|to| (to.fot_index(), value(to)))
            .eq([1, 2, 3].map(|n| (Some(n), Ok(4 - u64::from(n)))))
    );
}
