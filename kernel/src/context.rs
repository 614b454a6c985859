//! Security contexts: what a thread may do with each object.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use licorice_abi::{Error, ObjectFlags, ObjectId, Protection, Settings};
use spin::Once;

use crate::lock::Lock;
use crate::memory::admit;
use crate::object::{Kept, Object, Record, Role};
use crate::translation;

/// What a context may do beyond each object's owner or default rights.
pub type Grants = Lock<BTreeMap<ObjectId, Protection>>;

static ROOT: Once<Kept> = Once::new();

/// The context that has every right. It never ends.
pub fn root() -> &'static Kept {
    ROOT.call_once(|| {
        let record = Record::new(ObjectId::NONE, Settings::default(), ObjectFlags::empty());
        let root =
            Object::create(record, |_| Role::Context(Grants::default())).expect("there is memory at boot");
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
        own | self.grants.lock().get(&object.id).copied().unwrap_or_default()
    }

    /// Replaces the grant for `object`. The change holds on every CPU when this returns.
    pub fn grant(self, object: &Object, rights: Protection) -> Result<(), Error> {
        if rights.is_empty() {
            self.grants.lock().remove(&object.id);
        } else {
            admit()?;
            self.grants.lock().insert(object.id, rights);
        }
        translation::invalidate_everywhere(&object.cache);
        Ok(())
    }
}
