//! The interrupt controllers: each CPU's local APIC with its timer, and the I/O APIC.

use x86_64::registers::model_specific::Msr;

use super::acpi::Machine;
use super::trap::{SERIAL_VECTOR, SPURIOUS_VECTOR, TIMER_VECTOR};
use super::{ports, serial};
use crate::memory::Physical;

const BASE: u64 = 0xfee0_0000;
const ID: u64 = 0x20;
const END_OF_INTERRUPT: u64 = 0xb0;
const SPURIOUS: u64 = 0xf0;
const COMMAND: u64 = 0x300;
const DESTINATION: u64 = 0x310;
const TIMER: u64 = 0x320;
const LEGACY_INPUT: u64 = 0x350;
const TIMER_START: u64 = 0x380;
const TIMER_NOW: u64 = 0x390;
const TIMER_DIVIDER: u64 = 0x3e0;
const BUSY: u32 = 1 << 12;
const MASKED: u32 = 1 << 16;

fn read(register: u64) -> u32 {
    // SAFETY: `init` put the APIC here, and the direct map covers it.
    unsafe { Physical(BASE + register).pointer::<u32>().read_volatile() }
}

fn write(register: u64, value: u32) {
    // SAFETY: as for `read`.
    unsafe { Physical(BASE + register).pointer::<u32>().write_volatile(value) }
}

/// Turns on this CPU's APIC, with a one-shot timer.
pub(super) fn init() {
    const ENABLE: u64 = 1 << 11;
    const X2APIC: u64 = 1 << 10;
    // The legacy PICs go quiet first. QEMU never withdraws a request of theirs from an input that is masked.
    ports::write(0x21, u8::MAX);
    ports::write(0xa1, u8::MAX);
    let mut base = Msr::new(0x1b);
    // SAFETY: this selects the usual address and mode. The way out of x2APIC mode leads through "disabled".
    unsafe {
        let old = base.read();
        if old & X2APIC != 0 {
            base.write(old & !(X2APIC | ENABLE));
        }
        base.write(old & 0x100 | BASE | ENABLE);
    }
    write(SPURIOUS, 0x100 | u32::from(SPURIOUS_VECTOR));
    write(LEGACY_INPUT, MASKED);
    write(TIMER_DIVIDER, 0b1011);
    write(TIMER, TIMER_VECTOR.into());
}

/// Sends the serial ports' interrupts to the calling CPU.
pub fn route_interrupts(machine: &Machine) {
    for (vector, port) in (SERIAL_VECTOR..).zip(&serial::PORTS) {
        route(machine, port.interrupt, own_id(), vector.into());
    }
}

pub(super) fn route_to_all_as_nmi(machine: &Machine, interrupt: u8) {
    route(machine, interrupt, u8::MAX, 4 << 8);
}

fn route(machine: &Machine, interrupt: u8, apic_id: u8, delivery: u32) {
    let register = 0x10 + 2 * machine.isa_inputs[usize::from(interrupt)];
    for (register, value) in [(register + 1, u32::from(apic_id) << 24), (register, delivery)] {
        let window = machine.io_apic.pointer::<u32>();
        // SAFETY: ACPI says that the I/O APIC's index is here, and its data 16 bytes on.
        unsafe {
            window.write_volatile(register);
            window.add(4).write_volatile(value);
        }
    }
}

/// The address to which a device writes a vector in order to interrupt the calling CPU.
pub(super) fn message_address() -> u32 {
    BASE as u32 | u32::from(own_id()) << 12
}

pub(super) fn own_id() -> u8 {
    (read(ID) >> 24) as u8
}

/// It leaves the destination alone, so it may interrupt [`send`].
pub(super) fn interrupt_self(vector: u8) {
    write(COMMAND, 1 << 18 | u32::from(vector));
}

pub(super) fn end_of_interrupt() {
    write(END_OF_INTERRUPT, 0);
}

/// Sends an interrupt, or a start-up command, to another CPU.
pub(super) fn send(apic_id: u8, command: u32) {
    while read(COMMAND) & BUSY != 0 {
        core::hint::spin_loop();
    }
    write(DESTINATION, u32::from(apic_id) << 24);
    write(COMMAND, command);
}

/// Interrupts this CPU after `count` timer ticks; zero stops the timer.
pub(super) fn start_timer(count: u32) {
    write(TIMER_START, count);
}

pub(super) fn timer_count() -> u32 {
    read(TIMER_NOW)
}
