//! A lock in an object that survives the death of its holder.
//!
//! The word holds its holder's token, which no other thread ever has. A waiter sleeps on the word and on that
//! thread's life, so a holder that is killed blocks nobody, and neither does a word full of rubbish.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use licorice_abi::FOREVER;

use crate::event::{sleep_while, sleep_while_alive, wait_any, wake_all};
use crate::mapping::Shared;
use crate::sys::{self, Result};

const CONTENDED: u64 = 1 << 63;

/// A thread's name in lock words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub u64);

impl Token {
    /// Asks the kernel for the calling thread's token. It never changes, so keep it.
    pub fn current() -> Result<Self> {
        sys::thread_info().map(|info| Self(info.token))
    }
}

/// Zeroed memory is an unlocked lock.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Lock(AtomicU64);

// SAFETY: it is one atomic word.
unsafe impl Shared for Lock {}

/// Holds a [`Lock`] until it is dropped.
#[must_use]
pub struct Guard<'a> {
    lock: &'a Lock,
    /// The last holder died with the lock held, so what it guards may be half changed.
    pub holder_died: bool,
}

impl Lock {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Takes the lock for the calling thread, whose token is `token`.
    #[inline]
    pub fn lock(&self, token: Token) -> Guard<'_> {
        let holder_died = self.0.compare_exchange(0, token.0, Acquire, Relaxed).is_err() && self.wait(token);
        Guard { lock: self, holder_died }
    }

    /// Takes the lock the slow way, and says whether it took it from a dead holder.
    #[cold]
    fn wait(&self, token: Token) -> bool {
        loop {
            let word = self.0.load(Relaxed);
            let holder = word & !CONTENDED;
            let take = |from: u64| {
                self.0.compare_exchange(from, token.0 | from & CONTENDED, Acquire, Relaxed).is_ok()
            };
            // The lock is not recursive, so the caller's own token can only be rubbish.
            if holder == 0 || holder == token.0 {
                if take(word) {
                    return holder != 0;
                }
            } else if self.0.compare_exchange(word, word | CONTENDED, Relaxed, Relaxed).is_ok() {
                let sleeps = [sleep_while(&self.0, word | CONTENDED), sleep_while_alive(holder)];
                if wait_any(&sleeps, FOREVER) == Ok(1) && take(word | CONTENDED) {
                    return true;
                }
            }
        }
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        // Every waiter must wake, because each is watching this holder's life and not the next one's.
        if self.lock.0.swap(0, Release) & CONTENDED != 0 {
            wake_all(&self.lock.0);
        }
    }
}
