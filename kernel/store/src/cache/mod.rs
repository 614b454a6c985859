//! The frames of a disk's volume that are in memory, as a [`Device`]. It does no I/O, and says what is needed.
//!
//! The superblock, the tables and the shelves are *wired*: they stay in memory. Before the store touches any other
//! frame, the caller must see that it is [`Presence::Here`] or [`Presence::Blank`].
//!
//! Nothing reaches the disk but in a batch, which is all or nothing. Each batch ends with every *urgent* frame, and is
//! ended between two of the store's operations. A flush makes a frame urgent, so the store's fences have nothing to do,
//! and the disk always has the store as it was at one instant.

mod batch;
mod eviction;

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;

use licorice_abi::PAGE_SIZE;
use licorice_logic::frame_set::FrameSet;

pub use self::batch::Part;
pub use self::eviction::Eviction;
use crate::device::{Device, frame_address};

/// A counted reference to a page of memory.
pub trait Page: Sized {
    /// It must succeed soon after [`Self::admits`] has.
    fn zeroed() -> Self;
    fn admits(bytes: usize) -> bool;
    fn read(&self, offset: usize, buffer: &mut [u8]);
    fn write(&self, offset: usize, bytes: &[u8]);
    /// Whether there is another reference, through which the page may be in use.
    fn is_lent(&self) -> bool;
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct State: u8 {
        /// It has no page and is all zeros.
        const BLANK = 1;
        /// Its page may change unnoticed, so it stays dirty.
        const OPEN = 2;
        const WIRED = 4;
        /// It is in one of the lines for eviction.
        const IN_LINE = 8;
        /// The read with its tag will bring it.
        const COMING = 16;
        /// Its last read failed.
        const FAILED = 32;
    }
}

struct Slot<P> {
    page: Option<P>,
    state: State,
    tag: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Here,
    Blank,
    Coming,
    Absent,
    /// Absent, after a read that failed.
    Failed,
}

pub struct Cache<P> {
    slots: Vec<Slot<P>>,
    /// The frames whose pages may be newer than the disk, and those of them that the next batch must have.
    dirty: FrameSet,
    urgent: FrameSet,
    /// The frames that have changed hands, whose old bytes the next batch must wipe.
    stale: FrameSet,
    /// What the batch that is under way has written and wiped so far.
    sent: FrameSet,
    wiped: FrameSet,
    /// Whether that batch has more parts to come.
    is_partial: bool,
    /// The frames that are not wired, oldest first. Those that were in use are taken back between the two lines.
    active: VecDeque<u32>,
    inactive: VecDeque<u32>,
    /// How many pages there are that are not wired.
    resident: usize,
}

impl<P: Page> Cache<P> {
    /// A cache of a volume with so many frames, which will always have fewer than `most` pages.
    pub fn new(frames: u32, most: usize) -> Option<Self> {
        let (mut slots, mut active, mut inactive) = (Vec::new(), VecDeque::new(), VecDeque::new());
        slots.try_reserve_exact(frames as usize).ok()?;
        active.try_reserve_exact(most).and(inactive.try_reserve_exact(most)).ok()?;
        slots.resize_with(frames as usize, || Slot { page: None, state: State::empty(), tag: 0 });
        let (dirty, urgent, stale, sent, wiped) = Default::default();
        Some(Self {
            slots,
            dirty,
            urgent,
            stale,
            sent,
            wiped,
            is_partial: false,
            active,
            inactive,
            resident: 0,
        })
    }

    pub fn resident(&self) -> usize {
        self.resident
    }

    pub fn dirty(&self) -> &FrameSet {
        &self.dirty
    }

    #[inline]
    pub fn page(&self, frame: u32) -> Option<&P> {
        self.slots[frame as usize].page.as_ref()
    }

    /// For one who gives the frame other memory with the same bytes.
    pub fn page_mut(&mut self, frame: u32) -> Option<&mut P> {
        self.slots[frame as usize].page.as_mut()
    }

    #[inline]
    pub fn presence(&self, frame: u32) -> Presence {
        match &self.slots[frame as usize] {
            Slot { page: Some(_), .. } => Presence::Here,
            slot if slot.state.contains(State::BLANK) => Presence::Blank,
            slot if slot.state.contains(State::COMING) => Presence::Coming,
            slot if slot.state.contains(State::FAILED) => Presence::Failed,
            _ => Presence::Absent,
        }
    }

    /// Notes that a read has been started for a frame that is absent.
    pub fn expect(&mut self, frame: u32, tag: u8) {
        let slot = &mut self.slots[frame as usize];
        (slot.state, slot.tag) = ((slot.state - State::FAILED) | State::COMING, tag);
    }

