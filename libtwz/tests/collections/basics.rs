//! What each collection promises beyond behaving like `std`'s.

use std::collections::HashMap;

use libtwz::abi::Protection;
use libtwz::collections::{CopyOut, IBox, IMap, IQueue, IString, IVec};
use libtwz::object::Builder;
use libtwz::{BaseType, Cell, Error, IPtr, Invariant, Object};

use crate::steps::{Model, Stored};
use crate::{allocated, create, object};

#[derive(Debug, Default, Invariant)]
#[repr(C)]
struct Node {
    name: IString,
    next: IBox<Node>,
}

#[test]
fn zeroed_memory_is_empty_collections() {
    libtwz::backend::private();
    assert_eq!(Builder::new().create_zeroed::<Stored>().unwrap().model(), Ok(Model::default()));
}

#[test]
fn nested_values_are_built_from_ordinary_ones_and_freed_with_their_owner() {
    let root = object!(shelves: IVec<IMap<IString, IBox<IVec<Cell<u8>>>>>);
    root.tx(|tx| root.shelves.push(tx, [("full", Some(vec![1, 2])), ("empty", None)]).map(drop)).unwrap();
    let shelf = HashMap::from([("full".into(), Some(vec![1, 2])), ("empty".into(), None)]);
    assert_eq!(root.shelves.copy_out(), Ok(vec![shelf]));
    root.tx(|tx| root.shelves.remove(tx, 0)).unwrap();
    assert_eq!(allocated(&root), 1, "only the vector's room is left");
}

#[test]
fn freeing_a_structure_frees_its_collections() {
    let root = object!(node: IPtr<Node>);
    let node = root.node.alloc(Node::default()).unwrap();
    root.tx(|tx| node.next.set(tx, Node::default())?.name.set(tx, "inner")).unwrap();
    assert_eq!(allocated(&root), 3);
    root.node.free().unwrap();
    assert_eq!(allocated(&root), 0);
}

#[test]
fn a_long_chain_of_boxes_is_freed_on_a_small_stack() {
    let root = object!(first: IBox<Node>);
    let grow = |tx: &_| (0..20_000).try_fold(&root.first, |last, _| Ok(&last.set(tx, Node::default())?.next));
    root.tx(grow).unwrap();
    assert_eq!(allocated(&root), 20_000);
    std::thread::scope(|scope| {
        let small = std::thread::Builder::new().stack_size(128 << 10);
        small.spawn_scoped(scope, || root.tx(|tx| root.first.clear(tx)).unwrap()).unwrap();
    });
    assert_eq!(allocated(&root), 0);
}

#[test]
fn boxes_that_own_each_other_give_an_error_and_stay() {
    let root = object!(first: IBox<Node>);
    let second = root.tx(|tx| root.first.set(tx, Node::default())?.next.set(tx, Node::default())).unwrap();
    // SAFETY: a box is one word, and both are in the object.
    unsafe { (&raw const second.next).cast::<u64>().cast_mut().write(root.as_ptr().cast::<u64>().read()) };
    assert_eq!(root.tx(|tx| root.first.clear(tx)), Err(Error::NotAllocated));
    assert_eq!(allocated(&root), 2);
    assert!(format!("{:?}", root.first).contains("nested too deeply"));
}

#[test]
fn a_value_moves_between_boxes_of_one_object() {
    let (root, other) = (object!(first: IBox<Node>, spare: IBox<Node>), object!(first: IBox<Node>));
    for name in ["b", "a"] {
        root.tx(|tx| {
            let node = root.spare.set(tx, Node::default())?;
            node.name.set(tx, name)?;
            node.next.take_from(tx, &root.first)?;
            root.first.take_from(tx, &root.spare)
        })
        .unwrap();
    }
    let first = root.first.place().unwrap().unwrap();
    assert!(first.name == "a" && root.spare.is_empty());
    root.tx(|tx| root.first.take_from(tx, &first.next).and(root.first.take_from(tx, &root.first))).unwrap();
    assert!(root.first.place().unwrap().unwrap().name == "b");
    assert_eq!(allocated(&root), 2);
    assert_eq!(other.tx(|tx| other.first.take_from(tx, &root.first)), Err(Error::OtherObject));
}

