//! One attempt to send or to receive.

use alloc::vec::Vec;
use core::net::SocketAddrV4;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;

use licorice_abi::ObjectId;
use linux_raw_sys::general::SIGPIPE;
use linux_raw_sys::net::{
    MSG_CTRUNC, MSG_NOSIGNAL, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_STREAM,
};
use twix_shared::socket::{Address, CAPACITY, Frame, Inbox, Locked, MAX_MESSAGE};
use twix_shared::{Errno, Result};

use super::{CONNECTED, Description, Socket, State, envelope, names, new_inbox};
use crate::files::buffers::Buffers;
use crate::files::wait::{Attempt, Stall};
use crate::task::Task;

/// A stream waits until so much of a write fits, so that short ones stay whole.
const SHORTEST_PIECE: usize = 4096;

/// What goes with the bytes that are sent.
#[derive(Default)]
pub struct Sending<'a> {
    pub flags: u32,
    pub destination: Option<&'a Address>,
    pub descriptors: &'a [i32],
}

/// What is wanted besides the bytes, and what came.
#[derive(Default)]
pub struct Receipt {
    pub flags: u32,
    pub room_for_descriptors: usize,
    pub descriptors: Vec<i32>,
    /// `MSG_TRUNC` and `MSG_CTRUNC`.
    pub losses: u32,
    /// The whole length of a datagram or a packet.
    pub length: usize,
    pub sender: Option<Sender>,
}

pub enum Sender {
    Unix(Address),
    Internet(SocketAddrV4),
}

/// Adds the next bytes to `inbox`, if at least `least` of them fit.
fn put(
    task: &mut Task,
    inbox: &Inbox,
    buffers: &mut Buffers,
    least: usize,
    descriptors: &[i32],
) -> Result<bool> {
    let mut queue = inbox.body().lock(task.token())?;
    let Some(room) = queue.room(envelope::attachment_size(descriptors)).filter(|&room| room >= least) else {
        return Ok(false);
    };
    let (length, envelope) = (room.min(buffers.remaining()), envelope::seal(task, descriptors)?);
    // SAFETY: the piece is free room in the ring, which is reached only through raw pointers.
    let fill = |piece, range: Range<usize>| unsafe { buffers.drain(range.start, piece, range.len()) };
    queue.push(envelope.id(), envelope.attachment(), length, fill)?;
    envelope.tie_to(inbox)?;
    queue.commit();
    buffers.advance(length);
    Ok(true)
}

impl Socket {
    pub fn send(
        &self,
        task: &mut Task,
        description: &Description,
        buffers: &mut Buffers,
        sending: &Sending,
    ) -> Attempt {
        let state = State::of(description);
        let outcome = match (state.kind(), state.stage.load(SeqCst) == CONNECTED, sending.destination) {
            (SOCK_STREAM, true, Some(_)) => Err(Errno::ISCONN.into()),
            (SOCK_STREAM, false, Some(_)) => Err(Errno::OPNOTSUPP.into()),
            (SOCK_STREAM | SOCK_SEQPACKET, false, _) | (_, false, None) => Err(Errno::NOTCONN.into()),
            _ if state.is_shut.load(SeqCst) != 0 => Err(Errno::PIPE.into()),
            (SOCK_DGRAM | SOCK_SEQPACKET, ..) if buffers.length() > MAX_MESSAGE => Err(Errno::MSGSIZE.into()),
            (SOCK_DGRAM, _, to) if to.is_some() || state.peer.get() == ObjectId::NONE => {
                let letter = new_inbox(task)?;
                let mut copy = buffers.clone();
                put(task, &letter, &mut copy, 0, sending.descriptors)?;
                names::post(
                    task,
                    Some(&letter),
                    to.unwrap_or(&state.peer_name.get()),
                    state,
                    &mut buffers.deadline,
                )?;
                buffers.advance(copy.done());
                Ok(())
            }
            _ => self.send_to_peer(task, state, buffers, sending.descriptors),
        };
        let is_signalled =
            state.kind() == SOCK_STREAM && sending.flags & MSG_NOSIGNAL == 0 && buffers.done() == 0;
        if is_signalled && matches!(outcome, Err(Stall::Failed(Errno::PIPE))) {
            task.raise(SIGPIPE);
        }
        outcome
    }

