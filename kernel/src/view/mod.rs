//! Views: objects whose entries say what each slot maps.
//!
//! A view with no parent is a *home*. It has the holds and the threads, its children's included, and its lock
//! orders their faults against invalidation: an entry is read and installed under it.

mod holds;
mod resolve;
mod snapshot;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::ops::Range;

use licorice_abi::Error;

use crate::lock::{Guard, Lock};
use crate::object::{Kept, Key, Object, Role};
use crate::thread::{Thread, sync};
use crate::translation::Space;

pub struct ViewState {
    space: Arc<Space>,
    /// A child does not keep its parent alive, since the parent often holds the child.
    parent: Option<Arc<Object>>,
    home: Lock<Home>,
}

#[derive(Default)]
struct Home {
    holds: holds::Holds,
    /// By token.
    threads: BTreeMap<u64, Weak<Thread>>,
    children: BTreeMap<Key, Arc<Space>>,
    watch: Option<Watch>,
}

/// Bits to set in a word when the last thread has left a view.
#[derive(Clone)]
pub struct Watch {
    pub object: Arc<Object>,
    pub offset: u64,
    pub bits: u64,
}

impl Watch {
    pub fn fire(&self) {
        sync::announce(&self.object, self.offset, |word| word | self.bits);
    }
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
    }))
}

/// Frees what an object that has ended had beyond its pages, if it was a view.
pub fn end(object: &Arc<Object>) {
    let Ok(view) = View::of(object) else { return };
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

    pub fn space(self) -> &'a Arc<Space> {
        &self.state.space
    }

    /// When this returns, the old entries for `slots` are in use nowhere, not even in a child.
    pub fn invalidate(self, slots: Range<u32>) {
        let home = self.lock();
        self.space().invalidate(slots.clone());
        home.children.values().filter(|_| self.is_home()).for_each(|child| child.invalidate(slots.clone()));
    }

    pub fn watch(self, watch: Watch) {
        self.lock().watch = Some(watch);
    }

    pub fn add_thread(self, thread: &Arc<Thread>) {
        self.lock().threads.insert(thread.token, Arc::downgrade(thread));
    }

    /// Returns the watch to fire if that was the last thread. The thread stops keeping its view and home in the
    /// same step, so that the view neither ends before the watch is read nor is seen empty while still kept.
    pub fn remove_thread(self, token: u64, kept: [Kept; 2]) -> Option<Watch> {
        let mut home = self.lock();
        drop(kept);
        home.threads.remove(&token);
        home.watch.clone().filter(|_| home.threads.is_empty())
    }

    pub fn thread_count(self) -> usize {
        self.lock().threads.len()
    }

    /// Visits every thread of the home. None can join meanwhile.
    pub fn each_thread(self, visit: impl FnMut(Arc<Thread>)) {
        self.lock().threads.values().filter_map(Weak::upgrade).for_each(visit);
    }
}
