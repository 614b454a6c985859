//! The one way in which metadata changes, and its recovery.
//!
//! 1. The frames that come or go are marked in their entries, and the slots' new images go into the journal.
//! 2. The commit word is set. From here on, a mount sees the new state.
//! 3. The entries become live or free, and the images are copied to their shelves.
//! 4. The commit word is cleared.
//!
//! Each step is durable before the next begins. So a change has any number of frames and needs no free space, and
//! recovery is steps 3 and 4 again: forwards if the word is set, and backwards if not.

use alloc::vec::Vec;
use core::ops::Range;

use licorice_abi::Error;
use zerocopy::IntoBytes;

use crate::Store;
use crate::catalog::{Shelf, page_keys};
use crate::device::{Device, put_word, whole_frame};
use crate::draft::Draft;
use crate::entry::{Content, Entry, Phase, SLOT_LIMIT, entry_address};
use crate::slot::{Image, SHELF_SLOTS, SLOT_BYTES, Slot, slot_address};
use crate::superblock::{COMMIT_ADDRESS, JOURNAL_ADDRESS, commit_word};

/// The slots that a change writes. The catalog's shelves already show it, so it must be committed.
#[derive(Default)]
#[must_use]
pub(crate) struct Change {
    journal: Vec<Image>,
    /// The shelf that comes or goes.
    shelf: Option<ShelfChange>,
}

#[derive(Clone, Copy)]
struct ShelfChange {
    index: u32,
    frame: u32,
    phase: Phase,
}

impl ShelfChange {
    fn entry(self) -> Entry {
        Entry::Used(Content::Shelf(self.index), self.phase)
    }
}

impl Change {
    pub fn write(&mut self, number: u32, slot: Slot) {
        self.journal.push(slot.encode(number));
    }
}

/// Fills a frame with the free slots of shelf `index`.
pub(crate) fn clear_shelf(device: &mut impl Device, frame: u32, index: u32) {
    for number in index * SHELF_SLOTS..(index + 1) * SHELF_SLOTS {
        device.write(slot_address(frame, number), Slot::Free.encode(number).as_bytes());
    }
}

impl<D: Device> Store<D> {
    pub(crate) fn admit(&self, bytes: usize) -> Result<(), Error> {
        if self.device.admits(bytes) { Ok(()) } else { Err(Error::OutOfMemory) }
    }

    #[track_caller]
    pub(crate) fn put_entry(&mut self, frame: u32, entry: Entry) {
        put_word(&mut self.device, entry_address(frame), entry.encode(frame));
    }

    #[track_caller]
    fn put_image(&mut self, address: u64, image: &Image) {
        self.device.write(address, image.as_bytes());
        self.device.flush(address..address + SLOT_BYTES);
    }

    /// Starts a change that takes `count` slots, a shelf's worth at most.
    pub(crate) fn change_with_room(&mut self, count: usize) -> Result<Change, Error> {
        self.admit(0)?;
        let shelves = &self.catalog.shelves;
        let room: u32 =
            self.catalog.roomy.iter().take(count).map(|index| shelves[index].used.count_zeros()).sum();
        if room as usize >= count {
            return Ok(Change::default());
        }
        let after_last = shelves.keys().next_back().map_or(0, |last| last + 1);
        let mut indices = (after_last..SLOT_LIMIT / SHELF_SLOTS).chain(0..after_last);
        let index = indices.find(|index| !shelves.contains_key(index)).ok_or(Error::NoSpace)?;
        let frame = self.take_frame(true)?;
        self.catalog.shelves.insert(index, Shelf { frame, used: 0 });
        self.catalog.roomy.insert(index);
        clear_shelf(&mut self.device, frame, index);
        self.device.flush(whole_frame(frame));
        Ok(Change { shelf: Some(ShelfChange { index, frame, phase: Phase::Coming }), ..Change::default() })
    }

    /// Writes one of the slots that `change` has room for, and returns its number.
    pub(crate) fn add_slot(&mut self, change: &mut Change, slot: Slot) -> u32 {
        // A new shelf must not stay empty, so it comes first.
        let index = change.shelf.map(|shelf| shelf.index).or(self.catalog.roomy.first().copied());
        let index = index.expect("the change has room");
        let shelf = self.catalog.shelves.get_mut(&index).expect("a roomy shelf exists");
        let number = index * SHELF_SLOTS + shelf.used.trailing_ones();
        shelf.used |= 1 << (number % SHELF_SLOTS);
        if shelf.used == u32::MAX {
            self.catalog.roomy.remove(&index);
        }
        change.write(number, slot);
        number
    }

