//! Intel's EPT: the kernel continues as its own guest, with every device, interrupt and NMI passed through.
//!
//! Where the CPU allows, the kernel switches second-level roots with VMFUNC and takes their faults as #VE, with no
//! exit. A program can execute VMFUNC too, so the list of roots that it chooses from is empty, except for the moment
//! in which the kernel switches. So the root that is loaded is always the one that the kernel chose.

mod exit;
mod vmcs;

use core::arch::asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::{MAX_CPUS, Registers, SystemInfo};
use licorice_logic::memory_types::{MemoryType, MemoryTypes};
use licorice_logic::vmx::{Controls, VIRTUALIZATION_EXCEPTIONS, VMFUNC};
use raw_cpuid::CpuId;
use x86_64::registers::control::{Cr0, Cr4, Cr4Flags};
use x86_64::registers::model_specific::Msr;

use spin::Once;

use super::{cpu, trap};
use crate::memory::{Frame, Physical};

const FEATURE_CONTROL: u32 = 0x3a;
const LOCKED: u64 = 1;
const VMX_ALLOWED: u64 = 1 << 2;
/// Each has the bits that must be set under VMX, and the next register has those that may be.
const CR0_FIXED: u32 = 0x486;
const CR4_FIXED: u32 = 0x488;

// The words of the page in which the CPU describes a #VE. While the first is not zero, violations exit instead.
const BUSY: usize = 0;
const QUALIFICATION: usize = 1;
const LINEAR_ADDRESS: usize = 2;

/// What one CPU shares with its hardware. Each page is there if the CPU has the feature.
struct Pages {
    root_list: Option<Frame>,
    exception: Option<Frame>,
}

static PAGES: [Once<Pages>; MAX_CPUS] = [const { Once::new() }; MAX_CPUS];
static SWITCHES: AtomicU64 = AtomicU64::new(0);
static EXCEPTIONS: AtomicU64 = AtomicU64::new(0);

fn read_register(number: u32) -> u64 {
    // SAFETY: this module reads only registers that CPUID or another register has promised, and none has an effect.
    unsafe { Msr::new(number).read() }
}

/// Fails with the first feature that EPT needs and the CPU lacks.
pub fn controls() -> Result<Controls, &'static str> {
    if !CpuId::new().get_feature_info().is_some_and(|features| features.has_vmx()) {
        Err("VMX")
    } else if read_register(FEATURE_CONTROL) & (LOCKED | VMX_ALLOWED) == LOCKED {
        Err("VMX (the firmware has turned it off)")
    } else {
        Controls::choose(read_register)
    }
}

/// How the firmware wants physical memory cached.
pub fn memory_types() -> MemoryTypes {
    if CpuId::new().get_feature_info().is_some_and(|features| features.has_mtrr()) {
        MemoryTypes::read(read_register)
    } else {
        MemoryTypes::uniform(MemoryType::WRITE_BACK)
    }
}

pub fn has_accessed_bits() -> bool {
    static HAS: Once<bool> = Once::new();
    *HAS.call_once(|| controls().is_ok_and(|controls| controls.has_accessed_bits))
}

/// The EPT pointer for four levels of tables in write-back memory, with accessed bits if the CPU has them.
fn pointer(root: Physical) -> u64 {
    root.0 | u64::from(has_accessed_bits()) << 6 | 3 << 3 | u64::from(MemoryType::WRITE_BACK.0)
}

/// Returns as a guest under `root`, which must map all physical memory to itself.
///
/// From here on the CPU takes no INIT, so it must have started for good, and it cannot execute XSETBV.
pub fn enter_guest(root: Physical) {
    let controls = controls().expect("every CPU has the features of the first");
    let page = |control| controls.has(control).then(|| Frame::zeroed().expect("there is memory at boot"));
    let pages = PAGES[cpu::index()]
        .call_once(|| Pages { root_list: page(VMFUNC), exception: page(VIRTUALIZATION_EXCEPTIONS) });
    let fit = |value: u64, fixed: u32| (value | read_register(fixed)) & read_register(fixed + 1);
    let feature_control = read_register(FEATURE_CONTROL);
    // SAFETY: the CPU has VMX, and the bits that it fixes are those of protected mode and paging, which are on.
    unsafe {
        if feature_control & LOCKED == 0 {
            Msr::new(FEATURE_CONTROL).write(feature_control | LOCKED | VMX_ALLOWED);
        }
        Cr0::write_raw(fit(Cr0::read_raw(), CR0_FIXED));
        Cr4::write_raw(fit(Cr4::read_raw() | Cr4Flags::VIRTUAL_MACHINE_EXTENSIONS.bits(), CR4_FIXED));
    }
    vmcs::launch(&controls, pointer(root), pages);
    if cpu::index() == 0 {
        let [switches, faults] = [(VMFUNC, "VMFUNC"), (VIRTUALIZATION_EXCEPTIONS, "#VE")]
            .map(|(control, name)| if controls.has(control) { name } else { "exits" });
        crate::log!("EPT: contexts switch by {switches}, and violations arrive as {faults}");
    }
}

fn exit_with(root: Physical, flushes: bool) {
    // SAFETY: every such root maps the kernel's memory to itself, and `translation` frees none that a CPU has.
    unsafe { asm!("vmcall", in("rax") pointer(root), in("rcx") u64::from(flushes), options(nostack)) };
}

/// Loads a second-level root, and drops this CPU's translations at both levels, for every root.
pub fn load(root: Physical) {
    exit_with(root, true);
}

/// Loads a second-level root and drops nothing: the CPU tags its translations with the root's address.
pub fn switch(root: Physical) {
    let Some(list) = &PAGES[cpu::index()].wait().root_list else { return exit_with(root, false) };
    let entry = &list.words()[0];
    entry.store(pointer(root), Relaxed);
    // SAFETY: as for `exit_with`.
    unsafe { asm!("vmfunc", in("eax") 0, in("ecx") 0, options(nostack, preserves_flags)) };
    entry.store(0, Relaxed);
    SWITCHES.fetch_add(1, Relaxed);
}

/// The error code of the page fault that stands for a program's EPT violation.
fn error_code(qualification: u64) -> u64 {
    const USER: u64 = 1 << 2;
    let (write, fetch, present) = (qualification & 2, qualification & 4, qualification & 0x38);
    USER | write | fetch << 2 | u64::from(present != 0)
}

/// Makes the #VE that is being handled look like a page fault, and returns its address.
pub(super) fn take_exception(registers: &mut Registers) -> u64 {
    let page = PAGES[cpu::index()].get().and_then(|pages| pages.exception.as_ref());
    let words = page.expect("no program can raise #VE where it is turned off").words();
    registers.vector = trap::PAGE_FAULT.into();
    registers.error_code = error_code(words[QUALIFICATION].load(Relaxed));
    let address = words[LINEAR_ADDRESS].load(Relaxed);
    words[BUSY].store(0, Relaxed);
    EXCEPTIONS.fetch_add(1, Relaxed);
    address
}

pub fn describe(info: &mut SystemInfo) {
    (info.vmfunc_switches, info.ve_faults) = (SWITCHES.load(Relaxed), EXCEPTIONS.load(Relaxed));
}