    /// Takes what a read has brought, unless the frame has changed hands since. Says whether it did.
    pub fn arrive(&mut self, frame: u32, tag: u8, page: Option<P>) -> bool {
        let slot = &mut self.slots[frame as usize];
        let is_expected = slot.state.contains(State::COMING) && slot.tag == tag;
        if is_expected {
            slot.state -= State::COMING;
            match page {
                Some(page) => self.install(frame, page),
                None => slot.state |= State::FAILED,
            }
        }
        is_expected
    }

    fn install(&mut self, frame: u32, page: P) {
        let slot = &mut self.slots[frame as usize];
        (slot.page, slot.state) = (Some(page), slot.state - State::BLANK);
        if !slot.state.contains(State::WIRED) {
            self.resident += 1;
            self.enter_line(frame);
        }
    }

    /// Keeps a frame that has no page yet in memory, from its arrival on.
    pub fn wire(&mut self, frame: u32) {
        let slot = &mut self.slots[frame as usize];
        if slot.page.is_none() {
            slot.state |= State::WIRED;
        }
    }

    /// The page of a frame that is here or blank, which the caller is about to change.
    fn page_to_change(&mut self, frame: u32) -> &P {
        if self.presence(frame) == Presence::Blank {
            self.install(frame, P::zeroed());
        }
        self.dirty.insert(frame);
        self.page(frame).expect("the caller has brought the frame in")
    }

    /// Lets the page of a frame that is here or blank be written, until [`Self::close`] or until it is no longer lent.
    pub fn open(&mut self, frame: u32) -> &P {
        self.slots[frame as usize].state |= State::OPEN;
        self.page_to_change(frame)
    }

    pub fn close(&mut self, frame: u32) {
        self.slots[frame as usize].state -= State::OPEN;
    }

    pub fn is_open(&self, frame: u32) -> bool {
        let slot = &self.slots[frame as usize];
        slot.state.contains(State::OPEN) && slot.page.as_ref().is_some_and(P::is_lent)
    }

    /// Makes a frame urgent if it is dirty.
    pub fn hurry(&mut self, frame: u32) {
        if self.dirty.contains(frame) {
            self.urgent.insert(frame);
        }
    }

    fn drop_page(&mut self, frame: u32) {
        let slot = &mut self.slots[frame as usize];
        self.resident -= usize::from(slot.page.take().is_some() && !slot.state.contains(State::WIRED));
        slot.state &= State::IN_LINE;
    }
}

fn locate(address: u64) -> (u32, usize) {
    ((address / PAGE_SIZE) as u32, (address % PAGE_SIZE) as usize)
}

impl<P: Page> Device for Cache<P> {
    fn size(&self) -> u64 {
        frame_address(self.slots.len() as u32)
    }

    fn read(&self, address: u64, buffer: &mut [u8]) {
        let (frame, offset) = locate(address);
        match self.presence(frame) {
            Presence::Blank => buffer.fill(0),
            _ => self.page(frame).expect("the caller has brought the frame in").read(offset, buffer),
        }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        let (frame, offset) = locate(address);
        self.page_to_change(frame).write(offset, bytes);
    }

    fn store(&mut self, address: u64, word: u64) {
        self.write(address, &word.to_le_bytes());
    }

    fn zero(&mut self, addresses: Range<u64>) {
        if self.presence(locate(addresses.start).0) != Presence::Blank {
            static ZEROS: [u8; crate::PAGE_BYTES] = [0; _];
            self.write(addresses.start, &ZEROS[..(addresses.end - addresses.start) as usize]);
        }
    }

    fn flush(&mut self, addresses: Range<u64>) {
        self.hurry(locate(addresses.start).0);
    }

    fn fence(&mut self) {}

    /// It is asked only if frame zero starts with zeros, which that of no volume with a store does.
    fn is_blank(&self) -> bool {
        true
    }

    /// A draft that a power cut ended may have left bytes in a free frame, so this wipes it too.
    fn claim(&mut self, frame: u32, is_shelf: bool) {
        self.release(frame);
        if is_shelf {
            self.wire(frame);
        }
    }

    fn release(&mut self, frame: u32) {
        self.drop_page(frame);
        self.slots[frame as usize].state |= State::BLANK;
        self.dirty.remove(frame);
        self.urgent.remove(frame);
        self.stale.insert(frame);
    }

    fn copies_on_write(&self) -> bool {
        true
    }

    fn admits(&self, bytes: usize) -> bool {
        P::admits(bytes)
    }
}
