//! One thread of the random tester, and the board that they all share.
//!
//! A worker has no thread-local storage and cannot write the program's data. Any upcall starts it again from the top.

use std::arch::naked_asm;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use libtwz::abi::{
    Call, EntryFlags, Kind, ObjectId, SpawnSpec, UpcallSpec, VIEW_SLOT, ViewEntry, slot_address,
};
use libtwz::mapping::Shared;
use libtwz::sys;

use super::USER;
use crate::support::*;

/// Where workers map the object with the board and their lanes.
pub const WORK_SLOT: u32 = 66;
/// A lane holds a worker's seed and its steps left, then room for calls' results, and at the top its stack.
pub const LANE: u64 = 128 << 10;
pub const RESULTS: u64 = PAGE;
const STACK: std::ops::Range<u64> = LANE / 2..LANE - 64;
/// The slots that workers rewrite and use.
pub const SLOTS: std::ops::Range<u32> = 70..78;
/// Fills an object that no worker may read.
pub const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;
pub const KINDS: [Kind; 5] = [Kind::Data, Kind::View, Kind::Thread, Kind::Context, Kind::Gate];
/// How many IDs of each kind the workers remember. The first of each stays for the whole round.
pub const REMEMBERED: usize = 6;

#[repr(C)]
pub struct Board {
    pub calls: AtomicU64,
    pub finished: AtomicU64,
    pub broken: AtomicU64,
    /// Workers with every right must be kept from learning the IDs of the system's own objects.
    pub is_root: AtomicU64,
    /// Hidden objects could make a cycle in the store that nothing can undo, so a round has one or the other.
    pub uses_store: AtomicU64,
    /// The ID of a device that has no registers, so that nothing can start a transfer.
    pub device: [AtomicU64; 2],
    pub ids: [[[AtomicU64; 2]; REMEMBERED]; KINDS.len()],
    /// By call: how often it has failed and succeeded.
    pub outcomes: [[AtomicU64; 2]; 128],
}

// SAFETY: it is all atomic words.
unsafe impl Shared for Board {}

impl Board {
    pub fn reset(
        &self,
        is_root: bool,
        uses_store: bool,
        view: ObjectId,
        context: ObjectId,
        closed: ObjectId,
    ) {
        self.finished.store(0, SeqCst);
        self.is_root.store(is_root.into(), SeqCst);
        self.uses_store.store(uses_store.into(), SeqCst);
        for (kind, first) in KINDS.into_iter().zip([closed, view, view, context, MISSING]) {
            (0..REMEMBERED).for_each(|index| self.remember(kind, index, first));
        }
        self.remember(Kind::Context, 1, USER);
    }

    pub fn remember(&self, kind: Kind, index: usize, id: ObjectId) {
        self.ids[kind as usize][index]
            .iter()
            .zip([id.low, id.high])
            .for_each(|(word, half)| word.store(half, Relaxed));
    }
}

pub struct Worker {
    pub board: &'static Board,
    /// The address of its lane.
    pub lane: u64,
    pub random: Random,
}

/// How to start the worker whose lane is at `lane`.
pub fn spec(lane: u64) -> SpawnSpec {
    let (entry, stack_bottom, stack_top) =
        (restart as *const () as u64, lane + STACK.start, lane + STACK.end);
    let upcall =
        UpcallSpec { entry, stack_bottom, stack_top, foreign_call_entry: entry, ..UpcallSpec::default() };
    SpawnSpec { entry, stack: stack_top, upcall, ..SpawnSpec::default() }
}

#[unsafe(naked)]
extern "C" fn restart() {
    naked_asm!("cld", "and rsp, -{lane}", "mov rdi, rsp", "add rsp, {top}", "call {work}",
        lane = const LANE, top = const STACK.end, work = sym work)
}

extern "C" fn work(lane: u64) -> ! {
    // SAFETY: the board is at the start of the work object, which is mapped for as long as a worker runs.
    let board = unsafe { &*std::ptr::with_exposed_provenance::<Board>(slot_address(WORK_SLOT) as usize) };
    while let Some(left) = peek(lane + 8).checked_sub(1) {
        poke(lane + 8, left);
        let mut worker = Worker { board, lane, random: Random(peek(lane) ^ left << 32) };
        match worker.random.below(10) {
            0 => worker.rewrite_entry(),
            1 | 2 => worker.touch(),
            _ => worker.call(),
        }
    }
    board.finished.fetch_add(1, SeqCst);
    // SAFETY: nothing borrows from this stack.
    unsafe { sys::thread_exit(0) }
}

impl Worker {
    /// Stores an entry in any order, and does not always say so.
    fn rewrite_entry(&mut self) {
        let (slot, id) = (self.slot(), if self.one_in(32) { self.device() } else { self.id_of(Kind::Data) });
        let flags = match self.random.below(16) {
            0 => self.random.below(1 << 32),
            1 => (EntryFlags::all() - EntryFlags::EXECUTE).bits().into(),
            2..6 => self.random.below(16),
            _ => 0xf,
        };
        let mut words = [(0, flags), (8, id.low), (16, id.high)];
        words.rotate_left(self.random.below(3) as usize);
        for (offset, word) in words {
            poke(slot_address(VIEW_SLOT) + ViewEntry::offset(slot) + offset, word);
        }
        if !self.one_in(4) {
            self.make(Call::ViewInvalidate, [0, 0, slot.into(), 1, 0, 0]);
        }
    }

    fn touch(&mut self) {
        for _ in 0..4 {
            let address = self.place() & !7;
            if self.one_in(2) {
                poke(address, self.random.below(4));
            } else if peek(address) == SECRET {
                self.board.broken.store(1, SeqCst);
            }
        }
    }

    /// Makes a call and counts it. Returns the ID that it made, if it succeeded.
    pub fn make(&mut self, call: Call, arguments: [u64; 6]) -> Option<ObjectId> {
        self.board.calls.fetch_add(1, Relaxed);
        let [low, high, rest @ ..] = arguments;
        let outcome = match call {
            Call::GateCall => sys::gate_call(ObjectId { low, high }, rest).map(|_| ObjectId::NONE),
            // SAFETY: no argument lets a call change the worker's own lane, but for the room for results.
            _ => unsafe { sys::call(call, arguments) }.map(|(_, id)| id),
        };
        // A number that names no error comes back as this one.
        if outcome == Err(libtwz::abi::Error::NoSuchCall) {
            self.board.broken.store(1, SeqCst);
        }
        self.board.outcomes[call as usize][usize::from(outcome.is_ok())].fetch_add(1, Relaxed);
        // Random arguments seldom name a tie, a hold, a pin or a context that is there to be let go.
        let opposite = match call {
            Call::ObjectTie => Some(Call::ObjectUntie),
            Call::ViewHold => Some(self.pick(&[Call::ViewRelease, Call::ViewTake])),
            Call::ContextAttach => Some(Call::ContextDetach),
            Call::DevicePin => Some(Call::DeviceUnpin),
            _ => None,
        };
        if let Some(opposite) = opposite.filter(|_| outcome.is_ok() && self.one_in(3)) {
            self.make(opposite, arguments);
        }
        outcome.ok()
    }
}
