//! Giving pages frames, taking them away, and making their bytes durable.

use core::ops::Range;

use licorice_abi::{CopyRange, Error, OBJECT_SIZE, ObjectId, PAGE_SIZE};

use crate::device::{Device, frame_address, whole_frame};
use crate::draft::{Draft, pages_under, within};
use crate::entry::{Content, Entry, Phase, entry_address};
use crate::slot::{Image, Slot};
use crate::{PAGES, Store};

/// An upper bound on the catalog's memory for one frame.
const CATALOG_BYTES_PER_FRAME: usize = 40;

impl<D: Device> Store<D> {
    /// How many frames can still be taken.
    pub fn free_frames(&self) -> u32 {
        let spares = if self.device.copies_on_write() { self.catalog.shelves.len() as u32 } else { 0 };
        self.catalog.free_frames().saturating_sub(spares)
    }

    pub(crate) fn take_frame(&mut self, is_shelf: bool) -> Result<u32, Error> {
        // A shelf must leave room for its own spare.
        if self.free_frames() <= u32::from(is_shelf && self.device.copies_on_write()) {
            return Err(Error::NoSpace);
        }
        self.catalog.free.take().inspect(|&frame| self.device.claim(frame, is_shelf))
    }

    pub(crate) fn give_frame(&mut self, frame: u32) {
        self.catalog.free.give(frame);
        self.device.release(frame);
    }

    /// The object and the page that have `frame`.
    pub fn owner_of(&self, frame: u32) -> Option<(ObjectId, u32)> {
        let entry = Entry::decode(self.device.load(entry_address(frame)), frame)?;
        let Entry::Used(Content::Page { slot, page }, _) = entry else { return None };
        match Image::read(&self.device, self.address_of_slot(slot)).decode()? {
            Slot::Object { id, .. } => Some((id, page)),
            _ => None,
        }
    }

    /// Whether its table lists `frame` as free, so that its bytes mean nothing.
    pub fn is_free(&self, frame: u32) -> bool {
        (1..self.frames()).contains(&frame)
            && self.device.load(entry_address(frame)) == Entry::Free.encode(frame)
    }

    pub(crate) fn admit_frames(&self, count: usize) -> Result<(), Error> {
        if count == 0 { Ok(()) } else { self.admit(count * CATALOG_BYTES_PER_FRAME) }
    }

    /// Gives a frame of zeros to each of `pages` that has none, or fails and gives none. A power cut may leave some
    /// without, which reads the same.
    pub fn allocate(&mut self, id: ObjectId, pages: Range<u32>) -> Result<(), Error> {
        let slot = self.object(id)?.slot;
        if pages.end > PAGES {
            return Err(Error::InvalidArgument);
        }
        let holes = pages.len() - self.pages(id, pages.clone()).count();
        if holes > self.free_frames() as usize {
            return Err(Error::NoSpace);
        }
        self.admit_frames(holes)?;
        for page in pages {
            if !self.catalog.pages.contains_key(&(slot, page)) {
                let frame = self.take_frame(false)?;
                self.device.zero(whole_frame(frame));
                self.device.flush(whole_frame(frame));
                self.device.fence();
                self.put_entry(frame, Entry::Used(Content::Page { slot, page }, Phase::Live));
                self.catalog.pages.insert((slot, page), frame);
            }
        }
        if holes > 0 {
            self.object_mut(id).pages += holes as u32;
            self.device.fence();
        }
        Ok(())
    }

    /// Frees the frames of `pages`, which read as zeros again. It works in a full store.
    pub fn discard(&mut self, id: ObjectId, pages: Range<u32>) -> Result<(), Error> {
        if pages.end > PAGES {
            return Err(Error::InvalidArgument);
        }
        let mut draft = Draft::over(id);
        draft.cover(u64::from(pages.start) * PAGE_SIZE..u64::from(pages.end) * PAGE_SIZE);
        self.commit(draft)
    }

    /// Copies ranges of this store's objects into `id`, in order, all or nothing.
    pub fn copy(&mut self, id: ObjectId, sources: &[CopyRange]) -> Result<(), Error> {
        let mut draft = Draft::over(id);
        match sources.iter().try_for_each(|range| self.stage_copy(&mut draft, range)) {
            Ok(()) => self.commit(draft),
            Err(error) => Err(self.fail(draft, error)),
        }
    }

    /// Makes what has been written to some bytes of an object durable.
    pub fn sync(&mut self, id: ObjectId, bytes: Range<u64>) -> Result<(), Error> {
        self.object(id)?;
        if bytes.start > bytes.end || bytes.end > OBJECT_SIZE {
            return Err(Error::InvalidArgument);
        }
        for (page, frame) in self.catalog.pages(id, pages_under(&bytes)) {
            let part = within(page, &bytes);
            self.device.flush(frame_address(frame) + part.start..frame_address(frame) + part.end);
        }
        self.device.fence();
        Ok(())
    }
}
