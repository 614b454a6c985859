//! The rows of the Twizzler dissertation's table 6.1. The rounds do not depend on each other, and nothing is flushed.

use std::hint::black_box;
use std::time::Instant;

use libtwz::abi::Protection;
use libtwz::view::{self, View};
use libtwz::{BaseType, IPtr, Invariant, Object, Result};

use crate::{CHEAP_ROUNDS, MAPPING_ROUNDS, OURS, measure, persistent, report};

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Node {
    next: IPtr<Node>,
}

pub fn run() -> Result<()> {
    let (home, other) = (persistent::<Node>()?, persistent::<Node>()?);
    for (row, target) in [("load, inside an object", &home), ("load, across objects, cached", &other)] {
        home.tx(|tx| home.next.store(tx, target))?;
        let pointer = &home.next;
        pointer.load()?;
        measure(row, OURS, CHEAP_ROUNDS, |_| pointer.load().map(|node| _ = black_box(node)))?;
    }
    uncached_loads()?;
    for (row, target) in [("store, inside an object", home.base()), ("store, across objects", other.base())] {
        // A new allocation needs no undo record, which leaves the making of the pointer.
        home.tx(|tx| {
            let node = tx.alloc(&home.next, Node::default())?;
            measure(row, OURS, CHEAP_ROUNDS, |_| node.next.store(tx, black_box(target)))?;
            home.next.store(tx, node)
        })?;
    }
    mapping(&other)
}

/// The first load through each FOT entry of several objects, whose targets are mapped already.
fn uncached_loads() -> Result<()> {
    const TARGETS: usize = 64;
    const SOURCES: usize = 64;

    #[derive(Invariant, BaseType)]
    #[repr(C)]
    struct Source([IPtr<Node>; TARGETS]);

    #[derive(Invariant, BaseType)]
    #[repr(C)]
    struct Root([IPtr<Source>; SOURCES + 1]);

    let targets: Vec<Object<Node>> = (0..TARGETS).map(|_| persistent()).collect::<Result<_>>()?;
    let sources: Vec<Object<Source>> = (0..=SOURCES).map(|_| persistent()).collect::<Result<_>>()?;
    let root = persistent::<Root>()?;
    for (pointer, source) in root.0.iter().zip(&sources) {
        source.tx(|tx| source.0.iter().zip(&targets).try_for_each(|(to, target)| to.store(tx, target)))?;
        root.tx(|tx| pointer.store(tx, source))?;
    }
    let mut reached: Vec<&Source> = Vec::new();
    for pointer in &root.0 {
        reached.extend(pointer.load()?);
    }
    // The first source maps the targets. The first pointer of each other takes the page faults.
    reached[0]
        .0
        .iter()
        .chain(reached.iter().map(|source| &source.0[0]))
        .try_for_each(|to| to.load().map(drop))?;
    let start = Instant::now();
    for pointer in reached[1..].iter().flat_map(|source| &source.0[1..]) {
        black_box(pointer.load()?);
    }
    report("load, across objects, not cached", OURS, start, SOURCES * (TARGETS - 1));
    Ok(())
}

fn mapping(object: &Object<Node>) -> Result<()> {
    // On Licorice this is all that mapping takes. The view is another's, so the hosted back end adds nothing.
    const SLOTS: usize = 1 << 15;
    let (view, entry) = (View::create(None)?, view::entry(object.id(), Protection::READ_WRITE));
    for slot in (0..SLOTS).map(|_| view.map(entry)).collect::<Vec<_>>() {
        // SAFETY: no thread runs in the view.
        unsafe { view.unmap(slot?) }?;
    }
    measure("map: find a slot and write its entry", OURS, SLOTS, |_| Ok(view.map(entry).map(drop)?))?;
    measure("open and close, on Linux", OURS, MAPPING_ROUNDS, |_| {
        Object::<Node>::open(object.id(), Protection::READ_WRITE).map(drop)
    })
}
