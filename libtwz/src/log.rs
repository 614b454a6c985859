//! The system log's inbox: where any program leaves lines for the log service.
//!
//! The inbox has no lock, so a writer that is stopped or killed delays nobody. A writer claims a cell by putting its
//! token in the cell's state, fills it, and publishes it with a ticket that orders it among the others. The service
//! frees the cells of writers that died in between.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU64};

use licorice_abi::{PAGE_SIZE, SyncOperation};

use crate::event::{Event, sleep_while_alive, wait_any};
use crate::lock::Token;
use crate::mapping::Shared;
use crate::sys::{self, Result};

/// The name of the raw object that holds the [`Inbox`].
pub const INBOX_PATH: &str = "/dev/log";
/// Where the [`Inbox`] is in that object.
pub const INBOX_OFFSET: u64 = PAGE_SIZE;
/// The longest line. The rest of a longer one is cut off.
pub const MAX_LINE: usize = 488;

const CELLS: usize = 128;
const KEYS: usize = 1023;
/// Set in the state of a cell whose line is complete. No token has this bit.
const READY: u64 = 1 << 63;

#[repr(C)]
struct Cell {
    /// Zero if free, the writer's token while it is filled, and then [`READY`] with the ticket.
    state: AtomicU64,
    ticks: AtomicU64,
    length: AtomicU64,
    text: [AtomicU8; MAX_LINE],
}

/// Lines on their way to the journal. Zeroed memory is an empty inbox.
#[repr(C)]
pub struct Inbox {
    tickets: AtomicU64,
    dropped: AtomicU64,
    flushes_asked: AtomicU64,
    flushes_done: AtomicU64,
    work: Event,
    flushed: Event,
    /// Zero marks a free place in `seen`, so that key has a word of its own.
    seen_zero: AtomicU64,
    seen: [AtomicU64; KEYS],
    cells: [Cell; CELLS],
}

// SAFETY: every field is made of atomics.
unsafe impl Shared for Inbox {}

impl Inbox {
    /// Leaves one line, with no newline at its end, for the service. It never waits: if the inbox is full, the line
    /// is counted as dropped. `token` is the calling thread's.
    pub fn submit(&self, token: Token, line: &[u8]) {
        let claim = |cell: &&Cell| cell.state.compare_exchange(0, token.0, Acquire, Relaxed).is_ok();
        if let Some(cell) = self.cells.iter().find(claim) {
            cell.text.iter().zip(line).for_each(|(place, &byte)| place.store(byte, Relaxed));
            cell.length.store(line.len().min(MAX_LINE) as u64, Relaxed);
            cell.ticks.store(sys::ticks(), Relaxed);
            cell.state.store(READY | self.tickets.fetch_add(1, SeqCst), Release);
        } else {
            self.dropped.fetch_add(1, Relaxed);
        }
        self.work.signal();
    }

    /// True for the first caller in the whole system that passes `key`. After about a thousand different keys it is
    /// false for new ones too, so that a program cannot flood the log through it.
    pub fn first_time(&self, key: u64) -> bool {
        if key == 0 {
            return self.seen_zero.swap(1, Relaxed) == 0;
        }
        let (before, from) = self.seen.split_at(key as usize % KEYS);
        for place in from.iter().chain(before) {
            match place.compare_exchange(0, key, Relaxed, Relaxed) {
                Ok(_) => return true,
                Err(other) if other == key => return false,
                Err(_) => {}
            }
        }
        false
    }

    /// Waits until the service has stored all that was logged before this call, or until `deadline`.
    pub fn flush(&self, deadline: u64) -> Result<()> {
        let mine = self.flushes_asked.fetch_add(1, SeqCst).wrapping_add(1);
        self.work.signal();
        let done = || self.flushes_done.load(SeqCst).wrapping_sub(mine).cast_signed() >= 0;
        self.flushed.wait_for(deadline, || done().then_some(()))
    }

    /// One round of the log service. `drain` must call [`Self::drain`] and empty the service's other sources.
    /// Returns a sleep that ends when another round is due.
    #[doc(hidden)]
    pub fn serve(&self, drain: impl FnOnce()) -> SyncOperation {
        let sleep = self.work.arm();
        let asked = self.flushes_asked.load(SeqCst);
        drain();
        self.flushes_done.store(asked, SeqCst);
        self.flushed.signal();
        sleep
    }

