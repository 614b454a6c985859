//! The pager's end of the queue object, which `licorice_abi::pager` lays out.

use core::fmt::{self, Write};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use libtwz::event::sleep_while;
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::pager::{Header, RING, Request, ServeFlags, request_page, window_page};
use licorice_abi::{ObjectId, PAGE_SIZE, Protection, SyncOperation};
use licorice_disk::Block;

pub struct Queue {
    mapping: Mapping,
    taken: u64,
    /// How often the bell had rung without a request when the kernel was last called.
    calls: u64,
    has_news: bool,
}

impl Queue {
    pub fn open(id: ObjectId) -> sys::Result<Self> {
        Ok(Self { mapping: Mapping::new(id, Protection::READ_WRITE)?, taken: 0, calls: 0, has_news: false })
    }

    pub fn id(&self) -> ObjectId {
        self.mapping.id()
    }

    fn page<T>(&self, page: u32) -> *mut T {
        self.mapping.pointer(u64::from(page) * PAGE_SIZE).cast()
    }

    fn header(&self) -> &Header {
        // SAFETY: the page is mapped, and the header is all atomics.
        unsafe { &*self.page(0) }
    }

    pub fn request(&self, tag: u32) -> &Request {
        // SAFETY: as for the header.
        unsafe { &*self.page(request_page(tag)) }
    }

    /// A page of the window of a request that has been taken and not answered.
    ///
    /// # Safety
    ///
    /// The drive must not be reading into it, and no other reference to it may be live.
    pub unsafe fn window<'a>(&self, tag: u32, index: usize) -> &'a mut Block {
        // SAFETY: the kernel leaves the window alone until the answer, and the queue is never unmapped.
        unsafe { &mut *self.page(window_page(tag) + index as u32) }
    }

    /// A sleep that ends when the kernel wants something. Look for requests after this, not before.
    pub fn watch(&self) -> SyncOperation {
        sleep_while(&self.header().bell, self.header().bell.load(SeqCst))
    }

    /// The tag of the next request.
    pub fn take(&mut self) -> Option<u32> {
        let Header { requested, requests, .. } = self.header();
        let tag = (self.taken < requested.load(SeqCst))
            .then(|| requests[self.taken as usize % RING].load(SeqCst))?;
        self.taken += 1;
        Some(tag as u32)
    }

    /// The kernel learns of it at [`Self::report`].
    pub fn answer(&mut self, tag: u32, failures: u32) {
        let Header { answered, answers, .. } = self.header();
        answers[answered.load(SeqCst) as usize % RING]
            .store(u64::from(failures) << 32 | u64::from(tag), SeqCst);
        answered.fetch_add(1, SeqCst);
        self.has_news = true;
    }

    /// Calls the kernel, if either side has anything for the other.
    pub fn report(&mut self, flags: ServeFlags) {
        let calls = self.header().bell.load(SeqCst).wrapping_sub(self.header().requested.load(SeqCst));
        let is_due = core::mem::take(&mut self.has_news) || calls != self.calls || !flags.is_empty();
        self.calls = calls;
        if is_due {
            // It fails only if another pager has been appointed.
            let _ = sys::pager_serve(flags);
        }
    }

    pub fn announce_volume(&mut self, frames: u32) {
        self.header().frames.store(frames.into(), SeqCst);
        self.has_news = true;
    }

    /// Says why there is no volume, in as much of `reason` as fits.
    pub fn refuse(&mut self, reason: &dyn fmt::Display) {
        struct Text<'a>(&'a Header, usize);

        impl Write for Text<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.bytes().try_for_each(|byte| {
                    self.0
                        .refusal
                        .get(self.1 / 8)
                        .ok_or(fmt::Error)?
                        .fetch_or(u64::from(byte) << (self.1 % 8 * 8), Relaxed);
                    self.1 += 1;
                    Ok(())
                })
            }
        }
        let _ = write!(Text(self.header(), 0), "{reason}");
        self.has_news = true;
    }
}
