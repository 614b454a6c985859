//! Copy-from into a persistent object, and the creation of one. Both are all or nothing.
//!
//! The bytes are gathered in the store's shadow frames, a piece at a time and with other threads running in between.
//! Only the last step locks the target. On a disk, each step first brings in the frames that it will touch.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use core::ops::Range;

use licorice_abi::{CopyRange, Error, MARK_COUNTS_OFFSET, ObjectFlags, ObjectId, PAGE_SIZE};
use licorice_store::{Record, pieces};

use super::copy::pages_under;
use super::memory::error_for;
use super::store::Mounted;
use super::{Kept, Object, PAGES, REGISTRY, store};
use crate::memory::{Frame, PAGE_BYTES, admit};
use crate::pager::{self, patiently};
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
        if source.is_persistent() {
            let _source = source.keep()?;
            return pieces(range, STEP).try_for_each(|piece| {
                take_turns(thread)?;
                let (from, to) = (
                    pages_under(piece.source_offset, piece.length),
                    pages_under(piece.target_offset, piece.length),
                );
                patiently(thread, || {
                    let mut mounted = store::lock()?;
                    self.prepare(&mounted, [from.clone(), to.clone()], Some(piece.source))?;
                    mounted.store.stage_copy(&mut self.0, &piece)
                })
            });
        }
        let frames = source.gather(thread, pages_under(range.source_offset, range.length))?;
        admit()?;
        let Range { start, end } = pages_under(range.target_offset, range.length);
        patiently(thread, || {
            let mut mounted = store::lock()?;
            self.prepare(&mounted, [start..start + 1, end.saturating_sub(1)..end], None)?;
            mounted.store.stage_zeros(&mut self.0, range.target_offset, range.length)
        })?;
        let mut buffer = vec![0; PAGE_BYTES];
        for page in core::iter::successors(frames.next_from(0), |page| frames.next_from(page + 1)) {
            take_turns(thread)?;
            let start = range.source_offset.max(u64::from(page) * PAGE_SIZE);
            let end = (range.source_offset + range.length).min(u64::from(page + 1) * PAGE_SIZE);
            let bytes = &mut buffer[..(end - start) as usize];
            frames.get(page).inspect(|frame| frame.read((start % PAGE_SIZE) as usize, bytes));
            let offset = start - range.source_offset + range.target_offset;
            patiently(thread, || {
                let mut mounted = store::lock()?;
                self.prepare(&mounted, [0..0, pages_under(offset, end - start)], None)?;
                mounted.store.stage(&mut self.0, offset, bytes)
            })?;
        }
        Ok(())
    }

    /// Replaces one whole page with `frame`, or with a hole. It reads nothing from a disk.
    pub(super) fn put_page(&mut self, page: u32, frame: Option<&Frame>) -> Result<(), Error> {
        admit()?;
        let (mut mounted, offset, mut buffer) =
            (store::lock()?, u64::from(page) * PAGE_SIZE, vec![0; PAGE_BYTES]);
        self.prepare(&mounted, [0..0, 0..0], None)?;
        mounted.store.stage_zeros(&mut self.0, offset, PAGE_SIZE)?;
        frame
            .inspect(|frame| frame.read(0, &mut buffer))
            .map_or(Ok(()), |_| mounted.store.stage(&mut self.0, offset, &buffer))
    }

    /// Stores an object that is loaded already.
    pub(super) fn create_for(&mut self, object: &Arc<Object>, record: Record) -> Result<(), Error> {
        let mut mounted = store::lock()?;
        mounted
            .store
            .create(object.id, record, None, core::mem::take(&mut self.0))
            .map(|()| mounted.adopt(object))
    }

    /// Brings in the draft's frames for both runs of pages, and those of `source` for the first.
    fn prepare(
        &self,
        mounted: &Mounted,
        [from, to]: [Range<u32>; 2],
        source: Option<ObjectId>,
    ) -> Result<(), Error> {
        if !pager::is_used() {
            return Ok(());
        }
        let stored =
            source.into_iter().flat_map(|id| mounted.store.pages(id, from.clone())).map(|(_, frame)| frame);
        let mut disk = pager::lock();
        disk.check_dirt()?;
        disk.need_all(stored.chain(self.0.frames(from.clone())).chain(self.0.frames(to))).map_err(error_for)
    }

    /// Must follow the last [`Self::add`]. A disk has room for only so many frames in one commit, so most go first.
    pub fn write_out(&self, thread: &Thread) -> Result<(), Error> {
        if !pager::is_used() {
            return Ok(());
        }
        self.0.frames(0..PAGES).try_for_each(|frame| {
            take_turns(thread)?;
            patiently(thread, || {
                let mut disk = pager::lock();
                Ok(disk.check_batch().map(|()| disk.cache.hurry(frame))?)
            })
        })
    }

    /// Gives the bytes to the object that the draft is over.
    pub fn commit(mut self, thread: &Thread, target: &Kept) -> Result<(), Error> {
        // The pages that are covered in part must all be in memory at once.
        let mut held = BTreeMap::new();
        patiently(thread, || {
            let mut memory = target.lock_memory()?;
            self.0.pages().for_each(|pages| target.forget_frames(&mut memory, pages));
            let mut mounted = store::lock()?;
            for page in self.0.seams().filter(|_| target.is_paged()) {
                let mut disk = pager::lock();
                for frame in
                    mounted.store.frame_of(target.id, page).into_iter().chain(self.0.frames(page..page + 1))
                {
                    disk.need_all([frame].into_iter()).map_err(error_for)?;
                    admit()?;
                    held.insert(frame, disk.cache.page(frame).cloned());
                }
            }
            mounted.store.commit(core::mem::take(&mut self.0))
        })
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
