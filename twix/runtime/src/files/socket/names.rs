//! Addresses, and the calls that bind and connect. The process service knows which socket has which name.

use core::sync::atomic::Ordering::SeqCst;

use licorice_abi::ObjectId;
use linux_raw_sys::general::{AT_FDCWD, O_CLOEXEC, O_NONBLOCK, POLLIN, POLLOUT, S_IFSOCK};
use linux_raw_sys::net::{AF_UNIX, AF_UNSPEC, SOCK_DGRAM};
use twix_shared::entries::Entry;
use twix_shared::node::Kind;
use twix_shared::patience::RETRIES;
use twix_shared::protocol::{Operation, RING_AGAIN};
use twix_shared::socket::{Address, Inbox, MAX_ADDRESS};
use twix_shared::tree::{Last, Place};
use twix_shared::{Errno, Result};
use zerocopy::FromZeros;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{CONNECTED, Description, LISTENING, State, describe, letters, new_inbox, of};
use crate::files::wait::{Attempt, Stall, block_on};
use crate::files::{author, descriptors, new_attributes, path};
use crate::task::Task;
use crate::user;

const FAMILY_SIZE: usize = 2;

/// Linux's `struct sockaddr_un`, with room for a NUL behind the longest path.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Raw {
    family: u16,
    path: [u8; MAX_ADDRESS + 2],
}

fn read_raw(address: u64, length: u32) -> Result<Raw> {
    let mut raw = Raw::new_zeroed();
    if !(FAMILY_SIZE..=FAMILY_SIZE + MAX_ADDRESS).contains(&(length as usize)) {
        return Err(Errno::INVAL);
    }
    user::read_bytes(address, &mut raw.as_mut_bytes()[..length as usize]).map(|()| raw)
}

/// It has no node yet.
fn read_address(address: u64, length: u32, state: &State) -> Result<Address> {
    let raw = Some(read_raw(address, length)?)
        .filter(|raw| u32::from(raw.family) == AF_UNIX)
        .ok_or(Errno::INVAL)?;
    let length = match raw.path.iter().position(|&byte| byte == 0) {
        Some(length @ 1..) => length,
        _ => length as usize - FAMILY_SIZE,
    };
    let mut address = Address { kind: state.kind() as u16, length: length as u16, ..Address::new_zeroed() };
    address.path[..length].copy_from_slice(&raw.path[..length]);
    Ok(address)
}

/// Reads where something is to go.
pub(super) fn read_destination(task: &mut Task, address: u64, length: u32, state: &State) -> Result<Address> {
    let mut address = read_address(address, length, state)?;
    address.node = match address.name() {
        [] => return Err(Errno::INVAL),
        [0, ..] => ObjectId::NONE,
        path => match path::locate_bytes(task, AT_FDCWD, path, Last::Follow)?.existing()? {
            Entry { id, kind: Kind::Socket } => id,
            _ => return Err(Errno::CONNREFUSED),
        },
    };
    Ok(address)
}

/// Writes as much of `address` as the length at `room` has room for, and its whole length there.
pub(super) fn write_address(address: &Address, place: u64, room: u64) -> Result<()> {
    let mut raw = Raw { family: AF_UNIX as u16, ..Raw::new_zeroed() };
    raw.path[..address.name().len()].copy_from_slice(address.name());
    write_sized(
        &raw.as_bytes()[..FAMILY_SIZE + address.name().len() + usize::from(raw.path[0] != 0)],
        place,
        room,
    )
}

pub fn write_sized(bytes: &[u8], place: u64, room: u64) -> Result<()> {
    let most = usize::try_from(user::read::<i32>(room)?).map_err(|_| Errno::INVAL)?;
    user::write_bytes(place, &bytes[..most.min(bytes.len())])?;
    user::write(room, &(bytes.len() as u32))
}

pub fn bind(task: &mut Task, fd: i32, address: u64, length: u32) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    let (socket, state) = of(&description)?;
    let mut address = read_address(address, length, state)?;
    let register = |task: &mut Task, address: &Address| {
        task.annex().set(address);
        state.place.set(task.ask_about(description.shared_id(), Operation::Bind, [0; 2])?);
        state.name.set(*address);
        // Whoever waits for a datagram already must now watch the board.
        socket.inbox.body().readable.signal();
        Ok(())
    };
    match address.name() {
        [] if state.name.get().length != 0 => {}
        _ if state.name.get().length != 0 => return Err(Errno::INVAL),
        [] => {
            // As on Linux, the name that is made up is five hexadecimal digits.
            let names = (0..RETRIES as u64).map(|step| description.id().low.wrapping_add(step));
            let outcomes = names.map(|number| {
                address.length = 6;
                (1..6).for_each(|place| {
                    address.path[place] = b"0123456789abcdef"[(number >> (4 * place - 4)) as usize % 16]
                });
                register(task, &address)
            });
            { outcomes }.find(|&outcome| outcome != Err(Errno::ADDRINUSE)).ok_or(Errno::NOSPC)??;
        }
        [0, ..] => register(task, &address)?,
        path => {
            let place = path::locate_bytes(task, AT_FDCWD, path, Last::Keep)?;
            let (attributes, author) = (new_attributes(task, S_IFSOCK, 0o777), author(task));
            let node = task.files().tree.make_node(&place, &attributes, author);
            address.node =
                node.map_err(|error| if error == Errno::EXIST { Errno::ADDRINUSE } else { error })?.id();
            let made = Place { entry: Some(Entry { id: address.node, kind: Kind::Socket }), ..place };
            register(task, &address).inspect_err(|_| _ = task.files().tree.unlink(&made, author))?;
        }
    }
    Ok(0)
}

