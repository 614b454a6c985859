//! How long an object lives: until it is deleted and no tie, hold, alias or thread keeps it.
//!
//! Ending an object takes many locks and may end others in a long chain. So the last keeper only queues it, and
//! [`end_unkept`] works the queue off before the thread leaves the kernel.

use alloc::collections::LinkedList;
use alloc::sync::Arc;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use licorice_abi::{Error, MAX_CPUS, ObjectFlags};

use super::{Object, REGISTRY, Role, store};
use crate::arch::cpu;
use crate::lock::Lock;
use crate::thread::sync;
use crate::translation::{self, shootdown};

pub(super) struct Life {
    /// One for each `Kept`, and one more while a volatile object is not deleted, or a persistent one is kept by the
    /// store. It never rises from zero.
    keepers: AtomicU64,
    /// Whether the object is in the store and is not garbage there. It changes under the store's lock.
    is_kept_by_store: AtomicBool,
}

impl Life {
    pub fn new() -> Self {
        Self { keepers: AtomicU64::new(1), is_kept_by_store: AtomicBool::new(false) }
    }

    pub fn keepers(&self) -> u64 {
        self.keepers.load(SeqCst)
    }

    pub fn is_kept_by_store(&self) -> bool {
        self.is_kept_by_store.load(SeqCst)
    }

    /// For an object that enters or leaves the store. Its count for not being deleted is the store's, or was.
    pub fn hand_over(&self, is_kept_by_store: bool) {
        self.is_kept_by_store.store(is_kept_by_store, SeqCst);
    }
}

/// Keeps an object from ending.
pub struct Kept(Arc<Object>);

static UNKEPT: [Lock<LinkedList<Arc<Object>>>; MAX_CPUS] = [const { Lock::new(LinkedList::new()) }; MAX_CPUS];
/// Whether each CPU's queue may have any. Only that CPU uses it.
static ANY_UNKEPT: [AtomicBool; MAX_CPUS] = [const { AtomicBool::new(false) }; MAX_CPUS];

impl Kept {
    pub(super) fn first(object: Object) -> Self {
        Self(Arc::new(object))
    }

    /// Makes a new volatile object last until it is deleted, unless its owner has found it already, and has hidden or converted it.
    pub fn undelete(&self) {
        let mut record = self.record.lock();
        if !record.flags.intersects(ObjectFlags::HIDDEN | ObjectFlags::PERSISTENT) {
            self.life.keepers.fetch_add(1, SeqCst);
            record.flags -= ObjectFlags::DELETED;
        }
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
            ANY_UNKEPT[cpu::index()].store(true, Relaxed);
        } else if self.is_persistent() {
            store::suspect_idle();
        }
    }
}

/// Ends the objects that lost their last keeper on this CPU. No lock may be held.
#[inline(always)]
pub fn end_unkept() {
    if ANY_UNKEPT[cpu::index() % MAX_CPUS].load(Relaxed) {
        end_queued();
    }
    store::sweep();
}

#[inline(never)]
fn end_queued() {
    let next = || UNKEPT[cpu::index()].lock().pop_front();
    while let Some(object) = next() {
        object.end();
        shootdown::answer();
    }
    ANY_UNKEPT[cpu::index()].store(false, Relaxed);
}

impl Object {
    pub fn keep(self: &Arc<Self>) -> Result<Kept, Error> {
        Arc::clone(self).into_kept()
    }

    #[inline]
    pub fn into_kept(self: Arc<Self>) -> Result<Kept, Error> {
        let kept =
            self.life.keepers.fetch_update(SeqCst, SeqCst, |keepers| (keepers > 0).then_some(keepers + 1));
        kept.map(|_| Kept(self)).map_err(|_| Error::NoSuchObject)
    }

    pub fn has_ended(&self) -> bool {
        self.life.keepers.load(SeqCst) == 0
    }

    /// Whether it is data whose memory no program's end would give back.
    pub(super) fn outlasts_its_users(&self) -> bool {
        matches!(self.role, Role::Data) && !self.record().flags.contains(ObjectFlags::DELETED)
    }

    /// Lets the object end once nothing keeps it, and hides it if `flags` says so.
    pub fn delete(self: &Arc<Self>, flags: ObjectFlags) -> Result<(), Error> {
        let Ok(object) = self.keep() else { return Ok(()) };
        let mut record = self.record.lock();
        if self.is_persistent() {
            let mut mounted = store::lock()?;
            mounted.store.delete(self.id, flags)?;
            mounted.follow(&object);
        } else if !record.flags.contains(ObjectFlags::DELETED) {
            drop(Kept(Arc::clone(self)));
        }
        record.flags |= ObjectFlags::DELETED | flags;
        drop(record);
        if flags.contains(ObjectFlags::HIDDEN) {
            translation::invalidate_everywhere(&self.cache);
        }
        Ok(())
    }

    /// Takes or gives up the store's count. To take it, the caller must keep the object.
    pub(super) fn set_kept_by_store(self: &Arc<Self>, is_kept: bool) {
        match (self.life.is_kept_by_store.swap(is_kept, SeqCst), is_kept) {
            (false, true) => _ = self.life.keepers.fetch_add(1, SeqCst),
            (true, false) => drop(Kept(Arc::clone(self))),
            _ => {}
        }
    }

    /// Gives up all that the object keeps. No thread can be in it or use it.
    pub(super) fn let_go(self: &Arc<Self>) {
        crate::view::end(self);
        translation::invalidate_everywhere(&self.cache);
        self.memory.lock().end();
        self.ties.end();
    }

    fn end(self: &Arc<Self>) {
        self.let_go();
        // If its ID was taken, the object never got into the registry, and links that name the ID are another's.
        if !self.is_persistent() && REGISTRY.lock().get(&self.id).is_none_or(|object| object.key != self.key)
        {
            return;
        }
        crate::context::forget(self);
        sync::wake_object(self.key);
        if !self.is_persistent() {
            REGISTRY.lock().remove(&self.id);
        } else if let Ok(mut mounted) = store::lock() {
            mounted.collect(self.id);
        }
    }
}
