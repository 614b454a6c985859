//! The sockets that programs have, their ports, and what programs ask.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::net::{SHUT_RD, SHUT_WR, SOCK_DGRAM, SOCK_STREAM};
use smoltcp::time::Instant;
use twix_shared::internet::state::{AT_END, SHUT};
use twix_shared::internet::{Request, Setting, UNSPECIFIED, pack, unpack};
use twix_shared::{Errno, Result};

use crate::connection::Flow;
use crate::datagrams::Datagrams;
use crate::streams::Listener;
use crate::{Object, Stack};

/// The ports that are given to sockets that ask for none.
const EPHEMERAL: RangeInclusive<u16> = 32_768..=60_999;
/// Only root may bind a port below this.
const FIRST_OPEN_PORT: u16 = 1024;

pub type Key = u64;

pub struct Socket<O> {
    pub object: Arc<O>,
    pub user: u32,
    /// Its port is zero unless it is in the table of ports.
    pub bound: SocketAddrV4,
    pub role: Role,
}

pub enum Role {
    Idle,
    Listening(Listener),
    Connected(Flow),
    /// It has had a connection.
    Over,
    Datagrams(Datagrams),
}

impl<O: Object> Socket<O> {
    pub fn is_datagram(&self) -> bool {
        matches!(self.role, Role::Datagrams(_))
    }

    /// Whether it lets others bind its port.
    fn shares(&self) -> bool {
        !matches!(self.role, Role::Listening(_) | Role::Datagrams(_))
            && self.object.body().get(Setting::ReuseAddress) != 0
    }

    pub fn is_at(&self, address: Ipv4Addr) -> bool {
        self.bound.ip().is_unspecified() || address.is_unspecified() || *self.bound.ip() == address
    }
}

impl<O: Object> Stack<O> {
    /// Returns the new socket's key.
    pub fn open(&mut self, user: u32, kind: u64, object: O) -> Result<u64> {
        let role = match u32::try_from(kind) {
            Ok(SOCK_STREAM) => Role::Idle,
            Ok(SOCK_DGRAM) => Role::Datagrams(Datagrams::default()),
            _ => return Err(Errno::SOCKTNOSUPPORT),
        };
        self.make_room_for_socket(user)?;
        Ok(self.add(user, object, role))
    }

    pub(crate) fn make_room_for_socket(&mut self, user: u32) -> Result<()> {
        let has_room = |it: &Self| it.has_room(user, it.sockets.values().map(|socket| socket.user));
        if !has_room(self) {
            self.reap(self.now);
        }
        if has_room(self) { Ok(()) } else { Err(Errno::NOBUFS) }
    }

    pub(crate) fn add(&mut self, user: u32, object: O, role: Role) -> Key {
        let key = self.random();
        self.sockets.insert(key, Socket { object: Arc::new(object), user, bound: UNSPECIFIED, role });
        key
    }

