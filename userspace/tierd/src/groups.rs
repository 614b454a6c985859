//! KLOC: all that is held for one file or socket moves together, and no page of it is scanned.
//!
//! A group is a file's object and those that are tied to it, each with its page tables and the kernel's map of its pages. The
//! kernel says when a file gets its first user and loses its last. One that stays open is idle if one bit for each 2 MiB says so.

use std::collections::{BTreeMap, BTreeSet};

use libtwz::abi::{Medium, ObjectId, PlaceFlags, PlaceSpec, Placement, SampleFlags, Tie};
use libtwz::{sys, tier};

use crate::fast::Fast;
use crate::pages::is_file;
use crate::{TICKS_TO_A_SAMPLE, all_objects};

/// For so many ticks after its last use a group stays up, unless memory is short. Most files that are to be deleted are by then.
const GRACE: u64 = 10;
/// An open one is idle after two samples that did not see it.
const IDLE: u64 = 2 * TICKS_TO_A_SAMPLE;
/// While fast memory is short, the open groups that are up are sampled once in so many ticks. That long makes one idle, and
/// twice as long after each bounce.
const IDLE_WHEN_SHORT: u64 = 4;
/// A group that has been wanted back this often stays up for [`MEMORY`] ticks after its last use, and so stops bouncing.
const BOUNCES: u8 = 3;
const MEMORY: u64 = 200;
/// So many uses that are over within a tick bring a group up. The way up and down again costs what reading all of it four times in
/// slow memory loses, and such a use is taken to read half.
const SHORT_USES: u8 = 8;
const DIRECTORY: u64 = 0o040_000;
const SOCKET: u64 = 0o140_000;

#[derive(Default)]
struct Group {
    is_down: bool,
    /// The type bits of its mode.
    kind: u64,
    /// The tick of its last known use.
    used: u64,
    /// How often it has been used while it was down, each time soon after the last.
    bounces: u8,
}

pub struct Groups {
    slow: u8,
    /// Otherwise a group's place is only where its new memory comes from.
    moves: bool,
    now: u64,
    groups: BTreeMap<ObjectId, Group>,
    open: BTreeSet<ObjectId>,
    /// The groups that are closed and up, by the tick at which they go down. An entry may be stale.
    leaving: BTreeSet<(u64, ObjectId)>,
}

impl Group {
    fn members(&self, id: ObjectId) -> Vec<ObjectId> {
        let (mut members, mut ties) = (vec![id], [Tie::default(); 16]);
        let mut after = ObjectId::NONE;
        // The objects that are tied to a directory are other files.
        while self.kind != DIRECTORY
            && let Ok(count @ 1..) = sys::object_tied(id, after, &mut ties)
        {
            members.extend(ties[..count].iter().map(|tie| tie.id));
            after = ties[count - 1].id;
        }
        members
    }

    /// The tick at which it goes down, if nothing uses it for `patience` ticks.
    fn due(&self, patience: u64) -> u64 {
        self.used + if self.bounces >= BOUNCES { MEMORY } else { patience }
    }
}

impl Groups {
    pub fn new(slow: u8, moves: bool) -> Self {
        Self { slow, moves, now: 0, groups: BTreeMap::new(), open: BTreeSet::new(), leaving: BTreeSet::new() }
    }

    /// For the start, and for when the kernel's list has overflowed.
    pub fn find_all(&mut self) {
        let all = all_objects();
        self.groups.retain(|id, _| all.binary_search(id).is_ok());
        self.open.retain(|id| self.groups.contains_key(id));
        all.into_iter().for_each(|id| self.look_at(id, false));
    }

