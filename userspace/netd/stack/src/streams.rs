//! Connecting and listening, and finding the connection that a segment is for.
//!
//! smoltcp has no backlog, so a listener is only a record here, and each SYN for it gets a socket of smoltcp's.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use smoltcp::iface::SocketSet;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{IpProtocol, Ipv4Packet, TcpPacket};
use twix_shared::internet::state::{AT_END, CONNECTED, CONNECTING, HAS_CALLER, LISTENING, SHUT};
use twix_shared::internet::{CAPACITY, pack};
use twix_shared::{Errno, Result};

use crate::card::Card;
use crate::connection::{Connection, Flow, Holder};
use crate::sockets::{Key, Role, Socket};
use crate::wire::Wire;
use crate::{Object, Stack};

const MAX_BACKLOG: u64 = 4096;

#[derive(Default)]
pub struct Listener {
    backlog: usize,
    /// The connections whose handshakes are over, in that order.
    callers: VecDeque<Flow>,
}

/// For a whole TCP segment: its connection, and whether it asks for one.
pub fn flow_of(packet: &[u8]) -> Option<(Flow, bool)> {
    let packet = Ipv4Packet::new_checked(packet).ok()?;
    let is_segment =
        packet.next_header() == IpProtocol::Tcp && !packet.more_frags() && packet.frag_offset() == 0;
    let segment = TcpPacket::new_checked(packet.payload()).ok().filter(|_| is_segment)?;
    let local = SocketAddrV4::new(packet.dst_addr(), segment.dst_port());
    let peer = SocketAddrV4::new(packet.src_addr(), segment.src_port());
    Some((Flow { local, peer }, segment.syn() && !segment.ack() && !segment.rst()))
}

fn wire<'a>(loopback: &'a mut Wire, card: &'a mut Option<Card>, is_loopback: bool) -> &'a mut Wire {
    card.as_mut().filter(|_| !is_loopback).map_or(loopback, |card| &mut card.wire)
}

impl<O: Object> Stack<O> {
    pub(crate) fn listen(&mut self, key: Key, backlog: u64) -> Result<()> {
        match self.socket(key)?.role {
            Role::Idle | Role::Listening(_) => {}
            Role::Datagrams(_) => return Err(Errno::OPNOTSUPP),
            _ => return Err(Errno::INVAL),
        }
        let bound = self.ensure_port(key)?;
        if matches!(self.socket(key)?.role, Role::Idle) {
            self.check_port(key, bound)?;
            self.socket(key)?.role = Role::Listening(Listener::default());
        }
        let socket = self.socket(key)?;
        if let Role::Listening(listener) = &mut socket.role {
            // As on Linux, one more may wait than was asked for.
            listener.backlog = backlog.min(MAX_BACKLOG) as usize + 1;
        }
        socket.object.body().change(AT_END | SHUT, LISTENING);
        Ok(())
    }

    /// Gives the first connection that waits at a listener to a new socket, and returns that one's key.
    pub fn accept(&mut self, now: Instant, user: u32, key: u64, object: O) -> Result<u64> {
        self.now = now;
        self.make_room_for_socket(user)?;
        let Role::Listening(listener) = &mut self.socket(key)?.role else { return Err(Errno::INVAL) };
        let flow = listener.callers.pop_front();
        self.show_callers(key);
        let flow = flow.ok_or(Errno::AGAIN)?;
        let key = self.add(user, object, Role::Idle);
        self.join(key, flow, CONNECTED)?;
        self.step(flow);
        self.settle();
        Ok(key)
    }

    fn show_callers(&self, key: Key) {
        if let Some(Socket { role: Role::Listening(listener), object, .. }) = self.sockets.get(&key) {
            object.body().change(HAS_CALLER, if listener.callers.is_empty() { 0 } else { HAS_CALLER });
            // Each caller is an edge.
            object.body().announce();
        }
    }

    fn join(&mut self, key: Key, flow: Flow, state: u32) -> Result<()> {
        let socket = self.socket(key)?;
        let object = Arc::clone(&socket.object);
        socket.role = Role::Connected(flow);
        object.body().local.store(pack(flow.local), SeqCst);
        object.body().peer.store(pack(flow.peer), SeqCst);
        object.body().change(u32::MAX, state);
        let connection = self.connections.get_mut(&flow).ok_or(Errno::CONNABORTED)?;
        object.adopt(&connection.inner.buffers);
        (connection.holder, connection.object) = (Holder::Socket(key), Some(object));
        Ok(())
    }

    pub(crate) fn connect(&mut self, key: Key, to: SocketAddrV4) -> Result<()> {
        let &mut Socket { role: Role::Idle, bound, user, .. } = self.socket(key)? else {
            return Err(Errno::ISCONN);
        };
        let (source, target) = self.route(*bound.ip(), *to.ip())?;
        if self.lease().is_some_and(|lease| lease.is_broadcast(target)) {
            return Err(Errno::NETUNREACH);
        }
        let flow = |port| Flow {
            local: SocketAddrV4::new(source, port),
            peer: SocketAddrV4::new(target, to.port()),
        };
        let is_free = |it: &Self, port| it.connections.get(&flow(port)).is_none_or(Connection::is_spent);
        let port = self.port_for(key, |it, port| port != to.port() && is_free(it, port))?;
        if !is_free(self, port) {
            return Err(Errno::ADDRNOTAVAIL);
        } else if bound.port() == 0 {
            self.take_port(key, SocketAddrV4::new(*bound.ip(), port))?;
        }
        let (flow, mut connection) =
            (flow(port), self.new_connection(flow(port), user, Holder::Socket(key))?);
        let context = wire(&mut self.loopback, &mut self.card, connection.is_loopback).interface.context();
        connection.tcp().connect(context, flow.peer, flow.local).map_err(|_| Errno::CONNREFUSED)?;
        self.connections.insert(flow, connection);
        // The last try's error is of no more use.
        let _ = self.socket(key)?.object.body().take_error();
        self.join(key, flow, CONNECTING)
    }

