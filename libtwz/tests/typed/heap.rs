//! The allocator.

use std::alloc::Layout;
use std::collections::BTreeMap;

use libtwz::object::{Builder, DATA_END};
use libtwz::tx::raw::Writers;
use libtwz::{BaseType, Cell, Error, IPtr, Invariant, Object, Result, Tx};

use crate::support::*;

#[test]
fn one_call_allocates_and_links_and_another_unlinks_and_frees() {
    let list = node(1);
    list.next.alloc(Node::new(2)).unwrap().next.alloc(Node::new(3)).unwrap();
    assert_eq!(again(&list).values(), [1, 2, 3]);
    let second = list.next.load().unwrap().unwrap();
    (0..2).for_each(|_| second.next.free().unwrap());
    assert_eq!((list.values(), list.check().unwrap().allocations), (vec![1, 2], 1));
    assert_eq!(list.tx(|_| list.next.free().and(ABORT)), ABORT);
    assert_eq!(list.values(), [1, 2]);
}

#[test]
fn freed_neighbours_merge_into_room_for_a_larger_value() {
    let list = node(0);
    let nodes: Vec<&Node> =
        list.tx(|tx| (0..101).map(|value| tx.alloc(&*list, Node::new(value))).collect()).unwrap();
    for parity in [0, 1] {
        list.tx(|tx| nodes[..100].iter().skip(parity).step_by(2).try_for_each(|&node| tx.free(node)))
            .unwrap();
        assert_eq!(list.check().unwrap().gaps, [50, 1][parity]);
    }
    let large = list.tx(|tx| tx.alloc_zeroed::<_, [u64; 399]>(&*list)).unwrap();
    assert_eq!((offset_of(large), large, list.check().unwrap().gaps), (offset_of(nodes[0]), &[0; 399], 0));
    list.tx(|tx| tx.free(large).and(tx.free(nodes[100]))).unwrap();
    assert_eq!(list.check(), node(0).check());
}

#[test]
fn a_double_or_wild_free_is_an_error_and_a_freed_value_lasts_until_the_commit() {
    let list = node(1);
    list.tx(|tx| (2..5).try_for_each(|value| list.push(tx, value))).unwrap();
    let victim = list.next.load().unwrap().unwrap().next.load().unwrap().unwrap();
    list.tx(|tx| {
        assert_eq!(tx.free(&*list), Err(Error::NotAllocated));
        assert_eq!(tx.free(&victim.next), Err(Error::NotAllocated));
        assert_eq!(tx.free(&Node::new(0)), Err(Error::NotInObject));
        list.next.load()?.unwrap().pop(tx)?;
        assert_eq!(tx.free(victim), Err(Error::NotAllocated));
        list.push(tx, 5).map(|()| assert_eq!(victim.value.get(), 3))
    })
    .unwrap();
    assert_eq!(list.tx(|tx| tx.free(victim)), Err(Error::NotAllocated));
    assert_eq!((list.values(), list.check().unwrap().allocations), (vec![1, 5, 4, 2], 3));
}

#[test]
fn freeing_a_value_releases_what_it_owns() {
    #[derive(Default, Invariant)]
    #[repr(C)]
    #[twz(release = Self::free_target)]
    struct Owner(IPtr<Pair>);

    #[derive(Default, Invariant)]
    #[repr(C)]
    struct Pair(u64, [Owner; 2]);

    impl Owner {
        fn free_target(&self, tx: &Tx) -> Result<()> {
            self.0.load()?.map_or(Ok(()), |pair| tx.free(pair))
        }
    }

    const { assert!(Pair::OWNS && !Pair::HAS_ATOMICS && !Node::OWNS) };
    let home = node(0);
    let top = home.tx(|tx| tx.alloc(&*home, Pair::default())).unwrap();
    let leaves = top.1.each_ref().map(|owner| owner.0.alloc(Pair::default()).unwrap());
    // A cycle is met as a double free, and then nothing is freed.
    home.tx(|tx| {
        leaves[1].1[0].0.store(tx, top)?;
        assert_eq!(tx.free(top), Err(Error::NotAllocated));
        leaves[1].1[0].0.clear(tx)
    })
    .unwrap();
    assert_eq!(home.check().unwrap().allocations, 3);
    home.tx(|tx| tx.free(top)).unwrap();
    assert_eq!(home.check().unwrap().allocations, 0);
}

#[test]
fn a_full_object_gives_an_error_and_can_be_emptied() {
    #[derive(Invariant, BaseType)]
    #[repr(C)]
    struct Crowded(Node, [u8; DATA_END as usize - 3 * 4096]);

    libtwz::backend::private();
    let object: Object<Crowded> = Builder::new().create_zeroed().unwrap();
    let list = &object.0;
    let outcomes = std::iter::repeat_with(|| object.tx(|tx| list.push(tx, 1)));
    assert_eq!(
        outcomes.enumerate().find(|(_, outcome)| outcome.is_err()),
        Some((255, Err(Error::ObjectFull)))
    );
    object.tx(|tx| (0..255).try_for_each(|_| list.pop(tx))).unwrap();
    assert_eq!(object.tx(|tx| tx.alloc_zeroed::<_, [u8; 8192]>(list).map(drop)), Err(Error::ObjectFull));
    assert_eq!(object.tx(|tx| tx.alloc_zeroed::<_, [u8; 8000]>(list).map(drop)), Ok(()));
}

