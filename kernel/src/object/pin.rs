//! Pins: ranges of a volatile object that keep their frames, so that a device or the kernel can use those.
//!
//! A pinned page is never shared: a copy of it is made at once. Whatever would replace its frame is refused.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use licorice_abi::{Error, MAX_PIN_PAGES, MAX_PINS, PAGE_SIZE};

use super::memory::{Access, error_for};
use super::{Kept, Key, Object, Role};
use crate::memory::{Frame, admit};
use crate::thread::Thread;
use crate::thread::scheduler::take_turns;

/// It keeps the object too. Dropping it takes the object's memory lock.
pub struct Pin {
    pub object: Kept,
    pub pages: Range<u32>,
    pub frames: Vec<Frame>,
    key: Key,
}

impl Pin {
    /// `thread` is the caller, which lets others run meanwhile.
    pub fn new(thread: &Thread, object: &Arc<Object>, pages: Range<u32>) -> Result<Self, Error> {
        if object.is_persistent() || !matches!(object.role, Role::Data) {
            return Err(Error::WrongKind);
        } else if pages.len() > MAX_PIN_PAGES as usize {
            return Err(Error::LimitReached);
        }
        admit()?;
        let mut pin =
            Self { object: object.keep()?, pages: pages.clone(), frames: Vec::new(), key: Key::new() };
        pin.frames.try_reserve_exact(pages.len()).map_err(|_| Error::OutOfMemory)?;
        match &mut *object.lock_memory()? {
            memory if memory.pins.len() == MAX_PINS => Err(Error::LimitReached),
            memory if memory.spans.runs(pages.clone()).any(|(_, span)| span.alias.is_some()) => {
                Err(Error::WrongKind)
            }
            memory => Ok(memory.pins.insert(pin.key, pages.clone())),
        }?;
        for page in pages {
            take_turns(thread)?;
            let frame = object.with_run(page, Access::KERNEL_WRITE, |mut locked, _, _| {
                locked.make_writable(page)?;
                let place = locked.written(page).1.pages.place(page);
                *place = place.as_ref().map(Frame::opened);
                Ok(place.clone())
            });
            pin.frames.extend(frame.map_err(error_for)?);
        }
        Ok(pin)
    }

    /// The offset in the object of each page, with its frame.
    pub fn offsets(&self) -> impl Iterator<Item = (u64, &Frame)> {
        self.pages.clone().map(|page| u64::from(page) * PAGE_SIZE).zip(&self.frames)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut memory = self.object.memory.lock();
        memory.pins.remove(&self.key);
        self.frames.clear();
        for page in self.pages.clone() {
            if !memory.is_pinned(&(page..page + 1)) {
                memory.close(page);
            }
        }
    }
}
