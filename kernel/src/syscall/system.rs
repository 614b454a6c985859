//! The calls about the machine.

use licorice_abi::{Channel, Error, InfoFlags, IoOperation, Protection, SystemInfo};

use super::{Result, flags};
use crate::arch::{acpi, clock, cpu};
use crate::caller::Caller;
use crate::memory::{heap, pools};
use crate::tally::Tally;
use crate::{channel, context, object, pager, thread, translation};

/// The most bytes that one `SystemIo` moves.
const IO_BYTES: usize = 1024;

pub fn info(caller: &Caller<'_>, output: u64, room: u64, flags: u64) -> Result<u64> {
    let free_frames = if flags!(InfoFlags, flags, InfoFlags::all())?.contains(InfoFlags::TRIM) {
        caller.check_root()?;
        translation::trim(|| {
            object::store::unload_idle();
            pager::available_frames()
        })
    } else {
        pager::available_frames()
    };
    let node_frames = pools::node_frames();
    let mut info = SystemInfo {
        cpus: cpu::count() as u32,
        clock: clock::parameters(),
        root_context: context::root().id,
        events: channel::events().id,
        total_frames: node_frames.iter().sum(),
        free_frames: free_frames as u64,
        heap_bytes: heap::bytes_in_use() as u64,
        objects: object::count() as u64,
        threads: thread::count() as u64,
        awake_threads: thread::scheduler::awake_threads() as u64,
        entries: Tally::Entries.total(),
        faults: Tally::Faults.total(),
        exits: Tally::Exits.total(),
        node_frames,
        ..SystemInfo::default()
    };
    translation::describe(&mut info);
    object::store::describe(&mut info);
    pager::describe(&mut info);
    caller.write_record(output, room, &info)
}

pub fn io(caller: &Caller<'_>, channel: u64, operation: u64, address: u64, length: u64) -> Result<u64> {
    let channel = Channel::from_number(channel).ok_or(Error::InvalidArgument)?;
    if channel != Channel::Random {
        caller.check_root()?;
    }
    let mut buffer = [0; IO_BYTES];
    let buffer = &mut buffer[..length.min(IO_BYTES as u64) as usize];
    let count = match IoOperation::from_number(operation) {
        Some(IoOperation::Poll) => channel::has_input(channel)?.into(),
        Some(IoOperation::Read) => {
            // Input that has been taken cannot be put back, so the buffer is tried first.
            object::pieces(address, buffer.len())
                .try_for_each(|(address, _)| caller.with_page(address, Protection::WRITE, |_| ()))?;
            let count = channel::read(channel, buffer)?;
            caller.write(address, &buffer[..count]).map(|()| count)?
        }
        Some(IoOperation::Write) => {
            caller.read_bytes(address, buffer)?;
            channel::write(caller.thread, channel, buffer)?
        }
        _ => return Err(Error::InvalidArgument),
    };
    Ok(count as u64)
}

pub fn power_off(caller: &Caller<'_>) -> Result<()> {
    caller.check_root()?;
    match object::sync_all(caller.thread).and_then(|()| pager::seal(caller.thread)) {
        Err(Error::Io) if !caller.thread.is_ending() => {
            crate::log!("disk: the last changes could not be written")
        }
        outcome => outcome?,
    }
    crate::profile::write_out();
    acpi::power_off();
    Err(Error::NotFound)
}
