//! What the store needs of its medium.

use core::ops::Range;

use licorice_abi::PAGE_SIZE;

use crate::PAGE_BYTES;

/// Persistent memory, addressed in bytes from zero.
///
/// A write is durable once it has been flushed and a fence has followed. Until then a power cut may keep or lose each
/// aligned eight bytes of it. No call reaches past [`Device::size`] or across the boundary of a 4 KiB frame.
pub trait Device {
    fn size(&self) -> u64;
    fn read(&self, address: u64, buffer: &mut [u8]);
    fn write(&mut self, address: u64, bytes: &[u8]);
    /// Writes an aligned little-endian word in one piece.
    fn store(&mut self, address: u64, word: u64);
    /// Starts to make addresses durable.
    #[track_caller]
    fn flush(&mut self, addresses: Range<u64>);
    /// Waits until all that was flushed is durable.
    #[track_caller]
    fn fence(&mut self);

    /// Reads an aligned little-endian word.
    fn load(&self, address: u64) -> u64 {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes);
        u64::from_le_bytes(bytes)
    }

    fn zero(&mut self, addresses: Range<u64>) {
        self.write(addresses.start, &[0; PAGE_BYTES][..(addresses.end - addresses.start) as usize]);
    }

    /// Whether every whole frame is all zeros.
    fn is_blank(&self) -> bool {
        (0..self.size() - self.size() % PAGE_SIZE).step_by(8).all(|address| self.load(address) == 0)
    }

    /// Hears that a free frame has been taken. What was in it is never read again.
    fn claim(&mut self, _frame: u32, _is_shelf: bool) {}

    /// Hears that a frame has become free.
    fn release(&mut self, _frame: u32) {}

    /// Whether rewriting a frame takes the room of a free one for a while. The store then keeps one for each shelf.
    fn copies_on_write(&self) -> bool {
        false
    }

    /// Whether the heap has room for one more small step, and for `bytes` besides.
    fn admits(&self, _bytes: usize) -> bool {
        true
    }
}

/// Where a frame starts on its device.
pub const fn frame_address(frame: u32) -> u64 {
    frame as u64 * PAGE_SIZE
}

pub(crate) const fn whole_frame(frame: u32) -> Range<u64> {
    frame_address(frame)..frame_address(frame) + PAGE_SIZE
}

/// Stores a word and starts to make it durable.
#[track_caller]
pub(crate) fn put_word(device: &mut impl Device, address: u64, word: u64) {
    device.store(address, word);
    device.flush(address..address + 8);
}
