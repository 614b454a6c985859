//! An object's writer lock, and the version that its readers check.
//!
//! The lock word holds its holder's token, mixed with the object's ID so that a byte copy of a locked object has no
//! living holder. Whoever takes the lock raises the version before changing anything. None of this is ever flushed:
//! recovery goes by the log, and the lock only says who may do it.
//!
//! A thread waits for a lock only if the object's ID is above that of every object that it holds, or if the holder is
//! recovering, which takes no other lock. So there is no deadlock.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};
use core::time::Duration;

use licorice_abi::{Error as Refusal, FOREVER, ObjectId};

use crate::Result;
use crate::event::{deadline_after, sleep_while, sleep_while_alive, wait_any, wake_all};
use crate::lock::Token;
use crate::object::layout::{LOCK, mix};
use crate::object::region::Region;

const CONTENDED: u64 = 1 << 63;
/// The holder is putting right what another left. With no holder at all, the next to come must do so.
const RECOVERING: u64 = 1 << 62;
const HOLDER: u64 = RECOVERING - 1;

/// How often a waiter looks at the word before it enters the kernel.
const SPINS: u32 = 100;
/// How long a waiter sleeps at a time if it may not write the word, and so cannot ask to be woken.
const POLL: Duration = Duration::from_millis(1);

/// A value of the lock word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct State(u64);

impl State {
    /// A word that says only that someone waits is damaged, and counts as abandoned.
    #[inline]
    fn of(word: u64) -> Self {
        Self(if word == CONTENDED { RECOVERING } else { word & !CONTENDED })
    }

    #[inline]
    pub fn is_free(self) -> bool {
        self.0 == 0
    }

    pub fn is_recovering(self) -> bool {
        self.0 & RECOVERING != 0
    }
}

#[derive(Clone, Copy)]
pub(super) struct WriterLock {
    region: Region,
    salt: u64,
}

impl WriterLock {
    #[inline]
    pub fn new(region: Region, id: ObjectId) -> Self {
        Self { region, salt: mix(id.low, id.high.rotate_left(32)) & HOLDER }
    }

    #[inline]
    fn word(&self) -> &AtomicU64 {
        self.region.word(LOCK)
    }

    #[inline]
    pub fn state(self) -> State {
        State::of(self.word().load(Acquire))
    }

    /// How often the lock has been taken.
    #[inline]
    pub fn version(self) -> u64 {
        self.region.word(LOCK + 8).load(Acquire)
    }

    /// Whether nobody has taken the lock since it had `version`, and so whether what was read since is whole.
    #[inline]
    pub fn is_still(self, version: u64) -> bool {
        fence(Acquire);
        self.version() == version
    }

    fn holder(self, state: State) -> Option<Token> {
        (state.0 & HOLDER != 0).then_some(Token(state.0 & HOLDER ^ self.salt))
    }

    pub fn is_held_by(self, state: State, token: Token) -> bool {
        self.holder(state) == Some(token)
    }

    pub fn has_living_holder(self, state: State) -> Result<bool> {
        Ok(self.holder(state).map_or(Ok(false), Token::is_alive)?)
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_take(self, token: Token) -> Option<Taken> {
        self.word()
            .compare_exchange(0, token.0 ^ self.salt, Acquire, Relaxed)
            .ok()
            .map(|_| self.announce(token))
    }

    /// Takes the lock to recover the object, if it is still in `state`, which has no living holder.
    pub fn try_take_over(self, state: State, token: Token) -> Option<Taken> {
        let own = token.0 ^ self.salt | RECOVERING;
        let take = |word: u64| (State::of(word) == state).then_some(own | word & CONTENDED);
        self.word().fetch_update(Acquire, Relaxed, take).ok().map(|_| self.announce(token))
    }

    #[inline]
    fn announce(self, token: Token) -> Taken {
        let taken = Taken { version: self.version(), by_same_thread: self.region.get(LOCK + 16) == token.0 };
        self.region.set(LOCK + 8, taken.version.wrapping_add(1));
        self.region.set(LOCK + 16, token.0);
        fence(Release);
        taken
    }

    /// Makes the next holder, even the same thread, take the object for changed by another.
    pub fn forget_holder(self) {
        self.region.set(LOCK + 16, 0);
    }

    /// Keeps the lock, but lets those go on who wait only for the recovery.
    pub fn end_recovery(self) {
        self.wake_if_contended(self.word().fetch_and(HOLDER, AcqRel));
    }

    #[inline]
    pub fn release(self) {
        self.wake_if_contended(self.word().swap(0, Release));
    }

    /// Lets go as a holder that died would.
    pub fn abandon(self) {
        self.wake_if_contended(self.word().swap(RECOVERING, Release));
    }

    #[inline]
    fn wake_if_contended(self, word: u64) {
        // Every waiter must wake, because each is watching this holder's life and not the next one's.
        if word & CONTENDED != 0 {
            wake_all(self.word());
        }
    }

    /// Waits a while for the lock to leave `state`, and says whether the holder in that state is dead.
    pub fn wait(self, state: State, may_write: bool) -> Result<bool> {
        let Some(holder) = self.holder(state) else { return Ok(state.0 != 0) };
        if (0..SPINS).inspect(|_| core::hint::spin_loop()).any(|_| self.state() != state) {
            return Ok(false);
        }
        let (word, deadline) = if may_write {
            // If this fails, either the flag is set already or the sleep ends at once.
            let _ = self.word().compare_exchange(state.0, state.0 | CONTENDED, Relaxed, Relaxed);
            (state.0 | CONTENDED, FOREVER)
        } else {
            (state.0 | self.word().load(Relaxed) & CONTENDED, deadline_after(POLL)?)
        };
        match wait_any(&[sleep_while(self.word(), word), sleep_while_alive(holder.0)], deadline) {
            Ok(index) => Ok(index == 1),
            Err(Refusal::TimedOut) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

/// What the taker of a lock learns about its past.
#[derive(Clone, Copy)]
pub(super) struct Taken {
    /// The version before this taking.
    pub version: u64,
    /// Whether the same thread was the last to hold it.
    pub by_same_thread: bool,
}
