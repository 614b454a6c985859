//! Writing replies, in the second version of the protocol.

use std::fmt::Display;

use super::rejection::Result;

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

    /// Puts a number or an error in place of the [`OK`] at each offset. The offsets must rise.
    pub fn amend<'a>(&mut self, amendments: impl Iterator<Item = (usize, &'a Result<i64>)>) {
        let mut amendments = amendments.peekable();
        let Some(&(start, _)) = amendments.peek() else { return };
        let (old, mut copied) = (self.0.split_off(start), 0);
        for (offset, outcome) in amendments {
            self.raw(&old[copied..offset - start]);
            copied = offset - start + OK.len();
            match outcome {
                Ok(number) => self.integer(*number),
                Err(rejection) => self.error(rejection),
            }
        }
        self.raw(&old[copied..]);
    }
}
