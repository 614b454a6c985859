//! What the translation code needs of the kernel's `arch`, with no more effect on a TLB than the manuals promise.

use licorice_abi::{PAGE_SIZE, Protection};
use licorice_logic::memory_types::MemoryType;

use crate::caught;
use crate::machine::{self, Machine, step};
use crate::memory::Physical;
use crate::tlb::{Tables, Tlb, Walks};

/// Where the model has devices: a gigabyte, and one page in the midst of memory.
const DEVICES: [(u64, u64); 2] = [(3 << 30, 1 << 30), (0x4020_1000, PAGE_SIZE)];

/// Changes a root of the running CPU, and then applies `flush`, unless the run drops it.
fn load(change: impl FnOnce(&mut Machine), flush: fn(&mut Tlb)) {
    let keeps_tlb = machine::with(|machine| std::mem::take(&mut machine.keeps_tlb));
    step();
    machine::with(|machine| {
        machine.fill_tlbs();
        change(machine);
        if !keeps_tlb {
            flush(&mut machine.tlbs[machine.cpu]);
        }
        machine.has_changed = true;
    });
}

fn load_second(root: Physical, flush: fn(&mut Tlb)) {
    load(|machine| machine.tlbs[machine.cpu].second_root = Some(machine.memory.at(root.0)), flush);
}

/// Checks that the kernel can run under `root`, with its devices uncached, and puts this CPU under it.
fn enter_guest(root: Physical) {
    machine::with(|machine| {
        let (memory, hardware) = (&machine.memory, machine.hardware);
        let tables =
            Tables { memory, hardware, is_extended: hardware.is_intel(), root: memory.at(root.0), tag: 0 };
        for address in
            DEVICES.into_iter().flat_map(|(start, size)| [start - 1, start, start + size - 1, start + size])
        {
            let is_device = DEVICES.iter().any(|&(start, size)| (start..start + size).contains(&address));
            let kind = if is_device { MemoryType::UNCACHED } else { MemoryType::WRITE_BACK };
            let is_right = Walks::default().translate(tables, address).is_some_and(|pages| {
                matches!(pages[..], [page] if (page.target.address, page.rights) == (address, Protection::all())
                    && (page.page == Some(kind.0) || !hardware.is_intel()))
            });
            if !is_right {
                caught(format_args!("the kernel's own map is wrong at {address:#x}"));
            }
        }
    });
    load_second(root, Tlb::flush_both_levels);
}

pub mod cpu {
    use crate::machine::{self, CPUS, step};

    pub fn index() -> usize {
        machine::with(|machine| machine.cpu)
    }

    pub fn count() -> usize {
        CPUS
    }

    pub fn interrupt(index: usize) {
        step();
        machine::with(|machine| machine.interrupts[index] = true);
    }

    pub fn logical_address_bits() -> u8 {
        40
    }

    pub fn has_huge_pages() -> bool {
        machine::with(|machine| machine.hardware.has_huge_pages())
    }
}

pub mod paging {
    use crate::machine;
    use crate::memory::{Frame, Physical};
    use crate::tlb::Tlb;

    pub fn kernel_root() -> Physical {
        machine::with(|machine| Physical(machine.kernel_root.address))
    }

    /// The kernel's half never changes, so the model has none.
    pub fn share_kernel_half(_: &Frame) {}

    pub fn load(root: Physical) {
        super::load(
            |machine| machine.tlbs[machine.cpu].first_root = machine.memory.at(root.0),
            Tlb::flush_first_level,
        );
    }

    pub fn reload() {
        super::load(|_| (), Tlb::flush_first_level);
    }
}

pub mod svm {
    use crate::machine::{self, Hardware};
    use crate::memory::Physical;
    use crate::tlb::Tlb;

    pub fn missing_feature() -> Option<&'static str> {
        machine::with(|machine| machine.hardware != Hardware::Amd).then_some("SVM")
    }

    /// The model is not QEMU.
    pub fn guard_entries(_: Physical) {}

    pub fn enter_guest(root: Physical) {
        super::enter_guest(root);
    }

    pub fn load(root: Physical) {
        super::load_second(root, Tlb::flush_both_levels);
    }
}

pub mod vmx {
    use licorice_abi::SystemInfo;
    use licorice_logic::memory_types::MemoryTypes;

    use crate::machine;
    use crate::memory::Physical;
    use crate::tlb::Tlb;

    pub struct Controls {
        pub has_huge_pages: bool,
    }

    pub fn controls() -> Result<Controls, &'static str> {
        let hardware = machine::with(|machine| machine.hardware);
        hardware.is_intel().then_some(Controls { has_huge_pages: hardware.has_huge_pages() }).ok_or("VMX")
    }

    pub fn has_accessed_bits() -> bool {
        true
    }

    /// Write-back by default, and one uncached range for each device.
    pub fn memory_types() -> MemoryTypes {
        MemoryTypes::read(|register| match register {
            0xfe => super::DEVICES.len() as u64,
            0x2ff => 0x806,
            _ => {
                let (start, size) = super::DEVICES[(register as usize - 0x200) / 2];
                if register % 2 == 0 { start } else { ((1 << 40) - size) | 0x800 }
            }
        })
    }

    pub fn enter_guest(root: Physical) {
        super::enter_guest(root);
    }

    pub fn load(root: Physical) {
        super::load_second(root, Tlb::flush_both_levels);
    }

    /// With a VPID, neither VMFUNC nor an exit drops anything.
    pub fn switch(root: Physical) {
        super::load_second(root, |_| ());
    }

    /// The model counts no exits.
    pub fn describe(_: &mut SystemInfo) {}
}