#[test]
fn pointers_still_lead_to_their_targets_after_a_vector_moves_them() {
    let (root, other) = (object!(pointers: IVec<IPtr<Cell<u64>>>, near: Cell<u64>), object!(far: Cell<u64>));
    root.tx(|tx| {
        root.near.set(tx, 1)?;
        other.far.set(tx, 2)?;
        (0..50).try_for_each(|turn| root.pointers.insert(tx, 0, [&other.far, &root.near][turn % 2]).map(drop))
    })
    .unwrap();
    let values = root.pointers.iter().unwrap().map(|pointer| pointer.load().unwrap().unwrap().get());
    assert_eq!(values.collect::<Vec<_>>(), [1, 2].repeat(25));
}

#[test]
fn a_maps_values_stay_in_place_while_it_grows_and_shrinks() {
    let root = object!(squares: IMap<u32, u32>);
    let place = root.tx(|tx| root.squares.insert(tx, 9, 0)).map(std::ptr::from_ref).unwrap();
    root.tx(|tx| (0..5000).try_for_each(|key| root.squares.insert(tx, key, key * key).map(drop))).unwrap();
    assert!((0..5000).all(|key| root.squares.get(key) == Ok(Some(key * key))));
    root.tx(|tx| root.squares.retain(tx, |key, _| Ok(*key == 9)).and(root.squares.shrink_to_fit(tx)))
        .unwrap();
    assert_eq!(root.squares.at(9).unwrap().map(std::ptr::from_ref), Some(place));
    assert!(root.check().unwrap().allocated_bytes < 200);
}

#[test]
fn a_loop_may_change_what_it_iterates_over() {
    let root = object!(counts: IVec<Cell<u64>>, keys: IMap<u64, u64>);
    root.tx(|tx| {
        root.counts.extend(tx, [1, 2, 3, 4])?;
        for count in root.counts.iter()? {
            let doubled = count.update(tx, |count| count * 2)?;
            root.counts.push(tx, doubled)?;
            root.keys.insert(tx, doubled, 0)?;
        }
        for (&key, _) in root.keys.iter()? {
            root.keys.remove(tx, key)?;
            root.keys.insert(tx, key + 100, 0)?;
        }
        Ok(())
    })
    .unwrap();
    assert_eq!(root.counts.to_vec().unwrap(), [2, 4, 6, 8].repeat(2));
    assert_eq!(root.keys.copy_out().unwrap(), [102, 104, 106, 108].map(|key| (key, 0)).into());
}

#[test]
fn a_change_that_fails_leaves_the_collection_as_it_was_and_the_transaction_usable() {
    let root = object!(lists: IMap<IString, IVec<IPtr<u64>>>, bytes: IVec<u64>);
    root.tx(|tx| {
        root.bytes.push(tx, 7)?;
        // The key, the table and the vector are allocated before the pointer turns out to be no good.
        assert_eq!(root.lists.insert(tx, "key", [&5]).err(), Some(Error::NotInObject));
        for too_many in [1 << 27, 1 << 40, usize::MAX] {
            assert_eq!(root.bytes.reserve(tx, too_many), Err(Error::ObjectFull));
            assert_eq!(root.lists.reserve(tx, too_many), Err(Error::ObjectFull));
        }
        assert_eq!(root.bytes.insert(tx, 2, 0).err(), Some(Error::OutOfBounds { index: 2, length: 1 }));
        root.bytes.push(tx, 8)
    })
    .unwrap();
    assert_eq!((root.bytes.to_vec().unwrap(), root.lists.len(), allocated(&root)), (vec![7, 8], 0, 1));
}

#[test]
fn only_a_collection_in_a_writable_object_can_change() {
    let (stored, outside) = (create(Stored::new(0)), IVec::<u8>::new());
    assert_eq!(stored.tx(|tx| outside.push(tx, 1)).err(), Some(Error::NotInObject));
    let reader = Object::<Stored>::open(stored.id(), Protection::READ).unwrap();
    assert_eq!(libtwz::transaction(|tx| reader.clear(tx)), Err(Error::ReadOnly));
}

#[test]
fn a_queue_keeps_its_order_round_the_ring_and_frees_a_large_one() {
    let root = object!(queue: IQueue<u32>);
    let (mut pushed, mut popped) = (0.., 0..);
    for (pushes, pops) in [(3, 2), (3, 1), (200, 100), (200, 303)] {
        root.tx(|tx| {
            pushed.by_ref().take(pushes).try_for_each(|value| root.queue.push(tx, value).map(drop))?;
            (0..pops).try_for_each(|_| root.queue.pop(tx).map(|value| assert_eq!(value, popped.next())))
        })
        .unwrap();
    }
    assert_eq!((root.queue.len(), allocated(&root)), (0, 0));
}

