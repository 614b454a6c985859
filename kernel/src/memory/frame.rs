//! A counted reference to one frame.
//!
//! Programs may write a frame while the kernel reads it, so its bytes are only ever copied or used as atomics.

use core::num::NonZeroU32;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use licorice_abi::PAGE_SIZE;
use spin::Once;

use super::pools::{self, OutOfMemory};
use super::{PAGE_BYTES, Physical};

const WORDS: usize = PAGE_BYTES / 8;

pub struct Frame(NonZeroU32);

impl Frame {
    /// Takes over a frame that nothing refers to.
    fn adopt(number: u32) -> Self {
        let frame = Self(NonZeroU32::new(number).expect("frame zero is never handed out"));
        frame.count().store(1, Relaxed);
        frame
    }

    fn filled(word: impl Fn(usize) -> u64) -> Result<Self, OutOfMemory> {
        pools::admit()?;
        let frame = Self::adopt(pools::take(1)?);
        // Unrolled stores: an emulator runs `rep stos` as a loop of one store.
        for (chunk, words) in frame.words().as_chunks::<16>().0.iter().enumerate() {
            words
                .iter()
                .enumerate()
                .for_each(|(index, place)| place.store(word(chunk * 16 + index), Relaxed));
        }
        Ok(frame)
    }

    pub fn zeroed() -> Result<Self, OutOfMemory> {
        Self::filled(|_| 0)
    }

    /// A new frame with the same bytes.
    pub fn duplicate(&self) -> Result<Self, OutOfMemory> {
        let words = self.words();
        Self::filled(|index| words[index].load(Relaxed))
    }

    /// The frame that stands for every page that was never written. It is never mapped writable.
    pub fn zeros() -> &'static Self {
        static ZEROS: Once<Frame> = Once::new();
        ZEROS.call_once(|| Self::zeroed().expect("the first use is at boot"))
    }

    /// The frames under the initrd, which `pools::init` left out, and its bytes. This works once.
    pub fn adopt_initrd<R>(
        addresses: &Range<u64>,
        work: impl FnOnce(&[u8]) -> R,
    ) -> (R, impl Iterator<Item = Self>) {
        static DONE: Once = Once::new();
        assert!(!DONE.is_completed(), "the initrd has one owner");
        DONE.call_once(|| ());
        let length = (addresses.end - addresses.start) as usize;
        // SAFETY: the loader put the initrd there, and nothing can write it before its frames are handed out.
        let result =
            work(unsafe { core::slice::from_raw_parts(Physical(addresses.start).pointer(), length) });
        (result, pools::frames_under(addresses).map(Self::adopt))
    }

    fn count(&self) -> &'static AtomicU32 {
        &pools::COUNTS.wait()[self.0.get() as usize]
    }

    /// Whether this is the only reference. It is ordered after earlier loads, such as that of a leaf's count.
    pub fn is_unique(&self) -> bool {
        fence(Acquire);
        self.count().load(Acquire) == 1
    }

    pub fn address(&self) -> Physical {
        Physical(u64::from(self.0.get()) * PAGE_SIZE)
    }

    pub fn words(&self) -> &[AtomicU64; WORDS] {
        // SAFETY: the frame is allocated while `self` lives, and atomics are valid for any bytes.
        unsafe { &*self.address().pointer() }
    }

    fn bytes(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= PAGE_BYTES && length <= PAGE_BYTES - offset);
        self.address().pointer::<u8>().wrapping_add(offset)
    }

    pub fn read(&self, offset: usize, buffer: &mut [u8]) {
        // SAFETY: the bytes are in the frame, into which no slice points.
        unsafe { self.bytes(offset, buffer.len()).copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len()) }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: as for `read`.
        unsafe { self.bytes(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    pub fn copy_from(&self, offset: usize, source: &Self, source_offset: usize, length: usize) {
        // SAFETY: both ranges are in their frames.
        unsafe { self.bytes(offset, length).copy_from(source.bytes(source_offset, length), length) }
    }
}

impl Clone for Frame {
    fn clone(&self) -> Self {
        self.count().fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        if self.count().fetch_sub(1, AcqRel) == 1 {
            pools::give(self.0.get(), 1);
        }
    }
}
