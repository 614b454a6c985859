//! What pointers and their FOT entries take in real graphs, as in the Twizzler dissertation's 6.2.5.
//!
//! A fat pointer's size does not depend on the graph: 16 bytes with PMDK's 64-bit IDs, and 24 with 128-bit ones.

use libtwz::{BaseType, IPtr, Invariant, Object, Result};

use crate::{OURS, Random};

const NODES: usize = 1024;
const MOST_EDGES: usize = 16;
const FOT_ENTRY_BYTES: usize = 32;

#[derive(Default, Invariant)]
#[repr(C)]
struct Node([IPtr<Node>; MOST_EDGES]);

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Group(IPtr<Node>);

pub fn run() -> Result<()> {
    for nodes_each in [256, 16, 2] {
        for edges in [MOST_EDGES, 2] {
            let row = format!("{nodes_each} nodes an object, {edges} edges a node");
            let (pointers, entries) = (NODES * edges, fot_entries(nodes_each, edges)?);
            println!("{row}\t{OURS}\t{}", 1.0 + (entries * FOT_ENTRY_BYTES) as f64 / (pointers * 8) as f64);
            println!("{row}\tfat, 64-bit IDs\t2\n{row}\tfat, 128-bit IDs\t3");
        }
    }
    Ok(())
}

/// Builds a graph whose edges are mostly short: each power of two is as likely a bound on the distance as another.
fn fot_entries(nodes_each: usize, edges: usize) -> Result<usize> {
    let groups: Vec<Object<Group>> =
        (0..NODES / nodes_each).map(|_| Object::create(Group::default())).collect::<Result<_>>()?;
    libtwz::transaction(|tx| {
        let nodes = (0..NODES).map(|index| tx.alloc(&groups[index / nodes_each].0, Node::default()));
        let (nodes, mut random): (Vec<&Node>, Random) = (nodes.collect::<Result<_>>()?, Random(1));
        for (index, node) in nodes.iter().enumerate() {
            for edge in &node.0[..edges] {
                let bound = 1 << random.below(NODES.ilog2() as usize);
                let distance = 1 + random.below(bound);
                let target = [index + distance, index + NODES - distance][random.below(2)];
                edge.store(tx, nodes[target % NODES])?;
            }
        }
        Ok(())
    })?;
    Ok(groups.iter().map(|group| group.fot().count()).sum())
}
