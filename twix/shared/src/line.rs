//! Formatting one line of a log without a heap.

use core::fmt;

const CAPACITY: usize = 255;

/// Text that is cut short if it does not fit.
pub struct Line {
    bytes: [u8; CAPACITY + 1],
    length: usize,
}

impl Default for Line {
    fn default() -> Self {
        Self { bytes: [b'\n'; CAPACITY + 1], length: 0 }
    }
}

impl Line {
    pub fn text(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// The text and a newline.
    pub fn terminated(&self) -> &[u8] {
        &self.bytes[..=self.length]
    }
}

impl fmt::Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let count = text.len().min(CAPACITY - self.length);
        self.bytes[self.length..][..count].copy_from_slice(&text.as_bytes()[..count]);
        self.length += count;
        if count == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