#[test]
fn a_log_outgrows_its_own_room_but_never_runs_into_the_data() {
    const SIZE: usize = 40 << 20;

    #[derive(Invariant, BaseType)]
    #[repr(C)]
    struct Roomy([Cell<u8>; SIZE]);

    #[derive(Invariant, BaseType)]
    #[repr(C)]
    struct Tight([Cell<u8>; DATA_END as usize - (1 << 20)]);

    fn log_all<T: BaseType>() -> Result<()> {
        let object: Object<T> = Builder::new().create_zeroed()?;
        let start = object.as_ptr().addr();
        // SAFETY: the handle keeps the object mapped.
        object.tx(|tx| unsafe { tx.add(start..start + SIZE, Writers::Anyone) })?;
        object.check().map(drop)
    }

    libtwz::backend::private();
    assert_eq!((log_all::<Roomy>(), log_all::<Tight>()), (Ok(()), Err(Error::ObjectFull)));
}

/// Each allocation's length and the byte that fills it, by its address.
type Model = BTreeMap<usize, (usize, u8)>;

fn change_at_random(tx: &Tx, home: &Node, model: &mut Model, random: &mut fastrand::Rng) -> Result<()> {
    for _ in 0..random.usize(1..6) {
        let victim = model.keys().copied().nth(random.usize(..60));
        match (random.u8(..10), victim) {
            (0, _) => {
                let (mut draft, ending) = (model.clone(), if random.bool() { ABORT } else { Ok(()) });
                assert_eq!(
                    tx.nested(|tx| change_at_random(tx, home, &mut draft, random).and(ending)),
                    ending
                );
                ending.into_iter().for_each(|()| model.clone_from(&draft));
            }
            // SAFETY: the address is an allocation's, in an object that the caller keeps mapped.
            (1..6, Some(address)) => unsafe { tx.free_raw(address) }.map(|()| _ = model.remove(&address))?,
            (kind, victim) => {
                let (longest, fill) = (1 << random.u32(..13), random.u8(..));
                let layout = Layout::from_size_align(random.usize(..longest), 1 << random.u32(..9)).unwrap();
                let near = std::ptr::from_ref(home).addr();
                // SAFETY: as above, and only bytes that the transaction has added or allocated are written.
                unsafe {
                    let (address, length) = match victim.filter(|_| kind == 6) {
                        Some(address) => (address, model[&address].0),
                        None => (tx.alloc_raw(near, layout, Writers::Transactions)?, layout.size()),
                    };
                    assert!(model.contains_key(&address) || address.is_multiple_of(layout.align()));
                    tx.add(address..address + length, Writers::Transactions)?;
                    std::ptr::with_exposed_provenance_mut::<u8>(address).write_bytes(fill, length);
                    model.insert(address, (length, fill));
                }
            }
        }
    }
    Ok(())
}

#[test]
fn random_work_with_rollbacks_agrees_with_a_model() {
    let (home, mut model, mut random) = (node(0), Model::new(), fastrand::Rng::with_seed(1));
    for round in 0..rounds(1500) {
        let (mut draft, ending) = (model.clone(), if random.u8(..4) == 0 { ABORT } else { Ok(()) });
        assert_eq!(home.tx(|tx| change_at_random(tx, &home, &mut draft, &mut random).and(ending)), ending);
        ending.into_iter().for_each(|()| model.clone_from(&draft));
        assert_eq!(home.check().map(|usage| usage.allocations), Ok(model.len() as u64), "round {round}");
        for (&address, &(length, fill)) in &model {
            // SAFETY: the bytes are allocated, and nothing changes them meanwhile.
            let bytes = unsafe {
                std::slice::from_raw_parts(std::ptr::with_exposed_provenance::<u8>(address), length)
            };
            assert!(bytes == vec![fill; length], "round {round}");
        }
    }
    let usage = home.check().unwrap();
    assert!(DATA_END - usage.unused_bytes < 200_000, "gaps are not used again: {usage:?}");
}

#[test]
fn a_heap_that_shrinks_gives_its_pages_back() {
    let home = node(0);
    let resident = || libtwz::sys::object_stat(home.id()).unwrap().resident_pages;
    let before = resident();
    assert_eq!(home.tx(|tx| tx.alloc_zeroed::<_, [u8; 3 << 20]>(&home).and(ABORT)), ABORT);
    assert_eq!(resident(), before);
    let large = home.tx(|tx| tx.alloc_zeroed::<_, [u8; 3 << 20]>(&home)).unwrap();
    assert!(resident() >= before + 768);
    home.tx(|tx| tx.free(large)).unwrap();
    assert_eq!((resident(), again(&home).check()), (before, node(0).check()));
}
