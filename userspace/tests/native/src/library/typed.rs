//! Typed objects and invariant pointers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::{self, Cause, CreateSpec, OBJECT_SIZE, ObjectFlags, Protection};
use libtwz::mapping::Mapping;
use libtwz::object::{BASE_OFFSET, Builder, FotEntry};
use libtwz::view::View;
use libtwz::{BaseType, Error, IPtr, Invariant, Object, transaction};

use crate::support::*;

tests![
    opening_checks_the_type_of_the_base,
    a_raw_object_is_not_opened_even_if_reading_it_would_fault,
    an_object_lasts_while_a_handle_or_a_tie_keeps_it_or_until_it_is_deleted,
    another_process_follows_a_cycle_of_pointers_at_other_slots,
    a_cached_load_and_a_repeated_store_stay_out_of_the_kernel,
    a_handle_keeps_what_it_reached_and_frees_it_when_dropped,
    a_pointer_to_an_object_that_is_gone_or_damaged_is_an_error,
    a_pointer_made_from_a_read_only_handle_is_read_only,
    a_reader_without_the_right_to_write_follows_writable_pointers,
    a_byte_copy_of_an_object_is_a_valid_object,
    processes_that_store_at_once_share_fot_entries,
];

#[derive(Invariant, BaseType)]
#[repr(C)]
#[twz(name = "native::Node", version = 2)]
pub struct Node {
    pub value: AtomicU64,
    pub next: IPtr<Node>,
}

#[derive(Invariant, BaseType)]
#[repr(C)]
struct Table([[IPtr<Node>; 100]; 3]);

pub fn node(value: u64) -> Object<Node> {
    Object::create(Node { value: value.into(), next: IPtr::null() }).unwrap()
}

/// A node of 1 that points to a node of 2.
fn pair() -> (Object<Node>, Object<Node>) {
    let (first, second) = (node(1), node(2));
    point(&first.next, &second);
    (first, second)
}

fn point(pointer: &IPtr<Node>, target: &Object<Node>) {
    transaction(|tx| pointer.store(tx, target)).unwrap();
}

fn next(node: &Node) -> &Node {
    node.next.load().unwrap().unwrap()
}

fn opening_checks_the_type_of_the_base() {
    let object = node(7);
    assert_eq!(Object::<Node>::open(object.id(), Protection::READ).unwrap().value.load(SeqCst), 7);
    assert_eq!(Object::<Table>::open(object.id(), Protection::READ).err(), Some(Error::WrongType(Node::ID)));
    let found = Object::inspect(object.id()).unwrap().description().unwrap();
    assert_eq!((found.type_name(), found.type_version, found.base_size), ("native::Node", 2, 16));
    assert_eq!(try_read(object.as_ptr() as u64 - 8), Err(Cause::RangeProtected));
}

fn a_raw_object_is_not_opened_even_if_reading_it_would_fault() {
    let spec = CreateSpec { flags: ObjectFlags::DELETED | ObjectFlags::NULL_PAGE, ..held_spec() };
    let objects = [Raw::new(), Raw::create(&spec, &[]), Raw::create(&spec, &[])];
    objects[2].protect(1..OBJECT_SIZE / PAGE, Protection::empty()).unwrap();
    for id in objects.iter().map(|object| object.id).chain(View::own().id()) {
        assert_eq!(Object::inspect(id).err(), Some(Error::NotTyped));
    }
    assert_eq!(Object::inspect(MISSING).err(), Some(Error::Kernel(abi::Error::NoSuchObject)));
}

fn an_object_lasts_while_a_handle_or_a_tie_keeps_it_or_until_it_is_deleted() {
    let (anchor, tied, loose) = (node(0), node(0), node(0));
    let lasting = Builder::new().until_deleted().create_zeroed::<Node>().unwrap();
    let ids = [tied.id(), loose.id(), lasting.id()];
    tied.tie(anchor.id()).unwrap();
    loose.tie(anchor.id()).and(loose.untie(anchor.id())).unwrap();
    drop((tied, loose, lasting));
    assert_eq!(ids.map(exists), [true, false, true]);
    drop(anchor);
    Object::inspect(ids[2]).unwrap().delete().unwrap();
    assert_eq!(ids.map(exists), [false; 3]);
}

fn another_process_follows_a_cycle_of_pointers_at_other_slots() {
    let ring = [1, 2, 3].map(node);
    (0..3).for_each(|index| point(&ring[index].next, &ring[(index + 1) % 3]));
    Child::fork(|| {
        let head = Object::<Node>::open(ring[0].id(), Protection::READ_WRITE).unwrap();
        let mut at = head.base();
        for original in &ring {
            assert!(!std::ptr::eq(at, original.base()));
            at.value.fetch_add(10, SeqCst);
            at = next(at);
        }
        assert!(std::ptr::eq(at, head.base()));
    })
    .succeeds();
    assert_eq!(ring.each_ref().map(|object| object.value.load(SeqCst)), [11, 12, 13]);
}