    /// Passes the waiting lines to `store`, oldest first, each with the time-stamp counter at its submission.
    /// Returns how many were dropped since the last call. Only the log service may call it.
    #[doc(hidden)]
    pub fn drain(&self, mut store: impl FnMut(u64, &[u8])) -> u64 {
        // A line with a later ticket could overtake one that the scan has just missed, so it waits a round.
        let horizon = self.tickets.load(SeqCst);
        let mut ready = [(0, 0); CELLS];
        let mut count = 0;
        for (index, cell) in self.cells.iter().enumerate() {
            let state = cell.state.load(Acquire);
            if state & READY == 0 {
                cell.free_if_abandoned(state);
            } else if state & !READY < horizon || state & !READY >= self.tickets.load(SeqCst) {
                // The second case is a ticket that was never given out: rubbish, which must not keep its cell.
                ready[count] = (state, index);
                count += 1;
            }
        }
        ready[..count].sort_unstable();
        for cell in ready[..count].iter().map(|&(_, index)| &self.cells[index]) {
            let text = cell.text.each_ref().map(|byte| byte.load(Relaxed));
            store(cell.ticks.load(Relaxed), &text[..MAX_LINE.min(cell.length.load(Relaxed) as usize)]);
            cell.state.store(0, Release);
        }
        self.dropped.swap(0, Relaxed)
    }
}

impl Cell {
    fn free_if_abandoned(&self, writer: u64) {
        if writer != 0 && wait_any(&[sleep_while_alive(writer)], 0).is_ok() {
            // If this fails, the writer published its line before it ended.
            let _ = self.state.compare_exchange(writer, 0, Relaxed, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::{boxed::Box, format, thread, vec::Vec};

    use super::*;

    fn inbox() -> Box<Inbox> {
        // SAFETY: zeroed memory is an empty inbox.
        unsafe { Box::new_zeroed().assume_init() }
    }

    fn drain(inbox: &Inbox) -> (Vec<Vec<u8>>, u64) {
        let mut lines = Vec::new();
        let dropped = inbox.drain(|_, line| lines.push(line.to_vec()));
        (lines, dropped)
    }

    #[test]
    fn a_full_inbox_counts_what_it_drops_and_recovers() {
        let inbox = inbox();
        (0..CELLS + 3).for_each(|_| inbox.submit(Token(1), b"line"));
        let (lines, dropped) = drain(&inbox);
        assert_eq!((lines.len(), dropped), (CELLS, 3));
        inbox.submit(Token(1), &[b'x'; MAX_LINE + 1]);
        assert_eq!(drain(&inbox), ([[b'x'; MAX_LINE].to_vec()].to_vec(), 0));
    }

    #[test]
    fn each_writers_lines_arrive_whole_and_in_order() {
        const LINES: u64 = 5000;
        let inbox = &*inbox();
        let (mut next, mut accounted) = ([0; 3], 0);
        thread::scope(|scope| {
            for writer in 0..3 {
                let line = move |number| format!("{writer} {number} {number}");
                scope.spawn(move || {
                    (0..LINES).for_each(|n| inbox.submit(Token(writer + 1), line(n).as_bytes()))
                });
            }
            while accounted < 3 * LINES {
                let (lines, dropped) = drain(inbox);
                accounted += lines.len() as u64 + dropped;
                for line in lines {
                    let words = str::from_utf8(&line).unwrap().split(' ');
                    let words: Vec<usize> = words.map(|word| word.parse().unwrap()).collect();
                    assert!(words[1] == words[2] && words[1] >= next[words[0]], "{words:?}");
                    next[words[0]] = words[1] + 1;
                }
            }
        });
    }

    #[test]
    fn a_scribbled_cell_is_freed() {
        let inbox = inbox();
        inbox.cells[0].state.store(u64::MAX, Relaxed);
        inbox.cells[0].length.store(u64::MAX, Relaxed);
        assert_eq!(drain(&inbox).0.len(), 1);
        assert_eq!(drain(&inbox).0.len(), 0);
    }

    #[test]
    fn a_key_is_new_only_once() {
        let inbox = inbox();
        for expected in [true, false] {
            for key in [0, 1, 1 + KEYS as u64, u64::MAX] {
                assert_eq!(inbox.first_time(key), expected, "{key}");
            }
        }
    }
}
