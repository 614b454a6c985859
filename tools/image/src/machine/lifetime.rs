//! How long objects live: creating and deleting, holds and ties.

use std::collections::BTreeMap;

use libtwz::sys::Result;
use licorice_abi::{CopyRange, CreateSpec, Error, Hold, Kind, ObjectFlags, ObjectId, Ownership, Tie};
use licorice_store::{Draft, Record};

use super::Machine;
use super::pager::ALL_PAGES;

/// Persistent objects, each with the number of its ties to others of them. The root, which cannot end, is left out.
pub type Census = BTreeMap<ObjectId, u64>;

fn check_hold(hold: Hold) -> Result<()> {
    if hold == Hold::keeping(hold.rights()) { Ok(()) } else { Err(Error::InvalidArgument) }
}

/// Takes one from a count, which is absent when it is zero.
fn count_down<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K) -> Result<()> {
    let count = counts.remove(&key).ok_or(Error::NotFound)?;
    counts.extend((count > 1).then_some((key, count - 1)));
    Ok(())
}

impl Machine {
    pub fn create(
        &mut self,
        spec: &CreateSpec,
        sources: &[CopyRange],
        ownership: Ownership,
    ) -> Result<ObjectId> {
        let record = Record::new(spec, ObjectId::ROOT_CONTEXT)?.with(ownership);
        let is_context = spec.kind == Kind::Context as u32;
        if spec.placement.bits() | ownership.reserved != 0
            || is_context && !sources.is_empty()
            || spec.parent != ObjectId::NONE
        {
            return Err(Error::InvalidArgument);
        }
        if !spec.hold.is_empty() {
            check_hold(spec.hold)?;
        }
        let id = spec.id.some().map_or_else(|| self.new_id(), Ok)?;
        if self.home(id).is_ok() {
            return Err(Error::Exists);
        }
        let anchor = spec.anchor.some().map(|anchor| self.find(anchor).map(|_| anchor)).transpose()?;
        let is_persistent = spec.flags.contains(ObjectFlags::PERSISTENT);
        let stored_anchor = anchor.filter(|&anchor| self.is_persistent(anchor) == is_persistent);
        let draft = self.stage(is_persistent, Draft::default(), sources)?;
        self.store_for(is_persistent)?.create(id, record, stored_anchor, draft)?;
        self.crossing.extend(anchor.filter(|_| stored_anchor.is_none()).map(|anchor| ((id, anchor), 1)));
        self.holds.extend((!spec.hold.is_empty()).then_some(((id, spec.hold), 1)));
        self.collect(id).map(|()| id)
    }

    pub fn delete(&mut self, id: ObjectId, flags: ObjectFlags) -> Result<()> {
        if !(ObjectFlags::DELETED | ObjectFlags::HIDDEN).contains(flags) {
            return Err(Error::InvalidArgument);
        }
        self.find_mut(id)?.delete(id, flags)?;
        self.collect(id)
    }

    pub fn hold(&mut self, id: ObjectId, hold: Hold) -> Result<()> {
        check_hold(hold)?;
        self.find(id)?;
        *self.holds.entry((id, hold)).or_default() += 1;
        Ok(())
    }

    pub fn release(&mut self, id: ObjectId, hold: Hold) -> Result<()> {
        count_down(&mut self.holds, (id, hold))?;
        self.collect(id)
    }

    pub fn tie(&mut self, id: ObjectId, anchor: ObjectId) -> Result<()> {
        self.find(id).and(self.find(anchor))?;
        if self.is_persistent(id) == self.is_persistent(anchor) {
            return self.home_mut(id)?.tie(id, anchor);
        }
        *self.crossing.entry((id, anchor)).or_default() += 1;
        Ok(())
    }

    pub fn untie(&mut self, id: ObjectId, anchor: ObjectId) -> Result<()> {
        self.home(id).and(self.find(anchor))?;
        if self.is_persistent(id) == self.is_persistent(anchor) {
            self.home_mut(id)?.untie(id, anchor)?;
        } else {
            count_down(&mut self.crossing, (id, anchor))?;
        }
        self.collect(id)
    }

    /// Up to `count` of the ties to `anchor` whose IDs follow `after`.
    pub fn tied(&self, anchor: ObjectId, after: ObjectId, count: usize) -> Result<Vec<Tie>> {
        let crossing = self.crossing.iter().filter(|&(&(id, other), _)| other == anchor && id > after);
        let mut ties: Vec<_> = crossing.map(|(&(id, _), &count)| Tie { id, count }).collect();
        ties.extend(self.find(anchor)?.tied(anchor, after).take(count));
        ties.sort_by_key(|tie| tie.id);
        ties.truncate(count);
        Ok(ties)
    }

    pub(super) fn is_held(&self, id: ObjectId) -> bool {
        self.holds.range((id, Hold::empty())..).next().is_some_and(|(key, _)| key.0 == id)
    }

    pub(super) fn crossing_ties(&self, id: ObjectId) -> u64 {
        let ties = self.crossing.range((id, ObjectId::NONE)..).take_while(|(key, _)| key.0 == id);
        ties.map(|(_, count)| count).sum()
    }

    /// Whether something that the stores do not know of keeps an object.
    pub fn keeps_any(&self) -> bool {
        !self.holds.is_empty() || !self.crossing.is_empty()
    }

    /// Ends `id` if nothing keeps it, and so on with what it kept.
    fn collect(&mut self, id: ObjectId) -> Result<()> {
        let mut suspects = vec![id];
        while let Some(id) = suspects.pop() {
            let Ok(store) = self.home(id) else { continue };
            if !store.object(id)?.is_garbage() || self.is_held(id) || self.crossing_ties(id) > 0 {
                continue;
            }
            suspects.extend(store.tied(id, ObjectId::NONE).map(|tie| tie.id));
            suspects.extend(self.crossing.extract_if(.., |key, _| key.1 == id).map(|(key, _)| key.0));
            self.pager.forget(id, ALL_PAGES)?;
            self.home_mut(id)?.collect(id, |other, _| other != id);
        }
        Ok(())
    }

    pub fn census(&self) -> Census {
        let objects = self.store.objects_after(ObjectId::NONE).filter(|&(id, _)| id != self.store.root());
        objects.map(|(id, object)| (id, object.ties)).collect()
    }

    /// The census as it would be if nothing were held.
    pub fn survivors(&self) -> Census {
        let mut census = self.census();
        let mut suspects: Vec<_> = census.keys().copied().collect();
        while let Some(id) = suspects.pop() {
            let is_deleted =
                self.store.object(id).is_ok_and(|it| it.record.flags.contains(ObjectFlags::DELETED));
            if is_deleted && census.get(&id) == Some(&0) {
                census.remove(&id);
                for tie in self.store.tied(id, ObjectId::NONE) {
                    census.entry(tie.id).and_modify(|ties| *ties -= tie.count);
                    suspects.push(tie.id);
                }
            }
        }
        census
    }
}
