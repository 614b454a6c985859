//! One attempt to send or to receive.

use core::net::SocketAddrV4;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::SIGPIPE;
use linux_raw_sys::net::{MSG_NOSIGNAL, MSG_PEEK, MSG_TRUNC, MSG_WAITALL};
use twix_shared::internet::state::{AT_END, CONNECTED, CONNECTING, OVER, SHUT};
use twix_shared::internet::{
    DATAGRAM_HEADER, MAX_DATAGRAM, Request, Setting, datagram_header, first_datagram, unpack,
};
use twix_shared::patience::lock_stream;
use twix_shared::{Errno, Result};

use super::Socket;
use crate::files::buffers::Buffers;
use crate::files::socket::{Receipt, Sender};
use crate::files::wait::Attempt;
use crate::task::Task;

impl Socket {
    /// A stream ignores `to`.
    pub fn send(
        &self,
        task: &mut Task,
        buffers: &mut Buffers,
        flags: u32,
        to: Option<SocketAddrV4>,
    ) -> Attempt {
        let body = self.body();
        // An error waits for the next call if this one has a count to report.
        if buffers.done() == 0 {
            body.take_error()?;
        }
        if !self.is_stream() {
            return self.send_datagram(task, buffers, to);
        } else if body.is(CONNECTING) {
            return Err(self.stall(task, Setting::SendTimeOut, &mut buffers.deadline));
        }
        loop {
            if body.is(SHUT) || !body.is(CONNECTED) {
                if buffers.done() == 0 {
                    body.take_error()?;
                    (flags & MSG_NOSIGNAL == 0).then(|| task.raise(SIGPIPE));
                }
                return Err(Errno::PIPE.into());
            } else if buffers.remaining() == 0 {
                return Ok(());
            }
            let exclude = |lock| lock_stream(lock, task.token());
            let count = body.outgoing.write_under(exclude, 1, buffers.remaining(), |piece, range| {
                // SAFETY: the piece is free room in the ring, which is reached only through raw pointers.
                unsafe { buffers.drain(range.start, piece, range.len()) }
            })?;
            if count == 0 {
                return Err(self.stall(task, Setting::SendTimeOut, &mut buffers.deadline));
            }
            self.ask(task, Request::Move, 0)?;
            buffers.advance(count);
        }
    }

    fn send_datagram(&self, task: &Task, buffers: &mut Buffers, to: Option<SocketAddrV4>) -> Attempt {
        let body = self.body();
        let to = to.or_else(|| body.is(CONNECTED).then(|| unpack(body.peer.load(SeqCst))));
        let to = match to.ok_or(Errno::DESTADDRREQ)? {
            _ if buffers.length() > MAX_DATAGRAM => return Err(Errno::MSGSIZE.into()),
            _ if body.is(SHUT) => return Err(Errno::PIPE.into()),
            to if to.port() == 0 => return Err(Errno::INVAL.into()),
            to => to,
        };
        let (header, length) = (datagram_header(to, buffers.length()), DATAGRAM_HEADER + buffers.length());
        let exclude = |lock| lock_stream(lock, task.token());
        let count = body.outgoing.write_under(exclude, length, length, |piece, range| {
            let header = &header[range.start.min(DATAGRAM_HEADER)..range.end.min(DATAGRAM_HEADER)];
            let skip = range.start.saturating_sub(DATAGRAM_HEADER);
            // SAFETY: the piece is `range.len()` bytes of free room, as for a stream.
            unsafe {
                piece.copy_from_nonoverlapping(header.as_ptr(), header.len());
                buffers.drain(skip, piece.add(header.len()), range.len() - header.len())
            }
        })?;
        // This also makes room, if senders were killed before they got here.
        self.ask(task, Request::Move, 0)?;
        if count == 0 {
            return Err(self.stall(task, Setting::SendTimeOut, &mut buffers.deadline));
        }
        buffers.advance(buffers.length());
        Ok(())
    }

    pub fn receive(&self, task: &Task, buffers: &mut Buffers, receipt: &mut Receipt) -> Attempt {
        let (body, peeks) = (self.body(), receipt.flags & MSG_PEEK != 0);
        if !self.is_stream() {
            body.take_error()?;
        }
        // The order matters: the service may put the last bytes in and end the stream between the two looks.
        let (is_at_end, is_in_use) = (body.is(AT_END), body.is(CONNECTING | CONNECTED | OVER));
        if self.take(task, buffers, receipt)? {
            // If the service has ended, the next call says so.
            if !peeks && body.is_stalled.load(SeqCst) != 0 {
                let _ = self.ask(task, Request::Move, 0);
            }
            if !self.is_stream() || peeks || buffers.remaining() == 0 || receipt.flags & MSG_WAITALL == 0 {
                return Ok(());
            }
        }
        if is_at_end {
            if buffers.done() == 0 { Ok(body.take_error()?) } else { Ok(()) }
        } else if self.is_stream() && !is_in_use {
            Ok(body.take_error().and(Err(Errno::NOTCONN))?)
        } else {
            Err(self.stall(task, Setting::ReceiveTimeOut, &mut buffers.deadline))
        }
    }

    /// Takes one datagram, or of a stream all that fits. Returns whether there was anything.
    fn take(&self, task: &Task, buffers: &mut Buffers, receipt: &mut Receipt) -> Result<bool> {
        let stream = &self.body().incoming;
        let _guard = lock_stream(&self.body().receiving, task.token())?;
        let (skip, length) = match (!self.is_stream()).then(|| first_datagram(stream)) {
            None if stream.available() > 0 => (0, stream.available().min(buffers.remaining())),
            None | Some(None) => return Ok(false),
            Some(Some((sender, length))) => {
                (receipt.sender, receipt.length) = (Some(Sender::Internet(sender)), length);
                receipt.losses = if length > buffers.remaining() { MSG_TRUNC } else { 0 };
                (DATAGRAM_HEADER, length)
            }
        };
        let count = stream.peek_with(skip, length.min(buffers.remaining()), |piece, range| {
            buffers.fill(range.start, piece, range.len())
        })?;
        buffers.advance(count);
        if receipt.flags & MSG_PEEK == 0 {
            stream.consume(skip + length);
        }
        Ok(true)
    }

    /// What `FIONREAD` gives: the bytes of a stream, or those of the next datagram.
    pub fn unread(&self) -> usize {
        let stream = &self.body().incoming;
        if self.is_stream() {
            stream.available()
        } else {
            first_datagram(stream).map_or(0, |(_, length)| length)
        }
    }
}
