//! The queue object between the kernel and the pager. Both come from one build, so this is no stable interface.
//!
//! The kernel keeps the store on a *volume* of frames, which the pager keeps on a disk. A request has a *tag*, and the
//! tag has a page for the request and a window for its bytes. The kernel puts the tag into one ring, and the pager
//! puts it into the other when it is done. No tag is in use twice, so neither ring can fill.

use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::{ObjectId, PAGE_SIZE};

/// The tags below this one read frames. This one changes the volume.
pub const WRITE_TAG: u32 = 16;
/// The most frames in one request.
pub const READ_FRAMES: usize = 32;
pub const WRITE_FRAMES: usize = 256;
pub const RING: usize = 32;
/// How many times larger than memory a volume may be. The tables of a full one then take over a third of memory.
pub const MAX_VOLUME_RATIO: u64 = 32;
/// How many pages the queue object has.
pub const PAGES: u32 = window_page(WRITE_TAG) + WRITE_FRAMES as u32;

pub const fn request_page(tag: u32) -> u32 {
    1 + tag
}

pub const fn window_page(tag: u32) -> u32 {
    32 + tag * READ_FRAMES as u32
}

/// The first page.
#[repr(C)]
pub struct Header {
    /// The size of the volume, which the pager sets once it has opened the disk.
    pub frames: AtomicU64,
    /// It changes, and is woken, when there is a request or the pager should call `PagerServe`.
    pub bell: AtomicU64,
    /// How many items have gone into each ring.
    pub requested: AtomicU64,
    pub answered: AtomicU64,
    pub requests: [AtomicU64; RING],
    /// The tag, and in the upper half one bit for each frame that could not be read, or any for a write that failed.
    pub answers: [AtomicU64; RING],
    /// Why the pager cannot use the disk, as text that is padded with zeros.
    pub refusal: [AtomicU64; 24],
}

/// Writes form *batches* of one or more requests. A batch reaches the disk as a whole or not at all, and does not
/// if one of its requests fails.
#[repr(C)]
pub struct Request {
    pub frame_count: AtomicU32,
    pub blank_count: AtomicU32,
    /// Whether it ends its batch, which is then durable when it is answered.
    pub commits: AtomicU32,
    /// The frames whose bytes are in the window.
    pub frames: [AtomicU32; WRITE_FRAMES],
    /// Runs of frames that become zeros first, each with its start and its length.
    pub blanks: [[AtomicU32; 2]; WRITE_FRAMES],
}

const _: () = assert!(size_of::<Header>() as u64 <= PAGE_SIZE && size_of::<Request>() as u64 <= PAGE_SIZE);

records! {
    /// What init tells a pager that it starts. The pager's context may read and write all three.
    pub struct Launch {
        pub queue: ObjectId,
        pub device: ObjectId,
        /// It outlasts each pager, so that the next needs little new memory.
        pub memory: ObjectId,
    }
}

flags! {
    /// The options of `PagerServe`.
    ServeFlags {
        /// Start to write back all that is dirty.
        const TIDY = 1;
    }
}
