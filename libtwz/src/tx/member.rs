//! One object's part in a transaction: logging what is about to change, and savepoints.
//!
//! The rule is that no byte changes until its old value is durable, in the log or in the head, unless the byte was
//! free when the transaction began. [`Member::prepare`] logs, and [`Member::secure`] makes all that is logged durable,
//! so that several records can share a barrier.

use licorice_abi::{Medium, ObjectId};

use super::log::{self, INLINE, Kind, LONGEST_UNDO, Log, Record};
use super::recovery::Subject;
use super::work::{Work, flag};
use super::{Tx, Writers};
use crate::object::reached::Reached;
use crate::object::region::{Region, Span};
use crate::{Error, Result};

/// An object that a transaction has locked. It stays mapped until the transaction ends.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub region: Region,
    pub(super) object: Reached<'a>,
    pub(super) work: &'static Work,
    pub(super) tx: &'a Tx,
}

impl Member<'_> {
    #[inline]
    pub fn id(self) -> ObjectId {
        self.object.id()
    }

    #[inline]
    pub(super) fn subject(self) -> Subject {
        Subject { region: self.region, id: self.id(), is_writable: true }
    }

    /// Logs `span`, unless that is done already. The result covers it, and may change after the next [`Self::secure`]
    /// and until a savepoint begins or is rolled back.
    pub fn prepare(self, span: Span, writers: Writers) -> Result<Span> {
        self.begin_change(writers)?;
        let (work, found, is_nested) = (self.work, self.work.find(span), self.tx.is_nested());
        match found {
            Some((number, touched)) if !is_nested || number >= work.before_savepoint.get() => {
                return Ok(touched);
            }
            _ if span.length() == 0 => return Ok(span),
            _ => {}
        }
        // What a power cut needs may be there already, and then a record serves only the savepoint.
        let is_covered = found.is_some() || work.carried.iter().any(|carried| carried.covers(span));
        if is_nested || !is_covered {
            self.save(span)?;
        }
        if !is_covered {
            work.raise(flag::OWES_BARRIER);
        }
        if found.is_none() {
            work.touched.push(span);
        }
        Ok(span)
    }

    #[inline]
    fn save(self, mut rest: Span) -> Result<()> {
        while rest.length() != 0 {
            let part = Span::new(rest.start, rest.length().min(LONGEST_UNDO));
            self.append(Kind::Undo, part, part.words().map(|offset| self.region.get(offset)))?;
            rest.start = part.end;
        }
        Ok(())
    }

    /// Makes every record durable that a store is waiting for.
    #[inline]
    pub fn secure(self) -> Result<()> {
        if self.work.has(flag::OWES_BARRIER) { self.pay_barrier() } else { Ok(()) }
    }

    fn pay_barrier(self) -> Result<()> {
        let work = self.work;
        Log(self.region).flush_words(work.durable.get()..work.tail.get())?;
        self.region.await_flushes()?;
        work.durable.set(work.tail.get());
        work.flags.set(work.flags.get() & !flag::OWES_BARRIER);
        Ok(())
    }

    /// Lets `span`, which was free when the transaction began, change with no undo record.
    #[inline]
    pub fn note_fresh(self, span: Span, writers: Writers) -> Result<()> {
        self.begin_change(writers)?;
        self.append(Kind::Fresh, span, core::iter::empty())?;
        let work = self.work;
        if span.length() >= Span::unpack(work.largest_fresh.get()).length() {
            work.largest_fresh.set(span.pack());
            work.largest_fresh_number.set(work.touched.count.get());
        }
        work.touched.push(span);
        Ok(())
    }

    /// Has the commit hand back the allocation at `offset`.
    pub fn note_free(self, offset: u64) -> Result<()> {
        self.append(Kind::Free, Span::new(offset, 0), core::iter::empty())?;
        match self.work.only_free.get() {
            0 => self.work.only_free.set(offset),
            _ => self.work.raise(flag::FREES),
        }
        Ok(())
    }

    /// Whether what is logged now will probably be remembered at the commit, and is then not logged again.
    pub fn is_small(self) -> bool {
        self.region.medium() != Medium::Volatile && self.work.touched.count.get() < 8
    }

    /// Logs a change of the ties between this object and the one with `id`.
    pub(super) fn note_tie(self, kind: Kind, id: ObjectId, flags: u64) -> Result<()> {
        self.begin_change(Writers::Transactions)?;
        self.append(kind, Span::new(0, 16), [id.low, id.high].into_iter())?;
        self.work.raise(flags);
        Ok(())
    }

    /// Notes that there is something to commit, and starts the savepoint's part of the log if this is its first change.
    #[inline]
    fn begin_change(self, writers: Writers) -> Result<()> {
        let work = self.work;
        work.raise(flag::CHANGED | if writers == Writers::Anyone { flag::SHARED_BYTES } else { 0 });
        if self.tx.is_nested() && work.savepoint.get() != self.tx.savepoints.get() {
            self.append(Kind::Savepoint, Span::word(0), [work.savepoint.get()].into_iter())?;
            work.savepoint.set(self.tx.savepoints.get());
            work.before_savepoint.set(work.touched.count.get());
        }
        Ok(())
    }

    #[inline]
    pub(super) fn append(self, kind: Kind, span: Span, payload: impl Iterator<Item = u64>) -> Result<()> {
        let (work, position) = (self.work, self.work.tail.get());
        let end = position + kind.size(span);
        if end > INLINE {
            self.make_room_for_log(end)?;
        }
        work.chain.set(Log(self.region).write(Record { kind, span, position }, work.chain.get(), payload));
        work.tail.set(end);
        Ok(())
    }

    /// Undoes all that was done since the savepoint with this number began, and takes it out of the log.
    pub(super) fn return_to(self, savepoint: u64) -> Result<()> {
        let (work, log) = (self.work, Log(self.region));
        let (mut start, mut earlier) = (work.tail.get(), work.savepoint.get());
        if earlier < savepoint {
            return Ok(());
        }
        let mut records = log.backwards(0..start);
        while earlier >= savepoint {
            let record = records.next().ok_or(Error::CorruptLog)??;
            if record.kind == Kind::Savepoint {
                (start, earlier) = (record.position, log.word(record.position + 1));
            }
        }
        self.subject().undo(start..work.tail.get())?;
        // The records are about to be overwritten, and the commit will not know of these places.
        self.region.await_flushes()?;
        work.tail.set(start);
        work.durable.set(work.durable.get().min(start));
        work.chain.set(if start == 0 { log::seed(work.generation.get()) } else { log.word(start - 1) });
        work.savepoint.set(earlier);
        work.forget_touched();
        work.raise(flag::FORGOT | flag::FREES);
        Ok(())
    }
}