    /// At the limit, it takes the place of one that has ended, has been closed or is only half open.
    fn new_connection(&mut self, flow: Flow, user: u32, holder: Holder) -> Result<Connection<O>> {
        if !self.has_room(user, self.connections.values().map(|connection| connection.user)) {
            let may_take_any =
                user == 0 || self.connections.values().filter(|it| it.user == user).count() < self.limit / 2;
            let is_spare = |it: &Connection<O>| match it.holder {
                Holder::Nobody => true,
                Holder::Listener(_) => !it.was_established,
                Holder::Socket(_) => false,
            };
            let spare = self
                .connections
                .iter_mut()
                .filter(|(_, it)| is_spare(it) && (may_take_any || it.user == user));
            let (&old, connection) = spare
                .min_by_key(|(_, it)| (!it.is_spent(), it.was_established, it.heard))
                .ok_or(Errno::NOBUFS)?;
            connection.abort();
            self.step(old);
            self.connections.remove(&old);
        }
        Connection::new(self.is_own(*flow.peer.ip()), user, holder, self.now).ok_or(Errno::NOBUFS)
    }

    /// Makes a stream socket idle again. It keeps its port.
    pub(crate) fn disconnect(&mut self, key: Key) -> Result<()> {
        let socket = self.socket(key)?;
        let (object, role) = (Arc::clone(&socket.object), std::mem::replace(&mut socket.role, Role::Idle));
        if let Role::Connected(flow) = role {
            self.connections.get_mut(&flow).map(Connection::abort);
        }
        self.let_go(key);
        object.body().outgoing.consume(CAPACITY);
        object.body().change(u32::MAX, 0);
        Ok(())
    }

    /// Closes the connection of a socket, or those that wait at it.
    pub(crate) fn let_go(&mut self, key: Key) {
        let held = self
            .connections
            .iter_mut()
            .filter(|(_, it)| [Holder::Socket(key), Holder::Listener(key)].contains(&it.holder));
        let flows: Vec<Flow> = held.map(|(&flow, connection)| (connection.close(), flow).1).collect();
        flows.into_iter().for_each(|flow| self.step(flow));
    }

    pub(crate) fn receive_segment(&mut self, frame: &[u8], flow: Flow, opens: bool) {
        if opens && self.connections.get(&flow).is_none_or(Connection::is_spent) {
            let listener = self.at_port(false, flow.local).find_map(|(key, socket)| match &socket.role {
                Role::Listening(it) if !socket.object.is_closed() => {
                    Some((key, socket.user, it.callers.len() < it.backlog))
                }
                _ => None,
            });
            self.connections.remove(&flow);
            if let Some((key, user, has_room)) = listener {
                // A caller for which there is no room hears nothing, and tries again.
                let Some(Ok(mut connection)) =
                    has_room.then(|| self.new_connection(flow, user, Holder::Listener(key)))
                else {
                    return;
                };
                connection.tcp().listen(flow.local).expect("it is new, and a listener has a port");
                self.connections.insert(flow, connection);
            }
        }
        let is_loopback = self.is_own(*flow.peer.ip());
        let wire = wire(&mut self.loopback, &mut self.card, is_loopback);
        match self.connections.get_mut(&flow) {
            Some(connection) => {
                connection.heard = self.now;
                // A peer that has forgotten the connection answers the probe that this sends by resetting it.
                if opens && connection.was_established {
                    connection.tcp().set_keep_alive(Some(Duration::ZERO));
                }
                wire.deliver(self.now, frame, &mut connection.inner.set);
                self.step(flow);
            }
            // That resets it.
            None => wire.deliver(self.now, frame, &mut SocketSet::new(Vec::new())),
        }
    }

    /// Lets a connection do all that it can, and tells its holder.
    pub(crate) fn step(&mut self, flow: Flow) {
        let Some(connection) = self.connections.get_mut(&flow) else { return };
        let was_established = connection.was_established;
        connection.step(wire(&mut self.loopback, &mut self.card, connection.is_loopback), self.now);
        let (holder, due, is_spent) = (connection.holder, connection.due, connection.is_spent());
        let is_established = connection.was_established;
        if is_spent {
            connection.holder = Holder::Nobody;
            due.is_none().then(|| self.connections.remove(&flow));
        }
        self.wake_at(due);
        let (Holder::Listener(key) | Holder::Socket(key)) = holder else { return };
        match self.sockets.get_mut(&key).map(|socket| &mut socket.role) {
            Some(Role::Listening(listener)) if is_spent => listener.callers.retain(|&caller| caller != flow),
            Some(Role::Listening(listener)) if is_established && !was_established => {
                listener.callers.push_back(flow)
            }
            Some(role) if is_spent => *role = if is_established { Role::Over } else { Role::Idle },
            _ => return,
        }
        self.show_callers(key);
    }
}
