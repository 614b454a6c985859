//! `read`, `write` and their relatives, and `lseek`.

use alloc::rc::Rc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::Advice;
use linux_raw_sys::general::{O_APPEND, POLLIN, POLLOUT, SEEK_CUR, SEEK_DATA, SEEK_END, SEEK_HOLE, SEEK_SET};
use twix_shared::file::File;
use twix_shared::imagined::is_imagined;
use twix_shared::node::Status;
use twix_shared::pty::End;
use twix_shared::{Errno, Result};

use super::access::EFFECTIVE;
use super::buffers::Buffers;
use super::description::{Description, Target};
use super::socket::{Receipt, Sending};
use super::wait::{Attempt, Stall, block_on};
use super::{descriptors, pipe, proc, regular, terminal};
use crate::task::Task;
use crate::user;

pub const POSIX_FADV_WILLNEED: u32 = 3;
const POSIX_FADV_DONTNEED: u32 = 4;
const POSIX_FADV_NOREUSE: u32 = 5;

/// A transfer that has moved some bytes reports them, whatever ended it.
#[inline]
pub fn count(buffers: &Buffers, outcome: Result<()>) -> Result<u64> {
    if buffers.done() > 0 { Ok(buffers.done() as u64) } else { outcome.map(|()| 0) }
}

#[inline]
pub fn unless_it_waits(attempt: Attempt, buffers: &Buffers) -> Attempt {
    match attempt {
        Err(Stall::Blocked(_)) if buffers.never_waits => Err(Errno::AGAIN.into()),
        attempt => attempt,
    }
}

pub fn non_negative(value: u64) -> Result<u64> {
    if value.cast_signed() < 0 { Err(Errno::INVAL) } else { Ok(value) }
}

/// Checks the offset of `pread` or `pwrite`.
fn check_position(description: &Description, position: Option<u64>) -> Result<()> {
    let is_stream = matches!(
        description.target,
        Target::Pipe(_)
            | Target::Fifo(_)
            | Target::Terminal(..)
            | Target::Socket(_)
            | Target::Internet(_)
            | Target::Notifier(_)
            | Target::Epoll(_)
    );
    if position.map(non_negative).transpose()?.is_some() && is_stream { Err(Errno::SPIPE) } else { Ok(()) }
}

/// `read` and `pread`. A regular file never makes them wait, so it needs no loop.
#[inline(never)]
pub fn read_one(task: &mut Task, fd: i32, [address, length]: [u64; 2], position: Option<u64>) -> Result<u64> {
    let mut buffers = Buffers::single(address, length);
    match task.files().descriptors.get(fd as u32) {
        Some(it @ Description { target: Target::Regular(file), .. })
            if it.is_readable() && !is_imagined(it.origin.get()) =>
        {
            let position = position.map(non_negative).transpose()?.map(AtomicU64::new);
            let outcome = regular::read(file, position.as_ref().unwrap_or_else(|| it.offset()), &mut buffers);
            count(&buffers, outcome.or_else(|error| if length == 0 { Ok(()) } else { Err(error) }))
        }
        _ => read(task, fd, buffers, position),
    }
}

/// `write` and `pwrite`.
#[inline(never)]
pub fn write_one(
    task: &mut Task,
    fd: i32,
    [address, length]: [u64; 2],
    position: Option<u64>,
) -> Result<u64> {
    write(task, fd, Buffers::single(address, length), position)
}

/// Reads at `position`, or else at the description's offset.
pub fn read(task: &mut Task, fd: i32, mut buffers: Buffers, position: Option<u64>) -> Result<u64> {
    let mut timer = terminal::Timer::default();
    let outcome = block_on(task, fd, POLLIN, |task, description| {
        check_position(description, position)?;
        let attempt = match &description.target {
            _ if !description.is_readable() => Err(Errno::BADF.into()),
            Target::Directory(_) | Target::Path(_) => Err(Errno::ISDIR.into()),
            Target::WriteOnly(_) => Err(Errno::BADF.into()),
            Target::Notifier(notifier) => notifier.read(task, description, &mut buffers),
            Target::Epoll(_) => Err(Errno::INVAL.into()),
            _ if buffers.length() == 0 => Ok(()),
            Target::Socket(socket) => {
                socket.receive(task, description, &mut buffers, &mut Receipt::default())
            }
            Target::Internet(socket) => socket.receive(task, &mut buffers, &mut Receipt::default()),
            Target::Regular(file) => {
                if position == Some(0) {
                    proc::refresh(task, description)?;
                }
                let position = position.map(AtomicU64::new);
                Ok(regular::read(
                    file,
                    position.as_ref().unwrap_or_else(|| description.offset()),
                    &mut buffers,
                )?)
            }
            Target::Pipe(end) | Target::Fifo(end) => pipe::read(task, end, &mut buffers),
            Target::Terminal(pty, End::Master) => terminal::read_master(task, pty, &mut buffers),
            Target::Terminal(pty, End::Slave) => terminal::read_slave(task, pty, &mut buffers, &mut timer),
            Target::Device(device) => device.read(&mut buffers),
        };
        unless_it_waits(attempt, &buffers)
    });
    count(&buffers, outcome)
}

