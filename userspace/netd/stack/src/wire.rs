//! An interface of smoltcp that takes one frame at a time, for whichever sockets its caller names, and queues what it sends.
//!
//! smoltcp looks at every socket of a set for each frame, so each connection has a set of its own.

use std::collections::VecDeque;
use std::net::Ipv4Addr;

use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, HardwareAddress, IpCidr};

use crate::MAX_FRAME;

/// Half a connection's buffer, with the headers.
const LOOPBACK_MTU: usize = (32 << 10) + 40;
/// Past this many frames in the queue, more are lost.
const MAX_LEAVING: usize = 4096;
const MAX_SPARE: usize = 64;

pub struct Wire {
    pub interface: Box<Interface>,
    pub leaving: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
    medium: Medium,
}

struct Port<'a> {
    arriving: Option<&'a [u8]>,
    outlet: Outlet<'a>,
    medium: Medium,
}

struct Inlet<'a>(&'a [u8]);

struct Outlet<'a> {
    leaving: &'a mut VecDeque<Vec<u8>>,
    spare: &'a mut Vec<Vec<u8>>,
}

impl Wire {
    fn new(address: HardwareAddress, medium: Medium, seed: u64, now: Instant) -> Self {
        let (mut config, mut leaving, mut spare) = (Config::new(address), VecDeque::new(), Vec::new());
        config.random_seed = seed;
        let outlet = Outlet { leaving: &mut leaving, spare: &mut spare };
        Self {
            interface: Box::new(Interface::new(config, &mut Port { arriving: None, outlet, medium }, now)),
            leaving,
            spare,
            medium,
        }
    }

    /// It answers to every address, since only what is for this machine is put on it.
    pub fn loopback(seed: u64, now: Instant) -> Self {
        let mut wire = Self::new(HardwareAddress::Ip, Medium::Ip, seed, now);
        wire.set_address(Some(IpCidr::new(Ipv4Addr::LOCALHOST.into(), 8)));
        wire.interface.set_any_ip(true);
        wire
    }

    pub fn ethernet(address: [u8; 6], seed: u64, now: Instant) -> Self {
        Self::new(EthernetAddress(address).into(), Medium::Ethernet, seed, now)
    }

    pub fn set_address(&mut self, address: Option<IpCidr>) {
        self.interface.update_ip_addrs(|addresses| *addresses = address.into_iter().collect());
    }

    fn parts<'a>(&'a mut self, arriving: Option<&'a [u8]>) -> (&'a mut Interface, Port<'a>) {
        let outlet = Outlet { leaving: &mut self.leaving, spare: &mut self.spare };
        (&mut self.interface, Port { arriving, outlet, medium: self.medium })
    }

    pub fn deliver(&mut self, now: Instant, frame: &[u8], sockets: &mut SocketSet) {
        let (interface, mut port) = self.parts(Some(frame));
        interface.poll_ingress_single(now, &mut port, sockets);
    }

    /// Queues all that `sockets` have to send, and says when they will have more.
    pub fn drain(&mut self, now: Instant, sockets: &mut SocketSet) -> Option<Instant> {
        let (interface, mut port) = self.parts(None);
        loop {
            let before = port.outlet.leaving.len();
            interface.poll_egress(now, &mut port, sockets);
            if port.outlet.leaving.len() == before {
                // What could not be sent now must not keep the service busy.
                let soon = now + smoltcp::time::Duration::from_millis(1);
                return interface.poll_at(now, sockets).map(|due| due.max(soon));
            }
        }
    }

    pub fn recycle(&mut self, frame: Vec<u8>) {
        if self.spare.len() < MAX_SPARE {
            self.spare.push(frame);
        }
    }
}

impl phy::Device for Port<'_> {
    type RxToken<'a>
        = Inlet<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outlet<'a>
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Inlet<'_>, Outlet<'_>)> {
        self.arriving.take().map(Inlet).zip(self.transmit(now))
    }

    fn transmit(&mut self, _: Instant) -> Option<Outlet<'_>> {
        Some(Outlet { leaving: self.outlet.leaving, spare: self.outlet.spare })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (self.medium, MAX_FRAME);
        if self.medium == Medium::Ip {
            (capabilities.checksum, capabilities.max_transmission_unit) =
                (ChecksumCapabilities::ignored(), LOOPBACK_MTU);
        }
        capabilities
    }
}

impl phy::RxToken for Inlet<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Outlet<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        let mut frame = self.spare.pop().unwrap_or_default();
        frame.clear();
        frame.resize(length, 0);
        let outcome = write(&mut frame);
        if self.leaving.len() < MAX_LEAVING {
            self.leaving.push_back(frame);
        }
        outcome
    }
}