    /// The objects of all sockets.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<O>> {
        self.sockets.values().map(|socket| &socket.object)
    }

    pub(crate) fn socket(&mut self, key: Key) -> Result<&mut Socket<O>> {
        self.sockets.get_mut(&key).ok_or(Errno::NOTSOCK)
    }

    /// Does anything but [`Request::Open`] and [`Request::Accept`].
    pub fn perform(
        &mut self,
        now: Instant,
        user: u32,
        key: u64,
        request: Request,
        argument: u64,
    ) -> Result<()> {
        self.now = now;
        let is_datagram = self.socket(key)?.is_datagram();
        let outcome = match request {
            Request::Open | Request::Accept => Err(Errno::INVAL),
            Request::Bind => self.bind(user, key, unpack(argument)),
            Request::Listen => self.listen(key, argument),
            Request::Connect if is_datagram => self.choose_peer(key, Some(unpack(argument))),
            Request::Connect => self.connect(key, unpack(argument)),
            Request::Disconnect if is_datagram => self.choose_peer(key, None),
            Request::Disconnect => self.disconnect(key),
            Request::Shut => self.shut(key, argument as u32),
            Request::Move if is_datagram => self.send_datagrams(key),
            Request::Move => Ok(()),
        };
        if let Some(&Socket { role: Role::Connected(flow), .. }) = self.sockets.get(&key) {
            self.step(flow);
        }
        self.settle();
        outcome
    }

    fn bind(&mut self, user: u32, key: Key, address: SocketAddrV4) -> Result<()> {
        if !address.ip().is_unspecified() && !self.is_own(*address.ip()) {
            return Err(Errno::ADDRNOTAVAIL);
        } else if user != 0 && (1..FIRST_OPEN_PORT).contains(&address.port()) {
            return Err(Errno::ACCES);
        }
        match self.socket(key)? {
            Socket { role: Role::Idle | Role::Datagrams(_), bound, .. } if bound.port() == 0 => {
                self.take_port(key, address)
            }
            _ => Err(Errno::INVAL),
        }
    }

    /// The port that it has, or else one that is free and that `suits`.
    pub(crate) fn port_for(&mut self, key: Key, suits: impl Fn(&Self, u16) -> bool) -> Result<u16> {
        let socket = self.socket(key)?;
        let (port, table) = (socket.bound.port(), usize::from(socket.is_datagram()));
        if port != 0 {
            return Ok(port);
        }
        let start = EPHEMERAL.start() + (self.random() % EPHEMERAL.len() as u64) as u16;
        let mut ports = (start..=*EPHEMERAL.end()).chain(*EPHEMERAL.start()..start);
        ports
            .find(|port| !self.ports[table].contains_key(port) && suits(self, *port))
            .ok_or(Errno::ADDRNOTAVAIL)
    }

    /// Binds it to any free port, unless it has one. Returns where it is bound.
    pub(crate) fn ensure_port(&mut self, key: Key) -> Result<SocketAddrV4> {
        if self.socket(key)?.bound.port() == 0 {
            self.take_port(key, UNSPECIFIED)?;
        }
        Ok(self.socket(key)?.bound)
    }

    pub(crate) fn take_port(&mut self, key: Key, mut address: SocketAddrV4) -> Result<()> {
        if address.port() == 0 {
            address.set_port(self.port_for(key, |_, _| true)?);
        }
        self.check_port(key, address)?;
        let socket = self.socket(key)?;
        socket.bound = address;
        socket.object.body().local.store(pack(address), SeqCst);
        let is_datagram = socket.is_datagram();
        self.ports[usize::from(is_datagram)].entry(address.port()).or_default().push(key);
        if is_datagram { self.open_on_card(key) } else { Ok(()) }
    }

    /// Fails if another socket is in the way.
    pub(crate) fn check_port(&mut self, key: Key, address: SocketAddrV4) -> Result<()> {
        let socket = self.socket(key)?;
        let (shares, is_datagram) = (socket.shares(), socket.is_datagram());
        for other in self
            .at_port(is_datagram, address)
            .filter(|&(other, _)| other != key)
            .map(|it| it.0)
            .collect::<Vec<Key>>()
        {
            match self.socket(other)? {
                socket if socket.object.is_closed() => self.close(other),
                socket if shares && socket.shares() => {}
                _ => return Err(Errno::ADDRINUSE),
            }
        }
        Ok(())
    }

    /// The sockets that are bound to `address`, closed ones included.
    pub(crate) fn at_port(
        &self,
        is_datagram: bool,
        address: SocketAddrV4,
    ) -> impl Iterator<Item = (Key, &Socket<O>)> {
        let keys = self.ports[usize::from(is_datagram)].get(&address.port()).into_iter().flatten();
        keys.map(|&key| (key, &self.sockets[&key])).filter(move |(_, socket)| socket.is_at(*address.ip()))
    }

    fn shut(&mut self, key: Key, how: u32) -> Result<()> {
        let socket = self.socket(key)?;
        let news = if how == SHUT_WR { 0 } else { AT_END } | if how == SHUT_RD { 0 } else { SHUT };
        match &socket.role {
            Role::Idle | Role::Over => Err(Errno::NOTCONN),
            Role::Listening(_) if how == SHUT_WR => Ok(()),
            Role::Listening(_) => self.disconnect(key),
            Role::Datagrams(datagrams) => {
                socket.object.body().change(0, news);
                datagrams.peer.map(drop).ok_or(Errno::NOTCONN)
            }
            &Role::Connected(flow) => {
                socket.object.body().change(0, news);
                match self.connections.get_mut(&flow) {
                    Some(connection) if connection.was_established => connection.is_shut |= news & SHUT != 0,
                    _ => return self.disconnect(key),
                }
                Ok(())
            }
        }
    }

    /// Closes the sockets whose last descriptors have gone.
    pub fn reap(&mut self, now: Instant) {
        self.now = now;
        let closed = self.sockets.iter().filter(|(_, socket)| socket.object.is_closed()).map(|(&key, _)| key);
        closed.collect::<Vec<Key>>().into_iter().for_each(|key| self.close(key));
        self.settle();
    }

    fn close(&mut self, key: Key) {
        let Some(socket) = self.sockets.remove(&key) else { return };
        let (table, port) = (&mut self.ports[usize::from(socket.is_datagram())], socket.bound.port());
        if table.get_mut(&port).is_some_and(|keys| (keys.retain(|&other| other != key), keys.is_empty()).1) {
            table.remove(&port);
        }
        match socket.role {
            Role::Datagrams(datagrams) => self.close_on_card(&datagrams),
            _ => self.let_go(key),
        }
    }
}
