//! UDP. A datagram for this machine goes straight from one socket's stream to another's.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use smoltcp::iface::SocketHandle;
use smoltcp::socket::udp::{self, PacketBuffer, PacketMetadata};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{IpAddress, IpListenEndpoint};
use twix_shared::internet::state::CONNECTED;
use twix_shared::internet::{
    Body, CAPACITY, DATAGRAM_HEADER, MAX_DATAGRAM, Setting, datagram_header, first_datagram, pack,
};
use twix_shared::{Errno, Result};

use crate::sockets::{Key, Role, Socket};
use crate::{Object, Stack};

/// How many datagrams may wait for a neighbour's address, and for how long.
const QUEUE: usize = 32;
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Datagrams {
    pub peer: Option<SocketAddrV4>,
    /// Its socket among the card's.
    handle: Option<SocketHandle>,
    /// When the datagrams that the card could not send are dropped.
    deadline: Option<Instant>,
}

impl Datagrams {
    fn accepts(&self, sender: SocketAddrV4) -> bool {
        self.peer.is_none_or(|peer| peer == sender)
    }
}

/// A datagram for which there is no room is lost.
fn put(body: &Body, sender: SocketAddrV4, bytes: &[u8]) {
    let record = [&datagram_header(sender, bytes.len()), bytes].concat();
    body.incoming.write_alone(&record, record.len());
}

impl<O: Object> Stack<O> {
    pub(crate) fn open_on_card(&mut self, key: Key) -> Result<()> {
        if let Some(Socket { role: Role::Datagrams(datagrams), bound, .. }) = self.sockets.get_mut(&key)
            && let Some(card) = self.card.as_mut().filter(|_| !bound.ip().is_loopback())
        {
            let buffer = |count| PacketBuffer::new(vec![PacketMetadata::EMPTY; count], vec![0; MAX_DATAGRAM]);
            let mut udp = udp::Socket::new(buffer(2), buffer(QUEUE));
            let addr = Some(*bound.ip()).filter(|address| !address.is_unspecified()).map(IpAddress::from);
            udp.bind(IpListenEndpoint { addr, port: bound.port() }).map_err(|_| Errno::INVAL)?;
            datagrams.handle = Some(card.sockets.add(udp));
        }
        Ok(())
    }

    pub(crate) fn close_on_card(&mut self, datagrams: &Datagrams) {
        if let (Some(card), Some(handle)) = (&mut self.card, datagrams.handle) {
            card.sockets.remove(handle);
        }
    }

    /// The source and the true destination of a datagram.
    fn aim(&mut self, key: Key, to: SocketAddrV4) -> Result<[SocketAddrV4; 2]> {
        let bound = self.ensure_port(key)?;
        let (source, target) = self.route(*bound.ip(), *to.ip())?;
        if self.lease().is_some_and(|lease| lease.is_broadcast(target))
            && self.socket(key)?.object.body().get(Setting::Broadcast) == 0
        {
            return Err(Errno::ACCES);
        }
        Ok([SocketAddrV4::new(source, bound.port()), SocketAddrV4::new(target, to.port())])
    }

    pub(crate) fn choose_peer(&mut self, key: Key, to: Option<SocketAddrV4>) -> Result<()> {
        let ends = to.map(|to| self.aim(key, to)).transpose()?;
        if let Socket { role: Role::Datagrams(datagrams), object, bound, .. } = self.socket(key)? {
            datagrams.peer = ends.map(|[_, peer]| peer);
            object.body().local.store(pack(ends.map_or(*bound, |[local, _]| local)), SeqCst);
            object.body().peer.store(datagrams.peer.map_or(0, pack), SeqCst);
            object.body().change(CONNECTED, if ends.is_some() { CONNECTED } else { 0 });
        }
        Ok(())
    }

    /// Sends those that are in the socket's stream, and gives the last one's outcome.
    pub(crate) fn send_datagrams(&mut self, key: Key) -> Result<()> {
        let (object, mut outcome, mut taken) = (Arc::clone(&self.socket(key)?.object), Ok(()), 0);
        let stream = &object.body().outgoing;
        while taken < CAPACITY
            && let Some((to, length)) = first_datagram(stream)
        {
            let mut bytes = vec![0; length.min(MAX_DATAGRAM)];
            stream.peek(DATAGRAM_HEADER, &mut bytes);
            stream.consume(DATAGRAM_HEADER + length);
            taken += DATAGRAM_HEADER + length;
            outcome = self.send_datagram(key, to, &bytes);
        }
        outcome
    }

    fn send_datagram(&mut self, key: Key, to: SocketAddrV4, bytes: &[u8]) -> Result<()> {
        let [from, to] = self.aim(key, to)?;
        let Socket { role: Role::Datagrams(own), object, .. } = &self.sockets[&key] else { return Ok(()) };
        if self.is_own(*to.ip()) {
            let takes_it = |socket: &&Socket<O>| matches!(&socket.role, Role::Datagrams(it) if it.accepts(from) && !socket.object.is_closed());
            match self.at_port(true, to).map(|(_, socket)| socket).find(takes_it) {
                Some(socket) => put(socket.object.body(), from, bytes),
                None if own.peer == Some(to) => {
                    object.body().set_error(Errno::CONNREFUSED);
                    object.body().announce();
                }
                None => {}
            }
            return Ok(());
        }
        let (card, handle) = self.card.as_mut().zip(own.handle).ok_or(Errno::NETUNREACH)?;
        let udp: &mut udp::Socket = card.sockets.get_mut(handle);
        udp.set_hop_limit(Some(object.body().get(Setting::HopLimit).clamp(1, 255) as u8));
        udp.send_slice(bytes, to)
            .map_err(|it| if it == udp::SendError::BufferFull { Errno::NOBUFS } else { Errno::INVAL })?;
        card.wire.drain(self.now, &mut card.sockets);
        self.tend_card();
        Ok(())
    }

    /// Passes on what the card has received, and drops what it has long been unable to send.
    pub(crate) fn collect_datagrams(&mut self) {
        let (Some(card), mut due) = (&mut self.card, None) else { return };
        for key in self.ports[1].values().flatten() {
            let Some(Socket { role: Role::Datagrams(datagrams), object, .. }) = self.sockets.get_mut(key)
            else {
                continue;
            };
            let Some(udp) = datagrams.handle.map(|handle| card.sockets.get_mut::<udp::Socket>(handle)) else {
                continue;
            };
            while let Ok((bytes, udp::UdpMetadata { endpoint, .. })) = udp.recv() {
                let IpAddress::Ipv4(address) = endpoint.addr;
                let sender = SocketAddrV4::new(address, endpoint.port);
                datagrams.accepts(sender).then(|| put(object.body(), sender, bytes));
            }
            if datagrams.deadline.is_some_and(|deadline| deadline <= self.now) {
                let endpoint = udp.endpoint();
                udp.close();
                udp.bind(endpoint).expect("it was bound there before");
            }
            datagrams.deadline =
                (udp.send_queue() > 0).then(|| datagrams.deadline.unwrap_or(self.now + PATIENCE));
            due = datagrams.deadline.into_iter().chain(due).min();
        }
        self.wake_at(due);
    }
}
