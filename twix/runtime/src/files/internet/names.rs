//! Addresses, and the calls that bind and connect.

use core::net::{Ipv4Addr, SocketAddrV4};
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK, POLLIN, POLLOUT};
use linux_raw_sys::net::{AF_INET, AF_UNSPEC, SOCK_STREAM};
use twix_shared::internet::state::{CONNECTED, CONNECTING, HAS_CALLER, LISTENING, OVER};
use twix_shared::internet::{Request, Setting, pack, unpack};
use twix_shared::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Socket, of};
use crate::files::descriptors;
use crate::files::socket::names::write_sized;
use crate::files::wait::{Stall, block_on};
use crate::task::Task;
use crate::user;

/// The size of Linux's `struct sockaddr_storage`.
const MAX_LENGTH: usize = 128;

/// Linux's `struct sockaddr_in`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Raw {
    family: u16,
    port: [u8; 2],
    address: [u8; 4],
    padding: [u8; 8],
}

pub fn read_address(address: u64, length: u32) -> Result<SocketAddrV4> {
    if !(size_of::<Raw>()..=MAX_LENGTH).contains(&(length as usize)) {
        return Err(Errno::INVAL);
    }
    let raw = Some(user::read::<Raw>(address)?).filter(|raw| u32::from(raw.family) == AF_INET);
    raw.map(|raw| SocketAddrV4::new(Ipv4Addr::from(raw.address), u16::from_be_bytes(raw.port)))
        .ok_or(Errno::AFNOSUPPORT)
}

pub fn write_address(address: SocketAddrV4, place: u64, room: u64) -> Result<()> {
    let (port, address) = (address.port().to_be_bytes(), address.ip().octets());
    write_sized(Raw { family: AF_INET as u16, port, address, padding: [0; 8] }.as_bytes(), place, room)
}

pub fn bind(task: &mut Task, fd: i32, address: u64, length: u32) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    of(&description)?.ask(task, Request::Bind, pack(read_address(address, length)?))
}

pub fn listen(task: &mut Task, fd: i32, backlog: u32) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    of(&description)?.ask(task, Request::Listen, backlog.into())
}

pub fn connect(task: &mut Task, fd: i32, address: u64, length: u32) -> Result<u64> {
    let (mut deadline, mut has_begun) = (None, false);
    block_on(task, fd, POLLOUT, |task, description| {
        let socket = of(description)?;
        let body = socket.body();
        if length >= 2 && u32::from(user::read::<u16>(address)?) == AF_UNSPEC {
            body.owes_outcome.store(0, SeqCst);
            return Ok(socket.ask(task, Request::Disconnect, 0)?);
        }
        if !has_begun && body.owes_outcome.load(SeqCst) == 0 {
            socket.ask(task, Request::Connect, pack(read_address(address, length)?))?;
            if !socket.is_stream() {
                return Ok(0);
            }
            body.owes_outcome.store(1, SeqCst);
            has_begun = true;
        }
        let (unfinished, waits) = (
            if has_begun { Errno::INPROGRESS } else { Errno::ALREADY },
            description.flags() & O_NONBLOCK == 0,
        );
        // As on Linux, a call that may not wait never knows the outcome of what it has begun.
        if !waits && (has_begun || body.is(CONNECTING)) {
            return Err(unfinished.into());
        } else if body.is(CONNECTING) {
            return Err(match socket.stall(task, Setting::SendTimeOut, &mut deadline) {
                Stall::Failed(Errno::AGAIN) => unfinished.into(),
                stall => stall,
            });
        }
        body.owes_outcome.store(0, SeqCst);
        if body.is(CONNECTED | OVER) { Ok(0) } else { Ok(body.take_error().and(Err(Errno::CONNABORTED))?) }
    })
}

pub fn accept(task: &mut Task, fd: i32, address: u64, room: u64, flags: u32) -> Result<u64> {
    if flags & !(O_CLOEXEC | O_NONBLOCK) != 0 {
        return Err(Errno::INVAL);
    }
    let mut deadline = None;
    block_on(task, fd, POLLIN, |task, description| {
        let listener = of(description)?;
        if !listener.body().is(LISTENING) {
            return Err(if listener.is_stream() { Errno::INVAL } else { Errno::OPNOTSUPP }.into());
        }
        descriptors::lowest_free(task, 0)?;
        if listener.body().is(HAS_CALLER) {
            let socket = Socket::create(task, SOCK_STREAM)?;
            socket.body().inherit_settings(listener.body());
            match listener.ask_with(task, Request::Accept, [socket.id().low, socket.id().high]) {
                // Another process has had it.
                Err(Errno::AGAIN) => {}
                key => {
                    socket.introduce(listener.body().gate.get(), key?);
                    if address != 0 {
                        write_address(unpack(socket.body().peer.load(SeqCst)), address, room)?;
                    }
                    return Ok(socket.adopt(task, flags)?);
                }
            }
        }
        Err(listener.stall(task, Setting::ReceiveTimeOut, &mut deadline))
    })
}

/// `getsockname` and `getpeername`.
pub fn get_name(task: &mut Task, fd: i32, is_peers: bool, address: u64, room: u64) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    let body = of(&description)?.body();
    if is_peers && !body.is(CONNECTED) {
        return Err(Errno::NOTCONN);
    }
    write_address(unpack((if is_peers { &body.peer } else { &body.local }).load(SeqCst)), address, room)
        .map(|()| 0)
}