    /// Starts a change that frees one slot, and its shelf if that was the last.
    pub(crate) fn change_without(&mut self, number: u32) -> Change {
        let (mut change, index) = (Change::default(), number / SHELF_SLOTS);
        let shelf = self.catalog.shelves.get_mut(&index).expect("a used slot has a shelf");
        shelf.used &= !(1 << (number % SHELF_SLOTS));
        let Shelf { frame, used } = *shelf;
        if used == 0 {
            self.catalog.shelves.remove(&index);
            self.catalog.roomy.remove(&index);
            self.give_frame(frame);
            change.shelf = Some(ShelfChange { index, frame, phase: Phase::Going });
        } else {
            self.catalog.roomy.insert(index);
            change.write(number, Slot::Free);
        }
        change
    }

    /// Commits a change of slots alone.
    pub(crate) fn commit_slots(&mut self, change: Change) {
        self.commit_with_pages(change, 0, Draft::default());
    }

    /// Commits a change in which the object in `slot` gets a draft's frames in place of every page that the draft
    /// touches. Returns how many frames it lost.
    pub(crate) fn commit_with_pages(&mut self, change: Change, slot: u32, draft: Draft) -> u32 {
        for (&page, &frame) in &draft.frames {
            self.device.flush(whole_frame(frame));
            self.put_entry(frame, Entry::Used(Content::Page { slot, page }, Phase::Coming));
        }
        for pages in draft.pages() {
            for (&(_, page), &frame) in self.catalog.pages.range(page_keys(slot, pages)) {
                let going = Entry::Used(Content::Page { slot, page }, Phase::Going);
                put_word(&mut self.device, entry_address(frame), going.encode(frame));
            }
        }
        if let Some(shelf) = change.shelf {
            self.put_entry(shelf.frame, shelf.entry());
        }
        for (index, image) in change.journal.iter().enumerate() {
            self.put_image(JOURNAL_ADDRESS + index as u64 * SLOT_BYTES, image);
        }
        self.device.fence();
        put_word(&mut self.device, COMMIT_ADDRESS, commit_word(Some(change.journal.len())));
        self.device.fence();

        let lost = draft.pages().map(|pages| self.free_pages(slot, pages)).sum();
        for (page, frame) in draft.frames {
            self.catalog.pages.insert((slot, page), frame);
            self.put_entry(frame, Entry::Used(Content::Page { slot, page }, Phase::Live));
        }
        if let Some(shelf) = change.shelf {
            self.put_entry(shelf.frame, shelf.entry().settled(true));
        }
        self.finish(&change.journal);
        lost
    }

    fn free_pages(&mut self, slot: u32, pages: Range<u32>) -> u32 {
        let mut count = 0;
        for (_, frame) in self.catalog.pages.extract_if(page_keys(slot, pages), |_, _| true) {
            self.catalog.free.give(frame);
            self.device.release(frame);
            put_word(&mut self.device, entry_address(frame), Entry::Free.encode(frame));
            count += 1;
        }
        count
    }

    /// The rest of step 3, and step 4.
    fn finish(&mut self, journal: &[Image]) {
        for image in journal {
            self.put_image(self.catalog.address_of_slot(image.number), image);
        }
        self.device.fence();
        put_word(&mut self.device, COMMIT_ADDRESS, commit_word(None));
        self.device.fence();
    }

    /// Makes the device what the catalog, just read from it, already shows.
    pub(crate) fn recover(&mut self, journal: Option<&[Image]>) {
        if core::mem::take(&mut self.catalog.was_cut) {
            for frame in 1..self.frames() {
                if let Some(entry @ Entry::Used(_, Phase::Coming | Phase::Going)) =
                    Entry::decode(self.device.load(entry_address(frame)), frame)
                {
                    self.put_entry(frame, entry.settled(journal.is_some()));
                }
            }
            self.finish(journal.unwrap_or_default());
        }
    }
}
