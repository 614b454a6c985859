//! The format and the pointers, on objects that are aligned gigabytes of the host's memory.

extern crate std;

use core::ptr::with_exposed_provenance;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use std::{thread, vec, vec::Vec};

use licorice_abi::{OBJECT_SIZE, ObjectId, Protection, slot_address};

use super::fot::{CAPACITY, Target};
use super::layout::{METADATA_OFFSET, Metadata};
use super::*;

#[repr(C)]
struct Node {
    value: AtomicU64,
    next: IPtr<Node>,
}

// SAFETY: both fields are `Invariant`.
unsafe impl Invariant for Node {}

impl BaseType for Node {
    const ID: u64 = 7;
    const VERSION: u64 = 3;
    const NAME: &str = "Node";
}

fn target(number: u64) -> Target {
    let id = ObjectId { low: number.wrapping_mul(0x9e37_79b9_7f4a_7c15), high: number };
    Target { id, protection: Protection::READ_WRITE }
}

/// A formatted object. Its memory is never freed, and the host backs only the pages that are touched.
#[derive(Clone, Copy)]
struct Fake(u32);

impl Fake {
    fn new() -> Self {
        let memory = vec![0u8; 2 * OBJECT_SIZE as usize].leak();
        let fake = Self(memory.as_mut_ptr().expose_provenance().div_ceil(OBJECT_SIZE as usize) as u32);
        fake.metadata().format::<Node>();
        fake
    }

    fn root(target: Target) -> Self {
        let fake = Self::new();
        reached::plant(fake.0, target);
        fake
    }

    fn reach(self, target: Target) -> Self {
        Self(reached::reach(self.0, target, |it| Ok((Self::new().0, it.protection)), drop).unwrap())
    }

    fn at<T: Invariant>(self, offset: u64) -> &'static T {
        // SAFETY: the tests pass aligned offsets, and the memory is never freed.
        unsafe { &*with_exposed_provenance((slot_address(self.0) + offset) as usize) }
    }

    fn node(self, index: u64) -> &'static Node {
        self.at(BASE_OFFSET + 16 * index)
    }

    /// The bits of the first node's pointer.
    fn bits(self) -> &'static AtomicU64 {
        self.at(BASE_OFFSET + 8)
    }

    fn metadata(self) -> &'static Metadata {
        // SAFETY: the memory is never freed.
        unsafe { Metadata::of(self.0) }
    }

    fn leads_to(self, node: &Node) -> bool {
        self.node(0).next.load().unwrap().is_some_and(|found| core::ptr::eq(found, node))
    }

    fn error(self) -> Option<Error> {
        self.node(0).next.load().err()
    }
}

#[test]
fn the_format_is_the_documented_one() {
    let first = Fake::root(target(1));
    first.node(0).next.store(first.reach(target(2)).node(1)).unwrap();
    assert_eq!(first.bits().load(Relaxed), 1 << 40 | 0x1010);
    let words = |offset| first.at::<[u64; 7]>(offset);
    let text = u64::from_le_bytes;
    assert_eq!(words(0x3fff_ff00), &[text(*b"Licorice"), 1, 7, 3, 16, 1, text(*b"Node\0\0\0\0")]);
    assert_eq!(words(0x3fff_fee0)[..4], [target(2).id.low, 2, 0b1011, 0]);
    assert_eq!((DATA_END, CAPACITY), (0x3e00_0000, 1_048_568));
}

#[test]
fn the_base_is_checked_by_type_version_and_size() {
    let object = Fake::new();
    let check = || object.metadata().describe().and_then(|it| it.check::<Node>());
    assert_eq!(check(), Ok(()));
    let damage = [
        (0, 5, Error::NotTyped),
        (8, 2, Error::UnknownFormat(2)),
        (16, 8, Error::WrongType(8)),
        (24, 4, Error::WrongVersion(4)),
        (32, 24, Error::WrongSize(24)),
        (32, DATA_END, Error::CorruptMetadata),
        (40, 1 << 32, Error::CorruptMetadata),
    ];
    for (offset, value, error) in damage {
        let word: &AtomicU64 = object.at(METADATA_OFFSET + offset);
        let good = word.swap(value, Relaxed);
        assert_eq!(check(), Err(error));
        word.store(good, Relaxed);
    }
}

#[test]
fn a_scribbled_type_name_is_still_printable() {
    let object = Fake::new();
    for (bytes, name) in [(b"ab\x1b[2Jcd", "ab"), (b"abc\xffdefg", "abc"), (b"\xffbcdefgh", "")] {
        object.at::<AtomicU64>(METADATA_OFFSET + 48).store(u64::from_le_bytes(*bytes), Relaxed);
        assert_eq!(object.metadata().describe().unwrap().type_name(), name);
    }
}

#[test]
fn a_pointer_inside_an_object_needs_no_fot_entry() {
    let object = Fake::root(target(1));
    assert!(object.node(0).next.load().unwrap().is_none());
    object.node(0).next.store(object.node(5)).unwrap();
    assert!(object.leads_to(object.node(5)));
    assert_eq!(object.metadata().fot().length(), 0);
    object.node(0).next.clear().unwrap();
    assert!(object.node(0).next.is_null());
}

#[test]
fn pointers_to_one_target_share_an_entry() {
    let first = Fake::root(target(1));
    let others = [first.reach(target(2)), first.reach(target(3))];
    for index in 0..10 {
        let node = others[index as usize % 2].node(index);
        first.node(0).next.store(node).unwrap();
        assert!(first.leads_to(node));
    }
    assert_eq!(first.metadata().fot().length(), 2);
}

