//! Faults on an object's pages: mapping the page, and guessing which others will be wanted.

use core::ops::Range;

use licorice_abi::{Cause, PAGE_SIZE, Protection};
use licorice_logic::page_map::{LEAF_PAGES, leaf_around, overlap};

use super::memory::{Access, Cursor, Locked};
use super::{Object, Role};
use crate::memory::Frame;

/// How many pages a fault maps, if they have frames, in a range that cannot be written. Others get one leaf.
const READ_ONLY_WINDOW: u32 = 4 * LEAF_PAGES;
/// A write that follows this many pages with frames gives some of the next ones frames too.
const SEQUENTIAL: Range<u32> = 4..32;

impl Locked<'_> {
    /// If the pages before `page` have frames, guesses that those after it, up to `end`, will need theirs.
    fn allocate_ahead(&mut self, page: u32, end: u32) {
        let (_, memory, own_page, _) = self.written(page);
        let behind = memory.run_before(own_page, SEQUENTIAL.end, |_| true);
        let mut cursor = Cursor::new(&memory.pages, own_page);
        let wanted = if behind < SEQUENTIAL.start { 0 } else { (behind / 2).min(end - page - 1) };
        let absent = (1..=wanted).take_while(|step| cursor.frame(own_page + step).is_none()).count() as u32;
        // The guess is worth nothing when memory is short.
        let _ = (page + 1..=page + absent).try_for_each(|page| self.make_writable(page));
    }
}

impl Object {
    /// Maps the page at `offset` for `access`, and its neighbours that have frames. `may_write` says whether the
    /// faulting mapping can write: then even a read gives a new volatile page its frame, since a write tends to
    /// follow. A persistent page gets one only when it is written.
    pub fn fault(&self, offset: u64, access: Protection, may_write: bool) -> Result<(), Cause> {
        let page = (offset / PAGE_SIZE) as u32;
        if let Role::Device(device) = &self.role
            && let Some((registers, protection)) = device.registers(page)
        {
            if !protection.contains(access) {
                return Err(Cause::RangeProtected);
            }
            return Ok(self
                .cache
                .fill(page, protection, false, |table| table.map_registers(page, registers, protection))?);
        }
        self.with_run(page, Access::like(access), |mut locked, run, protection| {
            let is_writable = protection.contains(Protection::WRITE);
            let start = page - page % READ_ONLY_WINDOW;
            let window =
                overlap(&run, &if is_writable { leaf_around(page) } else { start..start + READ_ONLY_WINDOW });
            locked.load_around(page, window.clone())?;
            let is_private = locked.alias.as_ref().is_some_and(|(alias, _)| !alias.link.shared);
            let may_guess =
                locked.frame(page).is_none() && !is_private && !locked.written(page).0.is_persistent();
            if access == Protection::WRITE || may_guess && is_writable && may_write {
                locked.make_writable(page)?;
                if may_guess {
                    locked.allocate_ahead(page, window.end);
                } else if let (object, memory, own_page, _) = locked.written(page)
                    && object.is_paged()
                {
                    object.open_ahead(memory, own_page, window.end - page - 1);
                }
            }
            let are_borrowed = locked.alias.is_some() && !is_private;
            Ok(self.cache.fill(page, protection, are_borrowed, |table| {
                if locked.frame(page).is_none() {
                    table.map(page, Frame::zeros().address(), false);
                }
                locked.each_shown(window, is_writable, |page, frame, is_sole| {
                    table.map(page, frame.address(), is_sole)
                });
            })?)
        })
    }
}
