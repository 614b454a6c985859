//! What xtask and `session`, the guest's first process, say to each other.
//!
//! xtask leaves a [`Job`] in the initrd. The rest goes over the second serial port, in frames:
//!
//! 1. The guest sends [`GREETING`]. The host ignores what comes before it, and sends nothing until then.
//! 2. While the job runs, its input and output flow. The host sends one [`ToGuest::Input`] and waits for
//!    [`ToHost::InputTaken`], so the guest always has room, and other messages never queue behind input.
//! 3. The guest sends each path that the job asks for, as a tree, and then [`ToHost::Exit`].
//! 4. The host answers [`ToGuest::PowerOff`], which proves that no byte is left in the UART.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod frame;
mod job;
mod message;

pub use frame::{Decoder, Frame, MAX_PAYLOAD};
pub use job::{JOB_PATH, Job};
pub use message::{Kind, ToGuest, ToHost};

/// Says that the guest has booted and is listening. Its first byte appears in it only once.
pub const GREETING: &[u8] = b"\x01licorice ready\n";

/// Where jobs run, and what relative paths in the guest start from.
pub const HOME: &str = "/root";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

impl Default for WindowSize {
    fn default() -> Self {
        Self { rows: 24, columns: 80 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Error {
    /// A frame's payload is longer than [`MAX_PAYLOAD`].
    TooLong(usize),
    /// No message has this tag with such a payload.
    BadMessage(u8),
    BadJob,
}

impl core::fmt::Display for Error {
    fn fmt(&self, formatter: &mut core::fmt::Formatter) -> core::fmt::Result {
        match self {
            Self::TooLong(length) => write!(formatter, "a message of {length} bytes is too long"),
            Self::BadMessage(tag) => write!(formatter, "a message with tag {tag:#04x} is malformed"),
            Self::BadJob => write!(formatter, "the job file is malformed"),
        }
    }
}

impl core::error::Error for Error {}
