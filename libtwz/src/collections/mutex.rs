//! A mutex that survives its holder.
//!
//! A [`Lock`] gives the exclusion, and passes on when its holder dies. Its word need not be durable, since no token
//! outlives a boot. What is durable is a mark, set after locking and cleared before unlocking.

use core::fmt;
use core::marker::PhantomData;
use core::ops::Deref;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use super::blocking_deadline;
use crate::durable::{self, Medium};
use crate::lock::{Guard, Lock, Token};
use crate::tx::raw;
use crate::{Error, Invariant, Result, abi, transaction};

/// Lets one thread of any process at a time reach a value, for work that spans transactions.
///
/// If the holder is killed or panics, or the power fails, the next one gets the mutex and is told. One transaction
/// needs no mutex, since it locks the objects that it changes.
#[derive(Default, Invariant)]
#[repr(C)]
pub struct IMutex<T> {
    lock: Lock,
    unfinished: AtomicU64,
    value: T,
}

/// Holds an [`IMutex`] until it is dropped.
#[must_use = "dropping the guard unlocks the mutex"]
pub struct IMutexGuard<'a, T> {
    mutex: &'a IMutex<T>,
    medium: Medium,
    holder_died: bool,
    /// The mark is this guard's to clear.
    clears_mark: bool,
    was_panicking: bool,
    _held: Guard<'a>,
    /// The lock holds the token of the thread that took it.
    not_send: PhantomData<*const ()>,
}

impl<T> IMutex<T> {
    pub const fn new(value: T) -> Self {
        Self { lock: Lock::new(), unfinished: AtomicU64::new(0), value }
    }

    /// Sleeps until the mutex is free. In a transaction, whose locks the holder may need, this is an error, and so
    /// it is if the calling thread is the holder.
    pub fn lock(&self) -> Result<IMutexGuard<'_, T>> {
        self.lock_until(blocking_deadline(None)?)?.ok_or(Error::WouldDeadlock)
    }

    /// As [`Self::lock`], but gives `None` after `timeout`.
    pub fn lock_timeout(&self, timeout: Duration) -> Result<Option<IMutexGuard<'_, T>>> {
        self.lock_until(blocking_deadline(Some(timeout))?)
    }

    /// Gives `None` at once if a living thread holds the mutex.
    pub fn try_lock(&self) -> Result<Option<IMutexGuard<'_, T>>> {
        self.lock_until(0)
    }

    fn lock_until(&self, deadline: u64) -> Result<Option<IMutexGuard<'_, T>>> {
        let (medium, token) = (raw::medium_of(&self.lock)?, Token::cached()?);
        if !raw::is_writable(&self.lock)? {
            return Err(Error::ReadOnly);
        }
        if self.lock.is_held_by(token) {
            return Ok(None);
        }
        let held = match self.lock.lock_until(token, deadline) {
            Err(abi::Error::TimedOut) => return Ok(None),
            held => held?,
        };
        let holder_died = self.unfinished.load(Relaxed) != 0;
        if holder_died {
            // Rolls back a transaction that it died in.
            transaction(|tx| tx.lock(&self.lock))?;
        }
        let guard = IMutexGuard {
            mutex: self,
            medium,
            holder_died,
            clears_mark: !holder_died,
            was_panicking: std::thread::panicking(),
            _held: held,
            not_send: PhantomData,
        };
        guard.set_mark(true).map(|()| Some(guard))
    }
}

impl<T> IMutexGuard<'_, T> {
    /// Whether an earlier holder did not finish. Its transactions are whole or undone, but some may be missing.
    pub fn holder_died(&self) -> bool {
        self.holder_died
    }

    /// Declares the value whole again. Until a holder does so and unlocks, every holder is told of the death.
    pub fn mark_repaired(&mut self) {
        self.clears_mark = true;
    }

    /// Unlocks, like dropping, but reports a failure to make that durable.
    pub fn unlock(mut self) -> Result<()> {
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        if core::mem::take(&mut self.clears_mark) { self.set_mark(false) } else { Ok(()) }
    }

    fn set_mark(&self, unfinished: bool) -> Result<()> {
        self.mutex.unfinished.store(unfinished.into(), Relaxed);
        durable::persist(self.medium, durable::addresses(&self.mutex.unfinished))?;
        Ok(durable::barrier(self.medium)?)
    }
}

impl<T> Drop for IMutexGuard<'_, T> {
    fn drop(&mut self) {
        if self.was_panicking || !std::thread::panicking() {
            // If this fails, the worst outcome is that a holder after a reboot is told of a death.
            let _ = self.finish();
        }
    }
}

impl<T> Deref for IMutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.mutex.value
    }
}

impl<T> fmt::Debug for IMutex<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("IMutex").finish_non_exhaustive()
    }
}

impl<T: fmt::Debug> fmt::Debug for IMutexGuard<'_, T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.mutex.value.fmt(out)
    }
}
