//! What twix and init both know: errors, the formats of files, and the process service's protocol.

#![no_std]

extern crate alloc;

pub mod calls;
pub mod check;
pub mod claims;
pub mod credentials;
pub mod device;
pub mod directory;
pub mod entries;
pub mod errand;
pub mod errno;
pub mod file;
pub mod home;
pub mod imagined;
pub mod internet;
pub mod lease;
pub mod line;
pub mod node;
pub mod patience;
pub mod permission;
pub mod pipe;
pub mod program;
pub mod protocol;
pub mod pty;
pub mod regions;
pub mod signal;
pub mod socket;
pub mod symbols;
pub mod symlink;
pub mod trace;
pub mod tree;
pub mod unpack;
pub mod volume;

pub use errno::{Errno, Result};
