//! The journal: the latest lines of the system log, as text in a ring of fixed size.
//!
//! The log service is its only writer. Readers take no lock and need no right to write: they copy the ring, and
//! then leave out whatever the writer may have reached in the meantime.

use std::io::{Cursor, Write};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

use libtwz::{BaseType, Invariant};

/// The name of the journal's object.
pub const JOURNAL_PATH: &str = "/var/log/journal";

const CAPACITY: u64 = 64 << 10;

/// The base of the journal's object. Zeroed memory is an empty journal.
#[derive(Invariant, BaseType)]
#[repr(C)]
#[twz(version = 1)]
pub struct Journal {
    /// Where the line that is being written will end. Positions count every byte ever written.
    claimed: AtomicU64,
    /// Where the last complete line ends.
    written: AtomicU64,
    ring: [AtomicU8; CAPACITY as usize],
}

impl Journal {
    /// Adds a line that was logged `nanoseconds` after boot. Control characters become spaces, so that no line can
    /// pass for two or drive a terminal.
    pub fn append(&self, nanoseconds: u64, line: &[u8]) {
        let mut stamp = Cursor::new([0; 32]);
        let microseconds = nanoseconds / 1000;
        // The longest stamp fits.
        let _ = write!(stamp, "[{:5}.{:06}] ", microseconds / 1_000_000, microseconds % 1_000_000);
        let stamp = &stamp.get_ref()[..stamp.position() as usize];
        let text = line.iter().map(|&byte| if byte.is_ascii_control() { b' ' } else { byte });

        let start = self.written.load(Relaxed);
        let end = start.wrapping_add((stamp.len() + line.len() + 1) as u64);
        self.claimed.store(end, Relaxed);
        fence(Release);
        for (position, byte) in (start..end).zip(stamp.iter().copied().chain(text).chain([b'\n'])) {
            self.byte(position).store(byte, Relaxed);
        }
        self.written.store(end, Release);
    }

    /// The complete lines that the ring holds, oldest first.
    pub fn text(&self) -> Vec<u8> {
        let end = self.written.load(Acquire);
        let start = end.saturating_sub(CAPACITY);
        let mut text: Vec<u8> = (start..end).map(|position| self.byte(position).load(Relaxed)).collect();
        fence(Acquire);
        let intact_from = self.claimed.load(Relaxed).saturating_sub(CAPACITY).clamp(start, end);
        if intact_from > 0 {
            let skipped = (intact_from - start) as usize;
            let newline = text[skipped..].iter().position(|&byte| byte == b'\n');
            text.drain(..newline.map_or(text.len(), |at| skipped + at + 1));
        }
        text
    }

    fn byte(&self, position: u64) -> &AtomicU8 {
        &self.ring[(position % CAPACITY) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn journal() -> Box<Journal> {
        // SAFETY: zeroed memory is an empty journal.
        unsafe { Box::new_zeroed().assume_init() }
    }

    #[test]
    fn a_line_gets_a_time_stamp_and_stays_one_line() {
        let journal = journal();
        journal.append(1_500_000_999, b"one\ntwo");
        assert_eq!(journal.text(), b"[    1.500000] one two\n");
    }

    #[test]
    fn a_reader_sees_only_whole_consecutive_lines_while_the_ring_wraps() {
        const LINES: u64 = 50_000;
        let journal = journal();
        std::thread::scope(|scope| {
            scope.spawn(|| (1..=LINES).for_each(|number| journal.append(0, number.to_string().as_bytes())));
            loop {
                let text = String::from_utf8(journal.text()).unwrap();
                let number = |line: &str| line.strip_prefix("[    0.000000] ").unwrap().parse().unwrap();
                let numbers: Vec<u64> = text.lines().map(number).collect();
                assert!(numbers.windows(2).all(|pair| pair[0] + 1 == pair[1]));
                if numbers.last() == Some(&LINES) {
                    break;
                }
            }
        });
        assert!(journal.text().len() as u64 > CAPACITY - 32);
    }
}
