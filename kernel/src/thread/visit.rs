//! A thread inside gates.
//!
//! Each gate that a thread enters adds a *level*, with its own view, contexts, stack and token, and suspends the
//! level below. Ending a view's threads *dooms* only their levels in that view. So a callee runs to its return
//! whatever happens to its caller, and a caller gets `Aborted` whatever happens to its callee.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use licorice_abi::{Error, GateFrame, MAX_GATE_DEPTH, Registers, UpcallSpec};

use super::place::Level;
use super::{Thread, next_token, sync};
use crate::arch::fiber::{Controls, INITIAL_FLAGS};
use crate::caller::Caller;
use crate::gate::Seat;
use crate::memory::{UserAddress, admit};
use crate::object::Object;
use crate::view::View;

/// A level that waits for a gate to return.
pub(super) struct Suspended {
    pub level: Level,
    registers: Registers,
    upcall: UpcallSpec,
    controls: Controls,
}

impl Thread {
    /// How many gates the thread is inside. Only the thread itself asks.
    pub fn depth(&self) -> u32 {
        self.depth.load(Relaxed)
    }

    /// The context that called the gate that the thread is inside.
    pub fn calling_context(&self) -> Option<Arc<Object>> {
        self.with_placement(|placement| Some(Arc::clone(&placement.callers.last()?.as_ref()?.level.context)))
    }

    /// Makes the calling thread continue at the entry of a gate. `frame` lacks only the cookie.
    pub fn enter_gate(&self, seat: Seat, frame: GateFrame, registers: &mut Registers) -> Result<(), Error> {
        let depth = self.depth() + 1;
        if depth as usize > MAX_GATE_DEPTH {
            return Err(Error::LimitReached);
        } else if self.is_ending() || self.assigned().is_some() {
            // That happened while it waited for a stack. It must not live on in the callee, or as who it was.
            return Err(Error::Interrupted);
        }
        admit()?;
        self.with_placement(|placement| placement.callers.try_reserve(1)).map_err(|_| Error::OutOfMemory)?;
        let (gate, stack) = (seat.gate(), seat.stack());
        let (view, entry, frame) =
            (View::of(&gate.view)?, gate.entry, GateFrame { cookie: gate.cookie, ..frame });
        let bases =
            [stack.fs_base, stack.gs_base].map(|base| UserAddress::new(base).unwrap_or(UserAddress::NULL));
        let mut level = Level::new(view, &gate.context, depth, next_token())?;
        level.stay.enter(self);
        if !seat.is_open(view) {
            self.end_level(level);
            return Err(Error::NoSuchObject);
        }
        sync::note_birth(level.token);
        level.seat = Some(seat);

        let upcall = self.upcalls.exchange(stack.upcall);
        let controls = self.fiber.exchange(Controls::new(bases));
        self.with_placement(|placement| {
            let level = core::mem::replace(&mut placement.level, level);
            placement.callers.push(Some(Suspended { level, registers: *registers, upcall, controls }));
        });
        self.depth.store(depth, Relaxed);
        self.activate();

        let address = stack.top.saturating_sub(size_of::<GateFrame>() as u64) & !15;
        let (rip, rsp, Registers { cs, ss, .. }) = (entry.get(), address.wrapping_sub(8), *registers);
        *registers =
            Registers { rip, rsp, rdi: address, rflags: INITIAL_FLAGS, cs, ss, ..Registers::default() };
        if Caller::new(self).write(address, &frame).is_err() {
            self.doom(depth);
        }
        Ok(())
    }

    /// Goes back to the highest level below that is not doomed, where the call ends with `answer`, or as aborted if
    /// there is none or a level has been skipped. With no such level, the thread is left ending.
    pub fn leave_gate(&self, answer: Option<[u64; 2]>, registers: &mut Registers) {
        self.end_doomed_callers();
        let resumed = self.with_placement(|placement| {
            let depth = placement.callers.iter().rposition(Option::is_some)?;
            let Suspended { level, registers, upcall, controls } =
                placement.callers.drain(depth..).next()??;
            Some((depth as u32, core::mem::replace(&mut placement.level, level), registers, upcall, controls))
        });
        let Some((depth, callee, saved, upcall, controls)) = resumed else { return self.doom(self.depth()) };
        let answer = answer.filter(|_| self.depth() == depth + 1);
        self.depth.store(depth, Relaxed);
        self.upcalls.exchange(upcall);
        self.fiber.exchange(controls);
        self.activate();
        self.end_level(callee);
        *registers = match answer {
            Some([rdi, rsi]) => Registers { rax: 0, rdi, rsi, ..saved },
            None => Registers { rax: (Error::Aborted as u64).wrapping_neg(), ..saved },
        };
    }

    /// Ends the suspended levels that are doomed, so that their views need not wait for a callee.
    pub(super) fn end_doomed_callers(&self) {
        let doomed = self.doomed.load(SeqCst);
        for depth in (0..self.depth()).filter(|depth| doomed >> depth & 1 == 1) {
            if let Some(caller) = self.with_placement(|placement| placement.callers[depth as usize].take()) {
                self.end_level(caller.level);
            }
        }
    }

    /// Ends a level whose tables are not loaded.
    fn end_level(&self, Level { stay, token, context, attached, seat, .. }: Level) {
        let depth = stay.depth;
        drop((context, attached));
        let watches = stay.leave(self.token, self.run_time.read());
        // Nobody can find the level any more, so its number starts afresh.
        self.doomed.fetch_and(!(1 << depth), SeqCst);
        crate::object::end_unkept();
        sync::note_death(token);
        drop(seat);
        watches.iter().flatten().for_each(|watch| watch.fire());
    }

    /// Carries out what other threads have asked for. It comes before every return to user mode, and says whether
    /// the thread goes on.
    #[inline(always)]
    pub fn settle(&self, registers: &mut Registers) -> bool {
        !self.is_assigned.load(SeqCst) && self.doomed.load(SeqCst) == 0 || self.settle_requests(registers)
    }

    #[cold]
    fn settle_requests(&self, registers: &mut Registers) -> bool {
        loop {
            self.take_assigned_context();
            if self.doomed.load(SeqCst) == 0 {
                return true;
            }
            self.end_doomed_callers();
            if !self.is_ending() {
                return true;
            } else if self.with_placement(|placement| placement.callers.iter().all(Option::is_none)) {
                return false;
            }
            self.leave_gate(None, registers);
        }
    }
}