    /// `changes` are the kernel's. With `samples`, it also looks for open groups that are idle.
    pub fn tick(&mut self, changes: &[ObjectId], samples: bool) {
        self.now += 1;
        for &id in changes {
            if id == ObjectId::NONE { self.find_all() } else { self.look_at(id, true) }
        }
        if samples {
            self.open.clone().into_iter().for_each(|id| self.sample(id, |group| group.due(IDLE)));
        }
        // A file that is deleted while it is closed is in no list.
        if self.now.is_multiple_of(10 * MEMORY) {
            self.find_all();
        }
        while let Some(&(due, id)) = self.leaving.first()
            && (due <= self.now || self.moves && due < self.now + GRACE && Fast::now().lack() > 0)
        {
            self.leaving.pop_first();
            if !self.open.contains(&id) && self.groups.get(&id).is_some_and(|group| group.due(GRACE) == due) {
                self.put(id, true);
            }
        }
        if self.moves && !samples && self.now.is_multiple_of(IDLE_WHEN_SHORT) && Fast::now().lack() > 0 {
            let up: Vec<ObjectId> = self.open.iter().copied().filter(|id| !self.groups[id].is_down).collect();
            up.into_iter().for_each(|id| {
                self.sample(id, |group| group.used + (IDLE_WHEN_SHORT << group.bounces.min(BOUNCES)))
            });
        }
    }

    fn look_at(&mut self, id: ObjectId, was_used: bool) {
        let Some(record) =
            sys::object_stat(id).ok().filter(|it| is_file(it) && it.medium != Medium::Nvm as u32)
        else {
            self.groups.remove(&id);
            self.open.remove(&id);
            return;
        };
        let kind = record.settings.attributes[0] & 0o170_000;
        self.groups.entry(id).or_insert(Group { kind, used: self.now, ..Group::default() });
        // Closing a group that has been idle is no use of it.
        let was_open = if record.users > 0 { !self.open.insert(id) } else { self.open.remove(&id) };
        if was_used && (record.users > 0 || !was_open || !self.groups[&id].is_down) {
            self.note_use(id, record.users > 0);
        }
        if let Some(group) = self.groups.get(&id).filter(|group| record.users == 0 && !group.is_down) {
            self.leaving.insert((group.due(GRACE), id));
        }
    }

    /// A group that is closed again already comes up only if that keeps happening.
    fn note_use(&mut self, id: ObjectId, is_open: bool) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        let earlier = if self.now - group.used > MEMORY { 0 } else { group.bounces };
        (group.bounces, group.used) = (earlier.saturating_add(group.is_down.into()), self.now);
        if is_open || group.bounces >= SHORT_USES {
            self.put(id, false);
        }
    }

    fn sample(&mut self, id: ObjectId, due: fn(&Group) -> u64) {
        let Some(group) = self.groups.get(&id) else { return };
        let is_used =
            |&id: &ObjectId| sys::object_sample(id, SampleFlags::COARSE, &mut []).is_ok_and(|it| it.used > 0);
        // Polling touches an idle socket too, but not its buffers. All the others are sampled, so that none keeps an old bit.
        let members = group.members(id);
        if members
            .iter()
            .skip((group.kind == SOCKET && members.len() > 1).into())
            .filter(|id| is_used(id))
            .count()
            > 0
        {
            self.note_use(id, true);
        } else if due(group) <= self.now {
            self.put(id, true);
        }
    }

    fn put(&mut self, id: ObjectId, is_down: bool) {
        let Some(group) = self.groups.get_mut(&id).filter(|group| group.is_down != is_down) else { return };
        group.is_down = is_down;
        let moves = if self.moves { PlaceFlags::PAGES | PlaceFlags::RECORDS } else { PlaceFlags::empty() };
        let spec = tier::whole(
            Placement::on(if is_down { self.slow } else { 0 }),
            PlaceFlags::LATER | PlaceFlags::YIELDING | moves,
        );
        let mut most = if is_down { u64::MAX } else { Fast::now().room() };
        for member in group.members(id) {
            // It may have ended, or be pinned.
            most -= sys::object_place(member, &PlaceSpec { most, ..spec }).unwrap_or(0);
        }
    }

    /// Leaves new memory to the next policy.
    pub fn let_go(self) {
        for member in self.groups.iter().flat_map(|(&id, group)| group.members(id)) {
            // It may have ended, or be pinned.
            let _ = sys::object_place(
                member,
                &tier::whole(Placement::empty(), PlaceFlags::LATER | PlaceFlags::YIELDING),
            );
        }
    }
}
