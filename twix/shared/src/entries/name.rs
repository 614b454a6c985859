//! One component of a path.

use core::ops::Deref;

use crate::{Errno, Result};

pub const MAX_NAME: usize = 255;

/// Between 1 and [`MAX_NAME`] bytes, none of which is a slash or a NUL.
#[derive(Clone, Debug)]
pub struct Name {
    length: u8,
    bytes: [u8; MAX_NAME],
}

impl Name {
    pub fn new(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_NAME {
            return Err(Errno::NAMETOOLONG);
        }
        Self::from_bytes(bytes.iter().copied()).ok_or(Errno::NOENT)
    }

    pub(super) fn from_bytes(bytes: impl ExactSizeIterator<Item = u8>) -> Option<Self> {
        let mut name = Self { length: bytes.len().try_into().ok()?, bytes: [0; MAX_NAME] };
        name.bytes.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
        (!name.is_empty() && !name.iter().any(|&byte| byte == b'/' || byte == 0)).then_some(name)
    }

    /// Whether it is `.` or `..`, which no directory stores.
    pub fn is_dots(&self) -> bool {
        matches!(&**self, b"." | b"..")
    }
}

impl Deref for Name {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}
