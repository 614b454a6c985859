//! Where a thread runs: its view, its active context, and the contexts that it may switch to.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use licorice_abi::{Error, ObjectId, STATUS_FAULTED, STATUS_KILLED};

use super::Thread;
use super::visit::Suspended;
use crate::account::{self, Account, Payer};
use crate::context::Context;
use crate::gate::Seat;
use crate::memory::admit;
use crate::object::{Kept, Key, Object};
use crate::translation::{Roots, shootdown};
use crate::view::{Stay, View, leave};

/// The most views that a thread can go back to quickly.
const MAX_VISITED: usize = 256;

/// All that a thread keeps alive.
pub(super) struct Placement {
    pub level: Level,
    /// By depth. A level that was doomed is absent.
    pub callers: Vec<Option<Suspended>>,
    pub state: Kept,
}

/// A thread's place outside all gates, or inside one.
pub(super) struct Level {
    pub stay: Stay,
    pub context: Kept,
    pub attached: BTreeMap<Key, Kept>,
    roots: Roots,
    /// The views of its home that it has entered in this context, by the low halves of the IDs that it gave, each with the high half.
    visited: BTreeMap<u64, (u64, Weak<Object>, Roots)>,
    payer: Arc<Payer>,
    pub token: u64,
    pub seat: Option<Seat>,
}

fn payer(view: View<'_>, context: &Arc<Object>) -> Arc<Payer> {
    let account = Context::of(context).ok().and_then(Context::account);
    Arc::new(Payer { usage: Arc::clone(view.usage()), account })
}

impl Level {
    pub fn new(view: View<'_>, context: &Arc<Object>, depth: u32, token: u64) -> Result<Self, Error> {
        let (stay, context) = (Stay::new(view, depth)?, context.keep()?);
        let roots = view.space().roots(context.key)?;
        let attached = BTreeMap::from([(context.key, context.clone())]);
        let payer = payer(view, &context);
        Ok(Self { stay, context, attached, roots, visited: BTreeMap::new(), payer, token, seat: None })
    }
}

/// Only the thread itself calls these, unless they say otherwise.
impl Thread {
    pub(super) fn with_placement<R>(&self, work: impl FnOnce(&mut Placement) -> R) -> R {
        work(self.placement.lock().as_mut().expect("a thread that has ended does not run"))
    }

    fn with_level<R>(&self, work: impl FnOnce(&mut Level) -> R) -> R {
        self.with_placement(|placement| work(&mut placement.level))
    }

    /// The view and the active context.
    pub fn whereabouts(&self) -> (Arc<Object>, Arc<Object>) {
        self.with_level(|level| (Arc::clone(level.stay.view().object), Arc::clone(&level.context)))
    }

    /// The token that programs see, which inside a gate is that of the call.
    pub fn visible_token(&self) -> u64 {
        self.with_level(|level| level.token)
    }

    /// Loads the thread's tables on this CPU.
    pub(super) fn activate(&self) {
        self.with_level(|level| {
            shootdown::activate(Some((level.stay.view().space(), level.roots)));
            account::charge_to(&level.payer);
        });
    }

    /// Goes back to a view of its home that [`Self::enter_view`] has entered by this ID, and says whether it did. Such views
    /// share their holds and their payer, so little changes.
    #[inline(never)]
    pub fn revisit(&self, id: ObjectId) -> bool {
        let run_time = self.run_time.read();
        let old = self.with_level(|level| {
            let (_, view, roots) = level.visited.get(&id.low).filter(|visit| visit.0 == id.high)?;
            let old = level.stay.move_to(view.upgrade()?.into_kept().ok()?, self, run_time);
            level.roots = *roots;
            shootdown::activate(Some((level.stay.view().space(), level.roots)));
            Some((old, level.stay.depth))
        });
        old.map(|(view, depth)| leave(view, (self.token, depth), run_time).inspect(|it| it.fire())).is_some()
    }

