//! TCP and UDP sockets: the object that a program shares with the network service, and what it may ask of that.
//!
//! The program makes the object and can write all of it, so the service keeps its own copy of whatever matters and takes
//! none of its locks. `docs/network.md` is the manual.

use core::net::{Ipv4Addr, SocketAddrV4};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use libtwz::lock::Lock;
use libtwz::mapping::Shared;
use libtwz::stream::Stream;
use licorice_abi::{Hold, ObjectFlags, ObjectId};
use zerocopy::TryFromBytes;

use crate::protocol::Record;
use crate::{Errno, Result, node};

/// The size of each of a socket's two streams.
pub const CAPACITY: usize = 128 << 10;
pub const MAX_DATAGRAM: usize = 65_507;
/// In a stream, a datagram follows a word that has its length above its [`pack`]ed sender or destination.
pub const DATAGRAM_HEADER: usize = 8;
pub const UNSPECIFIED: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

/// The kernel counts both kinds of hold, so each side learns of the other's end, however that comes.
pub const PROGRAM_HOLD: Hold = node::WRITING.union(Hold::MARK_0);
pub const SERVICE_HOLD: Hold = node::WRITING.union(Hold::MARK_1);
/// The flags of a socket's object. With these, its owner cannot make the service fault.
pub const FLAGS: ObjectFlags = ObjectFlags::DELETED
    .union(ObjectFlags::PUBLIC_WORDS)
    .union(ObjectFlags::COUNT_MARKS)
    .union(ObjectFlags::FIXED_RANGES);

/// The object that has the [`Notice`]. Only root writes it.
pub const NOTICE: ObjectId = ObjectId { low: u64::from_le_bytes(*b"network\0"), high: 0 };

#[repr(C)]
pub struct Notice {
    /// The service's gate, or none. It may be that of a service that has ended.
    pub gate: Record<ObjectId>,
    /// Counts the gates, and is woken at each.
    pub serial: AtomicU64,
    /// Always zero. Waking it starts the service.
    pub bell: AtomicU64,
}

// SAFETY: every field is an atomic or a `Record`.
unsafe impl Shared for Notice {}

/// A call of the gate is `[request, key, argument, argument]`, and its answer `[error number or 0, value]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u64)]
pub enum Request {
    /// `[object]`, with the socket's type in place of a key → its key.
    Open,
    /// `[address]`.
    Bind,
    /// `[backlog]`.
    Listen,
    /// `[address]`. It does not wait.
    Connect,
    /// Ends a connection, or a datagram socket's choice of peer.
    Disconnect,
    /// `[object]` → the key of a new socket in that object, which has the first connection that waits.
    Accept,
    /// `[how]`.
    Shut,
    /// Moves what can be moved now, and looks at the settings again.
    Move,
}

/// What a stream socket is doing. One that has no word set is idle.
pub mod state {
    pub const LISTENING: u32 = 1;
    pub const CONNECTING: u32 = 1 << 1;
    /// It is set for a datagram socket that has a peer, too.
    pub const CONNECTED: u32 = 1 << 2;
    /// No more will come than is in `incoming`.
    pub const AT_END: u32 = 1 << 3;
    /// No more may be sent.
    pub const SHUT: u32 = 1 << 4;
    /// A connection waits to be accepted.
    pub const HAS_CALLER: u32 = 1 << 5;
    /// It has had a connection, which is over.
    pub const OVER: u32 = 1 << 6;
}

/// What `setsockopt` sets. Times are in seconds, but for the two time-outs, which are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    ReceiveTimeOut,
    SendTimeOut,
    ReuseAddress,
    Broadcast,
    NoDelay,
    HopLimit,
    KeepAlive,
    KeepIdle,
    KeepInterval,
    KeepCount,
    /// Zero, or one more than the time.
    Linger,
}

const SETTINGS: usize = Setting::Linger as usize + 1;

