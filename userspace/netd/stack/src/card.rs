//! The network card: its address, which comes by DHCP, and all of its traffic but TCP.

use std::net::Ipv4Addr;

use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::dhcpv4::{self, Event};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetFrame, EthernetProtocol, Ipv4Cidr, Ipv4Packet};

use crate::connection::Flow;
use crate::wire::Wire;
use crate::{Link, streams};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub address: Ipv4Addr,
    pub prefix: u8,
    pub router: Option<Ipv4Addr>,
    pub name_servers: Vec<Ipv4Addr>,
}

impl Lease {
    fn network(&self) -> Ipv4Cidr {
        Ipv4Cidr::new(self.address, self.prefix)
    }

    pub(crate) fn is_broadcast(&self, address: Ipv4Addr) -> bool {
        address.is_broadcast() || self.network().broadcast() == Some(address)
    }

    pub(crate) fn reaches(&self, address: Ipv4Addr) -> bool {
        !address.is_multicast()
            && (self.router.is_some() || address.is_broadcast() || self.network().contains_addr(&address))
    }
}

pub struct Card {
    pub link: Box<dyn Link>,
    pub wire: Wire,
    /// The DHCP client, and the UDP sockets.
    pub sockets: SocketSet<'static>,
    client: SocketHandle,
    pub lease: Option<Lease>,
}

pub enum Sort {
    /// It claims to be from this machine, or is for its loopback.
    Forged,
    /// With whether it asks for a connection.
    Segment(Flow, bool),
    Other {
        is_arp: bool,
    },
}

impl Card {
    pub fn new(link: Box<dyn Link>, seed: u64, now: Instant) -> Self {
        let mut sockets = SocketSet::new(Vec::new());
        let client = sockets.add(dhcpv4::Socket::new());
        Self { wire: Wire::ethernet(link.address(), seed, now), link, sockets, client, lease: None }
    }

    pub fn sort(&self, frame: &[u8]) -> Sort {
        let Ok(frame) = EthernetFrame::new_checked(frame) else { return Sort::Forged };
        let (EthernetProtocol::Ipv4, Ok(packet)) =
            (frame.ethertype(), Ipv4Packet::new_checked(frame.payload()))
        else {
            return Sort::Other { is_arp: frame.ethertype() == EthernetProtocol::Arp };
        };
        let (from, to, own) =
            (packet.src_addr(), packet.dst_addr(), self.lease.as_ref().map(|lease| lease.address));
        match streams::flow_of(frame.payload()) {
            _ if from.is_loopback() || to.is_loopback() || Some(from) == own => Sort::Forged,
            Some((flow, opens)) if Some(to) == own => Sort::Segment(flow, opens),
            _ => Sort::Other { is_arp: false },
        }
    }

    /// Sends what is due. Returns whether the lease has changed, and when more is due.
    pub fn tend(&mut self, now: Instant) -> (bool, Option<Instant>) {
        let due = self.wire.drain(now, &mut self.sockets);
        let lease = match self.sockets.get_mut::<dhcpv4::Socket>(self.client).poll() {
            None => return (false, due),
            Some(Event::Deconfigured) => None,
            Some(Event::Configured(offer)) => Some(Lease {
                address: offer.address.address(),
                prefix: offer.address.prefix_len(),
                router: offer.router.filter(|router| offer.address.contains_addr(router)),
                name_servers: offer.dns_servers.to_vec(),
            }),
        };
        self.lease = lease.filter(|lease| !lease.address.is_loopback());
        self.wire.set_address(self.lease.as_ref().map(|lease| lease.network().into()));
        let routes = self.wire.interface.routes_mut();
        routes.remove_default_ipv4_route();
        if let Some(router) = self.lease.as_ref().and_then(|lease| lease.router) {
            routes.add_default_ipv4_route(router).expect("the table is empty");
        }
        (true, due)
    }

    pub fn flush(&mut self) {
        while let Some(frame) = self.wire.leaving.pop_front_if(|frame| self.link.send(frame)) {
            self.wire.recycle(frame);
        }
        self.link.flush();
    }
}