    pub fn enter_view(&self, id: ObjectId, view: View<'_>) -> Result<(), Error> {
        let stay = Stay::new(view, self.depth())?;
        let roots = view.space().roots(self.whereabouts().1.key)?;
        stay.enter(self);
        let has_memory = admit().is_ok();
        let old = self.with_level(|level| {
            if level.visited.len() == MAX_VISITED
                || level.stay.view().home().object.key != view.home().object.key
            {
                level.visited.clear();
            }
            has_memory.then(|| level.visited.insert(id.low, (id.high, Arc::downgrade(view.object), roots)));
            (level.roots, level.payer) = (roots, payer(view, &level.context));
            core::mem::replace(&mut level.stay, stay)
        });
        self.activate();
        old.leave(self.token, self.run_time.read()).iter().flatten().for_each(|watch| watch.fire());
        Ok(())
    }

    /// Lets the thread switch to `context`.
    pub fn attach(&self, context: &Arc<Object>) -> Result<(), Error> {
        admit()?;
        let kept = context.keep()?;
        self.with_level(|level| level.attached.insert(context.key, kept));
        Ok(())
    }

    pub fn detach(&self, context: &Object) -> Result<(), Error> {
        self.with_level(|level| match level.context.key == context.key {
            true => Err(Error::InvalidArgument),
            false => level.attached.remove(&context.key).ok_or(Error::NotFound),
        })?;
        self.activate();
        Ok(())
    }

    pub fn is_attached(&self, context: &Object) -> bool {
        self.with_level(|level| level.attached.contains_key(&context.key))
    }

    /// Makes an attached context the active one.
    pub fn switch_context(&self, context: &Object) -> Result<(), Error> {
        self.with_level(|level| {
            let context = level.attached.get(&context.key).ok_or(Error::Denied)?;
            level.roots = level.stay.view().space().roots(context.key)?;
            level.visited.clear();
            (level.context, level.payer) = (context.clone(), payer(level.stay.view(), context));
            Ok::<(), Error>(())
        })?;
        self.activate();
        Ok(())
    }

    /// Ends each level whose active context `account` pays for. Any thread may call this.
    pub fn end_in(&self, account: &Arc<Account>) {
        let placement = self.placement.lock();
        let Some(Placement { level, callers, .. }) = placement.as_ref() else { return };
        let levels = callers.iter().flatten().map(|caller| &caller.level).chain([level]);
        let is_paid = |context: &Kept| {
            let own = Context::of(context).ok().and_then(Context::account);
            own.is_some_and(|own| Arc::ptr_eq(&own, account))
        };
        levels
            .filter(|level| is_paid(&level.context))
            .for_each(|level| self.end_at(level.stay.depth, STATUS_KILLED));
        if self.assigned.lock().clone().is_some_and(|context| is_paid(&context)) {
            self.kill(STATUS_KILLED);
        }
    }

    /// Has the thread make `context` its active and only one outside gates, when it next enters or leaves the
    /// kernel there. Any thread may call this.
    pub fn assign(&self, context: Kept) {
        let mut assigned = self.assigned.lock();
        *assigned = Some(context);
        self.is_assigned.store(true, SeqCst);
    }

    /// The context that has been assigned to the level that is running, and that it has not taken yet.
    pub fn assigned(&self) -> Option<Kept> {
        self.assigned.lock().clone().filter(|_| self.depth() == 0)
    }

    #[inline(always)]
    pub fn take_assigned_context(&self) {
        if self.is_assigned.load(SeqCst) && self.depth() == 0 {
            self.change_to_assigned();
        }
    }

    #[cold]
    fn change_to_assigned(&self) {
        self.is_assigned.store(false, SeqCst);
        let Some(context) = self.assigned.lock().take() else { return };
        let attached = BTreeMap::from([(context.key, context.clone())]);
        let _old = self.with_level(|level| core::mem::replace(&mut level.attached, attached));
        if self.switch_context(&context).is_err() {
            // It has no memory for the new context's tables, and must not go on in the old one.
            self.kill(STATUS_FAULTED);
        }
    }
}