pub fn listen(task: &mut Task, fd: i32, backlog: u32) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    let (_, state) = of(&description)?;
    if state.kind() == SOCK_DGRAM {
        return Err(Errno::OPNOTSUPP);
    } else if state.stage.load(SeqCst) == CONNECTED {
        return Err(Errno::INVAL);
    }
    task.ask_about(description.shared_id(), Operation::Listen, [backlog, 0])?;
    state.stage.store(LISTENING, SeqCst);
    Ok(0)
}

/// Posts a letter, or with none only looks. Returns who has the name, and how that was bound.
pub(super) fn post(
    task: &mut Task,
    letter: Option<&Inbox>,
    to: &Address,
    state: &State,
    deadline: &mut Option<u64>,
) -> Attempt<([u32; 3], Address)> {
    letter.inspect(|letter| letter.body().sender.set(state.name.get()));
    task.annex().set(to);
    match task.ask_about(letter.map_or(ObjectId::NONE, Inbox::id), Operation::Post, [0; 2]) {
        // Nobody says so if the other socket closes.
        Err(Errno::AGAIN) => Err(match state.stall(task, 1, deadline) {
            Stall::Blocked(deadline) => Stall::Blocked(deadline.min(task.now() + RING_AGAIN)),
            stall => stall,
        }),
        outcome => Ok((outcome?.map(|id| id as u32), task.annex().get())),
    }
}

pub fn connect(task: &mut Task, fd: i32, address: u64, length: u32) -> Result<u64> {
    let mut deadline = None;
    block_on(task, fd, POLLOUT, |task, description| {
        let (socket, state) = of(description)?;
        if state.kind() == SOCK_DGRAM && u32::from(read_raw(address, length)?.family) == AF_UNSPEC {
            state.connect(ObjectId::NONE, [0; 3], Address::new_zeroed());
            state.stage.store(0, SeqCst);
            return Ok(0);
        }
        let to = read_destination(task, address, length, state)?;
        let letter = match state.stage.load(SeqCst) {
            _ if state.kind() == SOCK_DGRAM => None,
            CONNECTED => return Err(Errno::ISCONN.into()),
            LISTENING => return Err(Errno::INVAL.into()),
            _ => Some(new_inbox(task)?),
        };
        letter.as_ref().inspect(|letter| letter.body().reply_to.set(socket.inbox.id()));
        let (party, bound) = post(task, letter.as_ref(), &to, state, &mut deadline)?;
        match letter {
            Some(letter) => state.connect(letter.id(), party, bound),
            None => state.connect(ObjectId::NONE, [0; 3], bound),
        }
        Ok(0)
    })
}

/// The first letter that waits at a socket, with its sender. Unless it `stays`, nobody else gets it.
pub(super) fn next_letter(
    task: &mut Task,
    description: &Description,
    stays: bool,
) -> Result<Option<(Inbox, [u32; 3])>> {
    while letters(description)?.load(SeqCst) != 0 {
        let [low, high, serial] =
            match task.ask_about(description.shared_id(), Operation::FirstLetter, [0; 2]) {
                Err(Errno::AGAIN) => break,
                answer => answer?,
            };
        let (party, letter) = (task.annex().get(), Inbox::open(ObjectId { low, high }));
        let mut remove =
            || task.ask_about(description.shared_id(), Operation::RemoveLetter, [serial as u32, 0]);
        match letter {
            Ok(letter) if stays || remove().is_ok() => return Ok(Some((letter, party))),
            Ok(_) => {}
            Err(error @ (Errno::NOMEM | Errno::NFILE)) => return Err(error),
            // Its sender has spoilt it, or another process has had it.
            Err(_) => drop(remove()),
        }
    }
    Ok(None)
}

pub fn accept(task: &mut Task, fd: i32, address: u64, room: u64, flags: u32) -> Result<u64> {
    if flags & !(O_CLOEXEC | O_NONBLOCK) != 0 {
        return Err(Errno::INVAL);
    }
    let mut deadline = None;
    block_on(task, fd, POLLIN, |task, description| {
        let (socket, state) = of(description)?;
        if state.stage.load(SeqCst) != LISTENING {
            return Err(if state.kind() == SOCK_DGRAM { Errno::OPNOTSUPP } else { Errno::INVAL }.into());
        }
        descriptors::lowest_free(task, 0)?;
        let Some((inbox, party)) = next_letter(task, description, false)? else {
            return Err(if socket.is_at_end(state) {
                Errno::INVAL.into()
            } else {
                state.stall(task, 0, &mut deadline)
            });
        };
        let (peer, peer_name) = (inbox.body().reply_to.get(), inbox.body().sender.get());
        let accepted = describe(inbox, state.kind(), flags)?;
        State::of(&accepted).name.set(state.name.get());
        State::of(&accepted).connect(peer, party, peer_name);
        if address != 0 {
            write_address(&peer_name, address, room)?;
        }
        Ok(descriptors::adopt(task, accepted, flags)? as u64)
    })
}

/// `getsockname` and `getpeername`.
pub fn get_name(task: &mut Task, fd: i32, is_peers: bool, address: u64, room: u64) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    let (_, state) = of(&description)?;
    if is_peers && state.stage.load(SeqCst) != CONNECTED {
        return Err(Errno::NOTCONN);
    }
    write_address(&(if is_peers { &state.peer_name } else { &state.name }).get(), address, room).map(|()| 0)
}
