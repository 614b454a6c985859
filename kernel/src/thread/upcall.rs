//! Upcalls: faults and other threads' messages, handed to the thread's own entry.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU8, AtomicU64};

use licorice_abi::{Cause, Error, Protection, Registers, STATUS_FAULTED, UpcallFrame, UpcallSpec};

use super::{Thread, scheduler};
use crate::arch::fiber::INITIAL_FLAGS;
use crate::caller::Caller;
use crate::lock::Lock;
use crate::memory::UserAddress;

/// What a function may use below its stack pointer.
const RED_ZONE: u64 = 128;
/// Messages do not nest into this much of the upcall stack, so that a flood of them cannot overflow it.
const STACK_RESERVE: u64 = 4096;
/// A message waits to be delivered.
const WAITING: u8 = 1;
/// It has not ended a sleep yet.
const INTERRUPTS: u8 = 2;

#[derive(Default)]
pub struct Upcalls {
    /// Both its entries are user addresses.
    spec: Lock<UpcallSpec>,
    bits: AtomicU64,
    /// One word, so that a message sets both of its flags at once.
    message: AtomicU8,
}

impl Upcalls {
    pub fn check(spec: UpcallSpec) -> Result<(), Error> {
        UserAddress::new(spec.entry)
            .and(UserAddress::new(spec.foreign_call_entry))
            .map(drop)
            .ok_or(Error::BadAddress)
    }

    pub fn get(&self) -> UpcallSpec {
        *self.spec.lock()
    }

    pub fn set(&self, spec: UpcallSpec) -> Result<(), Error> {
        Self::check(spec).map(|()| _ = self.exchange(spec))
    }

    /// `spec` has been checked.
    pub(super) fn exchange(&self, spec: UpcallSpec) -> UpcallSpec {
        core::mem::replace(&mut self.spec.lock(), spec)
    }

    /// Sends a `syscall` that is not the kernel's to the thread's own entry. Says whether it has one.
    pub fn reflect(&self, registers: &mut Registers) -> bool {
        let entry = self.spec.lock().foreign_call_entry;
        if entry != 0 {
            registers.rip = entry;
        }
        entry != 0
    }

    pub(super) fn is_interrupting(&self) -> bool {
        self.message.load(SeqCst) & INTERRUPTS != 0
    }

    pub(super) fn note_interrupted(&self) {
        self.message.fetch_and(!INTERRUPTS, SeqCst);
    }
}

impl Thread {
    pub fn send(&self, bits: u64) {
        self.upcalls.bits.fetch_or(bits, SeqCst);
        self.upcalls.message.store(WAITING | INTERRUPTS, SeqCst);
        scheduler::disturb(self);
    }

    /// Delivers a waiting message, and says whether it did. In a gate, in the quiet range or deep in the upcall stack
    /// the message waits for a later return to user mode, at the latest that from a timer interrupt.
    pub fn deliver_message(&self, registers: &mut Registers) -> bool {
        if self.upcalls.message.load(SeqCst) & WAITING == 0 || self.depth() > 0 {
            return false;
        }
        let spec = self.upcalls.get();
        let reserve = STACK_RESERVE.min(spec.stack_top.saturating_sub(spec.stack_bottom) / 2);
        let is_due = spec.entry != 0
            && !(spec.quiet_start..spec.quiet_end).contains(&registers.rip)
            && registers.rsp.wrapping_sub(spec.stack_bottom) >= reserve;
        if is_due {
            self.upcalls.message.store(0, SeqCst);
            self.upcall(registers, Cause::Message, Protection::empty(), self.upcalls.bits.swap(0, SeqCst));
        }
        is_due
    }

    /// Makes the calling thread continue at its upcall entry, or end if it cannot.
    pub fn upcall(&self, registers: &mut Registers, cause: Cause, access: Protection, detail: u64) {
        let spec = self.upcalls.get();
        let ends = |whom: &str| {
            crate::log!(
                "{whom} ends: {cause:?} at {detail:#x}, rip {:#x}, vector {}",
                registers.rip,
                registers.vector
            );
        };
        if self.is_ending() {
            return;
        } else if spec.entry == 0 {
            ends("a thread with no upcall entry");
            return self.end_at(self.depth(), STATUS_FAULTED);
        }
        let is_nested = (spec.stack_bottom..spec.stack_top).contains(&registers.rsp);
        let top = if is_nested { registers.rsp.saturating_sub(RED_ZONE) } else { spec.stack_top };
        let address = top.saturating_sub(size_of::<UpcallFrame>() as u64) & !15;
        let caller = Caller::new(self);
        let frame = UpcallFrame { registers: *registers, cause: cause as u32, access, detail };
        let is_written = address >= spec.stack_bottom && caller.write(address, &frame).is_ok();
        // A kill ends a wait for the disk, and that is no fault of the view's.
        if !is_written && !self.is_ending() {
            // The others would wait for this thread in vain.
            ends("a view with no room for an upcall");
            return caller.view().home().close_gates(|thread, depth| thread.end_at(depth, STATUS_FAULTED));
        }
        *registers =
            Registers { rip: spec.entry, rsp: address, rdi: address, rflags: INITIAL_FLAGS, ..*registers };
    }
}
