//! The loop. In a round each client that has work gets a turn, the round's writes become durable together, and only then
//! are they answered.

use std::io::{self, ErrorKind, Write};
use std::mem;
use std::time::Duration;

use mio::net::{TcpListener, TcpStream, UnixStream};
use mio::{Events, Interest, Poll, Token};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::client::Client;
use super::commands::Database;
use super::limits;

/// A client's token is the number of its seat.
const LISTENER: Token = Token(usize::MAX);
const SIGNALS: Token = Token(usize::MAX - 1);
/// The most that is read from a client in a turn.
const TURN_BYTES: usize = 64 << 10;

struct Seat {
    client: Client,
    /// Its share of the count of all buffers' bytes.
    counted: usize,
    is_due: bool,
}

pub struct Server<'a> {
    poll: Poll,
    listener: TcpListener,
    /// Connections may be waiting, which no event will announce.
    has_callers: bool,
    _signals: UnixStream,
    database: Database<'a>,
    seats: Vec<Option<Seat>>,
    /// The clients that get a turn in the next round, and those that have had one and wait for the batch.
    due: Vec<usize>,
    served: Vec<usize>,
    scratch: Vec<u8>,
}

impl<'a> Server<'a> {
    pub fn new(mut listener: TcpListener, database: Database<'a>) -> io::Result<Self> {
        let (poll, (mut signals, alarm)) = (Poll::new()?, UnixStream::pair()?);
        let alarm = std::os::fd::OwnedFd::from(alarm);
        for signal in [SIGINT, SIGTERM] {
            signal_hook::low_level::pipe::register(signal, alarm.try_clone()?)?;
        }
        poll.registry().register(&mut signals, SIGNALS, Interest::READABLE)?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        Ok(Self {
            poll,
            listener,
            has_callers: false,
            _signals: signals,
            database,
            seats: Vec::new(),
            due: Vec::new(),
            served: Vec::new(),
            scratch: vec![0; TURN_BYTES],
        })
    }

    /// Serves until `SIGINT` or `SIGTERM`.
    pub fn run(&mut self) -> io::Result<()> {
        let (mut events, mut round) = (Events::with_capacity(limits::CLIENTS + 2), Vec::new());
        loop {
            match self.poll.poll(&mut events, (!self.due.is_empty()).then_some(Duration::ZERO)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            for event in &events {
                match event.token() {
                    SIGNALS => return Ok(()),
                    LISTENER => self.has_callers = true,
                    Token(number) => {
                        self.seats[number].iter_mut().for_each(|seat| seat.client.notice(event));
                        self.make_due(number);
                    }
                }
            }
            mem::swap(&mut round, &mut self.due);
            round.drain(..).for_each(|number| self.give_turn(number));
            self.commit_and_send();
            self.accept();
        }
    }

    fn make_due(&mut self, number: usize) {
        if let Some(seat) = &mut self.seats[number]
            && !mem::replace(&mut seat.is_due, true)
        {
            self.due.push(number);
        }
    }

    fn give_turn(&mut self, number: usize) {
        let Some(seat) = &mut self.seats[number] else { return };
        seat.is_due = false;
        seat.client.take_turn(number, &mut self.database, &mut self.scratch);
        self.served.push(number);
        self.recount(number);
        let is_over = |database: &Database| database.counts.buffer_bytes > limits::BUFFERS;
        if !self.database.is_persistent || self.database.batch.is_empty() || is_over(&self.database) {
            self.commit_and_send();
        }
        while is_over(&self.database) {
            self.dismiss_largest();
        }
    }

    fn commit_and_send(&mut self) {
        let batch = &mut self.database.batch;
        batch.commit(self.database.store);
        batch.amendments.sort_unstable_by_key(|(promise, _)| *promise);
        for own in batch.amendments.chunk_by(|one, next| one.0.client == next.0.client) {
            if let Some(seat) = &mut self.seats[own[0].0.client] {
                seat.client.replies.amend(own.iter().map(|(promise, outcome)| (promise.offset, outcome)));
            }
        }
        batch.amendments.clear();
        (0..self.served.len()).for_each(|index| self.send(self.served[index]));
        self.served.clear();
    }

    fn send(&mut self, number: usize) {
        let Some(Seat { client, .. }) = &mut self.seats[number] else { return };
        if client.send().is_err() || client.is_finished() {
            self.database.counts.buffer_bytes -= self.seats[number].take().map_or(0, |seat| seat.counted);
            self.database.counts.clients -= 1;
            return;
        }
        if client.has_work() {
            self.make_due(number);
        }
        self.recount(number);
    }

    fn recount(&mut self, number: usize) {
        let Some(Seat { client, counted, .. }) = &mut self.seats[number] else { return };
        let total = &mut self.database.counts.buffer_bytes;
        *total -= mem::replace(counted, client.buffer_bytes());
        *total += *counted;
    }

    fn dismiss_largest(&mut self) {
        let seats = self.seats.iter_mut().enumerate().filter_map(|(number, it)| Some((number, it.as_mut()?)));
        let Some((number, seat)) = seats.max_by_key(|(_, seat)| seat.counted) else { return };
        seat.client.dismiss("the server's buffers are full, and this client has the most");
        self.database.counts.dropped_clients += 1;
        self.send(number);
    }

    fn accept(&mut self) {
        while self.has_callers {
            match self.listener.accept() {
                // If this fails, the caller sees its connection close.
                Ok((stream, _)) => _ = self.seat(stream),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.has_callers = false,
                Err(error)
                    if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                // Descriptors or memory have run out. The callers wait for a later round, when a client may have left.
                Err(_) => return,
            }
        }
    }

    fn seat(&mut self, mut stream: TcpStream) -> io::Result<()> {
        if self.database.counts.clients == limits::CLIENTS {
            return stream.write_all(b"-ERR max number of clients reached\r\n");
        }
        let number = self.seats.iter().position(Option::is_none).unwrap_or_else(|| {
            self.seats.push(None);
            self.seats.len() - 1
        });
        stream.set_nodelay(true)?;
        self.poll.registry().register(&mut stream, Token(number), Interest::READABLE | Interest::WRITABLE)?;
        self.seats[number] = Some(Seat { client: Client::new(stream), counted: 0, is_due: false });
        self.database.counts.clients += 1;
        Ok(())
    }
}
