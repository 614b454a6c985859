//! The random tester's arguments: mostly ones that can work, so that calls get deep, and now and then any other.

use std::arch::naked_asm;
use std::sync::atomic::Ordering::Relaxed;

use libtwz::abi::{
    CALL_BASE, Call, Hold, Kind, OBJECT_SIZE, ObjectFlags, ObjectId, Ownership, Placement, Protection,
    Settings, USER_END, UpcallSpec, slot_address,
};

use super::worker::{KINDS, REMEMBERED, RESULTS, SLOTS, Worker};
use crate::support::*;

/// Each is refused as a count, an offset, a length and an address, or else costs little.
const EXTREMES: [u64; 10] = [
    OBJECT_SIZE + 1,
    1 << 32 | 1 << 31,
    USER_END - 1,
    USER_END,
    1 << 47,
    1 << 63,
    0xffff_8000_0010_0000,
    !0xfff,
    !7,
    !0,
];

/// Code for threads and gates to run. It needs no stack, so any number can share one.
macro_rules! stub {
    ($name:ident: $($line:literal),*) => {
        #[unsafe(naked)]
        extern "C" fn $name() {
            naked_asm!($($line),*, "mov eax, {back}", "syscall", "mov eax, {exit}", "syscall", "/* {sync} {call} */",
                back = const CALL_BASE + Call::GateReturn as u64, exit = const CALL_BASE + Call::ThreadExit as u64,
                sync = const CALL_BASE + Call::ThreadSync as u64, call = const CALL_BASE + Call::GateCall as u64)
        }
    };
}

stub!(leave: "nop");
stub!(write: "lock inc qword ptr [rdi]");
stub!(trap: "ud2");
stub!(dawdle: "mov ecx, 20000", "2: dec ecx", "jnz 2b");
stub!(sleep: "xor esi, esi", "mov rdx, -1", "mov eax, {sync}", "syscall");
// In a gate, this calls the gate that its arguments name, with the same ones.
stub!(call_on: "mov rsi, [rdi + 8]", "mov rdi, [rdi]", "mov rdx, rdi", "mov r10, rsi", "mov eax, {call}", "syscall");

