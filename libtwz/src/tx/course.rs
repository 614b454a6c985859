//! The course of a transaction: its beginning, its savepoints, its end, and running it again.

use super::current::{follow_forks, with_current};
use super::members::Earlier;
use super::work::flag;
use super::{NOBODY, Tx, group};
use crate::lock::Token;
use crate::object::reached::Reached;
use crate::{Error, Result};

/// A transaction or a savepoint that has begun and not ended. They end in the reverse of their order.
#[derive(Debug)]
#[must_use]
pub struct Level {
    /// Zero for the transaction itself.
    savepoint: u64,
}

/// What follows the end of a [`Level`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Ending {
    Done,
    /// The transaction was rolled back, and must be begun and run again. It may still hold its locks.
    Again,
}

/// Runs `body` as a transaction that starts by locking `home`, or as a savepoint in the one that is under way.
#[inline]
pub(crate) fn run<R, E: From<Error>>(
    home: Option<Reached<'_>>,
    mut body: impl FnMut(&Tx) -> core::result::Result<R, E>,
) -> core::result::Result<R, E> {
    with_current(|tx| {
        let earlier = if tx.is_active() { Earlier::Anything } else { Earlier::Nothing };
        loop {
            if !tx.is_active() && tx.count.get() == 0 {
                tx.borrowed.set(home.map_or(0, Reached::root));
            }
            let attempt = tx.attempt(|| {
                home.map_or(Ok(()), |home| tx.member(home, earlier).map(drop))?;
                body(tx)
            });
            if let (outcome, Ending::Done) = attempt? {
                return outcome;
            }
        }
    })
}

/// [`run`] for a body that stays in `home`, and so is not run again.
#[inline]
pub(crate) fn run_once<R>(home: Reached<'_>, body: impl FnOnce(&Tx) -> Result<R>) -> Result<R> {
    let mut body = Some(body);
    run(Some(home), |tx| body.take().ok_or(Error::Conflict)?(tx))
}

/// Rolls a level back if the thread unwinds through it.
struct Unwinding<'a>(&'a Tx, u64);

impl Drop for Unwinding<'_> {
    fn drop(&mut self) {
        self.0.cancel(Level { savepoint: self.1 });
    }
}

impl Tx {
    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.depth.get() != 0
    }

    /// How many levels have begun and not ended.
    #[cfg(target_os = "linux")]
    pub(crate) fn depth(&self) -> u32 {
        self.depth.get()
    }

    #[inline]
    pub(super) fn is_nested(&self) -> bool {
        self.depth.get() > 1
    }

    /// Runs `body` in a level of its own, which is kept if it gives `Ok`.
    #[inline]
    pub(super) fn attempt<R, E>(
        &self,
        body: impl FnOnce() -> core::result::Result<R, E>,
    ) -> Result<(core::result::Result<R, E>, Ending)> {
        let level = self.begin()?;
        let unwinding = Unwinding(self, level.savepoint);
        let outcome = body();
        core::mem::forget(unwinding);
        self.end(level, outcome.is_ok()).map(|ending| (outcome, ending))
    }

    /// Begins the transaction, or a savepoint if it is under way.
    #[doc(hidden)]
    #[inline]
    pub fn begin(&self) -> Result<Level> {
        if self.is_active() {
            self.window.take();
            self.savepoints.set(self.savepoints.get() + 1);
        } else {
            let is_ready = if self.token.get() == NOBODY { follow_forks() } else { Ok(()) };
            self.token
                .set(is_ready.and_then(|()| Ok(Token::cached()?)).inspect_err(|_| self.borrowed.set(0))?);
            self.savepoints.set(0);
        }
        self.depth.set(self.depth.get() + 1);
        Ok(Level { savepoint: self.savepoints.get() })
    }

    /// Ends the innermost level. If it is the transaction itself, keeping it is the commit.
    #[doc(hidden)]
    #[inline]
    pub fn end(&self, level: Level, keep: bool) -> Result<Ending> {
        self.window.take();
        if level.savepoint != 0 {
            self.depth.set(self.depth.get() - 1);
            if !keep {
                self.return_to(level.savepoint);
            }
            return Ok(Ending::Done);
        }
        if !keep || self.is_stale.get() || self.wanted.get() != 0 || self.failure.get().is_some() {
            return self.end_without_commit(true);
        }
        let outcome = self.commit();
        if outcome.is_err_and(|error| error != Error::InDoubt) {
            // The first error is the one to report, and an object that is not rolled back gets recovered.
            let _ = self.roll_back();
        }
        self.finish();
        outcome.map(|()| Ending::Done)
    }

    /// Rolls the innermost level back for good.
    #[doc(hidden)]
    pub fn cancel(&self, level: Level) {
        self.window.take();
        // An object that could not be rolled back gets recovered.
        let _ = if level.savepoint == 0 { self.end_without_commit(false) } else { self.end(level, false) };
    }

    fn return_to(&self, savepoint: u64) {
        if let Err(error) = self.members().try_for_each(|member| member.return_to(savepoint)) {
            self.failure.set(Some(error));
        }
    }

    #[inline]
    fn commit(&self) -> Result<()> {
        let changed = self.members().filter(|member| member.work.has(flag::CHANGED));
        changed.clone().try_for_each(|member| member.reclaim())?;
        let mut rest = changed.clone();
        match (rest.next(), rest.next()) {
            (None, _) => Ok(()),
            (Some(only), None) if !only.work.has(flag::RELEASES) => only.commit(),
            _ => group::commit(changed),
        }
    }

    fn roll_back(&self) -> Result<()> {
        let changed = self.members().filter(|member| member.work.has(flag::CHANGED));
        changed.map(|member| member.roll_back()).reduce(Result::and).unwrap_or(Ok(()))
    }

    fn end_without_commit(&self, may_run_again: bool) -> Result<Ending> {
        let outcome = self.failure.take().map_or(Ok(()), Err).and(self.roll_back());
        let (is_stale, has_conflict) = (self.is_stale.take(), self.wanted.get() != 0);
        let runs_again = may_run_again && outcome.is_ok() && (is_stale || has_conflict);
        if runs_again && !has_conflict {
            // With the locks kept, what the next run reads in these objects stays true.
            self.depth.set(0);
            return Ok(Ending::Again);
        }
        self.finish();
        if has_conflict {
            self.release_wanted(runs_again)?;
        }
        outcome.map(|()| if runs_again { Ending::Again } else { Ending::Done })
    }

    #[inline]
    fn finish(&self) {
        self.release_members();
        self.borrowed.set(0);
        self.depth.set(0);
    }
}
