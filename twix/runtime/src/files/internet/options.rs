//! `getsockopt` and `setsockopt`.

use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::net::{
    AF_INET, IP_TTL, IPPROTO_TCP, IPPROTO_UDP, SO_ACCEPTCONN, SO_BROADCAST, SO_DOMAIN, SO_ERROR,
    SO_KEEPALIVE, SO_LINGER, SO_PROTOCOL, SO_RCVBUF, SO_RCVTIMEO_OLD, SO_REUSEADDR, SO_SNDBUF,
    SO_SNDTIMEO_OLD, SO_TYPE, SOL_IP, SOL_SOCKET, SOL_TCP, TCP_KEEPCNT, TCP_KEEPIDLE, TCP_KEEPINTVL,
    TCP_NODELAY,
};
use twix_shared::internet::state::LISTENING;
use twix_shared::internet::{CAPACITY, Request, Setting};
use twix_shared::{Errno, Result};
use zerocopy::IntoBytes;

use super::{Socket, of};
use crate::files::descriptors;
use crate::files::socket::options::{give, read_time_out};
use crate::task::Task;
use crate::time::MICROSECOND;
use crate::{time, user};

enum Form {
    Switch,
    Number(RangeInclusive<u32>),
    TimeOut,
    Linger,
}

fn find(socket: &Socket, level: u32, option: u32) -> Result<(Setting, Form)> {
    Ok(match (level, option) {
        (SOL_SOCKET, SO_RCVTIMEO_OLD) => (Setting::ReceiveTimeOut, Form::TimeOut),
        (SOL_SOCKET, SO_SNDTIMEO_OLD) => (Setting::SendTimeOut, Form::TimeOut),
        (SOL_SOCKET, SO_REUSEADDR) => (Setting::ReuseAddress, Form::Switch),
        (SOL_SOCKET, SO_BROADCAST) => (Setting::Broadcast, Form::Switch),
        (SOL_SOCKET, SO_KEEPALIVE) => (Setting::KeepAlive, Form::Switch),
        (SOL_SOCKET, SO_LINGER) => (Setting::Linger, Form::Linger),
        (SOL_IP, IP_TTL) => (Setting::HopLimit, Form::Number(1..=255)),
        _ if !socket.is_stream() => return Err(Errno::NOPROTOOPT),
        (SOL_TCP, TCP_NODELAY) => (Setting::NoDelay, Form::Switch),
        (SOL_TCP, TCP_KEEPIDLE) => (Setting::KeepIdle, Form::Number(1..=32_767)),
        (SOL_TCP, TCP_KEEPINTVL) => (Setting::KeepInterval, Form::Number(1..=32_767)),
        (SOL_TCP, TCP_KEEPCNT) => (Setting::KeepCount, Form::Number(1..=127)),
        _ => return Err(Errno::NOPROTOOPT),
    })
}

pub fn get(task: &mut Task, fd: i32, level: u32, option: u32, place: u64, room: u64) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    let socket = of(&description)?;
    let body = socket.body();
    let number: u32 = match (level, option) {
        (SOL_SOCKET, SO_TYPE) => body.kind.load(Relaxed),
        (SOL_SOCKET, SO_DOMAIN) => AF_INET,
        (SOL_SOCKET, SO_PROTOCOL) => (if socket.is_stream() { IPPROTO_TCP } else { IPPROTO_UDP }) as u32,
        (SOL_SOCKET, SO_ERROR) if socket.is_orphan() => Errno::NETDOWN.0 as u32,
        (SOL_SOCKET, SO_ERROR) => body.take_error().map_or_else(|error| error.0 as u32, |()| 0),
        (SOL_SOCKET, SO_ACCEPTCONN) => body.is(LISTENING).into(),
        (SOL_SOCKET, SO_SNDBUF | SO_RCVBUF) => CAPACITY as u32,
        _ => match find(socket, level, option).map(|(setting, form)| (body.get(setting), form))? {
            (time, Form::TimeOut) => return give(time::split(time, MICROSECOND).as_bytes(), place, room),
            (it, Form::Linger) => {
                return give([u32::from(it != 0), it.saturating_sub(1) as u32].as_bytes(), place, room);
            }
            (value, _) => value as u32,
        },
    };
    give(number.as_bytes(), place, room)
}

pub fn set(task: &mut Task, fd: i32, level: u32, option: u32, place: u64, length: i32) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    let socket = of(&description)?;
    let number = if length < 4 { return Err(Errno::INVAL) } else { user::read::<u32>(place)? };
    // Linux clamps a size between two bounds. Here they are equal.
    if matches!((level, option), (SOL_SOCKET, SO_SNDBUF | SO_RCVBUF)) {
        return Ok(0);
    }
    let (setting, form) = find(socket, level, option)?;
    let value: u64 = match form {
        Form::Switch => (number != 0).into(),
        Form::Number(range) if range.contains(&number) => number.into(),
        Form::TimeOut => read_time_out(place, length)?,
        Form::Linger if length >= 8 && number == 0 => 0,
        Form::Linger if length >= 8 => u64::from(user::read::<[u32; 2]>(place)?[1]) + 1,
        _ => return Err(Errno::INVAL),
    };
    socket.body().set(setting, value);
    match setting {
        Setting::KeepAlive | Setting::KeepIdle | Setting::KeepInterval | Setting::KeepCount => {
            socket.ask(task, Request::Move, 0)
        }
        _ => Ok(0),
    }
}