impl Worker {
    pub fn one_in(&mut self, count: u64) -> bool {
        self.random.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.below(choices.len() as u64) as usize]
    }

    pub fn is_root(&self) -> bool {
        self.board.is_root.load(Relaxed) == 1
    }

    /// `good`, or rarely an extreme value.
    pub fn mostly(&mut self, good: u64) -> u64 {
        if self.one_in(24) { self.pick(&EXTREMES) } else { good }
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        let good = self.random.below(limit);
        self.mostly(good)
    }

    pub fn id_of(&mut self, kind: Kind) -> ObjectId {
        let kind = if self.one_in(8) { self.pick(&KINDS) } else { kind };
        let [low, high] = self.board.ids[kind as usize][self.random.below(REMEMBERED as u64) as usize]
            .each_ref()
            .map(|half| half.load(Relaxed));
        match self.random.below(32) {
            0 => ObjectId { low, high: high ^ 1 << 40 },
            1 => ObjectId::NONE,
            // Halves of two IDs must not come together as another well-known one, such as root's.
            _ if high == 0 => super::USER,
            _ => ObjectId { low, high },
        }
    }

    pub fn id_or_none(&mut self, kind: Kind) -> ObjectId {
        if self.one_in(2) { ObjectId::NONE } else { self.id_of(kind) }
    }

    pub fn any_id(&mut self) -> ObjectId {
        let kind = self.pick(&[
            Kind::Data,
            Kind::Data,
            Kind::Data,
            Kind::View,
            Kind::Thread,
            Kind::Context,
            Kind::Gate,
        ]);
        self.id_of(kind)
    }

    /// No other call is given the device, since what root does to its record would outlast the round.
    pub fn device(&mut self) -> ObjectId {
        let [low, high] = self.board.device.each_ref().map(|half| half.load(Relaxed));
        if self.one_in(8) { self.any_id() } else { ObjectId { low, high } }
    }

    pub fn slot(&mut self) -> u32 {
        SLOTS.start + self.random.below(SLOTS.len() as u64) as u32
    }

    /// Near the start of an object, across the edge of a leaf or of a page table, or at its end.
    pub fn page(&mut self) -> u64 {
        (self.pick(&[0, 0, 0, 0, 60, 508, OBJECT_SIZE / PAGE - 8]) + self.random.below(8)) * PAGE
    }

    pub fn offset(&mut self) -> u64 {
        let good = self.page() + self.pick(&[0, 0, 0, 1, 72, PAGE - 9]);
        self.mostly(good)
    }

    pub fn length(&mut self) -> u64 {
        let good = self.pick(&[0, 1, 1, 2, 3, 8, 8, 70]) * PAGE + self.pick(&[0, 0, 0, 0, 9]);
        self.mostly(good)
    }

    /// An address in one of the slots that are being rewritten.
    pub fn place(&mut self) -> u64 {
        slot_address(self.slot()) + self.page() + self.pick(&[0, 8, 64, PAGE - 8])
    }

    /// The address of `value`, or another.
    pub fn input<T>(&mut self, value: &T) -> u64 {
        let good = if !self.is_root() && self.one_in(16) {
            self.place()
        } else {
            std::ptr::from_ref(value).expose_provenance() as u64
        };
        self.mostly(good)
    }

    pub fn output(&mut self) -> u64 {
        let good = if !self.is_root() && self.one_in(2) { self.place() } else { self.lane + RESULTS };
        self.mostly(good)
    }

    pub fn code(&mut self) -> u64 {
        let good = self.pick(&[
            leave as extern "C" fn(),
            leave,
            leave,
            write,
            trap,
            dawdle,
            dawdle,
            call_on,
            call_on,
        ]);
        let good = if self.one_in(40) { sleep } else { good };
        self.mostly(good as usize as u64)
    }

    /// Some of the bits in `usual`, and rarely any.
    fn bits(&mut self, usual: u32) -> u32 {
        self.random.below(1 << 32) as u32 & if self.one_in(32) { !0 } else { usual }
    }

    pub fn rights(&mut self) -> Protection {
        if self.one_in(3) { Protection::from_bits_retain(self.bits(7)) } else { Protection::all() }
    }

    pub fn hold(&mut self) -> Hold {
        let usual = self.pick(&[Hold::keeping(Protection::READ_WRITE), Hold::KEEP]);
        if self.one_in(4) {
            Hold::from_bits_retain(self.bits(Hold::all().bits())) | Hold::KEEP
        } else {
            usual
        }
    }

    pub fn hold_or_none(&mut self) -> Hold {
        if self.one_in(2) { self.hold() } else { Hold::empty() }
    }

    pub fn flags(&mut self, usual: ObjectFlags) -> ObjectFlags {
        let unwanted = if self.board.uses_store.load(Relaxed) == 1 {
            ObjectFlags::HIDDEN
        } else {
            ObjectFlags::PERSISTENT
        };
        let rarer = self.bits(!0) | !(ObjectFlags::HIDDEN | ObjectFlags::DELETED).bits();
        ObjectFlags::from_bits_retain(self.bits(usual.bits()) & rarer & !unwanted.bits())
    }

    /// Not every machine has a second one, and none has a third.
    pub fn tier(&mut self) -> u8 {
        self.pick(&[0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 2])
    }

    pub fn placement(&mut self) -> Placement {
        Placement::on(self.tier()) | Placement::from_bits_retain(self.bits(Placement::PINNED.bits()))
    }

    pub fn settings(&mut self) -> Settings {
        Settings {
            owner_rights: self.rights(),
            default_rights: self.rights(),
            attributes: [self.random.below(4); 4],
        }
    }

    pub fn ownership(&mut self) -> Ownership {
        let (owner, group) = (self.id_or_none(Kind::Context), self.id_or_none(Kind::Context));
        Ownership { owner, group, group_rights: self.rights(), reserved: self.one_in(32).into() }
    }

    /// For a thread that runs a stub. Its entry always ends the thread, or the call.
    pub fn upcall(&mut self) -> UpcallSpec {
        let (entry, results) = (leave as *const () as u64, self.lane + RESULTS);
        let stack_top = if self.one_in(16) { self.place() } else { results + PAGE };
        let (quiet_start, quiet_end) = (self.below(2), self.below(2));
        UpcallSpec {
            entry: self.mostly(entry),
            stack_bottom: stack_top - PAGE,
            stack_top,
            quiet_start,
            quiet_end,
            foreign_call_entry: self.mostly(0),
        }
    }
}
