//! Security contexts: what a thread may do with each object.

mod links;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use licorice_abi::{Error, Inclusion, ObjectFlags, ObjectId, Protection, Settings};
use spin::Once;

pub use links::{Links, forget, hold_memberships};

use crate::account::Account;
use crate::lock::Lock;
use crate::object::{Kept, Object, Record, Role};

pub struct ContextState {
    members: Lock<Arc<Members>>,
    /// Set before `members` is first read. Until then, no page table depends on them.
    was_used: AtomicBool,
    /// Absent if it pays for nothing, like the root context.
    account: Lock<Option<Arc<Account>>>,
}

/// The contexts that one includes.
#[derive(Clone, Default)]
struct Members {
    all: BTreeMap<ObjectId, Inclusion>,
    principal: Option<ObjectId>,
}

/// The role of a new context.
pub fn role(account: Option<Arc<Account>>) -> Role {
    Role::Context(ContextState {
        members: Lock::default(),
        was_used: false.into(),
        account: Lock::new(account),
    })
}

static ROOT: Once<Kept> = Once::new();

/// The context that has every right. It never ends.
pub fn root() -> &'static Kept {
    ROOT.call_once(|| {
        let record = Record::new(ObjectId::NONE, Settings::default(), ObjectFlags::empty());
        let root =
            Object::create_as(Some(ObjectId::ROOT_CONTEXT), Default::default(), record, |_| role(None))
                .expect("there is memory at boot");
        root.undelete();
        root
    })
}

/// An object that is known to be a context.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub object: &'a Arc<Object>,
    state: &'a ContextState,
}

impl<'a> Context<'a> {
    pub fn of(object: &'a Arc<Object>) -> Result<Self, Error> {
        match &object.role {
            Role::Context(state) => Ok(Self { object, state }),
            _ => Err(Error::WrongKind),
        }
    }

    fn members(self) -> Arc<Members> {
        self.state.was_used.store(true, SeqCst);
        Arc::clone(&self.state.members.lock())
    }

    /// Whether it is or includes the context with this ID.
    fn stands_for(self, id: ObjectId) -> bool {
        self.object.id == id || self.state.members.lock().all.contains_key(&id)
    }

    pub fn is_root(self) -> bool {
        self.stands_for(ObjectId::ROOT_CONTEXT)
    }

    /// Whether it may act as the context with this ID.
    pub fn speaks_for(self, id: ObjectId) -> bool {
        self.is_root() || self.stands_for(id)
    }

    pub fn owns(self, object: &Object) -> bool {
        self.is_root() || self.stands_for(object.record().ownership.owner)
    }

    /// The context that owns what this one creates.
    pub fn principal(self) -> ObjectId {
        self.state.members.lock().principal.unwrap_or(self.object.id)
    }

    /// Of the contexts that it includes, that with the lowest ID above `after`.
    pub fn next_included(self, after: ObjectId) -> Option<(ObjectId, Inclusion)> {
        links::next_after(&self.state.members.lock().all, after)
    }

    pub fn account(self) -> Option<Arc<Account>> {
        self.state.account.lock().clone()
    }

    pub fn set_account(self, account: Option<Arc<Account>>) {
        *self.state.account.lock() = account;
    }

    pub fn rights(self, object: &Object) -> Protection {
        if self.object.id == ObjectId::ROOT_CONTEXT {
            return Protection::all();
        }
        let (members, Record { ownership, settings, .. }) = (self.members(), object.record());
        let is = |id: &ObjectId| *id == self.object.id || members.all.contains_key(id);
        let by_class = match () {
            () if is(&ObjectId::ROOT_CONTEXT) => Protection::all(),
            () if is(&ownership.owner) => settings.owner_rights,
            () if is(&ownership.group) => ownership.group_rights,
            () => settings.default_rights,
        };
        by_class | object.links.granted(is)
    }
}

/// Goes with rights to one object that are checked once and then kept, as a hold's and an alias's are.
#[derive(Clone)]
pub struct Proof {
    taker: Arc<Object>,
    revokes: u64,
}

impl PartialEq for Proof {
    fn eq(&self, other: &Self) -> bool {
        (self.taker.key, self.revokes) == (other.taker.key, other.revokes)
    }
}

impl Proof {
    /// It must be made before the rights are checked, so that no revoke can fall between the two unnoticed.
    pub fn new(taker: Context<'_>, object: &Object) -> Self {
        Self { taker: Arc::clone(taker.object), revokes: object.links.revokes() }
    }

    /// The most that the kept rights give now: all of them, or after a revoke those that the taker still has.
    pub fn limit(&self, object: &Object) -> Protection {
        if object.links.revokes() == self.revokes {
            return Protection::all();
        }
        Context::of(&self.taker).map_or(Protection::empty(), |taker| taker.rights(object))
    }
}
