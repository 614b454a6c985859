//! `getsockopt` and `setsockopt`.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_raw_sys::net::{
    AF_UNIX, SO_ACCEPTCONN, SO_BROADCAST, SO_DOMAIN, SO_DONTROUTE, SO_ERROR, SO_KEEPALIVE, SO_PEERCRED,
    SO_PROTOCOL, SO_RCVBUF, SO_RCVTIMEO_OLD, SO_REUSEADDR, SO_SNDBUF, SO_SNDTIMEO_OLD, SO_TYPE, SOL_SOCKET,
};
use twix_shared::socket::MAX_MESSAGE;
use twix_shared::{Errno, Result};
use zerocopy::IntoBytes;

use super::{LISTENING, of};
use crate::files::descriptors;
use crate::task::Task;
use crate::time::MICROSECOND;
use crate::{time, user};

/// Options that are remembered, and that change nothing about a Unix socket on Linux either.
const SWITCHES: [u32; 4] = [SO_REUSEADDR, SO_KEEPALIVE, SO_BROADCAST, SO_DONTROUTE];

/// Writes as much of `bytes` as the length at `room` has room for, and how much that was there.
pub fn give(bytes: &[u8], place: u64, room: u64) -> Result<u64> {
    let length = usize::try_from(user::read::<i32>(room)?).map_err(|_| Errno::INVAL)?.min(bytes.len());
    user::write_bytes(place, &bytes[..length])?;
    user::write(room, &(length as u32)).map(|()| 0)
}

/// In nanoseconds.
pub fn read_time_out(place: u64, length: i32) -> Result<u64> {
    if length < 16 {
        Err(Errno::INVAL)
    } else {
        time::join(user::read(place)?, MICROSECOND).map_err(|_| Errno::DOM)
    }
}

pub fn get(task: &mut Task, fd: i32, level: u32, option: u32, place: u64, room: u64) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    let (_, state) = of(&description)?;
    let give = |bytes: &[u8]| give(bytes, place, room);
    let number: u32 = match option {
        _ if level != SOL_SOCKET => return Err(Errno::OPNOTSUPP),
        SO_PEERCRED => {
            let party = Some(state.peer_party.get()).filter(|&[pid, ..]| pid != 0);
            return give(party.unwrap_or([0, u32::MAX, u32::MAX]).as_bytes());
        }
        SO_RCVTIMEO_OLD | SO_SNDTIMEO_OLD => {
            let time = state.time_outs[(option - SO_RCVTIMEO_OLD) as usize].load(Relaxed);
            return give(time::split(time, MICROSECOND).as_bytes());
        }
        SO_TYPE => state.kind(),
        SO_DOMAIN => AF_UNIX,
        // Every error is reported by the call that meets it.
        SO_PROTOCOL | SO_ERROR => 0,
        SO_ACCEPTCONN => (state.stage.load(SeqCst) == LISTENING).into(),
        SO_SNDBUF | SO_RCVBUF => MAX_MESSAGE as u32,
        _ if SWITCHES.contains(&option) => state.switches.load(Relaxed) >> option & 1,
        _ => return Err(Errno::NOPROTOOPT),
    };
    give(number.as_bytes())
}

pub fn set(task: &mut Task, fd: i32, level: u32, option: u32, place: u64, length: i32) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    let (_, state) = of(&description)?;
    match option {
        _ if level != SOL_SOCKET => return Err(Errno::OPNOTSUPP),
        SO_RCVTIMEO_OLD | SO_SNDTIMEO_OLD => {
            state.time_outs[(option - SO_RCVTIMEO_OLD) as usize]
                .store(read_time_out(place, length)?, Relaxed);
        }
        _ if length < 4 => return Err(Errno::INVAL),
        // Linux clamps a size between two bounds. Here they are equal.
        SO_SNDBUF | SO_RCVBUF => drop(user::read::<u32>(place)?),
        _ if SWITCHES.contains(&option) => {
            let bit = u32::from(user::read::<u32>(place)? != 0) << option;
            state.switches.update(Relaxed, Relaxed, |old| old & !(1 << option) | bit);
        }
        _ => return Err(Errno::NOPROTOOPT),
    }
    Ok(0)
}
