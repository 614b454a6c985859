//! The derived IDs and versions. Objects record them, so they must never change.

use libtwz::{BaseType, IPtr, Invariant};

#[derive(Invariant, BaseType)]
#[repr(C)]
struct Node {
    value: u64,
    next: IPtr<Self>,
}

#[test]
fn the_id_and_the_version_are_those_of_the_manual() {
    assert_eq!((Node::NAME, Node::ID, Node::VERSION), ("Node", 0xa2c6_64b5_cf6b_1009, 0x0163_0196_b1c8_4a00));
}

#[test]
fn a_changed_layout_keeps_the_id_and_changes_the_version() {
    #[derive(Invariant, BaseType)]
    #[repr(C)]
    #[twz(name = "Node")]
    struct Reordered {
        next: IPtr<Self>,
        value: u64,
    }

    #[derive(Invariant, BaseType)]
    #[repr(C)]
    #[twz(name = "Node")]
    struct Narrowed {
        value: u32,
        next: IPtr<Self>,
    }

    assert_eq!([Reordered::ID, Narrowed::ID], [Node::ID; 2]);
    assert!(![Reordered::VERSION, Narrowed::VERSION].contains(&Node::VERSION));
}

#[test]
fn a_generic_type_can_be_wrapped_in_a_base_with_its_own_numbers() {
    #[derive(Invariant)]
    #[repr(C, align(64))]
    struct Row<T, const N: usize>([T; N]);

    #[derive(Invariant, BaseType)]
    #[repr(transparent)]
    #[twz(id = 7, version = 1 + 1)]
    struct Table(Row<Node, 3>);

    assert_eq!((Table::NAME, Table::ID, Table::VERSION), ("Table", 7, 2));
}
