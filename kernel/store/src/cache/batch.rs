//! Batches: what goes to the disk, and when it counts as being there.
//!
//! A batch that does not fit one request goes in parts. A frame that changes between them is simply sent again, and the
//! last part is the one after which nothing is urgent.

use core::ops::Range;

use super::{Cache, Page};

/// Where one part of a batch is put together.
pub trait Part<P> {
    /// The most runs, and the most pages, that it takes.
    const ROOM: usize;
    fn wipe(&mut self, frames: Range<u32>);
    fn write(&mut self, frame: u32, page: &P);
}

impl<P: Page> Cache<P> {
    /// Whether the next batch would have anything in it.
    pub fn has_urgent(&self) -> bool {
        !self.urgent.is_empty() || !self.stale.is_empty()
    }

    /// Whether callers should wait for a commit before they make more frames urgent than `most` are. The disk has room
    /// for only so many new versions beside the old.
    pub fn is_crowded(&self, most: usize) -> bool {
        self.is_partial || self.urgent.len() >= most
    }

    /// Fills the next part, and says whether it ends the batch. The store must be between two operations.
    pub fn send<T: Part<P>>(&mut self, part: &mut T) -> bool {
        for _ in 0..T::ROOM {
            let Some(first) = self.stale.pop_first() else { break };
            let end = first
                + 1
                + (first + 1..).zip(self.stale.iter_from(first)).take_while(|(a, b)| a == b).count() as u32;
            for frame in first..end {
                self.stale.remove(frame);
                self.wiped.insert(frame);
            }
            part.wipe(first..end);
        }
        // A frame's new bytes must not come before the wiping of its old ones.
        for _ in 0..if self.stale.is_empty() { T::ROOM } else { 0 } {
            let Some(frame) = self.urgent.pop_first() else { break };
            // This comes before the copy: once the page is no longer lent, nothing writes it.
            if !self.is_open(frame) {
                self.close(frame);
                self.dirty.remove(frame);
            }
            part.write(frame, self.page(frame).expect("a dirty frame has a page"));
            self.sent.insert(frame);
        }
        self.is_partial = self.has_urgent();
        !self.is_partial
    }

    /// Hears that the batch is on the disk.
    pub fn committed(&mut self) {
        (self.sent, self.wiped) = Default::default();
    }

    /// Hears that the batch may not be on the disk, and never will be otherwise. The next has all that it had.
    pub fn lost(&mut self) {
        self.is_partial = false;
        while let Some(frame) = self.wiped.pop_first() {
            self.stale.insert(frame);
        }
        while let Some(frame) = self.sent.pop_first() {
            if self.page(frame).is_some() {
                self.dirty.insert(frame);
                self.urgent.insert(frame);
            }
        }
    }
}
