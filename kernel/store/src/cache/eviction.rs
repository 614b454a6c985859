//! Which page leaves memory next.
//!
//! A page waits in two lines, and is taken back from its users on the way from the first to the second. One that is in
//! use again when it reaches the end of that goes round once more.

use alloc::collections::VecDeque;

use super::{Cache, Page, Slot, State};

/// One step towards freeing a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    Freed,
    /// The caller should take this frame's page back from its users.
    TakeBack(u32),
    /// The caller should have this frame written.
    Write(u32),
    Passed,
}

/// Adds to a line without allocating. Frames that have lost their pages make room.
fn join<P>(line: &mut VecDeque<u32>, slots: &mut [Slot<P>], frame: u32) {
    if line.len() == line.capacity() {
        line.retain(|&frame| stays(&mut slots[frame as usize]));
    }
    line.push_back(frame);
}

/// Whether a frame that is in line belongs there still. If not, it counts as out.
fn stays<P>(slot: &mut Slot<P>) -> bool {
    let stays = slot.page.is_some() && !slot.state.contains(State::WIRED);
    slot.state.set(State::IN_LINE, stays);
    stays
}

impl<P: Page> Cache<P> {
    pub(super) fn enter_line(&mut self, frame: u32) {
        let slot = &mut self.slots[frame as usize];
        if !slot.state.contains(State::IN_LINE) {
            slot.state |= State::IN_LINE;
            join(&mut self.active, &mut self.slots, frame);
        }
    }

    fn is_lent(&self, frame: u32) -> bool {
        self.page(frame).is_some_and(P::is_lent)
    }

    /// Frees the page of a frame that is not wired, if the disk has the same and nothing uses it. Says whether it did.
    pub fn evict(&mut self, frame: u32) -> bool {
        let is_spare = self.page(frame).is_some_and(|page| !page.is_lent())
            && !self.dirty.contains(frame)
            && !self.sent.contains(frame);
        if is_spare {
            self.drop_page(frame);
        }
        is_spare
    }

    /// Gives nothing if no page is in line.
    pub fn step_eviction(&mut self) -> Option<Eviction> {
        let is_ageing = self.inactive.len() * 2 < self.active.len();
        let frame = if is_ageing { self.active.pop_front() } else { self.inactive.pop_front() }?;
        if !stays(&mut self.slots[frame as usize]) {
            return Some(Eviction::Passed);
        }
        let (goes_round, step) = match (is_ageing, self.is_lent(frame)) {
            (true, true) => (false, Eviction::TakeBack(frame)),
            (true, false) => (false, Eviction::Passed),
            (false, true) => (true, Eviction::Passed),
            (false, false) if self.evict(frame) => {
                self.slots[frame as usize].state -= State::IN_LINE;
                return Some(Eviction::Freed);
            }
            (false, false) => (false, Eviction::Write(frame)),
        };
        join(if goes_round { &mut self.active } else { &mut self.inactive }, &mut self.slots, frame);
        Some(step)
    }
}
