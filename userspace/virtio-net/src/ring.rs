//! A split virtqueue whose descriptor N always stands for buffer N. Nothing that the card writes is believed.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use libtwz::device::Device;
use libtwz::mapping::Mapping;
use libtwz::sys::Result;
use licorice_abi::{PAGE_SIZE, Protection};

pub const LENGTH: u16 = 256;
pub const BUFFER: usize = 2048;
/// The descriptors, the available ring and the used ring have a page each, and the buffers follow.
const TABLES: u32 = 3;
pub const PAGES: u32 = TABLES + LENGTH as u32 * BUFFER as u32 / PAGE_SIZE as u32;
const CARD_WRITES: u64 = 2;
/// In the flags of either ring: its writer needs no word of what the other side does.
const QUIET: u32 = 1;

pub struct Ring {
    start: u64,
    /// Where the card finds each page.
    pub addresses: [u64; PAGES as usize],
    card_writes: bool,
    offered: u16,
    announced: u16,
    taken: u16,
    /// The buffers that the card has.
    is_lent: [bool; LENGTH as usize],
}

impl Ring {
    /// Uses [`PAGES`] zeroed pages of `memory` from page `first` on. Only a ring that the card writes interrupts.
    pub fn new(device: &Device, memory: &Mapping, first: u32, card_writes: bool) -> Result<Self> {
        let mut addresses = [0; PAGES as usize];
        let (tables, buffers) = addresses.split_at_mut(TABLES as usize);
        device.pin(memory.id(), first, Protection::READ_WRITE, tables)?;
        device.pin(
            memory.id(),
            first + TABLES,
            if card_writes { Protection::READ_WRITE } else { Protection::READ },
            buffers,
        )?;
        let start = u64::from(first) * PAGE_SIZE;
        let ring =
            Self { start, addresses, card_writes, offered: 0, announced: 0, taken: 0, is_lent: [false; _] };
        ring.set_quiet(memory, !card_writes);
        Ok(ring)
    }

    /// The flags of the available ring are below its index, and so are those of the used ring.
    fn head<'a>(&self, memory: &'a Mapping, page: u64) -> &'a AtomicU32 {
        memory.at(self.start + page * PAGE_SIZE)
    }

    pub fn set_quiet(&self, memory: &Mapping, is_quiet: bool) {
        let head = self.head(memory, 1);
        head.store(head.load(Relaxed) & !QUIET | u32::from(is_quiet), SeqCst);
    }

    fn place(index: u16) -> u64 {
        u64::from(TABLES) * PAGE_SIZE + u64::from(index) * BUFFER as u64
    }

    pub fn buffer(&self, memory: &Mapping, index: u16) -> *mut u8 {
        memory.pointer(self.start + Self::place(index))
    }

    /// Lends the first `length` bytes of a buffer. The card sees that after [`Self::announce`].
    pub fn offer(&mut self, memory: &Mapping, index: u16, length: usize) {
        let (place, descriptor) = (Self::place(index), self.start + 16 * u64::from(index));
        let flags = if self.card_writes { CARD_WRITES } else { 0 };
        memory
            .at::<AtomicU64>(descriptor)
            .store(self.addresses[(place / PAGE_SIZE) as usize] + place % PAGE_SIZE, Relaxed);
        memory.at::<AtomicU64>(descriptor + 8).store(flags << 32 | length as u64, Relaxed);
        // Two entries share a word.
        let entry = u64::from(self.offered % LENGTH);
        let (word, shift) =
            (memory.at::<AtomicU32>(self.start + PAGE_SIZE + 4 + entry / 2 * 4), entry % 2 * 16);
        word.store(word.load(Relaxed) & !(0xffff << shift) | u32::from(index) << shift, Relaxed);
        (self.offered, self.is_lent[usize::from(index)]) = (self.offered.wrapping_add(1), true);
    }

    /// Returns whether the card must be notified.
    pub fn announce(&mut self, memory: &Mapping) -> bool {
        if core::mem::replace(&mut self.announced, self.offered) == self.offered {
            return false;
        }
        let head = self.head(memory, 1);
        head.store(head.load(Relaxed) & QUIET | u32::from(self.offered) << 16, Release);
        fence(SeqCst);
        self.head(memory, 2).load(Relaxed) & QUIET == 0
    }

    pub fn has_returns(&self, memory: &Mapping) -> bool {
        (self.head(memory, 2).load(Acquire) >> 16) as u16 != self.taken
    }

    /// The next buffer that the card has given back, and how much of it the card has written.
    pub fn take(&mut self, memory: &Mapping) -> Option<(u16, usize)> {
        while self.has_returns(memory) {
            let entry = self.start + 2 * PAGE_SIZE + 4 + 8 * u64::from(self.taken % LENGTH);
            let [index, length] =
                [0, 4].map(|field| memory.at::<AtomicU32>(entry + field).load(Relaxed) as usize);
            self.taken = self.taken.wrapping_add(1);
            if self.is_lent.get_mut(index).is_some_and(core::mem::take) {
                return Some((index as u16, length.min(BUFFER)));
            }
        }
        None
    }
}
