//! The threads in a view, and the watch that fires when the last has left. A thread in a child view is in its
//! parent as well.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};

use licorice_abi::Error;

use super::View;
use crate::object::{Kept, Object};
use crate::thread::{Thread, sync};

#[derive(Default)]
pub(super) struct Residents {
    /// By token, each with its number of stays: a thread that moves enters before it leaves.
    threads: BTreeMap<u64, (Weak<Thread>, u32)>,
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

/// Keeps a view and its home for one thread. It must end with [`Stay::leave`] once it has been entered.
pub struct Stay([Kept; 2]);

impl Stay {
    pub fn new(view: View<'_>) -> Result<Self, Error> {
        Ok(Self([view.object.keep()?, view.home().object.keep()?]))
    }

    pub fn view(&self) -> View<'_> {
        View::of(&self.0[0]).expect("a stay is in a view")
    }

    pub fn enter(&self, thread: &Thread) {
        for view in [self.view(), self.view().home()] {
            view.state.residents.lock().threads.entry(thread.token).or_insert((thread.weak(), 0)).1 += 1;
        }
    }

    /// Returns the watches to fire. A view stops being kept in the same step in which it is left, so that it is
    /// never seen empty while this thread still keeps it.
    pub fn leave(self, token: u64) -> [Option<Watch>; 2] {
        self.0.map(|kept| {
            let object = Arc::clone(&kept);
            let mut residents = View::of(&object).ok()?.state.residents.lock();
            drop(kept);
            let (_, stays) = residents.threads.get_mut(&token)?;
            *stays -= 1;
            if *stays == 0 {
                residents.threads.remove(&token);
            }
            residents.watch.clone().filter(|_| residents.threads.is_empty())
        })
    }
}

impl View<'_> {
    /// A watch is set once, so that a program cannot hide its end from whoever started it.
    pub fn watch(self, watch: Watch) -> Result<(), Error> {
        match &mut self.state.residents.lock().watch {
            Some(_) => return Err(Error::LimitReached),
            place => *place = Some(watch),
        }
        Ok(())
    }

    /// Drops the watch of a view that has ended. It may name the view itself.
    pub(super) fn forget_watch(self) {
        self.state.residents.lock().watch = None;
    }

    pub fn thread_count(self) -> usize {
        self.state.residents.lock().threads.len()
    }

    /// Visits every thread in the view. None can join meanwhile.
    pub fn each_thread(self, visit: impl FnMut(Arc<Thread>)) {
        self.state
            .residents
            .lock()
            .threads
            .values()
            .filter_map(|(thread, _)| thread.upgrade())
            .for_each(visit);
    }
}
