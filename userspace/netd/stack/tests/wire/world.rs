//! Two machines and a DHCP server on a wire that can lose, repeat, reorder and damage frames, with a clock of its own.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex};

use licorice_net::{BUFFER_BYTES, Buffers, Instant, Link, MAX_FRAME, Object, Stack};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::time::Duration;
use smoltcp::wire::*;
use twix_shared::Result;
use twix_shared::internet::{Body, Request, pack};

pub const ROUTER: Ipv4Addr = Ipv4Addr::new(10, 9, 0, 254);
pub const LIMIT: usize = 16;
pub const TCP: u64 = 1;
pub const UDP: u64 = 2;
/// How many frames a card takes before it is full.
const RING: usize = 16;

pub fn place(machine: usize, port: u16) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::new(10, 9, 0, 1 + machine as u8), port)
}

#[derive(Clone)]
pub struct Memory(Arc<(Box<Body>, AtomicBool)>);

impl Memory {
    fn new() -> Self {
        // SAFETY: zeroed memory is an idle socket.
        Self(Arc::new((unsafe { Box::new_zeroed().assume_init() }, AtomicBool::new(false))))
    }
}

pub struct Bytes(Vec<AtomicU8>);

// SAFETY: the vector is never used in any other way.
unsafe impl Buffers for Bytes {
    fn new() -> Option<Self> {
        // SAFETY: zeros are atomics.
        Some(Self(unsafe { Box::new_zeroed_slice(BUFFER_BYTES).assume_init() }.into()))
    }

    fn start(&self) -> NonNull<u8> {
        NonNull::from(&self.0[..]).cast()
    }
}

impl Object for Memory {
    type Buffers = Bytes;

    fn adopt(&self, _: &Bytes) {}

    fn body(&self) -> &Body {
        &self.0.0
    }

    fn is_closed(&self) -> bool {
        self.0.1.load(SeqCst)
    }
}

pub struct Socket {
    machine: usize,
    key: u64,
    memory: Memory,
}

impl std::ops::Deref for Socket {
    type Target = Body;

    fn deref(&self) -> &Body {
        self.memory.body()
    }
}

/// What a card has received, and what it has sent.
type Queues = Arc<Mutex<[VecDeque<Vec<u8>>; 2]>>;

struct Card(u8, Queues);

impl Link for Card {
    fn address(&self) -> [u8; 6] {
        [2, 0, 0, 0, 0, self.0]
    }

    fn receive(&mut self, frame: &mut [u8; MAX_FRAME]) -> Option<usize> {
        let bytes = self.1.lock().unwrap()[0].pop_front()?;
        frame[..bytes.len()].copy_from_slice(&bytes);
        Some(bytes.len())
    }

    fn send(&mut self, frame: &[u8]) -> bool {
        assert!(frame.len() <= MAX_FRAME);
        let sent = &mut self.1.lock().unwrap()[1];
        (sent.len() < RING).then(|| sent.push_back(frame.to_vec())).is_some()
    }

    fn flush(&mut self) {}
}

pub struct World {
    pub stacks: [Stack<Memory>; 2],
    queues: [Queues; 2],
    pub now: Instant,
    pub random: fastrand::Rng,
    /// Of a hundred frames, this many meet with an accident.
    pub accidents: u32,
    pub is_cut: bool,
    /// Every frame that the first machine was given.
    pub seen: Vec<Vec<u8>>,
}

impl World {
    /// Both machines have their leases.
    pub fn new(seed: u64) -> Self {
        let (queues, now): ([Queues; 2], _) = (Default::default(), Instant::from_secs(1));
        let stacks = [0, 1].map(|it| {
            Stack::new(
                Some(Box::new(Card(it, queues[usize::from(it)].clone()))),
                LIMIT,
                u128::from(seed) << 8 | u128::from(it),
                now,
            )
        });
        let random = fastrand::Rng::with_seed(seed);
        let mut world = Self { stacks, queues, now, random, accidents: 0, is_cut: false, seen: Vec::new() };
        world.until(|world| world.stacks.iter().all(|stack| stack.lease().is_some()));
        world
    }

    pub fn open(&mut self, machine: usize, kind: u64) -> Socket {
        let memory = Memory::new();
        Socket { machine, key: self.stacks[machine].open(0, kind, memory.clone()).unwrap(), memory }
    }

    pub fn ask(&mut self, socket: &Socket, request: Request, argument: u64) -> Result<()> {
        self.stacks[socket.machine].perform(self.now, 0, socket.key, request, argument)
    }

    pub fn bound(&mut self, machine: usize, kind: u64, port: u16) -> Socket {
        let socket = self.open(machine, kind);
        self.ask(&socket, Request::Bind, port.into()).unwrap();
        socket
    }

    pub fn call(&mut self, machine: usize, to: SocketAddrV4) -> Socket {
        let socket = self.open(machine, TCP);
        self.ask(&socket, Request::Connect, pack(to)).unwrap();
        socket
    }

    pub fn accept(&mut self, listener: &Socket) -> Result<Socket> {
        let (machine, memory) = (listener.machine, Memory::new());
        Ok(Socket {
            machine,
            key: self.stacks[machine].accept(self.now, 0, listener.key, memory.clone())?,
            memory,
        })
    }

