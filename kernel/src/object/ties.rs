//! Ties: counted claims by which one object keeps another.
//!
//! A tie between two persistent objects is in the store. Any other is in its anchor's `Object`, and so ends with the
//! power, as one of its two objects does.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::iter::successors;
use core::ops::Bound;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::{Error, ObjectId, Tie};

use super::{Kept, Key, Object, store};
use crate::lock::Lock;
use crate::memory::admit;
use crate::thread::Thread;
use crate::thread::scheduler::take_turns;

/// The objects that are tied to one, each with its number of ties.
type Tied = BTreeMap<ObjectId, (Kept, u64)>;

/// An object's volatile ties.
#[derive(Default)]
pub(super) struct Ties {
    /// How many keep this object.
    count: AtomicU64,
    tied: Lock<Tied>,
}

impl Ties {
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    pub fn keeps_nothing(&mut self) -> bool {
        self.tied.get_mut().is_empty()
    }

    pub fn each(&self, visit: impl FnMut(Key)) {
        self.tied.lock().values().map(|(object, _)| object.key).for_each(visit);
    }

    /// Lets go of the objects tied to one that has ended.
    pub fn end(&self) {
        for (object, count) in core::mem::take(&mut *self.tied.lock()).into_values() {
            object.ties.count.fetch_sub(count, Relaxed);
        }
    }
}

impl Object {
    pub fn tie_to(self: &Arc<Self>, anchor: &Arc<Self>) -> Result<(), Error> {
        if self.key == anchor.key {
            return Err(Error::InvalidArgument);
        }
        admit()?;
        let (object, anchor) = (self.keep()?, anchor.keep()?);
        if self.is_persistent() && anchor.is_persistent() {
            let mut mounted = store::lock()?;
            return mounted.store.tie(self.id, anchor.id).map(|()| mounted.follow(&object));
        }
        let mut tied = anchor.ties.tied.lock();
        tied.entry(self.id).or_insert((object, 0)).1 += 1;
        self.ties.count.fetch_add(1, Relaxed);
        Ok(())
    }

    pub fn untie_from(self: &Arc<Self>, anchor: &Arc<Self>) -> Result<(), Error> {
        let (object, anchor) = (self.keep()?, anchor.keep()?);
        let mut tied = anchor.ties.tied.lock();
        // A tie from before one of them became persistent may still be here.
        if self.is_persistent() && anchor.is_persistent() && !tied.contains_key(&self.id) {
            let mut mounted = store::lock()?;
            return mounted.store.untie(self.id, anchor.id).map(|()| mounted.follow(&object));
        }
        self.end_volatile_tie(&mut tied)
    }

    /// `tied` is the anchor's.
    fn end_volatile_tie(&self, tied: &mut Tied) -> Result<(), Error> {
        let (_, count) = tied.get_mut(&self.id).ok_or(Error::NotFound)?;
        *count -= 1;
        if *count == 0 {
            tied.remove(&self.id);
        }
        self.ties.count.fetch_sub(1, Relaxed);
        Ok(())
    }

    /// Moves one tie into the store, if it belongs there, and says whether it did.
    fn refile_tie(self: &Arc<Self>, anchor: &Self) -> Result<bool, Error> {
        let mut tied = anchor.ties.tied.lock();
        let Some((object, _)) = tied.get(&self.id).filter(|_| self.is_persistent() && anchor.is_persistent())
        else {
            return Ok(false);
        };
        store::lock()
            .and_then(|mut mounted| mounted.store.tie(self.id, anchor.id).map(|()| mounted.follow(object)))?;
        self.end_volatile_tie(&mut tied).map(|()| true)
    }

    /// For an object that has entered the store: its ties with the others there follow it.
    pub(super) fn refile_ties(self: &Arc<Self>, thread: &Thread) -> Result<(), Error> {
        let refile = |object: &Arc<Self>, anchor: &Self| loop {
            take_turns(thread)?;
            if !object.refile_tie(anchor)? {
                return Ok(());
            }
        };
        let next_tied = |after: ObjectId| {
            let tied = self.ties.tied.lock();
            tied.range((Bound::Excluded(after), Bound::Unbounded))
                .next()
                .map(|(_, (object, _))| Arc::clone(object))
        };
        successors(next_tied(ObjectId::NONE), |last| next_tied(last.id))
            .try_for_each(|object| refile(&object, self))?;
        // An object that keeps another is not idle, and so is loaded.
        let next_anchor =
            |after: ObjectId| store::lock().ok().filter(|_| self.ties.count() > 0)?.loaded_after(after);
        successors(next_anchor(ObjectId::NONE), |last| next_anchor(last.id))
            .try_for_each(|anchor| refile(self, &anchor))
    }

    /// Of the objects tied to this one, that with the lowest ID above `after`.
    pub fn next_tied(&self, after: ObjectId) -> Option<Tie> {
        let tied = self.ties.tied.lock();
        let volatile = tied.range((Bound::Excluded(after), Bound::Unbounded)).next();
        let volatile = volatile.map(|(&id, &(_, count))| Tie { id, count });
        let stored =
            self.is_persistent().then(|| store::lock().ok()?.store.tied(self.id, after).next()).flatten();
        volatile.into_iter().chain(stored).min_by_key(|tie| tie.id)
    }
}