#[test]
fn a_cycle_leads_back_to_the_same_slot() {
    let first = Fake::root(target(1));
    let second = first.reach(target(2));
    second.node(0).next.store(first.node(0)).unwrap();
    assert!(second.leads_to(first.node(0)));
}

#[test]
fn a_load_stays_within_the_objects_of_its_own_handle() {
    let (first, other_handle) = (Fake::root(target(1)), Fake::root(target(2)));
    first.node(0).next.store(other_handle.node(0)).unwrap();
    let own_mapping = first.reach(target(2));
    assert!(first.leads_to(own_mapping.node(0)));
}

#[test]
fn a_changed_entry_is_seen_despite_the_cache() {
    let first = Fake::root(target(1));
    let (old, new) = (first.reach(target(2)), first.reach(target(3)));
    first.node(0).next.store(old.node(0)).unwrap();
    assert!(first.leads_to(old.node(0)));
    let stored = first.metadata().fot().stored(1).unwrap();
    stored.id[0].store(target(3).id.low, Relaxed);
    stored.id[1].store(target(3).id.high, Relaxed);
    assert!(first.leads_to(new.node(0)));
    for flags in [0, 0b0011, 0b1010, 0b1_1011, 1 << 32 | 0b1011] {
        stored.flags.store(flags, Relaxed);
        assert_eq!(first.error(), Some(Error::BadFotEntry(1)), "{flags:#b}");
    }
}

#[test]
fn a_corrupt_pointer_gives_an_error() {
    let first = Fake::root(target(1));
    first.node(0).next.store(first.reach(target(2)).node(0)).unwrap();
    for index in [0, 1] {
        for offset in [8, BASE_OFFSET - 8, BASE_OFFSET + 4, DATA_END - 8, METADATA_OFFSET, OBJECT_SIZE + 4096]
        {
            first.bits().store(index << 40 | offset, Relaxed);
            assert_eq!(first.error(), Some(Error::BadOffset), "{index}:{offset:#x}");
        }
        first.bits().store(index << 40 | (DATA_END - 16), Relaxed);
        assert_eq!(first.error(), None);
    }
    for index in [2, CAPACITY, CAPACITY + 1, (1 << 24) - 1] {
        first.bits().store(u64::from(index) << 40 | BASE_OFFSET, Relaxed);
        assert_eq!(first.error(), Some(Error::BadFotEntry(index)));
    }
}

#[test]
fn a_store_needs_a_writable_object_and_a_target_in_an_object() {
    let outside = Node { value: AtomicU64::new(0), next: IPtr::null() };
    let writable = Fake::root(target(1));
    let read_only = Fake::root(Target { protection: Protection::READ, ..target(2) });
    assert_eq!(outside.next.store(writable.node(0)), Err(Error::NotInObject));
    assert_eq!(writable.node(0).next.store(&outside), Err(Error::NotInObject));
    assert_eq!(read_only.node(0).next.store(writable.node(0)), Err(Error::ReadOnly));
    writable.node(0).next.store(read_only.node(0)).unwrap();
    assert_eq!(writable.metadata().fot().get(1).unwrap().protection, Protection::READ);
}

#[test]
fn concurrent_writers_agree_on_one_entry_for_each_target() {
    let fot = Fake::new().metadata().fot();
    let add_all = || (1..=1000).map(|number| fot.find_or_add(target(number)).unwrap()).collect::<Vec<_>>();
    let answers = thread::scope(|scope| [(); 4].map(|()| scope.spawn(add_all)).map(|it| it.join().unwrap()));
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    assert_eq!(fot.length(), 1000);
    assert!((1..).zip(&answers[0]).all(|(number, &index)| fot.get(index) == Ok(target(number))));
}

#[test]
fn half_an_entry_is_passed_over_or_finished() {
    let fot = Fake::new().metadata().fot();
    fot.stored(1).unwrap().id[0].store(target(1).id.low, Relaxed);
    assert_eq!(fot.find_or_add(target(2)), Ok(2));
    assert_eq!(fot.get(1), Err(Error::BadFotEntry(1)));
    assert_eq!(fot.find_or_add(target(1)), Ok(1));
    assert_eq!(fot.get(1), Ok(target(1)));
}

#[test]
fn a_full_fot_stops_short_of_the_data() {
    let object = Fake::new();
    let fot = object.metadata().fot();
    (1..CAPACITY).for_each(|index| fot.stored(index).unwrap().id[0].store(1, Relaxed));
    assert_eq!(fot.find_or_add(target(1)), Ok(CAPACITY));
    assert_eq!(fot.find_or_add(target(2)), Err(Error::FotFull));
    assert_eq!(object.at::<[u64; 2]>(DATA_END - 8), &[0, target(1).id.low]);
}

#[test]
fn racing_threads_keep_one_mapping_of_each_object_and_all_are_freed() {
    // Low slots, where the host maps nothing that another test could use.
    let (root, next, live) = (100, AtomicU64::new(101), AtomicU64::new(1));
    reached::plant(root, target(1));
    let map = |target: Target| {
        live.fetch_add(1, Relaxed);
        thread::yield_now();
        Ok((next.fetch_add(1, Relaxed) as u32, target.protection))
    };
    let mut unmap = |_| _ = live.fetch_sub(1, Relaxed);
    let reach_all = || (1..=500).map(|n| reached::reach(root, target(n), map, unmap)).collect::<Vec<_>>();
    let answers =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(reach_all)).map(|it| it.join().unwrap()));
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    assert_eq!(live.load(Relaxed), 500);
    reached::clear(root, &mut unmap);
    assert_eq!(live.load(Relaxed), 0);
}
