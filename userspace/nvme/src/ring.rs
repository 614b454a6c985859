//! A submission queue and its completion queue.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use libtwz::abi::PAGE_SIZE;
use libtwz::device::Device;
use libtwz::mapping::Mapping;

/// So many commands fill a page.
pub const ENTRIES: u32 = 64;
const DOORBELLS: u64 = 0x1000;

/// What differs between commands.
#[derive(Clone, Copy, Default)]
pub struct Command {
    pub opcode: u8,
    pub namespace: u32,
    /// The first page of its data, and the second or a list of the others.
    pub data: [u64; 2],
    /// Its words 10 to 12.
    pub words: [u32; 3],
}

pub struct Ring {
    /// The page of the submissions. The completions have the next.
    page: u64,
    /// Where its two doorbells are.
    doorbells: [u64; 2],
    /// How many commands have been added, announced, and completed, and how many of those the drive has heard of.
    added: u32,
    announced: u32,
    completed: u32,
    acknowledged: u32,
}

impl Ring {
    /// The queue with this `number`, whose doorbells are `stride` bytes apart.
    pub fn new(memory: &Mapping, number: u64, stride: u64) -> Self {
        let (page, doorbells) = (2 * number, [0, 1].map(|which| DOORBELLS + (2 * number + which) * stride));
        memory.at::<[AtomicU32; 1024]>((page + 1) * PAGE_SIZE).iter().for_each(|word| word.store(0, Relaxed));
        Self { page, doorbells, added: 0, announced: 0, completed: 0, acknowledged: 0 }
    }

    /// Fewer than [`ENTRIES`] commands may be under way.
    pub fn add(&mut self, memory: &Mapping, id: u16, Command { opcode, namespace, data, words }: Command) {
        let mut entry = [0; 16];
        (entry[0], entry[1]) = (u32::from(id) << 16 | u32::from(opcode), namespace);
        entry[6..10]
            .copy_from_slice(data.map(|address| [address as u32, (address >> 32) as u32]).as_flattened());
        entry[10..13].copy_from_slice(&words);
        let place: &[AtomicU32; 16] = memory.at(self.page * PAGE_SIZE + u64::from(self.added % ENTRIES) * 64);
        place.iter().zip(entry).for_each(|(place, word)| place.store(word, Relaxed));
        self.added = self.added.wrapping_add(1);
    }

    /// Tells the drive of the new commands.
    ///
    /// # Safety
    ///
    /// No reference may rely on the pages that they have it write.
    pub unsafe fn announce(&mut self, device: &Device) {
        if self.announced == self.added {
            return;
        }
        // A register costs more than a command, so completions are acknowledged only before they could fill the queue.
        if self.added.wrapping_sub(self.acknowledged) >= ENTRIES {
            self.acknowledged = self.completed;
            // SAFETY: it only frees entries of the completion queue.
            unsafe { device.write(0, self.doorbells[1], self.completed % ENTRIES) };
        }
        self.announced = self.added;
        // SAFETY: the caller's promise.
        unsafe { device.write(0, self.doorbells[0], self.added % ENTRIES) };
    }

    /// The ID of the next command that has ended, and its status.
    pub fn take_completion(&mut self, memory: &Mapping) -> Option<(u16, u16)> {
        let offset = (self.page + 1) * PAGE_SIZE + u64::from(self.completed % ENTRIES) * 16 + 12;
        let word = memory.at::<AtomicU32>(offset).load(Acquire);
        // The drive inverts this bit each time round.
        if word >> 16 & 1 == self.completed / ENTRIES % 2 {
            return None;
        }
        self.completed = self.completed.wrapping_add(1);
        Some((word as u16, (word >> 17) as u16))
    }
}