impl Setting {
    /// As on Linux.
    fn default(self) -> u64 {
        match self {
            Self::HopLimit => 64,
            Self::KeepIdle => 7200,
            Self::KeepInterval => 75,
            Self::KeepCount => 9,
            _ => 0,
        }
    }
}

/// Zeroed memory is an idle socket.
#[repr(C)]
pub struct Body {
    pub gate: Record<ObjectId>,
    /// A secret of those who can read the object, by which they name it to the service.
    pub key: AtomicU64,
    /// `SOCK_STREAM` or `SOCK_DGRAM`.
    pub kind: AtomicU32,
    state: AtomicU32,
    error: AtomicU32,
    /// Not zero from `connect` until that has said how it went.
    pub owes_outcome: AtomicU32,
    /// Not zero while the service has bytes that `incoming` had no room for, so that a reader must call it.
    pub is_stalled: AtomicU32,
    /// Both are [`pack`]ed.
    pub local: AtomicU64,
    pub peer: AtomicU64,
    /// Zero stands for the default.
    settings: [AtomicU64; SETTINGS],
    /// Held by whoever takes from `incoming`.
    pub receiving: Lock,
    pub incoming: Stream<CAPACITY>,
    pub outgoing: Stream<CAPACITY>,
}

// SAFETY: every field is an atomic, a `Record`, a lock or a stream.
unsafe impl Shared for Body {}

impl Body {
    /// Whether any of these bits of [`state`] is set.
    pub fn is(&self, bits: u32) -> bool {
        self.state.load(SeqCst) & bits != 0
    }

    /// Changes the state, and wakes whoever waits for either stream.
    pub fn change(&self, clear: u32, set: u32) {
        let old = self.state.update(SeqCst, SeqCst, |old| old & !clear | set);
        if old != old & !clear | set {
            self.announce();
        }
    }

    pub fn announce(&self) {
        self.incoming.readable.signal();
        self.outgoing.writable.signal();
    }

    /// Leaves an error for the program's next call. Nobody is woken until the state changes or is announced.
    pub fn set_error(&self, error: Errno) {
        self.error.store(error.0 as u32, SeqCst);
    }

    pub fn has_error(&self) -> bool {
        self.error.load(SeqCst) != 0
    }

    pub fn take_error(&self) -> Result<()> {
        // Programs take larger numbers for results, or for a call to make again.
        match if self.has_error() { self.error.swap(0, SeqCst) } else { 0 } {
            0 => Ok(()),
            number @ 1..256 => Err(Errno(number as i32)),
            _ => Err(Errno::IO),
        }
    }

    pub fn get(&self, setting: Setting) -> u64 {
        Some(self.settings[setting as usize].load(Relaxed)).filter(|&it| it != 0).unwrap_or(setting.default())
    }

    pub fn set(&self, setting: Setting, value: u64) {
        self.settings[setting as usize].store(value, Relaxed);
    }

    pub fn inherit_settings(&self, listener: &Self) {
        self.settings
            .iter()
            .zip(&listener.settings)
            .for_each(|(own, its)| own.store(its.load(Relaxed), Relaxed));
    }
}

pub fn pack(address: SocketAddrV4) -> u64 {
    u64::from(address.ip().to_bits()) << 16 | u64::from(address.port())
}

pub fn unpack(word: u64) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::from_bits((word >> 16) as u32), word as u16)
}

pub fn datagram_header(address: SocketAddrV4, length: usize) -> [u8; DATAGRAM_HEADER] {
    ((length as u64) << 48 | pack(address)).to_le_bytes()
}

/// The address and the length of the first datagram in `stream`. The length is no more than is there.
pub fn first_datagram(stream: &Stream<CAPACITY>) -> Option<(SocketAddrV4, usize)> {
    let mut header = [0; DATAGRAM_HEADER];
    let word = (stream.peek(0, &mut header) > 0).then(|| u64::from_le_bytes(header))?;
    Some((unpack(word), ((word >> 48) as usize).min(stream.available().saturating_sub(DATAGRAM_HEADER))))
}
