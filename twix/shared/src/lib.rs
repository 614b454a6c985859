//! What twix and init both know: errors, the formats of files, and the process service's protocol.

#![no_std]

pub mod errno;

pub use errno::{Errno, Result};
