//! The queue object, which `licorice_abi::pager` lays out. The pager can write all of it, so the kernel keeps its own
//! counts and checks each answer.

use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use licorice_abi::pager::{Header, RING, Request, request_page, window_page};
use zerocopy::IntoBytes;

use crate::memory::Frame;
use crate::object::{Key, Pin};
use crate::thread::sync;

/// The most bytes of the pager's reason for refusing a disk.
const REFUSAL_BYTES: usize = size_of::<Header>() - offset_of!(Header, refusal);

pub struct Queue {
    pin: Pin,
    /// The pager's view.
    pub server: Key,
    requested: u64,
    answered: u64,
}

/// A request that is being put together.
pub struct Draft<'a> {
    queue: &'a mut Queue,
    tag: u32,
    pub frames: usize,
    blanks: usize,
}

impl Queue {
    pub fn new(pin: Pin, server: Key) -> Self {
        pin.frames[0].fill(|_| 0);
        Self { pin, server, requested: 0, answered: 0 }
    }

    fn word(&self, offset: usize, index: u64) -> &AtomicU64 {
        &self.pin.frames[0].words()[offset / 8 + index as usize % RING]
    }

    pub fn window(&self, tag: u32, index: usize) -> &Frame {
        &self.pin.frames[window_page(tag) as usize + index]
    }

    pub fn draft(&mut self, tag: u32) -> Draft<'_> {
        Draft { queue: self, tag, frames: 0, blanks: 0 }
    }

    pub fn ring(&self) {
        self.word(offset_of!(Header, bell), 0).fetch_add(1, SeqCst);
        sync::wake((self.pin.object.key, offset_of!(Header, bell) as u64), 1);
    }

    /// The tag of the next answer, and its bits for failures.
    pub fn next_answer(&mut self) -> Option<(u32, u32)> {
        let is_there =
            self.answered < self.word(offset_of!(Header, answered), 0).load(SeqCst).min(self.requested);
        let answer = is_there.then(|| self.word(offset_of!(Header, answers), self.answered).load(SeqCst))?;
        self.answered += 1;
        Some((answer as u32, (answer >> 32) as u32))
    }

    /// Once the pager has tried the disk: how many frames its volume has, or why it has none.
    pub fn volume(&self) -> Option<Result<u64, [u8; REFUSAL_BYTES]>> {
        let mut refusal = [0; REFUSAL_BYTES];
        self.pin.frames[0].read(offset_of!(Header, refusal), &mut refusal);
        match self.word(offset_of!(Header, frames), 0).load(SeqCst) {
            0 => (refusal[0] != 0).then_some(Err(refusal)),
            frames => Some(Ok(frames)),
        }
    }
}

impl Draft<'_> {
    fn put(&self, offset: usize, numbers: &[u32]) {
        self.queue.pin.frames[request_page(self.tag) as usize].write(offset, numbers.as_bytes());
    }

    /// Adds a frame, and returns its page of the window.
    pub fn add(&mut self, frame: u32) -> &Frame {
        self.put(offset_of!(Request, frames) + 4 * self.frames, &[frame]);
        self.frames += 1;
        self.queue.window(self.tag, self.frames - 1)
    }

    pub fn add_blanks(&mut self, frames: Range<u32>) {
        self.put(offset_of!(Request, blanks) + 8 * self.blanks, &[frames.start, frames.len() as u32]);
        self.blanks += 1;
    }

    pub fn post(self, commits: bool) {
        self.put(offset_of!(Request, frame_count), &[self.frames as u32]);
        self.put(offset_of!(Request, blank_count), &[self.blanks as u32]);
        self.put(offset_of!(Request, commits), &[commits.into()]);
        let queue = self.queue;
        queue.word(offset_of!(Header, requests), queue.requested).store(self.tag.into(), SeqCst);
        queue.requested += 1;
        queue.word(offset_of!(Header, requested), 0).store(queue.requested, SeqCst);
        queue.ring();
    }
}