fn a_cached_load_and_a_repeated_store_stay_out_of_the_kernel() {
    let (first, second) = pair();
    let entries = kernel_entries(|| {
        point(&first.next, &second);
        assert_eq!(next(first.base()).value.load(SeqCst), 2);
    });
    assert_eq!((entries, first.fot().count()), ((0, 0), 1));
}

fn a_handle_keeps_what_it_reached_and_frees_it_when_dropped() {
    let mapped = || View::own().entries().count();
    let before = mapped();
    let (first, second) = pair();
    let (reached, id) = (next(first.base()), second.id());
    drop(second);
    assert_eq!(reached.value.load(SeqCst), 2);
    drop(first);
    assert_eq!((exists(id), mapped()), (false, before));
}

fn a_pointer_to_an_object_that_is_gone_or_damaged_is_an_error() {
    let (first, second) = pair();
    let bytes = Mapping::new(second.id(), Protection::READ_WRITE).unwrap();
    bytes.at::<AtomicU64>(OBJECT_SIZE - 256).store(0, SeqCst);
    assert_eq!(first.next.load().err(), Some(Error::NotTyped));
    drop(second);
    assert_eq!(first.next.load().err(), Some(Error::Kernel(abi::Error::NoSuchObject)));
    poke(first.as_ptr() as u64 + 8, 2 << 40 | BASE_OFFSET);
    assert_eq!(first.next.load().err(), Some(Error::BadFotEntry(2)));
}

fn a_pointer_made_from_a_read_only_handle_is_read_only() {
    let (first, second) = (node(1), node(2));
    point(&first.next, &Object::open(second.id(), Protection::READ).unwrap());
    let entry = first.fot().next().unwrap();
    assert!(
        matches!(entry, (1, Ok(FotEntry::Id { id, protection: Protection::READ, .. })) if id == second.id())
    );
    let reached = next(first.base());
    assert_eq!(transaction(|tx| reached.next.store(tx, &first)), Err(Error::ReadOnly));
    assert_eq!(try_write(reached.value.as_ptr() as u64, 0), Err(Cause::NotRequested));
}

fn a_reader_without_the_right_to_write_follows_writable_pointers() {
    let (context, first) = (Context::new(), node(1));
    let second = Builder::new().default_rights(Protection::READ).create_zeroed::<Node>().unwrap();
    second.value.store(2, SeqCst);
    second.tie(first.id()).unwrap();
    point(&first.next, &second);
    let id = second.id();
    // The handle's hold would give its rights to every context.
    drop(second);
    let outcome = run_in(context.0, || {
        let writable = Object::<Node>::open(id, Protection::READ_WRITE).err();
        let read = |node: &Node| (node.value.load(SeqCst), libtwz::tx::raw::is_writable(node));
        (writable, first.next.load().map(|node| node.map(read)))
    });
    assert_eq!(outcome, Ok((Some(Error::Kernel(abi::Error::Denied)), Ok(Some((2, Ok(false)))))));
}

fn a_byte_copy_of_an_object_is_a_valid_object() {
    let (first, _second) = pair();
    let spec = CreateSpec { flags: ObjectFlags::DELETED | ObjectFlags::NULL_PAGE, ..held_spec() };
    let length = OBJECT_SIZE - PAGE;
    let bytes = Raw::create(
        &spec,
        &[abi::CopyRange { source: first.id(), source_offset: PAGE, target_offset: PAGE, length }],
    );
    drop(first);
    let copy = Object::<Node>::open(bytes.id, Protection::READ).unwrap();
    assert_eq!(next(copy.base()).value.load(SeqCst), 2);
}

fn processes_that_store_at_once_share_fot_entries() {
    let table = Builder::new().create_zeroed::<Table>().unwrap();
    let (targets, start): (Vec<_>, _) = ((0..100).map(node).collect(), Raw::new());
    let children = table.0.each_ref().map(|row| {
        Child::fork(|| {
            start.word(0).fetch_add(1, SeqCst);
            until(|| start.get(0) == 3);
            row.iter().zip(&targets).for_each(|(pointer, target)| point(pointer, target));
        })
    });
    children.into_iter().for_each(Child::succeeds);
    assert_eq!(table.fot().count(), 100);
    for row in &table.0 {
        assert!(row.iter().map(|pointer| pointer.load().unwrap().unwrap().value.load(SeqCst)).eq(0..100));
    }
}
