//! Attached spaces, and switching between them.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use libtwz::abi::{
    CreateSpec, Error as Refusal, Hold, Kind, ObjectFlags, ObjectId, Protection, Settings, ViewEntry,
};
use libtwz::lock::Token;
use libtwz::mapping::Mapping;
use libtwz::sys;
use libtwz::view::{self, View};

use crate::lock::{Claim, Lock};
use crate::segment::check_system;
use crate::{Error, Result, Segment};

/// A space as one program has it. Dropping it detaches it, once no thread is inside.
pub struct Attachment(Arc<Shadow>);

#[derive(Default)]
struct Shadow {
    /// A child of the program's view, or none for that view itself.
    view: ObjectId,
    /// Keeps it, with no rights: a forked child gets a copy of the hold.
    _kept: Option<Mapping>,
    lineage: u64,
    segments: Mutex<Vec<Segment>>,
    /// In the order of their IDs, in which every thread takes them. Each says whether it is for writing.
    locks: Vec<(Mapping, bool)>,
}

/// What a switch has found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entered {
    /// A thread has died while it could write one of the lockable segments, which may be half changed. Every switch says so,
    /// until a writer has been inside and has left.
    pub writer_died: bool,
}

/// The space that a thread is in, with a claim on each of its locks.
#[derive(Default)]
struct Inside {
    shadow: Option<Arc<Shadow>>,
    claims: Vec<(Claim, bool)>,
}

thread_local! {
    static INSIDE: RefCell<Inside> = RefCell::default();
}

impl Inside {
    /// Releases the locks. Unless the thread `has_entered`, what they said of dead writers stays.
    #[inline(always)]
    fn leave(&mut self, has_entered: bool) -> Option<Arc<Shadow>> {
        let shadow = self.shadow.take()?;
        // In a forked child the claims are the parent's.
        if !self.claims.is_empty() && shadow.lineage == Token::lineage() {
            for ((lock, _), &(claim, writer_died)) in shadow.locks.iter().zip(&self.claims) {
                lock.at::<Lock>(0).release(claim, writer_died && !has_entered);
            }
        }
        self.claims.clear();
        Some(shadow)
    }

    #[inline(always)]
    fn claim(&mut self, shadow: &Arc<Shadow>, waits: bool) -> sys::Result<Entered> {
        let mut entered = Entered::default();
        self.shadow = Some(Arc::clone(shadow));
        for (lock, writes) in &shadow.locks {
            let claim = lock.at::<Lock>(0).take(Token::cached()?.0, *writes, waits)?;
            entered.writer_died |= claim.1;
            self.claims.push(claim);
        }
        Ok(entered)
    }
}

impl Drop for Inside {
    /// A thread that ends inside may have panicked there, so its locks are left to be found dead.
    fn drop(&mut self) {
        if self.shadow.is_some() {
            // SAFETY: the thread is ending, and its stack and storage are the primary space's.
            let _ = unsafe { sys::become_view(ObjectId::NONE) };
        }
    }
}

impl Attachment {
    /// The space that the program started in, and in which every new thread starts.
    pub fn primary() -> Self {
        static PRIMARY: LazyLock<Arc<Shadow>> = LazyLock::new(Arc::default);
        Self(Arc::clone(&PRIMARY))
    }

    pub(crate) fn new() -> Result<Self> {
        // From here on a fork changes the lineage.
        Token::cached()?;
        let settings = Settings { owner_rights: Protection::READ_WRITE, ..Settings::default() };
        let (kind, flags, parent) =
            (Kind::View as u32, ObjectFlags::DELETED | ObjectFlags::NULL_PAGE, View::own().id()?);
        let view = sys::object_create(
            &CreateSpec { kind, flags, settings, hold: Hold::KEEP, parent, ..CreateSpec::default() },
            &[],
        )?;
        let kept =
            Mapping::of_entry(ViewEntry { hold: Hold::KEEP, ..view::entry(view, Protection::empty()) })?;
        Ok(Self(Arc::new(Shadow { view, _kept: Some(kept), lineage: Token::lineage(), ..Shadow::default() })))
    }

    #[inline]
    fn check_owner(&self) -> Result<()> {
        if self.0.lineage == Token::lineage() || self.0.view == ObjectId::NONE {
            Ok(())
        } else {
            Err(Error::Forked)
        }
    }

