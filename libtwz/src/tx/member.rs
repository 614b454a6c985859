//! One object's part in a transaction: logging what is about to change, and savepoints.
//!
//! The rule is that no byte changes until its old value is durable, in the log or in the head, unless the byte was
//! free when the transaction began. [`Member::prepare`] logs, and [`Member::secure`] makes all that is logged durable,
//! so that several records can share a barrier.

use licorice_abi::{Medium, ObjectId, PAGE_SIZE};

use super::log::{self, INLINE, Kind, LONGEST_UNDO, Log, Record};
use super::recovery::{BACKED_AHEAD, Subject};
use super::work::{Work, flag};
use super::{Tx, Writers};
use crate::object::backend;
use crate::object::layout::{DATA_END, FOT_FLOOR, base_end};
use crate::object::reached::Reached;
use crate::object::region::{Region, Span};
use crate::{Error, Result, heap};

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
            self.spill(end)?;
        }
        work.chain.set(Log(self.region).write(Record { kind, span, position }, work.chain.get(), payload));
        work.tail.set(end);
        Ok(())
    }

    /// Makes room for a log that ends at `end`. Past its own part of the object, it takes what the heap has not.
    fn spill(self, end: u64) -> Result<()> {
        let (work, needed) = (self.work, log::spilled(end));
        if needed.start < DATA_END && needed.start <= heap::end(self.region).max(work.log_floor.get()) {
            return Err(Error::ObjectFull);
        }
        if end > work.log_backed.get() {
            let from = log::spilled(work.log_backed.get()).start;
            let back = |end: u64| {
                let start = log::spilled(end).start / PAGE_SIZE * PAGE_SIZE;
                backend::back(self.id(), Span { start, end: from }).map(|()| INLINE + (FOT_FLOOR - start) / 8)
            };
            work.log_backed.set(back(end + (end / 2).min(BACKED_AHEAD)).or_else(|_| back(end))?);
        }
        Ok(())
    }

    /// Keeps the log above `offset`, up to which the heap may grow or be restored.
    #[inline]
    pub fn keep_log_above(self, offset: u64) {
        self.work.log_floor.set(self.work.log_floor.get().max(offset));
    }

    /// Makes sure that the heap can grow to `end`, and that no store below there can fail.
    #[inline]
    pub fn make_room(self, end: u64) -> Result<()> {
        if end > DATA_END.min(log::spilled(self.work.tail.get()).start.saturating_sub(PAGE_SIZE)) {
            return Err(Error::ObjectFull);
        }
        if end > self.work.heap_backed.get() {
            self.back_heap(end)?;
        }
        self.keep_log_above(end);
        Ok(())
    }

    #[cold]
    fn back_heap(self, end: u64) -> Result<()> {
        let start = heap::end(self.region).max(self.work.heap_backed.get()).min(end);
        let back = |end: u64| backend::back(self.id(), Span { start, end }).map(|()| end);
        let ample = end + ((end - base_end(self.region).min(end)) / 8).min(1 << 20);
        let end = back(ample.min(DATA_END)).or_else(|_| back(end))?;
        self.work.heap_backed.set(end.next_multiple_of(PAGE_SIZE));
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
