//! Entries to the kernel: sorts each into an [`Event`] for the running thread.

use core::mem::offset_of;

use licorice_abi::{Protection, Registers};
use spin::Once;
use x86_64::VirtAddr;
use x86_64::registers::control::Cr2;
use x86_64::registers::model_specific::{Efer, EferFlags, LStar, SFMask, Star};
use x86_64::registers::rflags::RFlags;
use x86_64::structures::DescriptorTablePointer;

use super::cpu::{self, KERNEL_CODE, Local, USER_CODE, USER_DATA};
use super::{apic, svm, vmx};
use crate::memory::Logical;

const DEBUG: u8 = 1;
const NON_MASKABLE: u8 = 2;
const BREAKPOINT: u8 = 3;
const DOUBLE_FAULT: u8 = 8;
pub(super) const PAGE_FAULT: u8 = 14;
const MACHINE_CHECK: u8 = 18;
const VIRTUALIZATION: u8 = 20;
const FIRST_INTERRUPT: u8 = 32;
pub(super) const TIMER_VECTOR: u8 = 32;
pub(super) const KICK_VECTOR: u8 = 33;
/// The first of two.
pub(super) const SERIAL_VECTOR: u8 = 34;
pub(super) const SPURIOUS_VECTOR: u8 = 47;
pub(super) const IOMMU_VECTOR: u8 = 48;
/// This one and all above it are for devices.
pub const DEVICE_VECTOR: u8 = 64;
const VECTORS: usize = 256;
/// Stands for `syscall` in `Registers::vector`.
const SYSCALL: u64 = 256;
/// Stands for a thread's start.
pub(super) const START: u64 = 257;

/// The exceptions that may arrive when the kernel has no stack, in the order of their own stacks.
const ON_EMERGENCY_STACK: [u8; 3] = [DEBUG, NON_MASKABLE, DOUBLE_FAULT];
pub(super) const EMERGENCY_STACKS: usize = ON_EMERGENCY_STACK.len();

core::arch::global_asm!(
    include_str!("trap.s"),
    vectors = const VECTORS,
    kernel_stack = const offset_of!(Local, kernel_stack),
    user_stack = const offset_of!(Local, user_stack),
    user_code = const USER_CODE,
    user_data = const USER_DATA,
    syscall_vector = const SYSCALL,
    handle = sym handle,
    sample = sym super::sampler::sample,
    options(att_syntax),
);

unsafe extern "C" {
    static trap_stubs: u8;
    static trap_stubs_end: u8;
    static syscall_entry: u8;
}

/// The code that enters and leaves the kernel.
pub(super) fn entries() -> core::ops::Range<u64> {
    (&raw const trap_stubs).addr() as u64..(&raw const trap_stubs_end).addr() as u64
}

#[derive(Clone, Copy)]
pub enum Interrupt {
    Timer,
    /// From another CPU.
    Kick,
    /// Input on this serial port.
    Serial(usize),
    /// The IOMMU has blocked a transfer.
    Iommu,
    /// A device's, with its vector.
    Device(u8),
}

/// Why a thread is in the kernel.
pub enum Event {
    Start,
    Call,
    PageFault {
        address: u64,
        access: Protection,
    },
    /// From AMD's second level. Intel's tells the program's own address, so its faults are page faults.
    NestedFault {
        address: Logical,
        access: Protection,
    },
    Exception,
    /// An interrupt, which has been handled.
    Interrupted,
}

fn gate(vector: u8) -> u128 {
    let address = ((&raw const trap_stubs).addr() + 16 * usize::from(vector)) as u128;
    let stack =
        ON_EMERGENCY_STACK.iter().position(|&other| other == vector).map_or(0, |index| index + 1) as u128;
    let kind: u128 = if vector == BREAKPOINT { 0xee } else { 0x8e };
    address & 0xffff | u128::from(KERNEL_CODE) << 16 | stack << 32 | kind << 40 | address >> 16 << 48
}

pub(super) fn init() {
    static GATES: Once<[u128; VECTORS]> = Once::new();
    let gates = GATES.call_once(|| core::array::from_fn(|vector| gate(vector as u8)));
    let table =
        DescriptorTablePointer { limit: size_of_val(gates) as u16 - 1, base: VirtAddr::from_ptr(gates) };
    // SAFETY: the table is static and points at the stubs, and the selectors are those of `cpu::init`.
    unsafe {
        x86_64::instructions::tables::lidt(&table);
        Star::write_raw(USER_DATA - 8, KERNEL_CODE);
        Efer::update(|flags| flags.insert(EferFlags::SYSTEM_CALL_EXTENSIONS));
    }
    LStar::write(VirtAddr::from_ptr(&raw const syscall_entry));
    SFMask::write(
        RFlags::INTERRUPT_FLAG
            | RFlags::TRAP_FLAG
            | RFlags::DIRECTION_FLAG
            | RFlags::ALIGNMENT_CHECK
            | RFlags::NESTED_TASK,
    );
}

/// What a fault's error code says was tried. Both levels of translation use these bits.
fn access(error_code: u64) -> Protection {
    match (error_code & 0x10 != 0, error_code & 0x02 != 0) {
        (true, _) => Protection::EXECUTE,
        (_, true) => Protection::WRITE,
        _ => Protection::READ,
    }
}

fn take_interrupt(vector: u8) {
    if vector == SPURIOUS_VECTOR {
        return;
    }
    apic::end_of_interrupt();
    crate::entry::interrupt(match vector {
        TIMER_VECTOR => Interrupt::Timer,
        IOMMU_VECTOR => Interrupt::Iommu,
        DEVICE_VECTOR.. => Interrupt::Device(vector),
        _ if (SERIAL_VECTOR..SERIAL_VECTOR + 2).contains(&vector) => {
            Interrupt::Serial((vector - SERIAL_VECTOR).into())
        }
        _ => Interrupt::Kick,
    });
}

extern "C" fn handle(registers: &mut Registers) {
    let from_user = registers.cs & 3 != 0;
    let event = match (registers.vector, registers.vector as u8) {
        (SYSCALL, _) => Event::Call,
        (START, _) => Event::Start,
        (_, vector @ FIRST_INTERRUPT..) => {
            take_interrupt(vector);
            if !from_user {
                return;
            }
            Event::Interrupted
        }
        (_, vector) if !from_user || vector == DOUBLE_FAULT || vector == MACHINE_CHECK => {
            crate::stop::kernel_exception(registers, Cr2::read_raw())
        }
        (_, PAGE_FAULT) => match (svm::take_nested_fault(), access(registers.error_code)) {
            (Some(address), access) => Event::NestedFault { address, access },
            (None, access) => Event::PageFault { address: Cr2::read_raw(), access },
        },
        (_, VIRTUALIZATION) => {
            let address = vmx::take_exception(registers);
            Event::PageFault { address, access: access(registers.error_code) }
        }
        _ => {
            // A program's VMMCALL comes here by way of an exit.
            svm::confirm_entry();
            Event::Exception
        }
    };
    // SAFETY: user mode runs only inside `fiber::run`, and a thread outlives its own stack's frames.
    crate::entry::from_user(unsafe { &*cpu::local().thread.get() }, event, registers);
}
