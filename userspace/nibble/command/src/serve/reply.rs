//! Writing replies, in the second version of the protocol.

use std::fmt::Display;

pub const OK: &[u8] = b"+OK\r\n";

/// The replies that wait for one client.
#[derive(Default)]
pub struct Replies(pub Vec<u8>);

impl Replies {
    pub fn raw(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// The message must have no line end.
    pub fn error(&mut self, message: impl Display) {
        self.raw(format!("-ERR {message}\r\n").as_bytes());
    }

    pub fn integer(&mut self, number: i64) {
        self.line(if number < 0 { b":-" } else { b":" }, number.unsigned_abs());
    }

    pub fn array(&mut self, length: usize) {
        self.line(b"*", length as u64);
    }

    #[inline]
    pub fn bulk(&mut self, bytes: Option<&[u8]>) {
        let Some(bytes) = bytes else { return self.raw(b"$-1\r\n") };
        // All at once, or the line end could double the room of a long value.
        self.0.reserve(bytes.len() + 16);
        self.line(b"$", bytes.len() as u64);
        self.raw(bytes);
        self.raw(b"\r\n");
    }

    #[inline]
    fn line(&mut self, mark: &[u8], mut number: u64) {
        self.raw(mark);
        let start = self.0.len();
        loop {
            self.0.push(b'0' + (number % 10) as u8);
            number /= 10;
            if number == 0 {
                break self.0[start..].reverse();
            }
        }
        self.raw(b"\r\n");
    }

    /// Makes an error of the [`OK`] at `offset`.
    pub fn retract(&mut self, offset: usize, message: impl Display) {
        let mut error = Self::default();
        error.error(message);
        self.0.splice(offset..offset + OK.len(), error.0);
    }
}
