//! Views: objects whose entries say what each slot maps.
//!
//! A view with no parent is a *home*. It has the holds, which its children use too, and its lock
//! orders their faults against invalidation: an entry is read and installed under it.

mod holds;
mod residents;
mod resolve;
mod snapshot;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;

use licorice_abi::Error;

pub use residents::{Stay, Watch, leave};

use crate::account::Usage;
use crate::lock::{Guard, Lock};
use crate::object::{Key, Object, Role};
use crate::translation::Space;

pub struct ViewState {
    space: Arc<Space>,
    /// A child does not keep its parent alive, since the parent often holds the child.
    parent: Option<Arc<Object>>,
    home: Lock<Home>,
    /// A child shares its parent's.
    usage: Arc<Usage>,
    residents: Lock<residents::Residents>,
}

#[derive(Default)]
struct Home {
    holds: holds::Holds,
    children: BTreeMap<Key, Arc<Space>>,
}

/// An object that is known to be a view.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub object: &'a Arc<Object>,
    state: &'a ViewState,
}

/// The role of a new view. `parent` must be a home.
pub fn role(key: Key, parent: Option<View<'_>>) -> Role {
    let space = Space::new(key);
    if let Some(parent) = parent {
        parent.lock().children.insert(key, Arc::clone(&space));
    }
    Role::View(Box::new(ViewState {
        space,
        parent: parent.map(|view| Arc::clone(view.object)),
        home: Lock::default(),
        usage: parent.map_or_else(Arc::default, |parent| Arc::clone(parent.usage())),
        residents: Lock::default(),
    }))
}

/// Frees what an object that has ended had beyond its pages, if it was a view.
pub fn end(object: &Arc<Object>) {
    let Ok(view) = View::of(object) else { return };
    view.forget_watch();
    crate::governor::forget_view(object.key);
    view.state.space.end();
    let mut home = view.lock();
    if view.is_home() {
        core::mem::take(&mut *home).holds.release_all();
    } else {
        home.children.remove(&object.key);
    }
}

impl<'a> View<'a> {
    pub fn of(object: &'a Arc<Object>) -> Result<Self, Error> {
        match &object.role {
            Role::View(state) => Ok(Self { object, state }),
            _ => Err(Error::WrongKind),
        }
    }

    pub fn is_home(self) -> bool {
        self.state.parent.is_none()
    }

    pub fn home(self) -> Self {
        self.state.parent.as_ref().and_then(|parent| Self::of(parent).ok()).unwrap_or(self)
    }

    fn lock(self) -> Guard<'a, Home> {
        self.home().state.home.lock()
    }

    pub fn usage(self) -> &'a Arc<Usage> {
        &self.state.usage
    }

    pub fn space(self) -> &'a Arc<Space> {
        &self.state.space
    }

    /// When this returns, the old entries for `slots` are in use nowhere, not even in a child.
    pub fn invalidate(self, slots: Range<u32>) {
        let home = self.lock();
        self.space().invalidate(slots.clone());
        home.children.values().filter(|_| self.is_home()).for_each(|child| child.invalidate(slots.clone()));
    }
}
