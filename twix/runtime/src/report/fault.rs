//! What went wrong and where, in words.

use core::fmt;

use libtwz::view::View;
use licorice_abi::{Cause, OBJECT_SIZE, ObjectId, Protection};
use linux_raw_sys::general::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
use twix_shared::node::DATA_OFFSET;
use twix_shared::regions::FILE;

use crate::memory::{Space, Verdict, backing};
use crate::user;

/// A fault this close to a stack pointer that has no room below it is an overflow.
const STACK_REACH: u64 = 1 << 20;
const RED_ZONE: u64 = 128;

#[derive(Clone, Copy)]
pub enum Fault {
    Memory {
        address: u64,
        access: Protection,
        cause: Cause,
        verdict: Verdict,
        stack_pointer: u64,
    },
    /// A processor exception, by its vector.
    Exception(u64),
    Abort,
    /// A handler's frame could not be written or read back, or the program returned to no address.
    BadContext,
}

impl Fault {
    pub fn address(self) -> Option<u64> {
        if let Self::Memory { address, .. } = self { Some(address) } else { None }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Memory { address, access, cause, verdict, stack_pointer } => {
                let action = match access {
                    _ if access.contains(Protection::EXECUTE) => "jump to",
                    _ if access.contains(Protection::WRITE) => "write to",
                    _ => "read of",
                };
                let is_stack = address.abs_diff(stack_pointer) < STACK_REACH
                    && cause == Cause::RangeProtected
                    && !access.contains(Protection::EXECUTE)
                    && user::read::<u8>(stack_pointer.wrapping_sub(RED_ZONE)).is_err();
                let reason = if is_stack { "past the end of the stack" } else { reason(cause, verdict) };
                write!(formatter, "{action} {address:#x}, {reason}")
            }
            Self::Exception(vector) => formatter.write_str(exception(vector)),
            Self::Abort => formatter.write_str("the program aborted"),
            Self::BadContext => formatter.write_str("a signal's frame, or the stack for it, is unusable"),
        }
    }
}

fn reason(cause: Cause, verdict: Verdict) -> &'static str {
    match (cause, verdict) {
        (Cause::NoSpace, _) => "for which the store has no room",
        (Cause::Io, _) => "for which the disk fails",
        (_, Verdict::PastEndOfFile) => "past the end of the mapped file",
        (_, Verdict::Unmapped) | (Cause::EmptySlot, _) => "where nothing is mapped",
        (Cause::NoSuchObject, _) => "in an object that does not exist",
        (Cause::Denied, _) => "which the object's rights do not allow",
        (Cause::RangeProtected, Verdict::NotMemory) => "in a protected page of the object",
        _ => "which its mapping does not allow",
    }
}

fn exception(vector: u64) -> &'static str {
    match vector {
        0 => "division by zero, or a quotient that is too large",
        1 | 3 => "breakpoint",
        6 => "illegal instruction",
        12 | 13 => "protection fault: a non-canonical or misaligned address, or a privileged instruction",
        16 | 19 => "floating-point exception",
        17 => "misaligned address",
        _ => "processor exception",
    }
}

pub fn signal_name(signal: u32) -> &'static str {
    match signal {
        SIGABRT => "SIGABRT",
        SIGBUS => "SIGBUS",
        SIGFPE => "SIGFPE",
        SIGILL => "SIGILL",
        SIGTRAP => "SIGTRAP",
        _ => "SIGSEGV",
    }
}

/// Where an address leads.
pub struct Place {
    object: ObjectId,
    offset: u64,
    is_private: bool,
    is_file: bool,
}

impl Place {
    /// Gives `None` for an empty slot.
    pub fn of(address: u64) -> Option<Self> {
        let shown = Space::lock().regions().at(address).filter(|region| region.object != ObjectId::NONE);
        if let Some(region) = shown {
            let offset = region.offset + (address - region.start);
            return Some(Self {
                object: region.object,
                offset,
                is_private: false,
                is_file: region.flags & FILE != 0,
            });
        }
        let entry = View::own().entry(u32::try_from(address / OBJECT_SIZE).ok()?)?;
        let (object, is_private) = (entry.id.some()?, backing::is_memory_entry(&entry));
        Some(Self { object, offset: address % OBJECT_SIZE, is_private, is_file: false })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "object {}, offset {:#x}", self.object, self.offset)?;
        if self.is_private {
            formatter.write_str(" (the process's own memory)")?;
        } else if self.is_file {
            write!(formatter, " (byte {} of a file)", self.offset.saturating_sub(DATA_OFFSET))?;
        }
        Ok(())
    }
}