    pub fn close(&mut self, socket: Socket) {
        socket.memory.0.1.store(true, SeqCst);
        self.stacks[socket.machine].reap(self.now);
    }

    pub fn inject(&mut self, machine: usize, frame: Vec<u8>) {
        self.queues[machine].lock().unwrap()[0].push_back(frame);
        self.stacks[machine].run(self.now);
    }

    /// Carries the frames that wait. If there are none, it goes on to the time that a machine has asked for, or `limit`.
    /// A machine runs only when it would be woken.
    fn turn(&mut self, limit: Instant) {
        let mut is_woken = [false; 2];
        for from in 0..2 {
            let frames = std::mem::take(&mut self.queues[from].lock().unwrap()[1]);
            is_woken[from] |= frames.len() == RING;
            for mut frame in frames.into_iter().filter(|_| !self.is_cut) {
                let to = answer_dhcp(&frame, from).map(|answer| frame = answer).map_or(1 - from, |()| from);
                let queue = &mut self.queues[to].lock().unwrap()[0];
                (to == 0).then(|| self.seen.push(frame.clone()));
                match (self.random.u32(..100) < self.accidents).then(|| self.random.u32(..4)) {
                    None => queue.push_back(frame),
                    Some(0) => {}
                    Some(1) => queue.extend([frame.clone(), frame]),
                    Some(2) => queue.push_front(frame),
                    Some(_) => queue.push_back((*frame.last_mut().unwrap() ^= 4, frame).1),
                }
                is_woken[to] = true;
            }
        }
        let due = self.stacks.iter().filter_map(Stack::due).fold(limit, Instant::min);
        self.now =
            if is_woken == [false; 2] { due.max(self.now) } else { self.now } + Duration::from_micros(100);
        for (stack, is_woken) in self.stacks.iter_mut().zip(is_woken) {
            if is_woken || stack.due().is_some_and(|due| due <= self.now) {
                stack.run(self.now);
            }
        }
    }

    /// Returns how many seconds that took.
    pub fn until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> u64 {
        let start = self.now;
        while !is_done(self) {
            assert!(self.now < start + Duration::from_secs(3000), "nothing more happens");
            self.turn(self.now + Duration::from_secs(1));
        }
        (self.now - start).secs()
    }

    pub fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        self.until(|world| world.now >= end);
    }
}

fn answer_dhcp(frame: &[u8], machine: usize) -> Option<Vec<u8>> {
    let packet =
        Ipv4Packet::new_checked(frame.get(14..)?).ok().filter(|it| it.next_header() == IpProtocol::Udp)?;
    let datagram =
        UdpPacket::new_checked(packet.payload()).ok().filter(|it| it.dst_port() == DHCP_SERVER_PORT)?;
    let question = DhcpPacket::new_checked(datagram.payload()).ok()?;
    let question = DhcpRepr::parse(&question).ok()?;
    let is_first = question.message_type == DhcpMessageType::Discover;
    let answer = DhcpRepr {
        message_type: if is_first { DhcpMessageType::Offer } else { DhcpMessageType::Ack },
        your_ip: *place(machine, 0).ip(),
        server_identifier: Some(ROUTER),
        router: Some(ROUTER),
        subnet_mask: Some(Ipv4Addr::new(255, 255, 255, 0)),
        lease_duration: Some(1_000_000),
        dns_servers: Some([ROUTER].into_iter().collect()),
        ..question
    };
    let mut bytes = vec![0; answer.buffer_len()];
    answer.emit(&mut DhcpPacket::new_unchecked(&mut bytes)).unwrap();
    let [from, to] = [(ROUTER, DHCP_SERVER_PORT), (Ipv4Addr::BROADCAST, DHCP_CLIENT_PORT)];
    Some(udp_frame(SocketAddrV4::new(from.0, from.1), SocketAddrV4::new(to.0, to.1), &bytes))
}

/// An Ethernet broadcast.
pub fn udp_frame(from: SocketAddrV4, to: SocketAddrV4, bytes: &[u8]) -> Vec<u8> {
    let mut frame = [&[0xff; 6][..], &[2, 0, 0, 0, 0, 9, 8, 0], &vec![0; 28 + bytes.len()]].concat();
    let (src_addr, dst_addr, sums) = (*from.ip(), *to.ip(), ChecksumCapabilities::default());
    let header = Ipv4Repr {
        src_addr,
        dst_addr,
        next_header: IpProtocol::Udp,
        payload_len: 8 + bytes.len(),
        hop_limit: 9,
    };
    header.emit(&mut Ipv4Packet::new_unchecked(&mut frame[14..]), &sums);
    let (ports, fill) =
        (UdpRepr { src_port: from.port(), dst_port: to.port() }, |it: &mut [u8]| it.copy_from_slice(bytes));
    let datagram = &mut UdpPacket::new_unchecked(&mut frame[34..]);
    ports.emit(datagram, &src_addr.into(), &dst_addr.into(), bytes.len(), fill, &sums);
    frame
}