/// Writes at `position`, or else at the description's offset.
#[inline]
pub fn write(task: &mut Task, fd: i32, mut buffers: Buffers, position: Option<u64>) -> Result<u64> {
    let outcome = block_on(task, fd, POLLOUT, |task, description| {
        unless_it_waits(try_write(task, description, &mut buffers, position), &buffers)
    });
    count(&buffers, outcome)
}

#[inline]
fn try_write(
    task: &mut Task,
    description: &Description,
    buffers: &mut Buffers,
    position: Option<u64>,
) -> Attempt {
    check_position(description, position)?;
    match &description.target {
        _ if !description.is_writable() => Err(Errno::BADF.into()),
        Target::Directory(_) | Target::Path(_) => Err(Errno::BADF.into()),
        Target::Notifier(notifier) => notifier.write(description, buffers),
        Target::Epoll(_) => Err(Errno::INVAL.into()),
        Target::Socket(socket) => socket.send(task, description, buffers, &Sending::default()),
        Target::Internet(socket) => socket.send(task, buffers, 0, None),
        _ if buffers.remaining() == 0 => Ok(()),
        Target::Regular(file) => {
            let position = position.map(AtomicU64::new);
            let offset = position.as_ref().unwrap_or_else(|| description.offset());
            Ok(regular::write(task, file, offset, description.flags(), buffers)?)
        }
        Target::WriteOnly(file) => {
            let position = position.map(AtomicU64::new);
            Ok(file.write(
                position.as_ref().unwrap_or_else(|| description.offset()),
                description.flags(),
                buffers,
            )?)
        }
        Target::Pipe(end) | Target::Fifo(end) => pipe::write(task, end, buffers),
        Target::Terminal(pty, End::Master) => terminal::write_master(task, pty, buffers),
        Target::Terminal(pty, End::Slave) => terminal::write_slave(task, pty, buffers),
        Target::Device(device) => Ok(device.write(buffers)?),
    }
}

/// Writes straight from the mapped source. It returns as soon as it has moved something.
pub fn sendfile(task: &mut Task, to: i32, from: i32, position_address: u64, most: u64) -> Result<u64> {
    let position = user::read_optional(position_address)?.map(non_negative).transpose()?.map(AtomicU64::new);
    let mut sent = 0;
    block_on(task, to, POLLOUT, |task, sink| {
        let source = descriptors::get(task, from)?;
        let file = match &source.target {
            _ if sent > 0 => return Ok(()),
            _ if !source.is_readable() => return Err(Errno::BADF.into()),
            Target::Regular(file) if file.id() != sink.id() => file,
            _ => return Err(Errno::INVAL.into()),
        };
        let offset = position.as_ref().unwrap_or_else(|| source.offset());
        let (bytes, length) = file.bytes_at(offset.load(Relaxed), most as usize)?;
        regular::check_access(file)?;
        let mut buffers = Buffers::single(bytes.expose_provenance() as u64, length as u64);
        let outcome = try_write(task, sink, &mut buffers, None);
        sent = buffers.done() as u64;
        offset.fetch_add(sent, Relaxed);
        match outcome {
            Err(Stall::Blocked(_) | Stall::Failed(_)) if sent > 0 => Ok(()),
            outcome => outcome,
        }
    })?;
    position.map_or(Ok(()), |position| user::write(position_address, &position.into_inner()))?;
    Ok(sent)
}

