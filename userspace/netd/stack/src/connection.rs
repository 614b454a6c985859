//! One TCP connection: it moves bytes between smoltcp and a socket's streams, and tells the socket how things stand.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use smoltcp::socket::tcp::{self, CongestionControl, RecvError, State};
use smoltcp::time::{Duration, Instant};
use twix_shared::Errno;
use twix_shared::internet::state::{AT_END, CONNECTED, CONNECTING, OVER, SHUT};
use twix_shared::internet::{Body, Setting};

use crate::Object;
use crate::buffers::Tcp;
use crate::sockets::Key;
use crate::wire::Wire;

/// How long a peer that owes an answer may be silent. It is twice the longest pause between two tries.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long a finished connection answers a peer that has missed its last word. After ten seconds, smoltcp would drop the
/// bytes that have not been read.
const AFTERLIFE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub local: SocketAddrV4,
    pub peer: SocketAddrV4,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Listener(Key),
    Socket(Key),
    Nobody,
}

pub struct Connection<O: Object> {
    pub inner: Tcp<O::Buffers>,
    pub is_loopback: bool,
    pub user: u32,
    pub holder: Holder,
    /// That of a socket that has been closed stays until all its bytes are taken.
    pub object: Option<Arc<O>>,
    pub was_established: bool,
    /// It sends FIN after what is in the stream.
    pub is_shut: bool,
    /// When it last heard from the peer, or began to wait for that.
    pub heard: Instant,
    waits: bool,
    last_state: State,
    pub ended: Option<Instant>,
    pub due: Option<Instant>,
}

impl<O: Object> Connection<O> {
    pub fn new(is_loopback: bool, user: u32, holder: Holder, now: Instant) -> Option<Self> {
        let mut inner = Tcp::new()?;
        let tcp = inner.socket();
        tcp.set_nagle_enabled(false);
        tcp.set_congestion_control(if is_loopback {
            CongestionControl::None
        } else {
            CongestionControl::Reno
        });
        tcp.set_ack_delay(tcp.ack_delay().filter(|_| !is_loopback));
        Some(Self {
            inner,
            is_loopback,
            user,
            holder,
            object: None,
            was_established: false,
            is_shut: false,
            heard: now,
            waits: false,
            last_state: State::Closed,
            ended: None,
            due: None,
        })
    }

