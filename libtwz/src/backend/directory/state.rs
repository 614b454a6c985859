//! What a catalog says once it is read: records, ties, holds and processes, and the changes that lead there.

use std::collections::{BTreeMap, BTreeSet};
use std::vec::Vec;

use licorice_abi::{ObjectFlags, ObjectId, Settings};

/// What a record stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Object,
    /// The anchor that a symbolic link leads to.
    Name,
    /// A name whose link is being made or removed.
    UnsettledName,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub role: Role,
    /// A [`licorice_abi::Kind`].
    pub kind: u32,
    pub flags: ObjectFlags,
    pub settings: Settings,
}

/// One atomic step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Sets a record, and gives it one tie to `anchor` unless that is none.
    Put {
        id: ObjectId,
        record: Record,
        anchor: ObjectId,
    },
    /// Sets the count of a tie.
    Tie {
        id: ObjectId,
        anchor: ObjectId,
        count: u64,
    },
    Hold {
        id: ObjectId,
        process: ObjectId,
        is_held: bool,
    },
    Join {
        process: ObjectId,
    },
    /// Removes a record or a process, with the ties and holds by which it keeps others.
    End {
        id: ObjectId,
    },
}

/// Counted edges from those that keep to those that are kept.
#[derive(Default)]
pub struct Edges {
    by_keeper: BTreeMap<(ObjectId, ObjectId), u64>,
    totals: BTreeMap<ObjectId, u64>,
}

impl Edges {
    pub fn count(&self, keeper: ObjectId, id: ObjectId) -> u64 {
        self.by_keeper.get(&(keeper, id)).copied().unwrap_or(0)
    }

    /// The sum of the edges that keep `id`.
    pub fn total(&self, id: ObjectId) -> u64 {
        self.totals.get(&id).copied().unwrap_or(0)
    }

    /// What `keeper` keeps, in the order of the IDs that follow `after`.
    pub fn kept(&self, keeper: ObjectId, after: ObjectId) -> impl Iterator<Item = (ObjectId, u64)> {
        let edges = self.by_keeper.range((keeper, after)..).take_while(move |(edge, _)| edge.0 == keeper);
        edges.map(|(edge, &count)| (edge.1, count)).filter(move |&(id, _)| id != after)
    }

    fn set(&mut self, keeper: ObjectId, id: ObjectId, count: u64) {
        let old = match count {
            0 => self.by_keeper.remove(&(keeper, id)),
            _ => self.by_keeper.insert((keeper, id), count),
        };
        match self.total(id).wrapping_sub(old.unwrap_or(0)).wrapping_add(count) {
            0 => self.totals.remove(&id),
            total => self.totals.insert(id, total),
        };
    }

    fn clear(&mut self, keeper: ObjectId) {
        for (id, _) in self.kept(keeper, ObjectId::NONE).collect::<Vec<_>>() {
            self.set(keeper, id, 0);
        }
    }
}

#[derive(Default)]
pub struct State {
    pub records: BTreeMap<ObjectId, Record>,
    pub ties: Edges,
    pub holds: Edges,
    pub processes: BTreeSet<ObjectId>,
}

impl State {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Put { id, record, anchor } => {
                self.records.insert(id, record);
                if anchor != ObjectId::NONE {
                    self.ties.set(anchor, id, 1);
                }
            }
            Change::Tie { id, anchor, count } => self.ties.set(anchor, id, count),
            Change::Hold { id, process, is_held } => self.holds.set(process, id, is_held.into()),
            Change::Join { process } => drop(self.processes.insert(process)),
            Change::End { id } => {
                self.records.remove(&id);
                self.processes.remove(&id);
                self.ties.clear(id);
                self.holds.clear(id);
            }
        }
    }

    /// What `keeper` keeps, by ties or holds.
    pub fn kept_by(&self, keeper: ObjectId) -> impl Iterator<Item = ObjectId> {
        self.ties
            .kept(keeper, ObjectId::NONE)
            .chain(self.holds.kept(keeper, ObjectId::NONE))
            .map(|edge| edge.0)
    }

    /// The length of [`Self::changes`].
    pub fn size(&self) -> usize {
        self.records.len() + self.ties.by_keeper.len() + self.holds.by_keeper.len() + self.processes.len()
    }

    /// The changes that lead from nothing to this state.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let records =
            self.records.iter().map(|(&id, &record)| Change::Put { id, record, anchor: ObjectId::NONE });
        let ties =
            self.ties.by_keeper.iter().map(|(&(anchor, id), &count)| Change::Tie { id, anchor, count });
        let holds =
            self.holds.by_keeper.keys().map(|&(process, id)| Change::Hold { id, process, is_held: true });
        records.chain(ties).chain(holds).chain(self.processes.iter().map(|&process| Change::Join { process }))
    }
}