    fn view(&self) -> Result<View> {
        check_system().and_then(|()| self.check_owner())?;
        Ok(self.0.view.some().map_or_else(|| Ok(View::own()), View::open)?)
    }

    fn segments(&self) -> MutexGuard<'_, Vec<Segment>> {
        self.0.segments.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// They can change only while no thread is inside.
    fn locks(&mut self) -> Result<&mut Vec<(Mapping, bool)>> {
        let error = if self.0.view == ObjectId::NONE { Error::Lockable } else { Error::Busy };
        Arc::get_mut(&mut self.0).map(|shadow| &mut shadow.locks).ok_or(error)
    }

    /// Adds a segment for this program alone. It hides what the program has in the same gigabytes, and in the primary space
    /// fails with `Overlap` instead. A lockable one cannot be added while a thread is inside.
    pub fn add(&mut self, segment: &Segment, rights: Protection) -> Result<()> {
        let view = self.view()?;
        segment.check_rights(rights)?;
        let lock = segment.lock.map(|id| {
            self.locks().and_then(|_| Ok(Mapping::held(id, Hold::keeping(Protection::READ_WRITE))?))
        });
        let lock = lock.transpose()?;
        for (slot, &part) in segment.slots().zip(&segment.parts) {
            if let Err(error) = view.map_at(slot, view::entry(part, rights)) {
                // SAFETY: these slots have just been mapped, and nobody has been told.
                (segment.slots().start..slot).try_for_each(|slot| unsafe { view.unmap(slot) })?;
                return Err(if error == Refusal::LimitReached { Error::Overlap } else { error.into() });
            }
        }
        self.segments().push(segment.clone());
        if let Some(lock) = lock {
            let locks = self.locks()?;
            locks.push((lock, rights.contains(Protection::WRITE)));
            locks.sort_by_key(|(lock, _)| lock.id());
        }
        // A thread may have seen the program's own memory there.
        Ok(sys::view_invalidate(self.0.view, segment.slots().start, segment.slots().len() as u32)?)
    }

    /// Takes a segment out, for this program alone. A lockable one cannot be while a thread is inside.
    ///
    /// # Safety
    ///
    /// No reference into the segment may be used again.
    pub unsafe fn remove(&mut self, segment: &Segment) -> Result<()> {
        let view = self.view()?;
        if !self.segments().iter().any(|other| other.id() == segment.id()) {
            return Err(Error::Absent);
        } else if let Some(id) = segment.lock {
            self.locks()?.retain(|(lock, _)| lock.id() != id);
        }
        // SAFETY: the caller's promise.
        segment.slots().try_for_each(|slot| unsafe { view.unmap(slot) })?;
        self.segments().retain(|other| other.id() != segment.id());
        Ok(())
    }

    /// Moves the calling thread into this space. It gives up the locks of the one that it is in, and waits for these. After a
    /// failure it is in the primary space. It is not for signal handlers.
    ///
    /// # Safety
    ///
    /// The thread must use no reference into a segment of the old space, nor into what this one's segments hide, until it is
    /// back. Its stack must be in neither.
    #[inline]
    pub unsafe fn switch(&self) -> Result<Entered> {
        // SAFETY: the caller's promise.
        unsafe { self.enter(true) }
    }

    /// As [`Self::switch`], but it fails with `Busy` where that would wait.
    ///
    /// # Safety
    ///
    /// The same.
    pub unsafe fn try_switch(&self) -> Result<Entered> {
        // SAFETY: the caller's promise.
        unsafe { self.enter(false) }
    }

    unsafe fn enter(&self, waits: bool) -> Result<Entered> {
        let owner = self.check_owner();
        let entered = INSIDE.with_borrow_mut(|inside| {
            let _old = inside.leave(true);
            let claimed = if owner.is_ok() { inside.claim(&self.0, waits) } else { Err(Refusal::Denied) };
            // SAFETY: the caller's promise. Every space has the program's code.
            let entered =
                claimed.and_then(|entered| unsafe { sys::become_view(self.0.view) }.map(|()| entered));
            if entered.is_err() {
                inside.leave(false);
                // SAFETY: the same.
                let _ = unsafe { sys::become_view(ObjectId::NONE) };
            }
            entered
        });
        entered.map_err(|error| {
            owner.err().unwrap_or(if error == Refusal::TimedOut { Error::Busy } else { error.into() })
        })
    }
}
