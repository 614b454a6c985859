//! Security contexts: what a thread may do with each object.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};

use licorice_abi::{Error, ObjectFlags, ObjectId, Protection, Settings};
use spin::Once;

use crate::lock::Lock;
use crate::memory::admit;
use crate::object::{Kept, Key, Object, Record, Role};
use crate::translation;

/// What a context may do beyond each object's owner or default rights.
pub type Grants = Lock<BTreeMap<Key, (Protection, Weak<Object>)>>;
/// The contexts that have a grant for an object. A grant ends with either side.
pub type Grantees = Lock<BTreeMap<Key, Weak<Object>>>;

static ROOT: Once<Kept> = Once::new();

/// The context that has every right. It never ends.
pub fn root() -> &'static Kept {
    ROOT.call_once(|| {
        let record = Record::new(ObjectId::NONE, Settings::default(), ObjectFlags::empty());
        let root =
            Object::create_as(Some(ObjectId::ROOT_CONTEXT), record, |_| Role::Context(Grants::default()))
                .expect("there is memory at boot");
        root.undelete();
        root
    })
}

/// An object that is known to be a context.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub object: &'a Arc<Object>,
    grants: &'a Grants,
}

impl<'a> Context<'a> {
    pub fn of(object: &'a Arc<Object>) -> Result<Self, Error> {
        match &object.role {
            Role::Context(grants) => Ok(Self { object, grants }),
            _ => Err(Error::WrongKind),
        }
    }

    pub fn is_root(self) -> bool {
        self.object.key == root().key
    }

    pub fn owns(self, object: &Object) -> bool {
        self.is_root() || object.record().owner == self.object.id
    }

    pub fn rights(self, object: &Object) -> Protection {
        if self.is_root() {
            return Protection::all();
        }
        let Record { owner, settings, .. } = object.record();
        let own = if owner == self.object.id { settings.owner_rights } else { settings.default_rights };
        own | self.grants.lock().get(&object.key).map_or(Protection::empty(), |(rights, _)| *rights)
    }

    /// Replaces the grant for `object`. The change holds on every CPU when this returns.
    pub fn grant(self, object: &Arc<Object>, rights: Protection) -> Result<(), Error> {
        let (context, object) = (self.object.keep()?, object.keep()?);
        let (mut grants, mut grantees) = (self.grants.lock(), object.grantees.lock());
        if rights.is_empty() {
            grants.remove(&object.key);
            grantees.remove(&context.key);
        } else {
            admit()?;
            grants.insert(object.key, (rights, Arc::downgrade(&object)));
            grantees.insert(context.key, Arc::downgrade(&context));
        }
        drop((grants, grantees));
        translation::invalidate_everywhere(&object.cache);
        Ok(())
    }
}

/// Drops the grants for an object that has ended; and if it was a context, those that it had, and its tables.
pub fn forget(object: &Arc<Object>) {
    let grantees = core::mem::take(&mut *object.grantees.lock());
    for grantee in grantees.values().filter_map(Weak::upgrade) {
        if let Ok(context) = Context::of(&grantee) {
            context.grants.lock().remove(&object.key);
        }
    }
    if let Ok(context) = Context::of(object) {
        let grants = core::mem::take(&mut *context.grants.lock());
        for granted in grants.values().filter_map(|(_, granted)| granted.upgrade()) {
            granted.grantees.lock().remove(&object.key);
        }
        translation::end_context(object.key);
    }
}
