//! A reference to one frame. Those to volatile frames are counted; a persistent frame is the store's to free.
//!
//! Programs may write a frame while the kernel reads it, so its bytes are only ever copied or used as atomics.

use core::num::NonZeroU32;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use licorice_abi::PAGE_SIZE;
use spin::Once;

use super::pools::{self, OutOfMemory};
use super::{PAGE_BYTES, Physical, tiers};

pub type Words = [AtomicU64; PAGE_BYTES / 8];

/// Set in the number of a persistent frame.
const PERSISTENT: u32 = 1 << 31;
/// Set in a reference that may be written through although it is not the only one. See [`Frame::opened`].
const OPEN: u32 = 1 << 30;

pub struct Frame(NonZeroU32);

impl Frame {
    /// Takes over a frame that nothing refers to.
    fn adopt(number: u32) -> Self {
        let frame = Self(NonZeroU32::new(number).expect("frame zero is never handed out"));
        pools::COUNTS.wait()[number as usize].store(1, Relaxed);
        frame
    }

    /// `number` must be one of [`pools::persistent_frames`].
    pub(super) fn persistent(number: u32) -> Self {
        Self(const { NonZeroU32::new(PERSISTENT).unwrap() } | number)
    }

    /// A frame that nobody pays for, with whatever bytes it had. It comes out of the heap's reserve if need be.
    pub fn unpaid() -> Result<Self, OutOfMemory> {
        pools::take(1).map(Self::adopt)
    }

    fn number(&self) -> u32 {
        self.0.get() & !(PERSISTENT | OPEN)
    }

    fn filled(word: impl Fn(usize) -> u64) -> Result<Self, OutOfMemory> {
        let frame = Self::adopt(pools::take_paid(1)?);
        frame.fill(word);
        Ok(frame)
    }

    pub fn fill(&self, word: impl Fn(usize) -> u64) {
        // Unrolled stores: an emulator runs `rep stos` as a loop of one store.
        for (chunk, words) in self.words().as_chunks::<16>().0.iter().enumerate() {
            words
                .iter()
                .enumerate()
                .for_each(|(index, place)| place.store(word(chunk * 16 + index), Relaxed));
        }
    }

    pub fn zeroed() -> Result<Self, OutOfMemory> {
        Self::filled(|_| 0)
    }

    /// Zeros, on the tier for the kernel's records.
    pub fn for_table() -> Result<Self, OutOfMemory> {
        let _tier = tiers::prefer(tiers::for_records());
        Self::zeroed()
    }

    pub fn tier(&self) -> u8 {
        pools::tier_of(self.address())
    }

    /// A copy on `tier`, if that has room, to take this one's place. If this `is_sole`, the same payer pays for it.
    pub fn moved_to(&self, tier: u8, is_sole: bool) -> Result<Self, OutOfMemory> {
        let _tier = tiers::prefer(tier);
        let copy = if is_sole { pools::admit().and_then(|()| Self::unpaid()) } else { self.duplicate() }?;
        if is_sole {
            copy.fill_from(self);
            pools::pass_payer(self.number(), copy.number());
        }
        pools::count_arrival(copy.address());
        Ok(copy)
    }

    /// Has the caller's payer pay for a volatile frame, unless someone does.
    pub fn charge(&self) -> Result<(), OutOfMemory> {
        pools::pay_for(self.number())
    }

    /// From now on nobody pays for it.
    pub fn refund(&self) {
        pools::refund(self.number(), 1);
    }

    /// A new frame with the same bytes.
    pub fn duplicate(&self) -> Result<Self, OutOfMemory> {
        let words = self.words();
        Self::filled(|index| words[index].load(Relaxed))
    }

    /// Takes the bytes of `source`, each aligned word in one piece.
    pub fn fill_from(&self, source: &Self) {
        let words = source.words();
        self.fill(|index| words[index].load(Relaxed));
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

    fn count(&self) -> Option<&'static AtomicU32> {
        (self.0.get() < PERSISTENT).then(|| &pools::COUNTS.wait()[self.number() as usize])
    }

    /// Whether this is the only reference, or an open one. It is ordered after earlier loads, such as that of a leaf's
    /// count.
    pub fn is_unique(&self) -> bool {
        fence(Acquire);
        self.0.get() >= OPEN || self.count().is_none_or(|count| count.load(Acquire) == 1)
    }

    /// Another reference, for a page map, whose writes the holders of the others want to see: the disk's cache, or a
    /// device. A clone of it is an ordinary one.
    pub fn opened(&self) -> Self {
        Self(core::mem::ManuallyDrop::new(self.clone()).0 | OPEN)
    }

    pub fn is_open(&self) -> bool {
        self.0.get() & OPEN != 0
    }

    /// Leaves a word with a volatile frame, for one who knows only its address.
    pub fn set_label(&self, label: u64) {
        pools::LABELS.wait()[self.number() as usize].store(label, Relaxed);
    }

    pub fn address(&self) -> Physical {
        Physical(u64::from(self.number()) * PAGE_SIZE)
    }

    pub fn words(&self) -> &Words {
        // SAFETY: the frame is persistent or allocated while `self` lives, and atomics are valid for any bytes.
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
        self.count().expect("a persistent frame is never shared").fetch_add(1, Relaxed);
        Self(NonZeroU32::new(self.number()).expect("frame zero is never handed out"))
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        if self.count().is_some_and(|count| count.fetch_sub(1, AcqRel) == 1) {
            pools::give_paid(self.number(), 1);
        }
    }
}