pub fn copy_file_range(
    task: &mut Task,
    &[from, from_address, to, to_address, most, flags]: &[u64; 6],
) -> Result<u64> {
    let (source, sink) = (descriptors::get(task, from as i32)?, descriptors::get(task, to as i32)?);
    let file = match (&source.target, &sink.target) {
        _ if flags as u32 != 0 => return Err(Errno::INVAL),
        (Target::Directory(_), _) | (_, Target::Directory(_)) => return Err(Errno::ISDIR),
        (Target::Regular(file), Target::Regular(_) | Target::WriteOnly(_)) => file,
        _ => return Err(Errno::INVAL),
    };
    if !source.is_readable() || !sink.is_writable() || sink.flags() & O_APPEND != 0 {
        return Err(Errno::BADF);
    }
    let start = |description: &Description, address| {
        non_negative(user::read_optional(address)?.unwrap_or(description.offset().load(Relaxed)))
    };
    let (read_at, write_at) = (start(&source, from_address)?, start(&sink, to_address)?);
    let length = most.min(file.size().saturating_sub(read_at));
    if source.id() == sink.id() && read_at.abs_diff(write_at) < length {
        return Err(Errno::INVAL);
    }
    // The write must not take the slot of what is being read.
    let second = Rc::ptr_eq(&source, &sink)
        .then(|| File::open(file.id(), false))
        .transpose()?
        .map(|it| it.with_agent(EFFECTIVE));
    let (bytes, length) = second.as_ref().unwrap_or(file).bytes_at(read_at, length as usize)?;
    regular::check_access(file)?;
    let copied = write(
        task,
        to as i32,
        Buffers::single(bytes.expose_provenance() as u64, length as u64),
        Some(write_at),
    )?;
    for (description, address, end) in
        [(&source, from_address, read_at + copied), (&sink, to_address, write_at + copied)]
    {
        if address == 0 { description.offset().store(end, Relaxed) } else { user::write(address, &end)? }
    }
    Ok(copied)
}

pub fn lseek(task: &mut Task, fd: i32, distance: i64, whence: u32) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    let size = match &description.target {
        _ if whence > SEEK_HOLE => return Err(Errno::INVAL),
        Target::Regular(file) => Some(file.size()),
        Target::WriteOnly(file) => Some(Status::of(file.id())?.size),
        Target::Directory(_) => None,
        Target::Device(_) | Target::Notifier(_) | Target::Epoll(_) => return Ok(0),
        _ => return Err(Errno::SPIPE),
    };
    let from = |base: u64| base.checked_add_signed(distance).ok_or(Errno::INVAL).and_then(non_negative);
    let offset = description.offset();
    loop {
        let old = offset.load(Relaxed);
        let new = match (whence, size) {
            (SEEK_SET, _) => from(0)?,
            (SEEK_CUR, _) => from(old)?,
            (SEEK_END, Some(size)) => from(size)?,
            (_, Some(size)) if distance as u64 >= size => return Err(Errno::NXIO),
            (_, Some(size)) => match (&description.target, whence) {
                (Target::Regular(file), SEEK_DATA) => file.next_data(distance as u64)?.ok_or(Errno::NXIO)?,
                (Target::Regular(file), _) => file.next_hole(distance as u64)?,
                // A file that cannot be read counts as all data.
                (_, SEEK_DATA) => distance as u64,
                _ => size,
            },
            (_, None) => return Err(Errno::INVAL),
        };
        if offset.compare_exchange(old, new, Relaxed, Relaxed).is_ok() {
            if new == 0 && old != 0 {
                proc::refresh(task, &description)?;
            }
            return Ok(new);
        }
    }
}

/// Also `readahead`. The kernel finds out for itself whether reads are in order.
pub fn fadvise(task: &mut Task, fd: i32, start: u64, length: u64, advice: u32) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    check_position(&description, Some(0))?;
    let bytes = start..if non_negative(length)? == 0 { u64::MAX } else { start.saturating_add(length) };
    match (advice, &description.target) {
        (POSIX_FADV_WILLNEED, Target::Regular(file)) => file.advise(bytes, Advice::Prefetch),
        (POSIX_FADV_DONTNEED, Target::Regular(file)) => file.advise(bytes, Advice::Evict),
        (..=POSIX_FADV_NOREUSE, _) => Ok(()),
        _ => Err(Errno::INVAL),
    }
    .map(|()| 0)
}
