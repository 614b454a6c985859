//! One connection: its bytes in and out, and the order of its requests.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;

use mio::event::Event;
use mio::net::TcpStream;

use super::commands::{Database, Then};
use super::limits;
use super::reply::Replies;
use super::request::{self, Stop};

/// An empty buffer keeps this much room.
const SPARE: usize = 32 << 10;
/// The most `GET`s that are looked up together.
const RUN: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Serving,
    /// No more requests count, and the last replies are on their way.
    Ending,
    /// The input is thrown away until it ends. Closing before that would reset the connection, and lose the replies.
    Draining,
}

pub struct Client {
    stream: TcpStream,
    phase: Phase,
    /// What has come, of which the first `answered` bytes are done with.
    input: Vec<u8>,
    answered: usize,
    /// How many bytes the next request has at least.
    needs: usize,
    pub replies: Replies,
    sent: usize,
    /// How many `GET`s to look up together. It is less after long values, which would be copied in vain.
    run: usize,
    /// Events are edges, so each of these holds until a call says otherwise.
    is_readable: bool,
    is_writable: bool,
    /// The end of the input is on its way, so no event will follow a short read.
    will_end: bool,
    has_ended: bool,
}

impl Client {
    pub fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            phase: Phase::Serving,
            input: Vec::new(),
            answered: 0,
            needs: 1,
            replies: Replies::default(),
            sent: 0,
            run: RUN,
            is_readable: false,
            is_writable: true,
            will_end: false,
            has_ended: false,
        }
    }

    pub fn notice(&mut self, event: &Event) {
        self.will_end |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable() || self.will_end;
        self.is_writable |= event.is_writable() || event.is_write_closed() || event.is_error();
    }

    pub fn buffer_bytes(&self) -> usize {
        self.input.capacity() + self.replies.0.capacity()
    }

    fn waiting(&self) -> usize {
        self.input.len() - self.answered
    }

    fn can_read(&self) -> bool {
        self.is_readable && !self.has_ended && self.waiting() < limits::MESSAGE.max(self.needs)
    }

    fn can_answer(&self) -> bool {
        self.waiting() >= self.needs && self.replies.0.len() < limits::BACKLOG
    }

    /// Whether another turn would do something, with no further event.
    pub fn has_work(&self) -> bool {
        self.can_read() || self.can_answer()
    }

    pub fn is_finished(&self) -> bool {
        self.has_ended && self.replies.0.is_empty() && !self.can_answer()
    }

    /// Reads once, and answers what it can. `number` is the client's own.
    pub fn take_turn(&mut self, number: usize, database: &mut Database, scratch: &mut [u8]) {
        // More is read ahead only for a client that may be unable to read until it has written.
        if self.can_read() && !self.can_answer() {
            self.read(scratch);
        }
        if self.can_answer() && self.answer(number, database) == Then::HangUp {
            (self.phase, self.answered) = (Phase::Ending, self.input.len());
        }
        if self.waiting() == 0 {
            self.input.clear();
            self.input.shrink_to(SPARE);
            self.answered = 0;
        }
    }

    fn read(&mut self, scratch: &mut [u8]) {
        match self.stream.read(scratch) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
            Ok(0) | Err(_) => self.has_ended = true,
            Ok(count) => {
                self.is_readable = count == scratch.len() || self.will_end;
                if self.phase == Phase::Serving {
                    self.keep(&scratch[..count]);
                }
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.input.len() + bytes.len() > self.input.capacity() {
            // Room is taken for bytes that have come, and never for a length that a request only claims.
            self.input.drain(..std::mem::take(&mut self.answered));
            self.input.reserve_exact(bytes.len() + self.input.len() / 8);
        }
        self.input.extend_from_slice(bytes);
    }

    fn answer(&mut self, number: usize, database: &mut Database) -> Then {
        let (input, out) = (&self.input[..], &mut self.replies);
        let (mut words, mut keys, mut ends) = (Vec::with_capacity(4), [&[][..]; RUN], [0; RUN]);
        self.needs = 1;
        while out.0.len() < limits::BACKLOG {
            let (mut at, mut gets) = (self.answered, 0);
            let other = loop {
                let parsed = request::parse(&input[at..], &mut words);
                match (&parsed, &words[..]) {
                    (Ok(length), [name, Cow::Borrowed(key)]) if name.eq_ignore_ascii_case(b"GET") => {
                        at += length;
                        (keys[gets], ends[gets]) = (key, at);
                        gets += 1;
                    }
                    _ => break Some(parsed),
                }
                if gets == self.run {
                    break None;
                }
            };
            if gets > 0 {
                let done = database.get_some(&keys[..gets], out);
                self.answered = ends[done - 1];
                self.run = if out.0.len() < limits::BACKLOG { RUN.min(self.run + 1) } else { done };
                if done < gets || out.0.len() >= limits::BACKLOG {
                    continue;
                }
            }
            match other {
                None => {}
                Some(Ok(length)) => {
                    self.answered += length;
                    if let [name, arguments @ ..] = &words[..]
                        && database.execute(number, name, arguments, out) == Then::HangUp
                    {
                        return Then::HangUp;
                    }
                }
                Some(Err(Stop::Needs(needs))) => {
                    self.needs = needs;
                    break;
                }
                Some(Err(Stop::Flaw(flaw))) => {
                    out.error(flaw);
                    return Then::HangUp;
                }
            }
        }
        Then::GoOn
    }

    /// Sends as much as the socket takes. Every write among the replies must be durable.
    pub fn send(&mut self) -> io::Result<()> {
        while self.is_writable && self.sent < self.replies.0.len() {
            match self.stream.write(&self.replies.0[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_writable = false,
                Err(error) => return Err(error),
            }
        }
        if self.sent == self.replies.0.len() {
            self.replies.0.clear();
            self.replies.0.shrink_to(SPARE);
            self.sent = 0;
            if self.phase == Phase::Ending {
                self.phase = Phase::Draining;
                self.stream.shutdown(Shutdown::Write)?;
            }
        }
        Ok(())
    }

    /// Gives up the buffers and ends the connection, with an error unless that would land among unsent replies.
    pub fn dismiss(&mut self, message: &str) {
        let is_between_replies = self.replies.0.is_empty() && self.phase == Phase::Serving;
        (self.input, self.answered, self.replies, self.sent) = Default::default();
        if is_between_replies {
            self.replies.error(message);
        }
        if self.phase == Phase::Serving {
            self.phase = Phase::Ending;
        }
    }
}
