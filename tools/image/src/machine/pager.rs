//! Which object each slot shows, and mapping its pages when they fault.
//!
//! The mappings are only a cache of the store's catalog. Whatever changes a page's frame first makes the pager forget
//! the page. While stores are traced, a page is writable for one instruction at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::{fmt, io};

use libtwz::sys::Result;
use licorice_abi::{Error, OBJECT_SIZE, ObjectFlags, ObjectId, PAGE_SIZE, Protection, slot_address};
use licorice_store::frame_address;

use super::Machine;
use crate::medium::Page;
use crate::slots::{self, Shown};
use crate::trace::Agent;

pub const ALL_PAGES: Range<u32> = 0..(OBJECT_SIZE / PAGE_SIZE) as u32;
/// The most frames that one fault maps.
const AHEAD: u32 = 256;
/// After so many mappings all are forgotten. Linux allows 65,530 by default, and each may split another in two.
const MAX_MAPPINGS: usize = 16_000;

/// Why an access to a slot cannot go on.
#[derive(Debug)]
pub enum Fault {
    EmptySlot,
    NotRequested,
    NullPage,
    Damaged,
    Refused(Error),
    Host(io::Error),
}

#[derive(Default)]
pub struct Pager {
    entries: BTreeMap<u32, (ObjectId, Protection)>,
    /// The slots that have a page mapped, by their objects.
    touched: BTreeSet<(ObjectId, u32)>,
    mappings: usize,
    /// The pages that the instruction being traced may write: each one's address, frame and former bytes.
    open: Vec<(u64, u32, Page)>,
}

fn addresses(slot: u32, pages: &Range<u32>) -> Range<u64> {
    let address = |page: u32| slot_address(slot) + u64::from(page) * PAGE_SIZE;
    address(pages.start)..address(pages.end)
}

fn hide(slot: u32, pages: &Range<u32>) -> Result<()> {
    slots::show(addresses(slot, pages), Shown::Nothing).map_err(|_| Error::OutOfMemory)
}

impl Pager {
    pub fn entry(&self, address: u64) -> Option<(ObjectId, Protection)> {
        self.entries.get(&u32::try_from(address / OBJECT_SIZE).ok()?).copied()
    }

    /// Makes some pages of an object fault again, in every slot.
    pub fn forget(&mut self, id: ObjectId, pages: Range<u32>) -> Result<()> {
        let mut slots = self.touched.range((id, 0)..=(id, u32::MAX)).filter(|_| !pages.is_empty());
        slots.try_for_each(|&(_, slot)| {
            self.mappings += 1;
            hide(slot, &pages)
        })
    }

    fn forget_all(&mut self) -> Result<()> {
        self.mappings = 0;
        std::mem::take(&mut self.touched).into_iter().try_for_each(|(_, slot)| hide(slot, &ALL_PAGES))
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        self.forget_all().expect("no slot may outlast its image");
    }
}

impl Machine {
    pub fn map(&mut self, slot: u32, id: ObjectId, protection: Protection) -> Result<()> {
        if !slots::contain(slot_address(slot)) {
            return Err(Error::InvalidArgument);
        }
        self.pager.entries.insert(slot, (id, protection));
        Ok(())
    }

    pub fn unmap(&mut self, slot: u32) {
        if self.pager.entries.remove(&slot).is_some_and(|(id, _)| self.pager.touched.remove(&(id, slot))) {
            hide(slot, &ALL_PAGES).expect("a free slot may not show an object");
        }
    }

    /// Makes every page fault again.
    pub fn forget_all(&mut self) -> Result<()> {
        self.pager.forget_all()
    }

    /// Maps the page of `address`. If it says so, [`Self::end_step`] must follow the instruction.
    pub fn resolve(&mut self, address: u64, is_write: bool) -> std::result::Result<bool, Fault> {
        let (id, protection) = self.pager.entry(address).ok_or(Fault::EmptySlot)?;
        let (slot, page) = ((address / OBJECT_SIZE) as u32, (address % OBJECT_SIZE / PAGE_SIZE) as u32);
        if !protection.contains(if is_write { Protection::READ_WRITE } else { Protection::READ }) {
            return Err(Fault::NotRequested);
        }
        if page == 0 && self.find(id)?.object(id)?.record.flags.contains(ObjectFlags::NULL_PAGE) {
            return Err(Fault::NullPage);
        }
        if self.pager.mappings >= MAX_MAPPINGS && self.pager.open.is_empty() {
            self.pager.forget_all()?;
        }
        if is_write {
            self.make_writable(id, page)?;
        }
        self.pager.touched.insert((id, slot));
        self.pager.mappings += 1;

        let store = self.find(id)?;
        let (medium, mut frames) = (store.device(), store.pages(id, page..ALL_PAGES.end).peekable());
        let Some((_, frame)) = frames.next_if(|&(first, _)| first == page) else {
            let end = frames.next().map_or(ALL_PAGES.end, |(page, _)| page);
            return Ok(slots::show(addresses(slot, &(page..end)), Shown::Zeros).map(|()| false)?);
        };
        if medium.damaged.contains(&frame) {
            return Err(Fault::Damaged);
        }
        let (is_traced, is_borrowed) = (medium.trace.has_stores(), medium.is_borrowed(frame));
        let follows = |&(step, next): &(u32, (u32, u32))| {
            next == (page + step, frame + step)
                && medium.is_borrowed(next.1) == is_borrowed
                && !medium.damaged.contains(&next.1)
        };
        let ahead = (1..if is_traced { 1 } else { AHEAD }).zip(frames).take_while(follows).count() as u32;
        let is_writable = protection.contains(Protection::WRITE) && !is_borrowed && (is_write || !is_traced);
        let shown = Shown::File { file: medium.file_of(frame), offset: frame_address(frame), is_writable };
        slots::show(addresses(slot, &(page..page + 1 + ahead)), shown)?;
        if is_traced && is_write {
            self.pager.open.push((address - address % PAGE_SIZE, frame, self.store.device().page(frame)));
        }
        Ok(is_traced && is_write)
    }

    /// Gives a page a frame that may be written.
    fn make_writable(&mut self, id: ObjectId, page: u32) -> Result<()> {
        let store = self.find_mut(id)?;
        if store.frame_of(id, page).is_some_and(|frame| !store.device().is_borrowed(frame)) {
            return Ok(());
        }
        store.allocate(id, page..page + 1)?;
        let frame = store.frame_of(id, page).ok_or(Error::NoSpace)?;
        store.device_mut().own(frame);
        self.pager.forget(id, page..page + 1)
    }

    /// Traces what the last instruction stored.
    pub fn end_step(&mut self) -> io::Result<()> {
        while let Some((address, frame, before)) = self.pager.open.pop() {
            self.store.device_mut().note_changes(Agent::Program, frame_address(frame), &before);
            slots::write_protect(address)?;
        }
        Ok(())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Host(error)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EmptySlot => formatter.write_str("the slot maps no object of an open image"),
            Self::NotRequested => formatter.write_str("the object is not mapped for that"),
            Self::NullPage => formatter.write_str("it is the object's null page"),
            Self::Damaged => formatter.write_str("the page is damaged on the disk"),
            Self::Refused(error) => error.fmt(formatter),
            Self::Host(error) => error.fmt(formatter),
        }
    }
}