    pub fn tcp(&mut self) -> &mut tcp::Socket<'static> {
        self.inner.socket()
    }

    /// As on Linux, a socket that is closed with bytes unread, or that lingers for no time, resets its connection.
    pub fn close(&mut self) {
        (self.holder, self.is_shut) = (Holder::Nobody, true);
        let is_rude = |body: &Body| body.incoming.available() > 0 || body.get(Setting::Linger) == 1;
        if !self.was_established || self.object.as_ref().is_none_or(|object| is_rude(object.body())) {
            self.abort();
        }
    }

    pub fn abort(&mut self) {
        self.object = None;
        if self.ended.is_none() {
            self.tcp().abort();
        }
    }

    /// Whether it has ended, and its socket has had all its bytes.
    pub fn is_spent(&self) -> bool {
        self.ended.is_some() && self.object.is_none()
    }

    pub fn step(&mut self, wire: &mut Wire, now: Instant) {
        let (object, state) = (self.object.clone(), self.tcp().state());
        let body = object.as_deref().map(O::body);
        if !matches!(state, State::Closed | State::Listen | State::SynSent | State::SynReceived)
            && !self.was_established
        {
            self.was_established = true;
            body.inspect(|body| body.change(CONNECTING, CONNECTED));
        }
        self.exchange(body);
        let (deadline, next_look) = self.watch_peer(body, now);
        let has_timed_out = self.ended.is_none() && deadline.is_some_and(|deadline| deadline <= now);
        // A caller that gives up during the handshake leaves it listening.
        if has_timed_out || state == State::Listen {
            self.tcp().abort();
        }
        let end = self.ended.map(|ended| ended + AFTERLIFE);
        self.due = if end.is_none_or(|end| now < end) { wire.drain(now, &mut self.inner.set) } else { None };
        match self.tcp().state() {
            State::Closed | State::TimeWait => self.finish(body, has_timed_out, now),
            state => (self.last_state, self.due) = (state, self.due.into_iter().chain(next_look).min()),
        }
    }

    fn exchange(&mut self, body: Option<&Body>) {
        let tcp: &mut tcp::Socket = self.inner.socket();
        if self.holder == Holder::Nobody && tcp.can_recv() {
            return self.abort();
        }
        let Some(body) = body.filter(|_| self.was_established) else { return };
        // A reader that makes room after the second try sees the flag.
        for _ in 0..2 {
            while tcp.recv(|bytes| twice(body.incoming.write_alone(bytes, 1))).is_ok_and(|count| count > 0) {}
            body.is_stalled.store(tcp.can_recv().into(), SeqCst);
            if !tcp.can_recv() {
                break;
            }
        }
        if tcp.recv(|_| (0, ())) == Err(RecvError::Finished) {
            body.change(0, AT_END);
        }
        while body.outgoing.available() > 0
            && let Ok(count @ 1..) = tcp.send(|room| twice(body.outgoing.peek(0, room)))
        {
            body.outgoing.consume(count);
        }
        if self.is_shut && body.outgoing.available() == 0 {
            tcp.close();
            self.object.take_if(|_| self.holder == Holder::Nobody);
        }
    }

    /// Applies the socket's settings. Returns when a silent peer is given up, and when to look again.
    fn watch_peer(&mut self, body: Option<&Body>, now: Instant) -> (Option<Instant>, Option<Instant>) {
        let tcp: &mut tcp::Socket = self.inner.socket();
        let is_at_rest = matches!(tcp.state(), State::Established | State::CloseWait | State::FinWait2);
        let waits = !is_at_rest || tcp.send_queue() > 0 || self.holder == Holder::Nobody;
        if !std::mem::replace(&mut self.waits, waits) && waits {
            self.heard = now;
        }
        body.inspect(|body| tcp.set_hop_limit(Some(body.get(Setting::HopLimit).clamp(1, 255) as u8)));
        let probing = body.filter(|body| !waits && body.get(Setting::KeepAlive) != 0).map(|body| {
            let [idle, interval, count] = [Setting::KeepIdle, Setting::KeepInterval, Setting::KeepCount]
                .map(|it| body.get(it).min(32_767));
            (self.heard + Duration::from_secs(idle), Duration::from_secs(interval), count as u32)
        });
        let interval = probing.filter(|&(start, ..)| start <= now).map(|(_, interval, _)| interval);
        if tcp.keep_alive() != interval {
            tcp.set_keep_alive(interval);
        }
        let deadline = probing
            .map(|(start, interval, count)| start + interval * count)
            .or(waits.then(|| self.heard + PATIENCE));
        (deadline, probing.map(|(start, ..)| start).filter(|&start| now < start).or(deadline))
    }

    fn finish(&mut self, body: Option<&Body>, has_timed_out: bool, now: Instant) {
        let is_in_time_wait = self.tcp().state() == State::TimeWait;
        if let Some(body) = body.filter(|_| self.ended.is_none()) {
            match self.last_state {
                _ if has_timed_out => body.set_error(Errno::TIMEDOUT),
                _ if !self.was_established => body.set_error(Errno::CONNREFUSED),
                State::CloseWait => body.set_error(Errno::PIPE),
                State::LastAck => {}
                _ if is_in_time_wait => {}
                _ => body.set_error(Errno::CONNRESET),
            }
        }
        let (ended, has_bytes) = (*self.ended.get_or_insert(now), self.tcp().can_recv());
        let news = SHUT | if self.was_established { OVER } else { 0 } | if has_bytes { 0 } else { AT_END };
        body.inspect(|body| body.change(CONNECTING | CONNECTED, news));
        self.object.take_if(|_| !has_bytes);
        let end = Some(ended + AFTERLIFE).filter(|&end| is_in_time_wait && !self.is_loopback && now < end);
        self.due = end.map(|end| self.due.map_or(end, |due| due.min(end)));
    }
}

/// smoltcp wants both how many bytes were moved and what to return.
fn twice(count: usize) -> (usize, usize) {
    (count, count)
}
