//! Frames: a tag byte, the payload's length in two bytes (little-endian), and the payload.
//!
//! A virtual serial port loses nothing, and every byte costs a port write, so there is no checksum.

use crate::Error;

pub const MAX_PAYLOAD: usize = 4096;
const HEADER: usize = 3;

/// One encoded message.
pub struct Frame {
    bytes: [u8; HEADER + MAX_PAYLOAD],
    length: usize,
}

impl Frame {
    /// A frame whose payload is `parts`, joined.
    pub(crate) fn new(tag: u8, parts: &[&[u8]]) -> Result<Self, Error> {
        let payload: usize = parts.iter().map(|part| part.len()).sum();
        if payload > MAX_PAYLOAD {
            return Err(Error::TooLong(payload));
        }
        let mut frame = Self { bytes: [0; _], length: 0 };
        for part in [&[tag][..], &(payload as u16).to_le_bytes()].iter().chain(parts) {
            frame.bytes[frame.length..][..part.len()].copy_from_slice(part);
            frame.length += part.len();
        }
        Ok(frame)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

/// Cuts a stream of bytes into frames, in a buffer of fixed size.
pub struct Decoder {
    buffer: [u8; HEADER + MAX_PAYLOAD],
    /// `buffer[start..end]` has arrived and is not yet decoded.
    start: usize,
    end: usize,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { buffer: [0; _], start: 0, end: 0 }
    }
}

impl Decoder {
    /// Lets `read` put more bytes into the buffer, and returns what it does: their number. There is room
    /// for at least one if every complete frame has been taken.
    pub fn fill<E>(&mut self, read: impl FnOnce(&mut [u8]) -> Result<usize, E>) -> Result<usize, E> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let count = read(&mut self.buffer[self.end..])?;
        self.end += count;
        Ok(count)
    }

    /// The next frame's tag and payload, if all of it has arrived.
    pub(crate) fn take(&mut self) -> Result<Option<(u8, &[u8])>, Error> {
        let [tag, low, high, rest @ ..] = &self.buffer[self.start..self.end] else { return Ok(None) };
        let length = usize::from(u16::from_le_bytes([*low, *high]));
        if length > MAX_PAYLOAD {
            return Err(Error::TooLong(length));
        }
        let Some(payload) = rest.get(..length) else { return Ok(None) };
        self.start += HEADER + length;
        Ok(Some((*tag, payload)))
    }
}
