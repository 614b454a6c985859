//! Copy-from into a persistent object, and the creation of one. Both are all or nothing.
//!
//! The bytes are gathered in the store's shadow frames, a piece at a time and with other threads running in between.
//! Only the last step locks the target.

use alloc::sync::Arc;
use alloc::vec;

use licorice_abi::{CopyRange, Error, MARK_COUNTS_OFFSET, ObjectFlags, ObjectId, PAGE_SIZE};
use licorice_store::{Record, pieces};

use super::copy::pages_under;
use super::{Kept, Object, REGISTRY, store};
use crate::memory::{PAGE_BYTES, admit};
use crate::thread::Thread;
use crate::thread::scheduler::take_turns;

/// How many bytes are copied while the store stays locked.
const STEP: u64 = 64 * PAGE_SIZE;

/// Bytes on their way into a persistent object. Dropping it gives its frames back.
pub struct Draft(licorice_store::Draft);

impl Draft {
    pub fn over(target: &Kept) -> Self {
        Self(licorice_store::Draft::over(target.id))
    }

    /// A draft for a new object with these flags.
    pub fn new(flags: ObjectFlags) -> Result<Self, Error> {
        let mut draft = Self(Default::default());
        let length = if flags.contains(ObjectFlags::COUNT_MARKS) { 16 } else { 0 };
        // The page gets its frame now, so that releasing a hold needs no space.
        let staged = store::lock()?.store.stage(&mut draft.0, MARK_COUNTS_OFFSET, &[0; 16][..length]);
        staged.map(|()| draft)
    }

    /// Adds one range of `source`. It lies inside both objects.
    pub fn add(&mut self, thread: &Thread, range: &CopyRange, source: &Arc<Object>) -> Result<(), Error> {
        take_turns(thread)?;
        if source.is_persistent {
            let _source = source.keep()?;
            return pieces(range, STEP).try_for_each(|piece| {
                take_turns(thread)?;
                store::lock()?.store.stage_copy(&mut self.0, &piece)
            });
        }
        let frames = source.gather(pages_under(range.source_offset, range.length))?;
        admit()?;
        store::lock()?.store.stage_zeros(&mut self.0, range.target_offset, range.length)?;
        let mut buffer = vec![0; PAGE_BYTES];
        for page in core::iter::successors(frames.next_from(0), |page| frames.next_from(page + 1)) {
            take_turns(thread)?;
            let start = range.source_offset.max(u64::from(page) * PAGE_SIZE);
            let end = (range.source_offset + range.length).min(u64::from(page + 1) * PAGE_SIZE);
            let bytes = &mut buffer[..(end - start) as usize];
            frames.get(page).inspect(|frame| frame.read((start % PAGE_SIZE) as usize, bytes));
            store::lock()?.store.stage(
                &mut self.0,
                start - range.source_offset + range.target_offset,
                bytes,
            )?;
        }
        Ok(())
    }

    /// Gives the bytes to the object that the draft is over.
    pub fn commit(mut self, target: &Kept) -> Result<(), Error> {
        let mut memory = target.lock_memory()?;
        self.0.pages().for_each(|pages| target.forget_frames(&mut memory, pages));
        store::lock()?.store.commit(core::mem::take(&mut self.0))
    }

    /// Creates an object with the bytes, tied to a persistent `anchor` if there is one. Without an `id` it gets a
    /// random one.
    pub fn create(
        mut self,
        id: Option<ObjectId>,
        record: Record,
        anchor: Option<&Kept>,
    ) -> Result<Kept, Error> {
        // It stays locked so that no volatile object takes the ID meanwhile.
        let registry = id.map(|id| (REGISTRY.lock(), id));
        if registry.as_ref().is_some_and(|(registry, id)| registry.contains_key(id)) {
            return Err(Error::Exists);
        }
        let id = id.unwrap_or_else(crate::random::object_id);
        let mut mounted = store::lock()?;
        mounted.store.create(id, record, anchor.map(|anchor| anchor.id), core::mem::take(&mut self.0))?;
        Ok(mounted.load(id, record))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.0.pages().next().is_some()
            && let Ok(mut mounted) = store::lock()
        {
            mounted.store.abandon(core::mem::take(&mut self.0));
        }
    }
}
