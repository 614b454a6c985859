//! Which ties an import makes, and when.
//!
//! One step, the root's name, has to keep every object, and until then nothing may keep itself. So an object that
//! the bundle's ties would not keep, or that was kept from outside, is tied to the root as well; and a tie that would
//! close a cycle waits until the root has its name.

use std::collections::{BTreeMap, BTreeSet};

use libtwz::abi::ObjectId;

use crate::format::{Object, Tie};

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// They have no cycle, and lead from the root to every object.
    pub before_naming: Vec<Tie>,
    pub after_naming: Vec<Tie>,
}

/// The first object is the root. Every tie is between two of the objects.
pub fn plan(objects: &[Object], ties: &[Tie]) -> Plan {
    let mut search = Search::default();
    ties.iter().for_each(|tie| search.untried.entry(tie.anchor).or_default().push(*tie));
    let Some((root, others)) = objects.split_first() else { return search.plan };
    search.descend(root.id);
    search.on_path.insert(root.id);
    // Those that nothing else can reach come first, so that no object gets a tie that it does not need.
    let tied: BTreeSet<_> = ties.iter().map(|tie| tie.id).collect();
    let (tops, rest): (Vec<&Object>, Vec<_>) =
        others.iter().partition(|it| it.was_kept != 0 || !tied.contains(&it.id));
    for object in tops.into_iter().chain(rest) {
        if object.was_kept != 0 || !search.done.contains(&object.id) {
            search.plan.before_naming.push(Tie { id: object.id, anchor: root.id, count: 1 });
            search.descend(object.id);
        }
    }
    search.plan
}

/// A depth-first search that needs no recursion, as a chain of ties may be long.
#[derive(Default)]
struct Search {
    untried: BTreeMap<ObjectId, Vec<Tie>>,
    on_path: BTreeSet<ObjectId>,
    done: BTreeSet<ObjectId>,
    plan: Plan,
}

impl Search {
    fn descend(&mut self, start: ObjectId) {
        let mut path = vec![start];
        while let Some(&anchor) = path.last() {
            self.on_path.insert(anchor);
            match self.untried.get_mut(&anchor).and_then(Vec::pop) {
                Some(tie) if self.on_path.contains(&tie.id) => self.plan.after_naming.push(tie),
                Some(tie) => {
                    self.plan.before_naming.push(tie);
                    path.push(tie.id);
                }
                None => {
                    self.on_path.remove(&anchor);
                    self.done.insert(anchor);
                    path.pop();
                }
            }
        }
    }
}
