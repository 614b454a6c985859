//! Starts the other CPUs, one at a time.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use spin::Once;

use super::acpi::Machine;
use super::{apic, clock, cpu, paging};
use crate::memory::{Physical, Stack};
use crate::stop::cannot_boot;

/// The page where a CPU starts. No frame below 1 MiB is ever handed out.
const TRAMPOLINE: Physical = Physical(0x8000);
const INIT: u32 = 0x4500;
const STARTUP: u32 = 0x4600;
const MILLISECOND: u64 = 1_000_000;

/// The stack for the CPU that is starting, which `boot.s` reads.
pub(super) static NEXT_STACK: AtomicU64 = AtomicU64::new(0);
static MACHINE: Once<&'static Machine> = Once::new();

unsafe extern "C" {
    static trampoline: u8;
    static trampoline_end: u8;
}

/// Returns when every CPU is on its way to `crate::run`.
pub fn start_other_cpus(machine: &'static Machine) {
    MACHINE.call_once(|| machine);
    let (start, end) = (&raw const trampoline, &raw const trampoline_end);
    // SAFETY: the code is one short piece of the image, and nothing else uses the page.
    unsafe { TRAMPOLINE.pointer::<u8>().copy_from_nonoverlapping(start, end.addr() - start.addr()) };
    for &apic_id in machine.cpus.iter().flatten().filter(|&&id| id != cpu::own_apic_id()) {
        let before = cpu::count();
        let starts_within = |time: u64| {
            let deadline = clock::now() + time;
            while cpu::count() == before && clock::now() < deadline {
                core::hint::spin_loop();
            }
            cpu::count() > before
        };
        NEXT_STACK.store(Stack::permanent(), SeqCst);
        apic::send(apic_id, INIT);
        // A CPU ignores the command while it resets, and again once it runs.
        let started = (0..1000).any(|_| {
            apic::send(apic_id, STARTUP | (TRAMPOLINE.0 >> 12) as u32);
            starts_within(10 * MILLISECOND)
        });
        if !started {
            cannot_boot!("the CPU with APIC ID {apic_id} does not start");
        }
    }
}

pub(super) extern "C" fn enter() -> ! {
    cpu::enable_no_execute();
    paging::load(paging::kernel_root());
    cpu::with_early_block(|| cpu::init(MACHINE.wait()));
    crate::run()
}
