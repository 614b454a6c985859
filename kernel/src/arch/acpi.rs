//! What ACPI says about the machine: CPUs, memory of both kinds, PCI, IOMMUs, the interrupt controller, a timer
//! and the power switch.

use core::ops::Range;
use core::ptr::NonNull;

use acpi::fadt::Fadt;
use acpi::madt::{Madt, MadtEntry};
use acpi::sdt::{SdtHeader, Signature};
use acpi::{AcpiHandler, AcpiTable, AcpiTables, PhysicalMapping};
use licorice_abi::{MAX_CPUS, MAX_NODES, NodeFlags, NodeInfo};
use licorice_logic::firmware::{self, Affinity, Measure};
use spin::Once;

use super::{ports, serial};
use crate::memory::Physical;
use crate::stop::cannot_boot;

/// The most stretches of memory whose node is remembered.
const MAX_NODE_RANGES: usize = 32;
/// The most stretches of persistent memory that are used.
const MAX_PERSISTENT_RANGES: usize = 16;

pub struct Machine {
    /// The local APIC IDs of the CPUs.
    pub(super) cpus: [Option<u8>; MAX_CPUS],
    /// The memory node of each APIC ID.
    pub(super) cpu_nodes: [u8; 256],
    pub node_ranges: [(Range<u64>, u8); MAX_NODE_RANGES],
    pub persistent_ranges: [Range<u64>; MAX_PERSISTENT_RANGES],
    /// The persistent memory that serves as ordinary memory. It is among the node ranges too.
    pub borrowed_ranges: [Range<u64>; MAX_PERSISTENT_RANGES],
    /// All but their frames and tiers.
    pub nodes: [NodeInfo; MAX_NODES],
    pub(super) mcfg: &'static [u8],
    pub(super) dmar: &'static [u8],
    pub(super) io_apic: Physical,
    /// The I/O APIC input of each ISA interrupt.
    pub(super) isa_inputs: [u32; 16],
    pub(super) timer_port: u16,
    /// The port, and the value for it, that turn the power off.
    power_switch: Option<(u16, u16)>,
}

static MACHINE: Once<Machine> = Once::new();

#[derive(Clone)]
struct DirectMap;

impl AcpiHandler for DirectMap {
    unsafe fn map_physical_region<T>(&self, address: usize, size: usize) -> PhysicalMapping<Self, T> {
        // SAFETY: firmware keeps its tables below 4 GiB, all of which is in the direct map, far from null.
        unsafe {
            PhysicalMapping::new(
                address,
                NonNull::new_unchecked(Physical(address as u64).pointer()),
                size,
                size,
                Self,
            )
        }
    }

    fn unmap_physical_region<T>(_: &PhysicalMapping<Self, T>) {}
}

/// The bytes of the table with this signature, or none.
macro_rules! raw_table {
    ($tables:expr, $signature:literal) => {{
        #[repr(C)]
        struct Table(SdtHeader);

        // SAFETY: every table starts with its header.
        unsafe impl AcpiTable for Table {
            // SAFETY: a signature is a transparent array of any four bytes. The crate has no name for some.
            const SIGNATURE: Signature = unsafe { core::mem::transmute(*$signature) };

            fn header(&self) -> &SdtHeader {
                &self.0
            }
        }
        $tables
            .find_table::<Table>()
            .map_or(&[][..], |table| table_bytes(table.physical_start(), table.0.length))
    }};
}

/// The bytes of a table that the `acpi` crate has found.
fn table_bytes(address: usize, length: u32) -> &'static [u8] {
    // SAFETY: tables lie in reserved memory, which nothing writes.
    unsafe { core::slice::from_raw_parts(Physical(address as u64).pointer(), length as usize) }
}

