//! The network service's TCP, UDP and DHCP, on smoltcp. It has no threads, clock or system calls of its own, so tests run it
//! on a wire that they control. `docs/network.md` is the manual.
//!
//! | module | job |
//! |---|---|
//! | `sockets` | the sockets that programs have, their ports, and what programs ask |
//! | `streams` | connecting, listening, and finding a segment's connection |
//! | `connection` | one TCP connection, between smoltcp and a socket's streams |
//! | `buffers` | its memory |
//! | `datagrams` | UDP |
//! | `card` | the card's address, and all its traffic but TCP |
//! | `wire` | an interface of smoltcp, as a queue of frames |

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod buffers;
mod card;
mod connection;
mod datagrams;
mod sockets;
mod streams;
mod wire;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::Ipv4Addr;

use smoltcp::iface::SocketSet;
pub use smoltcp::time::Instant;
use twix_shared::internet::Body;
use twix_shared::{Errno, Result};

pub use crate::buffers::{BUFFER_BYTES, Buffers};
use crate::card::Card;
pub use crate::card::Lease;
use crate::connection::{Connection, Flow};
use crate::sockets::{Key, Socket};
use crate::wire::Wire;

/// The longest Ethernet frame, without its checksum.
pub const MAX_FRAME: usize = 1514;
/// The most frames that one call takes from the card, or passes through loopback. The rest are due at once.
const BUDGET: usize = 256;

/// The object that a program shares with the service.
pub trait Object: Send + Sync {
    type Buffers: Buffers;

    /// Tells it which buffers its connection has.
    fn adopt(&self, buffers: &Self::Buffers);
    fn body(&self) -> &Body;
    /// Whether its last descriptor has gone.
    fn is_closed(&self) -> bool;
}

/// A network card.
pub trait Link: Send {
    fn address(&self) -> [u8; 6];
    fn receive(&mut self, frame: &mut [u8; MAX_FRAME]) -> Option<usize>;
    /// Returns `false` if it has no room now.
    fn send(&mut self, frame: &[u8]) -> bool;
    fn flush(&mut self);
}

pub struct Stack<O: Object> {
    sockets: BTreeMap<Key, Socket<O>>,
    /// For TCP and for UDP: the sockets that are bound to each port.
    ports: [BTreeMap<u16, Vec<Key>>; 2],
    connections: BTreeMap<Flow, Connection<O>>,
    loopback: Wire,
    card: Option<Card>,
    /// The most sockets, and the most connections. A user other than root may have half.
    limit: usize,
    /// With how many numbers have been drawn from it.
    secret: (u128, u64),
    now: Instant,
    due: Option<Instant>,
}

fn draw(secret: (u128, u64)) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(secret)
}

impl<O: Object> Stack<O> {
    /// Keys, ports and sequence numbers come from `secret`, which must be random.
    pub fn new(link: Option<Box<dyn Link>>, limit: usize, secret: u128, now: Instant) -> Self {
        Self {
            sockets: BTreeMap::new(),
            ports: Default::default(),
            connections: BTreeMap::new(),
            loopback: Wire::loopback(draw((secret, 1)), now),
            card: link.map(|link| Card::new(link, draw((secret, 2)), now)),
            limit,
            secret: (secret, 2),
            now,
            due: Some(now),
        }
    }

    /// When [`Self::run`] must be called, unless the card interrupts before.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.card.as_ref()?.lease.as_ref()
    }

    /// Takes what the card has received, and does what is due.
    pub fn run(&mut self, now: Instant) {
        self.now = now;
        let (is_due, mut stirs_all) = (self.due.take_if(|due| *due <= now).is_some(), false);
        let mut frame = [0; MAX_FRAME];
        for count in 1..=BUDGET {
            let Some(length) = self.card.as_mut().and_then(|card| card.link.receive(&mut frame)) else {
                break;
            };
            stirs_all |= self.receive_frame(&frame[..length]);
            self.wake_at((count == BUDGET).then_some(now));
        }
        if is_due || stirs_all {
            stirs_all |= self.tend_card();
            let flows: Vec<(Flow, Option<Instant>)> =
                self.connections.iter().map(|(flow, it)| (*flow, it.due)).collect();
            for (flow, due) in flows {
                if stirs_all || due.is_some_and(|due| due <= now) {
                    self.step(flow)
                } else {
                    self.wake_at(due)
                }
            }
        }
        self.settle();
    }

    /// Returns whether connections may have been waiting for it: it has a neighbour's address, or the card's own.
    fn receive_frame(&mut self, frame: &[u8]) -> bool {
        let Some(card) = &mut self.card else { return false };
        match card.sort(frame) {
            card::Sort::Forged => false,
            card::Sort::Segment(flow, opens) => {
                self.receive_segment(frame, flow, opens);
                false
            }
            card::Sort::Other { is_arp } => {
                card.wire.deliver(self.now, frame, &mut card.sockets);
                self.tend_card() | is_arp
            }
        }
    }

    /// Returns whether the lease has changed.
    fn tend_card(&mut self) -> bool {
        self.collect_datagrams();
        let Some(card) = &mut self.card else { return false };
        let (has_changed, due) = card.tend(self.now);
        self.wake_at(due);
        has_changed
    }

    /// Passes on the frames that wait.
    fn settle(&mut self) {
        for _ in 0..BUDGET {
            let Some(packet) = self.loopback.leaving.pop_front() else { break };
            match streams::flow_of(&packet) {
                Some((flow, opens)) => self.receive_segment(&packet, flow, opens),
                None => self.loopback.deliver(self.now, &packet, &mut SocketSet::new(Vec::new())),
            }
            self.loopback.recycle(packet);
        }
        self.wake_at((!self.loopback.leaving.is_empty()).then_some(self.now));
        self.card.iter_mut().for_each(Card::flush);
    }

    fn wake_at(&mut self, time: Option<Instant>) {
        self.due = self.due.into_iter().chain(time).min();
    }

    /// A number that no program can guess.
    fn random(&mut self) -> u64 {
        self.secret.1 += 1;
        draw(self.secret)
    }

    fn is_own(&self, address: Ipv4Addr) -> bool {
        address.is_loopback() || self.lease().is_some_and(|lease| lease.address == address)
    }

    /// The source and the true destination of what goes from `bound` to `to`.
    fn route(&self, bound: Ipv4Addr, to: Ipv4Addr) -> Result<(Ipv4Addr, Ipv4Addr)> {
        let to = if to.is_unspecified() { Ipv4Addr::LOCALHOST } else { to };
        let usual = match self.lease() {
            _ if to.is_loopback() => Ipv4Addr::LOCALHOST,
            Some(lease) if lease.reaches(to) => lease.address,
            _ => return Err(Errno::NETUNREACH),
        };
        match bound {
            Ipv4Addr::UNSPECIFIED => Ok((usual, to)),
            _ if bound == usual || self.is_own(to) => Ok((bound, to)),
            _ => Err(Errno::INVAL),
        }
    }

    /// Whether `user` may have one more, besides those that `users` have.
    fn has_room(&self, user: u32, users: impl ExactSizeIterator<Item = u32>) -> bool {
        users.len() < self.limit
            && (user == 0 || users.filter(|&other| other == user).count() < self.limit / 2)
    }
}
