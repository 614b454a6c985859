//! The objects of a transaction: locking them, and letting them go.
//!
//! They form a list through their slots' [`Work`]. Each pins the tree that it was reached in, so that a handle may be
//! dropped before the transaction ends; only the tree of the handle that the transaction borrows needs no pin.

use super::Tx;
use super::lock::Taken;
use super::member::Member;
use super::recovery::Subject;
use super::work::{Seen, Work, flag};
use crate::object::reached::Reached;
use crate::{Error, Result};

/// What a transaction may have read in an object before it locks it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Earlier {
    Nothing,
    Anything,
}

impl Tx {
    #[inline]
    fn member_in(&self, slot: u32) -> Member<'_> {
        // SAFETY: the callers pass slots of this transaction, which stay mapped until it ends. No member is used
        // after that: the functions that end it are not called while one is held.
        let object = unsafe { Reached::in_slot(slot) };
        Member { region: object.region(), object, work: Work::of(slot), tx: self }
    }

    #[inline]
    pub(super) fn members(&self) -> impl Iterator<Item = Member<'_>> + Clone {
        let link = |slot: u64| Some(slot as u32).filter(|&slot| slot != 0);
        let slots = core::iter::successors(link(self.first.get().into()), move |&slot| {
            link(Work::of(slot).next.get())
        });
        slots.take(self.count.get()).map(|slot| self.member_in(slot))
    }

    /// The member for `object`, which is locked if it is not one yet.
    #[inline]
    pub(super) fn member(&self, object: Reached<'_>, earlier: Earlier) -> Result<Member<'_>> {
        if Work::of(object.slot()).owner.get() == self.token.get().0 {
            return Ok(self.member_in(object.slot()));
        }
        self.join(object, earlier)
    }

    fn join(&self, object: Reached<'_>, earlier: Earlier) -> Result<Member<'_>> {
        let (subject, token) = (Subject::from(object), self.token.get());
        if !subject.is_writable {
            return Err(Error::ReadOnly);
        }
        if let Some(error) = self.failure.get().or((self.wanted.get() != 0).then_some(Error::Conflict)) {
            return Err(error);
        }
        let lock = subject.lock();
        if self.count.get() != 0 && lock.is_held_by(lock.state(), token) {
            // The object is a member through another mapping.
            return self.members().find(|member| member.id() == subject.id).ok_or(Error::WouldDeadlock);
        }
        if self.count.get() == Self::MAX_OBJECTS {
            return Err(Error::TooManyObjects);
        }
        let (taken, is_orphaned) = match lock.try_take(token) {
            Some(taken) => (taken, false),
            None => self.take_slowly(object)?,
        };
        let (work, seen) = (Work::of(object.slot()), object.seen());
        if is_orphaned || taken.version != seen.at_release.get() || taken.version == Seen::NEVER {
            catch_up(self.member_in(object.slot()), is_orphaned).inspect_err(|_| lock.abandon())?;
        }
        let is_unchanged = !is_orphaned && (taken.by_same_thread || taken.version == seen.at_mapping.get());
        if earlier == Earlier::Anything && !is_unchanged {
            self.is_stale.set(true);
        }
        if object.root() != self.borrowed.get() {
            core::mem::forget(object.pin());
        }
        work.owner.set(token.0);
        work.next.set(self.first.replace(object.slot()).into());
        self.count.set(self.count.get() + 1);
        self.highest.set(self.highest.get().max(subject.id));
        Ok(self.member_in(object.slot()))
    }

    /// Takes a lock that is held, and says whether its holder had died.
    #[cold]
    fn take_slowly(&self, object: Reached<'_>) -> Result<(Taken, bool)> {
        let (lock, token) = (Subject::from(object).lock(), self.token.get());
        loop {
            if let Some(taken) = lock.try_take(token) {
                return Ok((taken, false));
            }
            let state = lock.state();
            if lock.is_held_by(state, token) {
                return Err(Error::WouldDeadlock);
            }
            if let Some(taken) = self.wait(object, state)?.then(|| lock.try_take_over(state, token)).flatten()
            {
                return Ok((taken, true));
            }
        }
    }

    /// Waits for another's lock, unless that could deadlock, and says whether its holder is dead.
    pub(super) fn wait(&self, object: Reached<'_>, state: super::lock::State) -> Result<bool> {
        let lock = Subject::from(object).lock();
        if state.is_free() || object.id() > self.highest.get() {
            return lock.wait(state, object.is_writable());
        }
        if !lock.has_living_holder(state)? {
            return Ok(true);
        }
        if self.wanted.get() == 0 {
            core::mem::forget(object.pin());
            self.wanted.set(object.slot());
        }
        Err(Error::Conflict)
    }

    /// Unlocks every member. One that still has changes is left to be recovered.
    #[inline]
    pub(super) fn release_members(&self) {
        for _ in 0..self.count.take() {
            let member = self.member_in(self.first.get());
            let (lock, work, seen) = (member.subject().lock(), member.work, member.object.seen());
            self.first.set(work.next.get() as u32);
            work.owner.set(0);
            if work.has(flag::CHANGED) {
                lock.abandon();
            } else {
                seen.at_release.set(lock.version());
                lock.release();
            }
            if member.object.root() != self.borrowed.get() {
                // SAFETY: `join` forgot this pin, and the member is not used again.
                drop(unsafe { member.object.forgotten_pin() });
            }
        }
        self.highest.take();
    }

    /// Lets go of the object that caused a conflict. With `wait`, that is once its holder has let go too.
    #[cold]
    pub(super) fn release_wanted(&self, wait: bool) -> Result<()> {
        // SAFETY: `Self::wait` forgot a pin of this slot's tree, which lasts to the end of this function.
        let (object, _pin) = unsafe {
            let object = Reached::in_slot(self.wanted.take());
            (object, object.forgotten_pin())
        };
        let lock = Subject::from(object).lock();
        if wait { lock.wait(lock.state(), object.is_writable()).map(drop) } else { Ok(()) }
    }
}

/// Brings a slot's work up to date with what others have done to its object, which is recovered if need be.
fn catch_up(member: Member<'_>, is_orphaned: bool) -> Result<()> {
    let (subject, work) = (member.subject(), member.work);
    match subject.clean_head().filter(|_| !is_orphaned) {
        Some(head) => work.start(head.generation, head.entries().map(|(span, _)| span)),
        None => {
            work.start(subject.recover()?, core::iter::empty());
            subject.lock().end_recovery();
        }
    }
    member.review_frames(member.object.seen().at_release.get() == Seen::NEVER);
    Ok(())
}
