//! A list that spans several objects. This process builds it, and a second one walks it with the objects at other
//! slots, and so at other addresses. The pointers need no fixing up.

use std::error::Error;
use std::process::{Command, ExitCode};

use libtwz::abi::{OBJECT_SIZE, ObjectId, Protection};
use libtwz::{BaseType, IPtr, Invariant, Object};

#[derive(Invariant)]
#[repr(C)]
struct Node {
    value: u64,
    next: IPtr<Node>,
}

/// What each object holds: a few of the nodes.
#[derive(Invariant, BaseType)]
#[repr(C)]
struct Chunk {
    nodes: [Node; 3],
}

fn main() -> ExitCode {
    let outcome = match std::env::args().nth(1) {
        None => build(),
        Some(head) => head.parse().map_err(Box::from).and_then(walk),
    };
    outcome
        .inspect_err(|error| eprintln!("list-example: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Builds the list of the numbers 1 to 12, and has another process walk it.
fn build() -> Result<(), Box<dyn Error>> {
    // The list is built from its tail. The walker starts at the head, so it maps the objects in the other order.
    let mut chunks: Vec<Object<Chunk>> = Vec::new();
    for first in [10, 7, 4, 1] {
        let nodes = [0, 1, 2].map(|step| Node { value: first + step, next: IPtr::null() });
        let chunk = Object::create(Chunk { nodes })?;
        let [a, b, c] = &chunk.nodes;
        chunk.tx(|tx| {
            a.next.store(tx, b)?;
            b.next.store(tx, c)?;
            c.next.store(tx, chunks.last().map(|rest| &rest.nodes[0]))
        })?;
        println!("builder: {:2} to {:2} in slot {}, object {}", a.value, c.value, slot_of(a), chunk.id());
        chunks.push(chunk);
    }

    let head = chunks[chunks.len() - 1].id();
    let walker = Command::new("/bin/list-example").arg(head.to_string()).status()?;
    // Only their handles keep the objects, so they end here.
    if walker.success() { Ok(()) } else { Err(format!("the walker failed: {walker}").into()) }
}

/// Walks the list, knowing nothing but the ID of its first object.
fn walk(head: ObjectId) -> Result<(), Box<dyn Error>> {
    let head = Object::<Chunk>::open(head, Protection::READ)?;
    let (mut next, mut sum) = (head.nodes.first(), 0);
    while let Some(node) = next {
        println!("walker:  {:2} in slot {}, next {:?}", node.value, slot_of(node), node.next);
        sum += node.value;
        next = node.next.load()?;
    }
    println!("walker:  the sum is {sum}");
    Ok(())
}

fn slot_of(node: &Node) -> u64 {
    std::ptr::from_ref(node).addr() as u64 / OBJECT_SIZE
}
