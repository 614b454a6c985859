//! How a transaction ends in one object.

use licorice_abi::Medium;

use super::head::{self, Head};
use super::log::{Kind, Log};
use super::member::Member;
use super::work::flag;
use crate::object::region::Flusher;
use crate::{Error, Result, heap};

impl Member<'_> {
    /// Hands back what the transaction has freed. Nothing may be allocated afterwards.
    #[inline]
    pub(super) fn reclaim(self) -> Result<()> {
        if self.work.has(flag::FREES) {
            let records = 0..self.work.tail.get();
            return Log(self.region)
                .each(Kind::Free, records, |record| heap::reclaim(self, record.span.start));
        }
        match self.work.only_free.get() {
            0 => Ok(()),
            offset => heap::reclaim(self, offset),
        }
    }

    /// Commits a transaction that changed only this object. After any error but `InDoubt` it can be rolled back.
    #[inline]
    pub(super) fn commit(self) -> Result<()> {
        let (work, region) = (self.work, self.region);
        // A volatile object has no barrier to save.
        if region.medium() == Medium::Volatile || work.has(flag::SHARED_BYTES) || !work.knows_all_touched() {
            return self.commit_large();
        }
        let length: u64 = work.touched.iter().map(|span| 1 + span.word_count()).sum();
        if length > head::ROOM || self.has_excess() {
            return self.commit_large();
        }
        let generation = head::next(work.generation.get());
        let durable = region.flush_streamed(head::write(region, generation, length, work.touched.iter()));
        // The next head will not have these values.
        let durable = durable.and_then(|()| self.flush_touched());
        durable.and_then(|()| region.await_flushes()).map_err(|_| Error::InDoubt)?;
        work.start(generation, work.touched.iter());
        Ok(())
    }

    #[inline]
    fn flush_touched(self) -> Result<()> {
        let mut flusher = Flusher::new(self.region);
        self.work.touched.iter().try_for_each(|span| flusher.flush_once(span))
    }

    fn commit_large(self) -> Result<()> {
        self.flush_changes()?;
        self.subject().begin_after(self.work.generation.get()).map_err(|_| Error::InDoubt)?;
        self.start_afresh();
        Ok(())
    }

    /// Starts to make all that the transaction has changed durable.
    pub(super) fn flush_changes(self) -> Result<()> {
        if self.region.medium() == Medium::Volatile {
            return Ok(());
        }
        if self.work.knows_all_touched() {
            return self.flush_touched();
        }
        let mut flusher = Flusher::new(self.region);
        for record in Log(self.region).backwards(0..self.work.tail.get()) {
            let record = record?;
            if matches!(record.kind, Kind::Undo | Kind::Fresh) {
                flusher.flush_once(record.span)?;
            }
        }
        // These change with no record.
        self.work.carried.iter().try_for_each(|span| flusher.flush_once(span))
    }

    pub(super) fn roll_back(self) -> Result<()> {
        let generation = self.work.generation.get();
        self.subject().restore(&Head::of(self.region, generation)?, self.work.tail.get())?;
        self.subject().begin_after(generation)?;
        self.start_afresh();
        Ok(())
    }

    /// Takes note that the next generation has begun with an empty head.
    pub(super) fn start_afresh(self) {
        self.trim();
        self.work.start(head::next(self.work.generation.get()), core::iter::empty());
    }
}
