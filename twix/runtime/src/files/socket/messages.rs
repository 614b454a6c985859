//! `sendto`, `sendmsg`, `recvfrom` and `recvmsg`, for both families of sockets.

use alloc::vec::Vec;
use core::mem::offset_of;

use linux_raw_sys::general::{POLLIN, POLLOUT, UIO_MAXIOV};
use linux_raw_sys::net::{
    MSG_CMSG_CLOEXEC, MSG_DONTWAIT, MSG_ERRQUEUE, MSG_OOB, MSG_TRUNC, SCM_RIGHTS, SOCK_DGRAM, SOL_SOCKET,
};
use twix_shared::socket::Address;
use twix_shared::{Errno, Result};
use zerocopy::FromZeros;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::envelope::MAX_DESCRIPTORS;
use super::{Receipt, Sender, Sending, names, of};
use crate::files::buffers::Buffers;
use crate::files::description::Target;
use crate::files::transfer::{count, unless_it_waits};
use crate::files::wait::block_on;
use crate::files::{descriptors, internet};
use crate::task::Task;
use crate::user;

/// Linux's `struct msghdr`.
#[derive(FromBytes)]
#[repr(C)]
struct Message {
    name: u64,
    name_length: u32,
    vector: u64,
    vector_length: u64,
    control: u64,
    control_length: u64,
    flags: u32,
}

/// Linux's `struct cmsghdr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Control {
    length: u64,
    level: u32,
    kind: u32,
}

const CONTROL_SIZE: u64 = size_of::<Control>() as u64;
/// The most bytes of control messages that one call takes.
const MAX_CONTROL: u64 = 20 << 10;

impl Message {
    fn buffers(&self) -> Result<Buffers> {
        if self.vector_length > UIO_MAXIOV.into() {
            Err(Errno::MSGSIZE)
        } else {
            Buffers::vector(self.vector, self.vector_length)
        }
    }

    fn descriptors(&self) -> Result<Vec<i32>> {
        let (mut descriptors, mut place) = (Vec::new(), 0);
        if self.control_length > MAX_CONTROL {
            return Err(Errno::NOBUFS);
        }
        while place + CONTROL_SIZE <= self.control_length {
            let control: Control = user::read(self.control.wrapping_add(place))?;
            let (old, added) = (descriptors.len(), control.length.wrapping_sub(CONTROL_SIZE) as usize / 4);
            let is_whole = (CONTROL_SIZE..=self.control_length - place).contains(&control.length);
            if !is_whole
                || control.level == SOL_SOCKET
                    && (control.kind != SCM_RIGHTS || old + added > MAX_DESCRIPTORS)
            {
                return Err(Errno::INVAL);
            } else if control.level == SOL_SOCKET {
                descriptors.resize(old + added, 0);
                user::read_bytes(self.control + place + CONTROL_SIZE, descriptors[old..].as_mut_bytes())?;
            }
            place += control.length.next_multiple_of(8);
        }
        Ok(descriptors)
    }
}

fn send(
    task: &mut Task,
    fd: i32,
    mut buffers: Buffers,
    flags: u32,
    (name, length): (u64, u32),
    descriptors: &[i32],
) -> Result<u64> {
    buffers.never_waits = flags & MSG_DONTWAIT != 0;
    let outcome = block_on(task, fd, POLLOUT, |task, description| {
        if let Target::Internet(socket) = &description.target {
            let to = (name != 0 && length != 0).then(|| internet::names::read_address(name, length));
            return match descriptors {
                _ if flags & MSG_OOB != 0 => Err(Errno::OPNOTSUPP.into()),
                [] => unless_it_waits(socket.send(task, &mut buffers, flags, to.transpose()?), &buffers),
                _ => Err(Errno::INVAL.into()),
            };
        }
        let (socket, state) = of(description)?;
        let destination = match state.kind() {
            _ if flags & MSG_OOB != 0 => return Err(Errno::OPNOTSUPP.into()),
            _ if name == 0 || length == 0 => None,
            SOCK_DGRAM => Some(names::read_destination(task, name, length, state)?),
            _ => Some(Address::new_zeroed()),
        };
        let sending = Sending { flags, destination: destination.as_ref(), descriptors };
        unless_it_waits(socket.send(task, description, &mut buffers, &sending), &buffers)
    });
    count(&buffers, outcome)
}

