//! The threads in a view, and the watch that fires when the last has left. A thread in a child view is in its
//! parent as well.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};

use licorice_abi::{Error, ObjectInfo, Protection};

use super::View;
use crate::context::Proof;
use crate::memory::Frame;
use crate::object::{Kept, Object};
use crate::thread::stopwatch::Stopwatch;
use crate::thread::{Thread, scheduler, sync};

#[derive(Default)]
pub(super) struct Residents {
    /// By token and by depth in gates.
    threads: BTreeMap<(u64, u32), Resident>,
    /// How long those that have left ran here.
    past_run_time: u64,
    /// How often the view's gates have been closed.
    generation: u64,
    watch: Option<Watch>,
}

struct Resident {
    thread: Weak<Thread>,
    /// A thread that moves enters before it leaves.
    stays: u32,
    run_time: Arc<Stopwatch>,
    /// What that showed when it came.
    earlier_run_time: u64,
}

impl Resident {
    fn time_here(&self) -> u64 {
        self.run_time.read().saturating_sub(self.earlier_run_time)
    }
}

/// Bits to set in a word when the last thread has left a view.
#[derive(Clone)]
pub struct Watch {
    pub object: Arc<Object>,
    pub offset: u64,
    pub bits: u64,
    pub proof: Proof,
    /// Keeps a page of the disk in memory, since firing cannot wait for it.
    pub _page: Option<Frame>,
}

impl Watch {
    pub fn fire(&self) {
        if self.proof.limit(&self.object).contains(Protection::READ_WRITE) {
            sync::announce(&self.object, self.offset, |word| word | self.bits);
        }
    }
}

/// Keeps a view and its home for one thread. It must end with [`Stay::leave`] once it has been entered.
pub struct Stay {
    views: [Kept; 2],
    pub depth: u32,
}

impl Stay {
    pub fn new(view: View<'_>, depth: u32) -> Result<Self, Error> {
        Ok(Self { views: [view.object.keep()?, view.home().object.keep()?], depth })
    }

    pub fn view(&self) -> View<'_> {
        View::of(&self.views[0]).expect("a stay is in a view")
    }

    pub fn enter(&self, thread: &Thread) {
        let new = || Resident {
            thread: thread.weak(),
            stays: 0,
            run_time: Arc::clone(&thread.run_time),
            earlier_run_time: thread.run_time.read(),
        };
        for view in [self.view(), self.view().home()] {
            view.state
                .residents
                .lock()
                .threads
                .entry((thread.token, self.depth))
                .or_insert_with(new)
                .stays += 1;
        }
    }

    /// Returns the watches to fire. A view stops being kept in the same step in which it is left, so that it is
    /// never seen empty while this thread still keeps it.
    pub fn leave(self, token: u64) -> [Option<Watch>; 2] {
        let place = (token, self.depth);
        self.views.map(|kept| {
            let object = Arc::clone(&kept);
            let mut residents = View::of(&object).ok()?.state.residents.lock();
            drop(kept);
            let resident = residents.threads.get_mut(&place)?;
            resident.stays -= 1;
            if resident.stays == 0 {
                residents.past_run_time += resident.time_here();
                residents.threads.remove(&place);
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

    /// Fills in the part of a record that only a view has.
    pub fn describe(self, info: &mut ObjectInfo) {
        let residents = self.state.residents.lock();
        (info.threads, info.run_time) = (residents.threads.len() as u32, residents.past_run_time);
        info.used_frames = self.usage().frames();
        for resident in residents.threads.values() {
            info.run_time += resident.time_here();
            info.awake_threads +=
                u32::from(resident.thread.upgrade().is_some_and(|it| scheduler::is_awake(&it)));
        }
    }

    /// Changes when the gates into the view are closed.
    pub fn generation(self) -> u64 {
        [self, self.home()].iter().map(|view| view.state.residents.lock().generation).sum()
    }

    /// Visits every thread in the view, with the depth in gates at which it is there. None can join meanwhile.
    pub fn each_thread(self, visit: impl FnMut(&Thread, u32)) {
        self.state.residents.lock().each(visit);
    }

    /// Like [`Self::each_thread`], and in the same step closes every gate into the view for good.
    pub fn close_gates(self, visit: impl FnMut(&Thread, u32)) {
        let mut residents = self.state.residents.lock();
        residents.generation += 1;
        residents.each(visit);
    }
}

impl Residents {
    fn each(&self, mut visit: impl FnMut(&Thread, u32)) {
        for (&(_, depth), Resident { thread, .. }) in &self.threads {
            thread.upgrade().inspect(|thread| visit(thread, depth));
        }
    }
}