/// The persistent memory of the node `nvm_tier` is borrowed.
pub fn read(root: Option<Physical>, nvm_tier: Option<u8>) -> &'static Machine {
    // SAFETY: the address comes from the loader, and without one this is a BIOS machine. Both are checksummed.
    let tables = unsafe {
        match root {
            Some(root) => AcpiTables::from_rsdp(DirectMap, root.0 as usize),
            None => AcpiTables::search_for_rsdp_bios(DirectMap),
        }
    };
    let tables = tables.unwrap_or_else(|error| cannot_boot!("the machine lacks ACPI ({error:?})"));
    let madt = tables.find_table::<Madt>().unwrap_or_else(|_| cannot_boot!("ACPI lacks the MADT"));
    let fadt = tables.find_table::<Fadt>().unwrap_or_else(|_| cannot_boot!("ACPI lacks the FADT"));
    let timer =
        fadt.pm_timer_block().ok().flatten().unwrap_or_else(|| cannot_boot!("ACPI lacks the PM timer"));
    let dsdt = tables.dsdt().ok().map(|dsdt| table_bytes(dsdt.address, dsdt.length));
    let power_switch = fadt.pm1a_control_block().ok().zip(dsdt.and_then(firmware::power_off_sleep_type));
    const SLEEP_ENABLE: u16 = 1 << 13;
    let mut machine = Machine {
        cpus: [None; MAX_CPUS],
        cpu_nodes: [0; 256],
        node_ranges: Default::default(),
        persistent_ranges: Default::default(),
        borrowed_ranges: Default::default(),
        nodes: Default::default(),
        mcfg: raw_table!(tables, b"MCFG"),
        dmar: raw_table!(tables, b"DMAR"),
        io_apic: Physical(0),
        isa_inputs: core::array::from_fn(|interrupt| interrupt as u32),
        timer_port: timer.address as u16,
        power_switch: power_switch
            .map(|(block, kind)| (block.address as u16, u16::from(kind) << 10 | SLEEP_ENABLE)),
    };
    madt.get().entries().for_each(|entry| machine.note_controller(&entry));
    if machine.io_apic.0 == 0 {
        cannot_boot!("the machine lacks an I/O APIC");
    }
    for (addresses, node) in firmware::persistent_memory(raw_table!(tables, b"NFIT")) {
        let is_borrowed = nvm_tier.map(u32::from) == Some(node);
        let places = if is_borrowed { &mut machine.borrowed_ranges } else { &mut machine.persistent_ranges };
        places
            .iter_mut()
            .find(|place| place.is_empty())
            .into_iter()
            .for_each(|place| *place = addresses.clone());
        if is_borrowed {
            machine.nodes[node as usize].flags |= NodeFlags::NVM;
            machine.note_affinity(Affinity::Memory { addresses, node });
        }
    }
    if nvm_tier.is_some() && machine.borrowed_ranges[0].is_empty() {
        cannot_boot!("nvm_tier: the firmware's NFIT names no persistent memory on that node");
    }
    firmware::affinities(raw_table!(tables, b"SRAT")).for_each(|affinity| machine.note_affinity(affinity));
    machine.measure_nodes(raw_table!(tables, b"SLIT"), raw_table!(tables, b"HMAT"));
    MACHINE.call_once(|| machine)
}

impl Machine {
    fn note_controller(&mut self, entry: &MadtEntry<'_>) {
        match entry {
            MadtEntry::LocalApic(cpu) if cpu.flags & 1 == 1 => {
                if let Some(free) = self.cpus.iter_mut().find(|id| id.is_none()) {
                    *free = Some(cpu.apic_id);
                }
            }
            MadtEntry::IoApic(apic) if apic.global_system_interrupt_base == 0 => {
                self.io_apic = Physical(apic.io_apic_address.into());
            }
            MadtEntry::InterruptSourceOverride(route) if route.irq < 16 => {
                self.isa_inputs[usize::from(route.irq)] = route.global_system_interrupt;
            }
            _ => {}
        }
    }

    fn measure_nodes(&mut self, slit: &[u8], hmat: &[u8]) {
        let with_cpus = || self.cpus.iter().flatten().map(|&id| u32::from(self.cpu_nodes[usize::from(id)]));
        for (node, info) in (0..).zip(&mut self.nodes) {
            let has_cpus = with_cpus().any(|other| other == node);
            let distance = with_cpus().filter_map(|from| firmware::distance(slit, from, node)).min();
            let figures = |measure, writes| firmware::measures(hmat, measure, writes, node);
            info.flags.set(NodeFlags::HAS_CPUS, has_cpus);
            // Without a SLIT these are Linux's distances too.
            (info.node, info.distance) = (node, distance.map_or(if has_cpus { 10 } else { 20 }, u32::from));
            info.latency = [false, true].map(|writes| figures(Measure::Latency, writes).min().unwrap_or(0));
            info.bandwidth =
                [false, true].map(|writes| figures(Measure::Bandwidth, writes).max().unwrap_or(0));
        }
    }

    fn note_affinity(&mut self, affinity: Affinity) {
        let fold = |node: u32| node.min(MAX_NODES as u32 - 1) as u8;
        match affinity {
            Affinity::Cpu { apic_id, node } => self.cpu_nodes[usize::from(apic_id as u8)] = fold(node),
            Affinity::Memory { addresses, node } => {
                if let Some(free) = self.node_ranges.iter_mut().find(|(range, _)| range.is_empty()) {
                    *free = (addresses, fold(node));
                }
            }
        }
    }
}

/// Turns the power off once the serial ports have sent everything. Returns if ACPI names no way to.
pub fn power_off() {
    if let Some((port, value)) = MACHINE.get().and_then(|machine| machine.power_switch) {
        while !serial::PORTS.iter().all(serial::Serial::is_drained) {
            core::hint::spin_loop();
        }
        ports::write(port, value);
        super::cpu::halt();
    }
}
