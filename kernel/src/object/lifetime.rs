//! How long an object lives: until it is deleted and no tie, hold, alias or thread keeps it.
//!
//! Ending an object takes many locks and may end others in a long chain. So the last keeper only queues it, and
//! [`end_unkept`] works the queue off before the thread leaves the kernel.

use alloc::collections::{BTreeMap, LinkedList};
use alloc::sync::Arc;
use core::ops::Deref;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use licorice_abi::{Error, MAX_CPUS, ObjectFlags};

use super::{Key, Object, REGISTRY};
use crate::arch::cpu;
use crate::lock::Lock;
use crate::memory::admit;
use crate::thread::sync;
use crate::translation::{self, shootdown};

pub(super) struct Life {
    /// One for each `Kept`, and one more until the object is deleted. It never rises from zero.
    keepers: AtomicU64,
    /// How many ties keep this object.
    ties: AtomicU64,
    /// The objects tied to this one, each with its number of ties.
    tied: Lock<BTreeMap<Key, (Kept, u64)>>,
}

impl Life {
    pub fn new() -> Self {
        Self { keepers: AtomicU64::new(1), ties: AtomicU64::new(0), tied: Lock::default() }
    }

    pub fn ties(&self) -> u64 {
        self.ties.load(Relaxed)
    }
}

/// Keeps an object from ending.
pub struct Kept(Arc<Object>);

static UNKEPT: [Lock<LinkedList<Arc<Object>>>; MAX_CPUS] = [const { Lock::new(LinkedList::new()) }; MAX_CPUS];

impl Kept {
    pub(super) fn first(object: Object) -> Self {
        Self(Arc::new(object))
    }

    /// Makes a new object last until it is deleted.
    pub fn undelete(&self) {
        self.life.keepers.fetch_add(1, SeqCst);
        self.record.lock().flags -= ObjectFlags::DELETED;
    }
}

impl Deref for Kept {
    type Target = Arc<Object>;

    fn deref(&self) -> &Arc<Object> {
        &self.0
    }
}

impl Clone for Kept {
    fn clone(&self) -> Self {
        self.life.keepers.fetch_add(1, SeqCst);
        Self(Arc::clone(&self.0))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if self.life.keepers.fetch_sub(1, SeqCst) == 1 {
            UNKEPT[cpu::index()].lock().push_back(Arc::clone(&self.0));
        }
    }
}

/// Ends the objects that lost their last keeper on this CPU. No lock may be held.
pub fn end_unkept() {
    let next = || UNKEPT[cpu::index()].lock().pop_front();
    while let Some(object) = next() {
        object.end();
        shootdown::answer();
    }
}

impl Object {
    pub fn keep(self: &Arc<Self>) -> Result<Kept, Error> {
        let kept =
            self.life.keepers.fetch_update(SeqCst, SeqCst, |keepers| (keepers > 0).then_some(keepers + 1));
        kept.map(|_| Kept(Arc::clone(self))).map_err(|_| Error::NoSuchObject)
    }

    pub fn has_ended(&self) -> bool {
        self.life.keepers.load(SeqCst) == 0
    }

    /// Gives up the count that an object has for not being deleted.
    pub fn delete(self: &Arc<Self>) {
        let mut record = self.record.lock();
        if !record.flags.contains(ObjectFlags::DELETED) {
            record.flags |= ObjectFlags::DELETED;
            drop(Kept(Arc::clone(self)));
        }
    }

    pub fn tie_to(self: &Arc<Self>, anchor: &Arc<Self>) -> Result<(), Error> {
        if self.key == anchor.key {
            return Err(Error::InvalidArgument);
        }
        admit()?;
        let (object, anchor) = (self.keep()?, anchor.keep()?);
        let mut tied = anchor.life.tied.lock();
        tied.entry(self.key).or_insert((object, 0)).1 += 1;
        self.life.ties.fetch_add(1, Relaxed);
        Ok(())
    }

    pub fn untie_from(&self, anchor: &Self) -> Result<(), Error> {
        let mut tied = anchor.life.tied.lock();
        let (_, count) = tied.get_mut(&self.key).ok_or(Error::NotFound)?;
        *count -= 1;
        if *count == 0 {
            tied.remove(&self.key);
        }
        self.life.ties.fetch_sub(1, Relaxed);
        Ok(())
    }

    fn end(self: &Arc<Self>) {
        crate::view::end(self);
        crate::context::forget(self);
        translation::invalidate_everywhere(&self.cache);
        self.memory.lock().end();
        sync::wake_object(self.key);
        for (object, count) in core::mem::take(&mut *self.life.tied.lock()).into_values() {
            object.life.ties.fetch_sub(count, Relaxed);
        }
        REGISTRY.lock().remove(&self.id);
    }
}
