//! Links: an object's grants, and the contexts that a context includes.
//!
//! A link is kept with its *holder*, the object or the including context, and names the other side by ID. It ends
//! with either side, unless that is well known. It is in the store too if both sides outlive the power.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use core::ops::Bound;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicU64};

use licorice_abi::{Error, Inclusion, MAX_CPUS, MAX_RELATIONS, ObjectId, Protection};
use licorice_store::{Link, Relation};

use super::Context;
use crate::arch::cpu;
use crate::lock::{Guard, Lock};
use crate::memory::admit;
use crate::object::{self, Object, store};
use crate::{device, translation};

/// What every object keeps.
#[derive(Default)]
pub struct Links {
    grants: Lock<BTreeMap<ObjectId, Protection>>,
    /// How many of its links are not in the store.
    volatile: AtomicU32,
    revokes: AtomicU64,
}

/// The links that are not in the store, reversed. Its lock is held for every change to any link.
static VOLATILE: Lock<BTreeSet<Link>> = Lock::new(BTreeSet::new());
/// Held by each CPU while it resolves a fault. A change to what a used context includes can change its rights to any
/// object, so it waits for the faults that are under way, and then drops every translation.
static FAULTS: [Lock<()>; MAX_CPUS] = [const { Lock::new(()) }; MAX_CPUS];

/// Keeps a fault from leaving rights behind that a change of inclusions has outdated.
pub fn hold_memberships() -> Guard<'static, ()> {
    FAULTS[cpu::index()].lock()
}

pub(super) fn next_after<T: Copy>(map: &BTreeMap<ObjectId, T>, after: ObjectId) -> Option<(ObjectId, T)> {
    map.range((Bound::Excluded(after), Bound::Unbounded)).next().map(|(&id, &value)| (id, value))
}

impl Links {
    /// The rights of the grants to the contexts that pass `wanted`, together.
    pub(super) fn granted(&self, wanted: impl Fn(&ObjectId) -> bool) -> Protection {
        self.grants.lock().iter().filter(|(context, _)| wanted(context)).map(|(_, rights)| *rights).collect()
    }

    /// The grant to the context with the lowest ID above `after`.
    pub fn next_grant(&self, after: ObjectId) -> Option<(ObjectId, Protection)> {
        next_after(&self.grants.lock(), after)
    }

    pub fn grant_count(&self) -> usize {
        self.grants.lock().len()
    }

    /// How many revokes the object has seen.
    pub fn revokes(&self) -> u64 {
        self.revokes.load(SeqCst)
    }

    pub fn are_all_stored(&self) -> bool {
        self.volatile.load(SeqCst) == 0
    }
}

impl Object {
    /// Changes the copy of a link that rights are worked out from.
    pub fn note_link(self: &Arc<Self>, Link { relation, context, .. }: Link, value: u32) {
        fn set<T>(map: &mut BTreeMap<ObjectId, T>, key: ObjectId, value: Option<T>) {
            let _ = value.map(|value| map.insert(key, value)).unwrap_or_else(|| map.remove(&key));
        }
        if relation == Relation::Grant {
            let rights = Protection::from_bits_retain(value);
            set(&mut self.links.grants.lock(), context, (value != 0).then_some(rights));
        } else if let Ok(holder) = Context::of(self) {
            let (inclusion, mut members) = (Inclusion::from_bits_retain(value), holder.state.members.lock());
            let members = Arc::make_mut(&mut members);
            set(&mut members.all, context, (value != 0).then_some(inclusion));
            let other_principal = members.principal.filter(|&principal| principal != context);
            members.principal = (inclusion == Inclusion::PRINCIPAL).then_some(context).or(other_principal);
        }
    }

    /// Makes a changed link hold on every CPU. No lock may be held.
    fn enforce(self: &Arc<Self>, relation: Relation) {
        if relation == Relation::Grant {
            self.check_rights_again();
        } else if Context::of(self).is_ok_and(|context| context.state.was_used.load(SeqCst)) {
            FAULTS.iter().for_each(|fault| drop(fault.lock()));
            translation::trim(|| ());
            device::check_rights_again();
        }
    }

