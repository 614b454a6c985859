//! Upcalls: messages, which say that a signal may be pending, and faults.

use core::mem::offset_of;
use core::ptr::with_exposed_provenance;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use libtwz::view::{self, OBJECT_SLOTS, RUNTIME, View};
use licorice_abi::{Cause, Hold, OBJECT_SIZE, Protection, Registers, UpcallFrame, slot_address};
use linux_raw_sys::general::{
    BUS_ADRALN, BUS_ADRERR, FPE_FLTUNK, FPE_INTDIV, ILL_ILLOPN, SEGV_ACCERR, SEGV_MAPERR, SI_KERNEL, SIGBUS,
    SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGTRAP, TRAP_TRACE,
};
use twix_shared::node::{Header, SHUT_OUT};
use twix_shared::protocol::Origin;
use twix_shared::signal::WaitStatus;
use twix_shared::{Errno, Result};

use crate::memory::{self, Verdict};
use crate::process::{exit, users};
use crate::report::Fault;
use crate::task::Task;
use crate::{entry, log, user};

const DEBUG_VECTOR: u64 = 1;

pub extern "C" fn upcall(frame: &mut UpcallFrame) -> ! {
    let cause = Cause::from_number(frame.cause.into()).unwrap_or(Cause::Exception);
    if entry::code().contains(&frame.registers.rip) {
        mend_own_fault(frame, cause);
        // SAFETY: twix goes on where it faulted, or at the end of the copy that did.
        unsafe { entry::resume(&mut frame.registers) }
    }
    // SAFETY: the thread was running the program's code, so it has no task.
    let mut task = unsafe { Task::enter() };
    let raised = match cause {
        Cause::Message => None,
        Cause::OutOfMemory => exit::end_process(WaitStatus::killed(SIGKILL)),
        Cause::Exception => {
            Some((exception_signal(&frame.registers), Fault::Exception(frame.registers.vector)))
        }
        _ => {
            let (address, access, stack_pointer) = (frame.detail, frame.access, frame.registers.rsp);
            let verdict = memory::examine(address, access, cause);
            let fault = Fault::Memory { address, access, cause, verdict, stack_pointer };
            memory_signal(verdict, cause).map(|(signal, code)| ((signal, code, address), fault))
        }
    };
    if let Some(((signal, code, address), fault)) = raised {
        task.force(
            &frame.registers,
            signal,
            Origin { code: code as i32, value: address, ..Origin::default() },
            fault,
        );
    }
    task.leave(&mut frame.registers)
}

/// The signal, code and address that Linux gives for a processor exception.
fn exception_signal(registers: &Registers) -> (u32, u32, u64) {
    match registers.vector {
        0 => (SIGFPE, FPE_INTDIV, registers.rip),
        DEBUG_VECTOR => (SIGTRAP, TRAP_TRACE, registers.rip),
        3 => (SIGTRAP, SI_KERNEL, 0),
        6 => (SIGILL, ILL_ILLOPN, registers.rip),
        11 | 12 => (SIGBUS, SI_KERNEL, 0),
        16 | 19 => (SIGFPE, FPE_FLTUNK, registers.rip),
        17 => (SIGBUS, BUS_ADRALN, 0),
        _ => (SIGSEGV, SI_KERNEL, 0),
    }
}

/// The signal and code for a memory fault, or `None` if the access can be tried again.
fn memory_signal(verdict: Verdict, cause: Cause) -> Option<(u32, u32)> {
    match (verdict, cause) {
        (Verdict::Mended, _) => None,
        (_, Cause::NoSpace | Cause::Io)
        | (Verdict::PastEndOfFile, _)
        | (Verdict::NotMemory, Cause::NoSuchObject) => Some((SIGBUS, BUS_ADRERR)),
        (Verdict::Unmapped, _) | (Verdict::NotMemory, Cause::EmptySlot) => Some((SIGSEGV, SEGV_MAPERR)),
        (Verdict::Forbidden | Verdict::NotMemory, _) => Some((SIGSEGV, SEGV_ACCERR)),
    }
}

/// Lets twix go on after a fault in its own code, or ends the process. The interrupted call may hold any lock.
fn mend_own_fault(frame: &mut UpcallFrame, cause: Cause) {
    let registers = &mut frame.registers;
    if cause == Cause::Exception && registers.vector == DEBUG_VECTOR {
        // The program was stepping when it jumped here. Resuming ends that.
    } else if entry::start_over(registers) {
        // The long way makes the same access as a copy.
    } else if user::is_copying(registers) {
        if cause != Cause::RangeProtected
            || memory::examine(frame.detail, frame.access, cause) != Verdict::Mended
        {
            let error = match cause {
                Cause::OutOfMemory | Cause::NoSpace => Errno::NOSPC,
                Cause::Io => Errno::IO,
                _ => Errno::FAULT,
            };
            user::fail_copy(registers, error);
        }
    } else if cause == Cause::OutOfMemory {
        exit::end_process(WaitStatus::killed(SIGKILL));
    } else if matches!(cause, Cause::NoSpace | Cause::Io) {
        let reason = if cause == Cause::Io { "the disk fails" } else { "the store has no room" };
        log::emergency(format_args!("{reason} for the page at {:#x}", frame.detail));
        exit::end_process(WaitStatus::killed(SIGBUS));
    } else if !matches!(cause, Cause::NoSuchObject | Cause::Denied | Cause::RangeProtected)
        || blank_out(frame.detail).is_err()
    {
        log::emergency(format_args!("fault at {:#x}: {cause:?}, {:#x}", registers.rip, frame.detail));
        exit::end_process(WaitStatus::killed(SIGSEGV));
    }
}

/// Puts a new object of zeros in place of one that has ended or shut the process out. twix trusts nothing that it
/// reads from a shared object, so it copes with zeros as with any other bytes. A mark in it makes reading and
/// writing a file fail.
fn blank_out(address: u64) -> Result<()> {
    let slot = u32::try_from(address / OBJECT_SIZE).ok().filter(|slot| OBJECT_SLOTS.contains(slot));
    let slot = slot.ok_or(Errno::FAULT)?;
    let mut entry = View::own().entry(slot).ok_or(Errno::FAULT)?;
    let hold = Hold::keeping(Protection::READ_WRITE);
    let owner = entry.flags & RUNTIME;
    entry = view::held_entry(users::create_private(hold)?, hold);
    entry.flags |= owner;
    // SAFETY: references into shared objects are valid for any bytes.
    unsafe { View::own().replace(slot, entry) }?;
    let format = slot_address(slot) as usize + offset_of!(Header, format);
    // SAFETY: the word is in the new object, which has just been mapped for writing.
    unsafe { &*with_exposed_provenance::<AtomicU64>(format) }.store(SHUT_OUT, Relaxed);
    Ok(())
}
