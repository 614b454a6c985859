//! `travel build PATH` makes a list that runs through several objects, `travel walk PATH` checks and sums it, and
//! `travel add PATH` lengthens it. Between those, tests move it from one system to another.

use libtwz::abi::Protection;
use libtwz::{BaseType, Cell, IPtr, Invariant, Object, Result};

const NODES_PER_OBJECT: u64 = 500;

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct List {
    length: Cell<u64>,
    head: IPtr<Node>,
}

/// The base of an object that holds a stretch of the list.
#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Stretch {
    list: IPtr<List>,
}

#[derive(Invariant)]
#[repr(C)]
struct Node {
    value: u64,
    next: IPtr<Node>,
}

fn add(list: &Object<List>) -> Result<()> {
    list.tx(|tx| {
        let stretch = tx.create(list.base(), Stretch::default())?;
        stretch.list.store(tx, list)?;
        for _ in 0..NODES_PER_OBJECT {
            let value = list.length.update(tx, |length| length + 1)?;
            let node = tx.alloc(&stretch.list, Node { value, next: IPtr::null() })?;
            node.next.store(tx, list.head.load()?)?;
            list.head.store(tx, node)?;
        }
        Ok(())
    })
}

fn walk(list: &Object<List>) -> Result<()> {
    let (mut next, mut sum) = (list.head.load()?, 0);
    for expected in (1..=list.length.get()).rev() {
        let node = next.expect("the list is too short");
        assert_eq!(node.value, expected);
        (next, sum) = (node.next.load()?, sum + node.value);
    }
    assert!(next.is_none(), "the list is too long");
    println!("{} nodes, sum {sum}", list.length.get());
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["build", path] => {
            let list = Object::open_or_create(path, List::default)?;
            (0..3).try_for_each(|_| add(&list))
        }
        ["add", path] => add(&Object::open_path(path, Protection::READ_WRITE)?),
        ["walk", path] => walk(&Object::open_path(path, Protection::READ)?),
        _ => panic!("usage: travel build|add|walk PATH"),
    }
}