    fn check_room(self: &Arc<Self>, Link { relation, context, .. }: Link, value: u32) -> Result<(), Error> {
        let count = if relation == Relation::Grant {
            let grants = self.links.grants.lock();
            (!grants.contains_key(&context)).then(|| grants.len())
        } else {
            let members = Context::of(self)?.state.members.lock();
            if value == Inclusion::PRINCIPAL.bits() && members.principal.is_some_and(|old| old != context) {
                return Err(Error::Exists);
            }
            (!members.all.contains_key(&context)).then(|| members.all.len())
        };
        match count {
            Some(MAX_RELATIONS..) => Err(Error::LimitReached),
            Some(_) => Ok(admit()?),
            None => Ok(()),
        }
    }

    /// Sets a link, or with zero ends it. The caller keeps `context`, unless it is well known.
    fn set_link(self: &Arc<Self>, relation: Relation, context: ObjectId, value: u32) -> Result<(), Error> {
        let (_holder, link) = (self.keep()?, Link { holder: self.id, relation, context });
        let mut volatile = VOLATILE.lock();
        if value != 0 {
            self.check_room(link, value)?;
        }
        let is_volatile = !(self.is_persistent() && store::set_link(link, value)?) && value != 0;
        if is_volatile && volatile.insert(link.reversed()) {
            self.links.volatile.fetch_add(1, SeqCst);
        } else if !is_volatile && volatile.remove(&link.reversed()) {
            self.links.volatile.fetch_sub(1, SeqCst);
        }
        self.note_link(link, value);
        Ok(())
    }

    /// Moves its grants into the store or out of it, after the object itself.
    pub fn refile_grants(self: &Arc<Self>) -> Result<(), Error> {
        let mut grants = core::iter::successors(self.links.next_grant(ObjectId::NONE), |&(id, _)| {
            self.links.next_grant(id)
        });
        grants.try_for_each(|(context, rights)| self.set_link(Relation::Grant, context, rights.bits()))
    }

    /// Replaces the grant to `context`. The change holds on every CPU when this returns.
    pub fn grant(self: &Arc<Self>, context: ObjectId, rights: Protection) -> Result<(), Error> {
        self.set_link(Relation::Grant, context, rights.bits()).map(|()| self.enforce(Relation::Grant))
    }

    /// Ends the grant to `context`, and outdates every [`super::Proof`] for the object.
    pub fn revoke(self: &Arc<Self>, context: ObjectId) -> Result<(), Error> {
        self.set_link(Relation::Grant, context, 0)?;
        self.links.revokes.fetch_add(1, SeqCst);
        self.enforce(Relation::Grant);
        Ok(())
    }
}

impl Context<'_> {
    /// Sets how it includes another context. The change holds on every CPU when this returns.
    pub fn include(self, other: ObjectId, inclusion: Inclusion) -> Result<(), Error> {
        let changed = self.object.set_link(Relation::Inclusion, other, inclusion.bits());
        changed.map(|()| self.object.enforce(Relation::Inclusion))
    }
}

/// Ends one link to a context that has ended. Returns it, with its holder if that is in memory.
fn unlink_one(context: &Object) -> Option<(Link, Option<Arc<Object>>)> {
    let mut volatile = VOLATILE.lock();
    let (link, holder) = if let Some(link) = Link::first_naming(&volatile, context.id) {
        volatile.remove(&link.reversed());
        (
            link,
            object::find(link.holder).ok().inspect(|holder| _ = holder.links.volatile.fetch_sub(1, SeqCst)),
        )
    } else {
        context.is_persistent().then(|| store::unlink_one(context.id))??
    };
    holder.iter().for_each(|holder| holder.note_link(link, 0));
    Some((link, holder))
}

/// Ends the links of an object that has ended; and if it was a context, the links to it, and its tables.
pub fn forget(object: &Arc<Object>) {
    let context = Context::of(object).ok();
    let members = context.map(|context| core::mem::take(&mut *context.state.members.lock()));
    if !object.links.are_all_stored() {
        let (mut volatile, grants) = (VOLATILE.lock(), core::mem::take(&mut *object.links.grants.lock()));
        let inclusions =
            members.iter().flat_map(|members| members.all.keys()).map(|id| (Relation::Inclusion, id));
        for (relation, &context) in grants.keys().map(|id| (Relation::Grant, id)).chain(inclusions) {
            volatile.remove(&Link { holder: object.id, relation, context }.reversed());
        }
    }
    if context.is_some() {
        while let Some((link, holder)) = (!object.id.is_well_known()).then(|| unlink_one(object)).flatten() {
            holder.inspect(|holder| holder.enforce(link.relation));
        }
        device::forget_context(object.key);
        translation::end_context(object.key);
    }
}
