//! Follows a random cycle of pointers, so that each load waits for the one before.
//!
//! Each node has both an invariant and a raw pointer to the next, so the two chases touch the same memory.

use std::hint::black_box;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use libtwz::{BaseType, Error, IPtr, Invariant, Object, Result};

use crate::{OURS, Random, persistent, report};

#[derive(Invariant)]
#[repr(C)]
struct Node {
    next: IPtr<Node>,
    raw: AtomicU64,
    padding: [u64; 2],
}

#[derive(Invariant, BaseType)]
#[repr(C)]
struct Part {
    start: IPtr<Node>,
}

fn shuffled(count: usize) -> Vec<usize> {
    let (mut order, mut random) = (vec![0; count], Random(1));
    for index in 0..count {
        let other = random.below(index + 1);
        order[index] = order[other];
        order[other] = index;
    }
    order
}

/// Chases through `nodes` nodes in `objects` objects, each with room for `ROOM`. Every step changes the object.
pub fn run<const ROOM: usize>(row: &str, nodes: usize, objects: usize, steps: usize) -> Result<()> {
    let parts: Vec<Object<Part>> = (0..objects).map(|_| persistent()).collect::<Result<_>>()?;
    let (each, order) = (nodes / objects, shuffled(nodes / objects));
    let end: &Node = libtwz::transaction(|tx| {
        let arrays = parts.iter().map(|part| tx.alloc_zeroed::<Part, [Node; ROOM]>(part));
        let arrays: Vec<&[Node; ROOM]> = arrays.collect::<Result<_>>()?;
        // Small arrays use different stretches, or they would all share the same sets of the cache.
        let node =
            |step: usize| &arrays[step % objects][(step % objects * each + order[step / objects]) % ROOM];
        (0..nodes).try_for_each(|step| node(step).next.store(tx, node((step + 1) % nodes)))?;
        parts[0].start.store(tx, node(0))?;
        Ok(node(steps % nodes))
    })?;

    // The raw pointers get the addresses that the invariant ones lead to, which also maps every page.
    let start = next(&parts[0].start)?;
    let mut node = next(&start.next)?;
    for _ in 0..nodes {
        let following = next(&node.next)?;
        node.raw.store(ptr::from_ref(following).expose_provenance() as u64, Relaxed);
        node = following;
    }
    let start = (0..nodes).try_fold(start, |node, _| next(&node.next))?;

    let began = Instant::now();
    let raw_end = chase_raw(black_box(start), steps);
    report(row, "raw", began, steps);
    let began = Instant::now();
    let our_end = chase(black_box(start), steps)?;
    report(row, OURS, began, steps);
    assert!(
        ptr::eq(raw_end, our_end) && our_end.raw.load(Relaxed) == end.raw.load(Relaxed),
        "a chase went astray"
    );
    Ok(())
}

#[inline]
fn next(pointer: &IPtr<Node>) -> Result<&Node> {
    pointer.load()?.ok_or(Error::BadOffset)
}

#[inline(never)]
fn chase(mut node: &Node, steps: usize) -> Result<&Node> {
    for _ in 0..steps {
        node = next(&node.next)?;
    }
    Ok(node)
}

#[inline(never)]
fn chase_raw(mut node: &Node, steps: usize) -> &Node {
    for _ in 0..steps {
        // SAFETY: `run` has given every node the address of the next, which stays mapped as long as this one.
        node = unsafe { &*ptr::with_exposed_provenance(node.raw.load(Relaxed) as usize) };
    }
    node
}