#[test]
fn text_that_is_not_utf_8_is_an_error_and_prints_as_one() {
    let root = object!(text: IString);
    root.tx(|tx| root.text.set(tx, "ö")).unwrap();
    assert_eq!(format!("{:>2} {:?}", root.text, root.text), " ö \"ö\"");
    // SAFETY: this is the string's length, in the object.
    unsafe { root.as_ptr().cast::<u32>().add(2).write(1) };
    assert_eq!(root.text.get(), Err(Error::CorruptCollection));
    assert_eq!(root.text.to_string(), "<a collection in the object is corrupt>");
}

/// Maps that were written by any release must be readable by every later one.
#[test]
fn the_hash_and_the_table_never_change() {
    #[derive(Invariant, BaseType)]
    #[repr(C)]
    struct Maps(IMap<IString, u8>, IMap<[u16; 2], u8>);

    let maps = create(Maps(IMap::with_seed(1), IMap::with_seed(1)));
    maps.tx(|tx| maps.0.insert(tx, "abcd", 0).and(maps.1.insert(tx, [0x6261, 0x6463], 0))).unwrap();
    let word = |offset: u64| {
        // SAFETY: the offsets are those of the maps and their tables, in the object.
        unsafe { maps.as_ptr().byte_add(offset as usize - 4096).cast::<u64>().read() }
    };
    for map in [4096, 4096 + 32] {
        assert_eq!([word(map + 8), word(map + 16), word(map + 24)], [8 << 32 | 1, 1, !1]);
        assert_eq!(word(word(map) + HASH % 8 * 8) >> 32, HASH);
    }
    /// The lower half of SipHash-1-3 of `abcd`.
    const HASH: u64 = 0xd8a1_751e;
}

#[test]
fn each_map_has_a_seed_of_its_own() {
    let root = object!(maps: [IMap<u8, u8>; 2]);
    let orders = root.maps.each_ref().map(|map| {
        root.tx(|tx| (0..64).try_for_each(|key| map.insert(tx, key, 0).map(drop))).unwrap();
        map.iter().unwrap().map(|(key, _)| *key).collect::<Vec<_>>()
    });
    assert_ne!(orders[0], orders[1]);
}

#[test]
fn a_release_function_may_change_other_collections() {
    #[derive(Default, Invariant, BaseType)]
    #[repr(C)]
    struct Root {
        names: IVec<IString>,
        hook: IBox<Hook>,
    }

    #[derive(Default, Invariant)]
    #[twz(release = rename)]
    #[repr(C)]
    struct Hook(IPtr<Root>);

    fn rename(hook: &Hook, tx: &libtwz::Tx) -> libtwz::Result<()> {
        let names = &hook.0.load()?.unwrap().names;
        names.pop(tx)?;
        names.push(tx, "new")?;
        assert_eq!(tx.nested(|tx| names.clear(tx).and(Err::<(), _>(Error::Aborted))), Err(Error::Aborted));
        Ok(())
    }

    let root = create(Root::default());
    root.tx(|tx| {
        root.names.extend(tx, ["kept", "old"])?;
        root.hook.set(tx, Hook::default())?.0.store(tx, &root)
    })
    .unwrap();
    root.tx(|tx| root.hook.clear(tx)).unwrap();
    assert_eq!((root.names.to_vec().unwrap(), allocated(&root)), (vec!["kept".into(), "new".into()], 3));
    root.tx(|tx| root.names.clear(tx)).unwrap();
    assert_eq!(allocated(&root), 0);
}

#[test]
fn a_threads_destructor_can_free_a_collection() {
    struct AtExit(Box<dyn Fn()>);

    impl Drop for AtExit {
        fn drop(&mut self) {
            self.0();
        }
    }

    thread_local!(static AT_EXIT: std::cell::Cell<Option<AtExit>> = const { std::cell::Cell::new(None) });

    let root = object!(names: IVec<IString>);
    let own = root.clone();
    let work = move || own.tx(|tx| own.names.push(tx, "name").and(own.names.clear(tx))).unwrap();
    let thread = std::thread::spawn(move || {
        AT_EXIT.set(Some(AtExit(Box::new(work.clone()))));
        work();
    });
    thread.join().unwrap();
    assert_eq!(allocated(&root), 0);
}
