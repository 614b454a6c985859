//! What the kernel does between an entry from user mode and the return.

use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::{CALL_BASE, CALL_RANGE, Call, Cause, Protection, Registers};

use crate::arch::trap::{Event, Interrupt};
use crate::caller::Caller;
use crate::memory::{Logical, UserAddress};
use crate::tally::Tally;
use crate::thread::{Thread, scheduler};
use crate::translation::shootdown;
use crate::{channel, device, object, pause, profile, syscall};

/// Handles an interrupt, which comes only when no lock is held.
pub fn interrupt(interrupt: Interrupt) {
    match interrupt {
        Interrupt::Timer => scheduler::expire_timers(),
        Interrupt::Kick => {
            shootdown::answer();
            pause::answer();
        }
        Interrupt::Serial(port) => channel::note_serial_input(port),
        Interrupt::Iommu => device::report_blocked(),
        Interrupt::Device(vector) => device::note_interrupt(vector),
    }
}

pub fn from_user(thread: &Thread, event: Event, registers: &mut Registers) {
    Tally::Entries.add();
    thread.entered_from[0].store(registers.rip, Relaxed);
    thread.entered_from[1].store(registers.rbp, Relaxed);
    object::make_room(thread);
    thread.take_assigned_context();
    // The pager sleeps in its next call, and so hands this CPU to whom it wakes in this one.
    let hands_over = matches!(event, Event::Call) && registers.rax == CALL_BASE + Call::PagerServe as u64;
    match event {
        _ if thread.is_ending() => {}
        Event::Start => {}
        Event::Interrupted => scheduler::preempt(thread),
        Event::Call => {
            thread.calls.fetch_add(1, Relaxed);
            if registers.rax.wrapping_sub(CALL_BASE) < CALL_RANGE || !thread.upcalls.reflect(registers) {
                syscall::dispatch(thread, registers);
            }
        }
        Event::Exception => thread.upcall(registers, Cause::Exception, Protection::empty(), 0),
        Event::PageFault { address, access } => {
            Tally::Faults.add();
            thread.faults.fetch_add(1, Relaxed);
            if let Err(cause) = page_fault(&Caller::new(thread), address, access) {
                thread.upcall(registers, cause, access, address);
            }
        }
        Event::NestedFault { address, access } => {
            Tally::Faults.add();
            thread.faults.fetch_add(1, Relaxed);
            if let Err((cause, address)) = nested_fault(&Caller::new(thread), address, access) {
                thread.upcall(registers, cause, access, address);
            }
        }
    }
    // Delivering a message can end the thread too.
    let goes_on =
        thread.settle(registers) && (!thread.deliver_message(registers) || thread.settle(registers));
    object::end_unkept();
    if !goes_on {
        scheduler::exit(thread);
    }
    if !hands_over {
        scheduler::share_work();
    }
    profile::collect(Some(thread));
}

fn page_fault(caller: &Caller<'_>, address: u64, access: Protection) -> Result<(), Cause> {
    caller.fault(UserAddress::new(address).ok_or(Cause::EmptySlot)?, access)
}

/// A nested fault names only a logical address, to which several of the view's slots may lead. Any of them serves
/// to resolve it. To report it, they are all dropped, and the access faults again with its own address.
fn nested_fault(caller: &Caller<'_>, logical: Logical, access: Protection) -> Result<(), (Cause, u64)> {
    let view = caller.view();
    // If no slot leads there any more, it has just been invalidated.
    let Some((address, is_only)) = view.space().trace_back(logical, access) else { return Ok(()) };
    match caller.fault(address, access) {
        Err(_) if !is_only => view.space().invalidate_logical(logical),
        outcome => outcome.map_err(|cause| (cause, address.get()))?,
    }
    Ok(())
}
