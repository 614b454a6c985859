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

/// A thread's token, and its depth in gates.
type Place = (u64, u32);

#[derive(Default)]
pub(super) struct Residents {
    /// One that came to an empty view, and so needed no heap.
    first: Option<(Place, Resident)>,
    others: BTreeMap<Place, Resident>,
    /// How long those that have left ran here.
    past_run_time: u64,
    /// How often the view's gates have been closed.
    generation: u64,
    watch: Option<Arc<Watch>>,
}

struct Resident {
    thread: Weak<Thread>,
    /// A thread that moves enters before it leaves.
    stays: u32,
    run_time: Arc<Stopwatch>,
    /// What that showed when it came.
    earlier_run_time: u64,
}

/// Bits to set in a word when the last thread has left a view.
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
        let run_time = thread.run_time.read();
        self.views.iter().for_each(|view| enter(view, thread, self.depth, run_time));
    }

    /// Enters another view of the same home. The one that it returns must be given to [`leave`].
    #[inline]
    pub fn move_to(&mut self, view: Kept, thread: &Thread, run_time: u64) -> Kept {
        enter(&view, thread, self.depth, run_time);
        core::mem::replace(&mut self.views[0], view)
    }

    /// Returns the watches to fire.
    pub fn leave(self, token: u64, run_time: u64) -> [Option<Arc<Watch>>; 2] {
        self.views.map(|view| leave(view, (token, self.depth), run_time))
    }
}

/// `run_time` is the thread's.
#[inline(always)]
fn enter(view: &Kept, thread: &Thread, depth: u32, run_time: u64) {
    let new = || Resident {
        thread: thread.weak(),
        stays: 0,
        run_time: Arc::clone(&thread.run_time),
        earlier_run_time: run_time,
    };
    let (view, place) = (View::of(view).expect("a stay is in a view"), (thread.token, depth));
    let Residents { first, others, .. } = &mut *view.state.residents.lock();
    let resident = match first {
        Some((own, resident)) if *own == place => resident,
        None if others.is_empty() => &mut first.insert((place, new())).1,
        _ => others.entry(place).or_insert_with(new),
    };
    resident.stays += 1;
}

/// Returns the watch to fire. A view stops being kept in the same step in which it is left,
/// so that it is never seen empty while this thread still keeps it.
#[inline(always)]
pub fn leave(view: Kept, place: Place, run_time: u64) -> Option<Arc<Watch>> {
    let object = Arc::clone(&view);
    let residents = &mut *View::of(&object).ok()?.state.residents.lock();
    drop(view);
    let (resident, is_first) = match &mut residents.first {
        Some((own, resident)) if *own == place => (resident, true),
        _ => (residents.others.get_mut(&place)?, false),
    };
    resident.stays -= 1;
    if resident.stays == 0 {
        residents.past_run_time += run_time.saturating_sub(resident.earlier_run_time);
        if is_first { residents.first = None } else { drop(residents.others.remove(&place)) }
    }
    residents.watch.as_ref().filter(|_| residents.all().next().is_none()).cloned()
}

impl View<'_> {
    /// A watch is set once, so that a program cannot hide its end from whoever started it.
    pub fn watch(self, watch: Watch) -> Result<(), Error> {
        match &mut self.state.residents.lock().watch {
            Some(_) => return Err(Error::LimitReached),
            place => *place = Some(Arc::new(watch)),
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
        (info.threads, info.run_time) = (residents.all().count() as u32, residents.past_run_time);
        info.used_frames = self.usage().frames();
        for (_, resident) in residents.all() {
            info.run_time += resident.run_time.read().saturating_sub(resident.earlier_run_time);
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
    fn all(&self) -> impl Iterator<Item = (&Place, &Resident)> {
        self.first.iter().map(|(place, resident)| (place, resident)).chain(&self.others)
    }

    fn each(&self, mut visit: impl FnMut(&Thread, u32)) {
        for (&(_, depth), Resident { thread, .. }) in self.all() {
            thread.upgrade().inspect(|thread| visit(thread, depth));
        }
    }
}
