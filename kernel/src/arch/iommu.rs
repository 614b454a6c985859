//! The registers of Intel's IOMMUs. All units share one root table, so it does not matter which device is behind which.

use alloc::vec::Vec;

use licorice_logic::firmware;

use super::acpi::Machine;
use super::apic;
use super::trap::IOMMU_VECTOR;
use crate::memory::Physical;

const CAPABILITIES: u64 = 0x08;
const EXTENDED_CAPABILITIES: u64 = 0x10;
const COMMAND: u64 = 0x18;
const STATUS: u64 = 0x1c;
const ROOT_TABLE: u64 = 0x20;
const CONTEXT_COMMAND: u64 = 0x28;
const FAULT_STATUS: u64 = 0x34;
const FAULT_CONTROL: u64 = 0x38;
const FAULT_DATA: u64 = 0x3c;
const FAULT_ADDRESS: u64 = 0x40;
/// In the command and in the status.
const TRANSLATE: u32 = 1 << 31;
const SET_ROOT: u32 = 1 << 30;
const FLUSH_WRITES: u32 = 1 << 27;
/// In an invalidation register while it works, and in a fault record that is in use.
const BUSY: u64 = 1 << 63;
/// A device that faults faster than its records are read must not keep the CPU.
const FAULT_ROUNDS: u64 = 16;

struct Unit {
    base: u64,
    capabilities: u64,
}

impl Unit {
    fn read<T>(&self, register: u64) -> T {
        // SAFETY: the firmware says that the registers are here, below 4 GiB, and callers name only integers.
        unsafe { Physical(self.base + register).pointer::<T>().read_volatile() }
    }

    fn write<T>(&self, register: u64, value: T) {
        // SAFETY: as for `read`. The unit itself only reads memory.
        unsafe { Physical(self.base + register).pointer::<T>().write_volatile(value) }
    }

    /// Gives a command, and waits until its bit of the status is `done`.
    fn command(&self, bit: u32, done: bool) {
        self.write(COMMAND, self.read::<u32>(STATUS) & TRANSLATE | bit);
        while (self.read::<u32>(STATUS) & bit != 0) != done {
            core::hint::spin_loop();
        }
    }

    fn forget(&self) {
        const NEEDS_WRITE_FLUSH: u64 = 1 << 4;
        if self.capabilities & NEEDS_WRITE_FLUSH != 0 {
            self.command(FLUSH_WRITES, false);
        }
        let translations = (self.read::<u64>(EXTENDED_CAPABILITIES) >> 8 & 0x3ff) * 16 + 8;
        // Both are global, and the second also waits for the transfers that are under way.
        for (register, scope) in [(CONTEXT_COMMAND, 1 << 61), (translations, 1 << 60 | 0b11 << 48)] {
            self.write(register, BUSY | scope);
            while self.read::<u64>(register) & BUSY != 0 {
                core::hint::spin_loop();
            }
        }
    }
}

pub struct Iommu {
    units: Vec<Unit>,
    /// How many levels a device's tables have.
    pub levels: u32,
}

impl Iommu {
    /// Turns translation on, with `root` as the root table for good. Gives none if the machine has no usable IOMMU.
    pub fn start(machine: &Machine, root: Physical) -> Option<Self> {
        let unit = |base: u64| {
            let unit = (base < 4 << 30).then_some(Unit { base, capabilities: 0 })?;
            Some(Unit { capabilities: unit.read(CAPABILITIES), ..unit })
        };
        let units: Vec<Unit> = firmware::remapping_units(machine.dmar).map(unit).collect::<Option<_>>()?;
        let suits_all = |levels: &u32| units.iter().all(|unit| unit.capabilities >> (6 + levels) & 1 == 1);
        let levels = (3..=4).find(suits_all).filter(|_| !units.is_empty())?;
        for unit in &units {
            unit.write(ROOT_TABLE, root.0);
            unit.command(SET_ROOT, true);
            unit.forget();
            unit.write(FAULT_DATA, u32::from(IOMMU_VECTOR));
            unit.write(FAULT_ADDRESS, apic::message_address());
            unit.write(FAULT_CONTROL, 0_u32);
            unit.command(TRANSLATE, true);
        }
        Some(Self { units, levels })
    }

    /// When this returns, no device uses what the tables said before. One CPU at a time may call it.
    pub fn forget(&self) {
        self.units.iter().for_each(Unit::forget);
    }

    /// Takes the reports of blocked transfers: each has the function's address, the page, and whether it was a write.
    pub fn take_faults(&self, mut visit: impl FnMut(u16, u64, bool)) {
        for unit in &self.units {
            let (first, count) =
                ((unit.capabilities >> 24 & 0x3ff) * 16, (unit.capabilities >> 40 & 0xff) + 1);
            // It does not interrupt again while a record is in use, and it fills them meanwhile.
            let is_pending = |_: &u64| unit.read::<u32>(FAULT_STATUS) & 2 != 0;
            let indices = (0..FAULT_ROUNDS).take_while(is_pending).flat_map(|_| 0..count);
            for record in indices.map(|index| first + 16 * index) {
                let high: u64 = unit.read(record + 8);
                if high & BUSY != 0 {
                    let page: u64 = unit.read(record);
                    unit.write(record + 12, (BUSY >> 32) as u32);
                    visit(high as u16, page & !0xfff, high >> 62 & 1 == 0);
                }
            }
            // It reports nothing more while it says that it has overflowed.
            unit.write(FAULT_STATUS, 1_u32);
        }
    }
}