pub fn sendto(task: &mut Task, &[fd, bytes, length, flags, name, name_length]: &[u64; 6]) -> Result<u64> {
    send(task, fd as i32, Buffers::single(bytes, length), flags as u32, (name, name_length as u32), &[])
}

pub fn sendmsg(task: &mut Task, fd: i32, address: u64, flags: u32) -> Result<u64> {
    let message: Message = user::read(address)?;
    send(task, fd, message.buffers()?, flags, (message.name, message.name_length), &message.descriptors()?)
}

/// Writes the sender's name at `name`, unless that is null.
fn receive(
    task: &mut Task,
    fd: i32,
    mut buffers: Buffers,
    receipt: &mut Receipt,
    [name, room]: [u64; 2],
) -> Result<u64> {
    buffers.never_waits = receipt.flags & MSG_DONTWAIT != 0;
    let outcome = block_on(task, fd, POLLIN, |task, description| {
        if receipt.flags & (MSG_OOB | MSG_ERRQUEUE) != 0 {
            return Err(Errno::OPNOTSUPP.into());
        } else if let Target::Internet(socket) = &description.target {
            return unless_it_waits(socket.receive(task, &mut buffers, receipt), &buffers);
        }
        let (socket, state) = of(description)?;
        receipt.sender = Some(Sender::Unix(state.peer_name.get()));
        unless_it_waits(socket.receive(task, description, &mut buffers, receipt), &buffers)
    });
    let length = count(&buffers, outcome)?;
    match &receipt.sender {
        _ if name == 0 => {}
        Some(Sender::Unix(sender)) if sender.length != 0 => names::write_address(sender, name, room)?,
        Some(Sender::Internet(sender)) => internet::names::write_address(*sender, name, room)?,
        _ => user::write(room, &0u32)?,
    }
    Ok(if receipt.flags & MSG_TRUNC != 0 { length.max(receipt.length as u64) } else { length })
}

pub fn recvfrom(task: &mut Task, &[fd, bytes, length, flags, name, room]: &[u64; 6]) -> Result<u64> {
    let receipt = &mut Receipt { flags: flags as u32, ..Receipt::default() };
    receive(task, fd as i32, Buffers::single(bytes, length), receipt, [name, room])
}

pub fn recvmsg(task: &mut Task, fd: i32, address: u64, flags: u32) -> Result<u64> {
    let (message, field) = (user::read::<Message>(address)?, |offset: usize| address + offset as u64);
    let room = if message.control == 0 { 0 } else { message.control_length };
    let receipt = &mut Receipt {
        flags,
        room_for_descriptors: room.saturating_sub(CONTROL_SIZE) as usize / 4,
        ..Receipt::default()
    };
    let length = receive(
        task,
        fd,
        message.buffers()?,
        receipt,
        [message.name, field(offset_of!(Message, name_length))],
    )?;
    let control = Control {
        length: CONTROL_SIZE + 4 * receipt.descriptors.len() as u64,
        level: SOL_SOCKET,
        kind: SCM_RIGHTS,
    };
    let used = if receipt.descriptors.is_empty() { 0 } else { control.length.next_multiple_of(8).min(room) };
    if used != 0 {
        user::write(message.control, &control)
            .and_then(|()| user::write_bytes(message.control + CONTROL_SIZE, receipt.descriptors.as_bytes()))
            .inspect_err(|_| receipt.descriptors.iter().for_each(|&fd| _ = descriptors::close(task, fd)))?;
    }
    user::write(field(offset_of!(Message, control_length)), &used)?;
    user::write(field(offset_of!(Message, flags)), &(receipt.losses | flags & MSG_CMSG_CLOEXEC))
        .map(|()| length)
}