    fn send_to_peer(
        &self,
        task: &mut Task,
        state: &State,
        buffers: &mut Buffers,
        descriptors: &[i32],
    ) -> Attempt {
        let closed = if state.kind() == SOCK_DGRAM { Errno::CONNREFUSED } else { Errno::PIPE };
        let peer = self.peer(state).ok_or(closed)?;
        let least = match state.kind() {
            _ if peer.body().is_shut.load(SeqCst) != 0 => return Err(Errno::PIPE.into()),
            SOCK_STREAM if buffers.remaining() == 0 => return Ok(()),
            SOCK_STREAM => buffers.remaining().min(SHORTEST_PIECE),
            _ => buffers.length(),
        };
        match put(task, &peer, buffers, least, if buffers.done() == 0 { descriptors } else { &[] }) {
            Ok(true) if buffers.remaining() == 0 => Ok(()),
            Ok(_) => Err(state.stall(task, 1, &mut buffers.deadline)),
            Err(error) => Err(if peer.has_ended() { closed } else { error }.into()),
        }
    }

    pub fn receive(
        &self,
        task: &mut Task,
        description: &Description,
        buffers: &mut Buffers,
        receipt: &mut Receipt,
    ) -> Attempt {
        let (state, peeks) = (State::of(description), receipt.flags & MSG_PEEK != 0);
        match (state.kind(), state.stage.load(SeqCst) == CONNECTED) {
            (SOCK_STREAM, false) => return Err(Errno::INVAL.into()),
            (SOCK_SEQPACKET, false) => return Err(Errno::NOTCONN.into()),
            _ => {}
        }
        // The order matters: the peer may put its last bytes in and close between the two looks.
        let is_at_end = self.is_at_end(state);
        if take(task, &self.inbox, state.kind() == SOCK_STREAM, buffers, receipt)? {
            return Ok(());
        }
        if state.kind() == SOCK_DGRAM
            && let Some((letter, _)) = names::next_letter(task, description, peeks)?
        {
            receipt.sender = Some(Sender::Unix(letter.body().sender.get()));
            // One that its sender has spoilt is an empty datagram.
            return match take(task, &letter, false, buffers, receipt) {
                Ok(_) | Err(Errno::IO | Errno::TIMEDOUT) => Ok(()),
                Err(error) => Err(error.into()),
            };
        }
        if is_at_end { Ok(()) } else { Err(state.stall(task, 0, &mut buffers.deadline)) }
    }

    /// What `FIONREAD` gives: the bytes of a stream, or those of the next datagram.
    pub fn unread(&self, task: &mut Task, description: &Description) -> Result<usize> {
        let is_datagram = State::of(description).kind() == SOCK_DGRAM;
        let looks_further = is_datagram && self.inbox.body().is_empty();
        let letter = if looks_further { names::next_letter(task, description, true)? } else { None };
        let (mut queue, mut total) =
            (letter.as_ref().map_or(&self.inbox, |it| &it.0).body().lock(task.token())?, 0);
        while let Some((frame, left)) = queue.first()? {
            total += left;
            queue.pop(&frame);
            if is_datagram {
                break;
            }
        }
        Ok(total.min(CAPACITY))
    }
}

/// Takes one message from `inbox`, or of a stream, all that fit. Returns whether the call is done.
fn take(
    task: &mut Task,
    inbox: &Inbox,
    is_stream: bool,
    buffers: &mut Buffers,
    receipt: &mut Receipt,
) -> Result<bool> {
    let (peeks, before) = (receipt.flags & MSG_PEEK != 0, buffers.done());
    let (mut queue, mut enclosed, mut is_done) = (inbox.body().lock(task.token())?, None, false);
    while !is_done && let Some((frame, left)) = queue.first()? {
        let count = left.min(buffers.remaining());
        match queue.read(&frame, count, |piece, range| buffers.fill(range.start, piece, range.len())) {
            Ok(()) => buffers.advance(count),
            Err(_) if buffers.done() > before => break,
            Err(error) => return Err(error),
        }
        // Descriptors come with the first byte of their message, and end the call.
        let has_descriptors =
            frame.attachment != 0 && left == frame.length as usize && (count > 0 || !is_stream);
        if has_descriptors && !peeks {
            enclosed = Some((frame.envelope, read_attachment(&queue, &frame)?));
        }
        if count == left || !is_stream {
            queue.pop(&frame);
        }
        if !is_stream {
            (receipt.length, receipt.losses) = (left, if count < left { MSG_TRUNC } else { 0 });
        }
        is_done = !is_stream || has_descriptors || buffers.remaining() == 0;
    }
    if !peeks && (is_done || buffers.done() > before) {
        queue.commit();
    } else {
        drop(queue);
    }
    if let Some((envelope, attachment)) = enclosed
        && !envelope::open(task, inbox, envelope, &attachment, receipt)
    {
        receipt.losses |= MSG_CTRUNC;
    }
    Ok(is_done || buffers.done() > 0 && (peeks || receipt.flags & MSG_WAITALL == 0))
}

fn read_attachment(queue: &Locked, frame: &Frame) -> Result<Vec<u8>> {
    let mut bytes = alloc::vec![0; frame.attachment as usize];
    queue.read_attachment(&mut bytes).map(|()| bytes)
}
