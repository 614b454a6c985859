//! Rolling back, and putting right what a kill or a power cut left. Both can be cut short and run again.
//!
//! An object is *clean* when both heads are whole, the log of the newer one is empty, and the object has the values
//! that this head has. Every new mapping checks that, since after a power cut the lock word says nothing.

use core::ops::Range;

use licorice_abi::{Error as Refusal, ObjectId, Protection};

use super::head::{self, Head};
use super::lock::{State, WriterLock};
use super::log::{Kind, Log};
use super::work::Seen;
use super::{group, ties};
use crate::lock::Token;
use crate::object::backend::Mapped;
use crate::object::reached::Reached;
use crate::object::region::{Flusher, Region};
use crate::{Error, Result};

/// A mapped object, which no handle need own yet.
#[derive(Clone, Copy)]
pub(crate) struct Subject {
    pub(super) region: Region,
    pub(super) id: ObjectId,
    pub(super) is_writable: bool,
}

impl From<&Mapped> for Subject {
    fn from(mapped: &Mapped) -> Self {
        Self { region: mapped.region(), id: mapped.mapping.id(), is_writable: mapped.is_writable() }
    }
}

impl From<Reached<'_>> for Subject {
    #[inline]
    fn from(object: Reached<'_>) -> Self {
        Self { region: object.region(), id: object.id(), is_writable: object.is_writable() }
    }
}

/// Recovers the object if it needs that. Returns a version at which it had no transaction under way, or `NEVER`.
pub(crate) fn settle(object: impl Into<Subject>) -> Result<u64> {
    let object: Subject = object.into();
    let lock = object.lock();
    loop {
        let (version, state) = (lock.version(), lock.state());
        if lock.has_living_holder(state)? {
            if !state.is_recovering() {
                return Ok(Seen::NEVER);
            }
            lock.wait(state, object.is_writable)?;
            continue;
        }
        let is_clean = object.clean_head().is_some();
        if !lock.is_still(version) {
            continue;
        }
        if is_clean && (state.is_free() || !object.is_writable) {
            return Ok(version);
        }
        if object.is_writable {
            object.take_and_recover(state)?;
        } else {
            Subject::from(&map_to_recover(object.id, Protection::READ_WRITE)?).take_and_recover(state)?;
        }
    }
}

pub(super) fn map_to_recover(id: ObjectId, protection: Protection) -> Result<Mapped> {
    Mapped::exactly(id, protection).map_err(|error| match error {
        Error::Kernel(Refusal::Denied) => Error::NeedsRecovery,
        other => other,
    })
}

impl Subject {
    #[inline]
    pub(super) fn lock(self) -> WriterLock {
        WriterLock::new(self.region, self.id)
    }

    /// The head, if the object is clean.
    pub(super) fn clean_head(self) -> Option<Head> {
        let (head, is_other_whole) = Head::newest(self.region).ok()?;
        let is_log_empty = Log(self.region).ends(head.generation).next().is_none();
        (is_other_whole && is_log_empty && head.matches(self.region)).then_some(head)
    }

    fn take_and_recover(self, state: State) -> Result<()> {
        let lock = self.lock();
        if lock.try_take_over(state, Token::cached()?).is_some() {
            // This thread may be in a transaction that has read what is about to be undone.
            lock.forget_holder();
            self.recover().inspect_err(|_| lock.abandon())?;
            lock.release();
        }
        Ok(())
    }

    /// Finishes or undoes the last transaction, and returns the new generation. The caller holds the lock.
    pub(super) fn recover(self) -> Result<u64> {
        let (head, _) = Head::newest(self.region)?;
        // A writer that was killed may not have made it durable, and the other head is about to be overwritten.
        self.region.flush_span(head.span())?;
        let end = Log(self.region).ends(head.generation).last().unwrap_or(0);
        if group::is_committed(self, end)? {
            ties::untie_all(self, Kind::Released, 0..end)?;
        } else {
            self.restore(&head, end)?;
        }
        self.begin_after(head.generation)?;
        self.trim();
        Ok(head::next(head.generation))
    }

    /// Undoes the records in `words`, and starts to make the result durable.
    pub(super) fn undo(self, words: Range<u64>) -> Result<()> {
        let log = Log(self.region);
        // Memory is put right first, so that a medium that fails leaves no reader with half a transaction.
        log.each(Kind::Undo, words.clone(), |record| {
            self.region.restore(record.span, log.payload(record));
            Ok(())
        })?;
        let mut flusher = Flusher::new(self.region);
        log.each(Kind::Undo, words.clone(), |record| flusher.flush_once(record.span))?;
        ties::untie_all(self, Kind::Created, words)
    }

    /// Puts the object back as `head` committed it, and starts to make that durable.
    pub(super) fn restore(self, head: &Head, end: u64) -> Result<()> {
        let undone = self.undo(0..end);
        head.entries().for_each(|(span, values)| self.region.restore(span, values.iter().copied()));
        head.entries().try_for_each(|(span, _)| self.region.flush_span(span)).and(undone)
    }

    /// Waits for what was flushed, and then ends `generation` with an empty head.
    pub(super) fn begin_after(self, generation: u64) -> Result<()> {
        self.region.await_flushes()?;
        self.region.flush_streamed(head::write(
            self.region,
            head::next(generation),
            0,
            core::iter::empty(),
        ))?;
        self.region.await_flushes()
    }
}
