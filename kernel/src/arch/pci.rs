//! Finding the PCI functions, and the little that only the kernel may do to them: aiming their interrupts, and letting
//! them reach memory.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use licorice_abi::{BAR_SPAN, DEVICE_INTERRUPTS, PAGE_SIZE};
use licorice_logic::firmware;
use pci_types::capability::PciCapability;
use pci_types::{
    Bar, CommandRegister, ConfigRegionAccess, EndpointHeader, PciAddress, PciHeader, PciPciBridgeHeader,
};

use super::acpi::Machine;
use super::{apic, paging};
use crate::memory::Physical;

const BRIDGE_CLASS: u8 = 6;
/// The size of an entry of the MSI-X table.
const MESSAGE_BYTES: u64 = 16;

/// The memory-mapped configuration space. All of it lies in the direct map.
#[derive(Clone, Copy)]
struct Space(u64);

impl Space {
    fn page(self, place: PciAddress) -> Physical {
        Physical(self.0 + u64::from(number(place)) * PAGE_SIZE)
    }

    fn word(self, place: PciAddress, offset: u16) -> *mut u32 {
        Physical(self.page(place).0 + u64::from(offset & 0xffc)).pointer()
    }
}

impl ConfigRegionAccess for Space {
    unsafe fn read(&self, place: PciAddress, offset: u16) -> u32 {
        // SAFETY: the firmware says that configuration space is here, and no bus beyond its last is asked for.
        unsafe { self.word(place, offset).read_volatile() }
    }

    unsafe fn write(&self, place: PciAddress, offset: u16, value: u32) {
        // SAFETY: as for `read`.
        unsafe { self.word(place, offset).write_volatile(value) }
    }
}

fn number(place: PciAddress) -> u16 {
    u16::from(place.bus()) << 8 | u16::from(place.device() << 3 | place.function())
}

pub struct Function {
    space: Space,
    place: PciAddress,
    pub vendor: u16,
    pub model: u16,
    pub class: u32,
    /// The whole pages behind each base address register.
    pub bars: [Range<u64>; 6],
    /// Where its MSI-X table is. Whoever writes that can send any interrupt.
    pub messages: Range<u64>,
}

/// Every function but the bridges, each with its registers on and cut off from memory.
pub fn scan(machine: &Machine) -> Vec<Function> {
    let is_mapped = |&(base, last): &(u64, u8)| base.saturating_add((u64::from(last) + 1) << 20) <= 4 << 30;
    let Some((base, last_bus)) = firmware::pci_configuration(machine.mcfg).filter(is_mapped) else {
        return Vec::new();
    };
    let (space, mut buses, mut found) = (Space(base), vec![0], Vec::new());
    while let Some(bus) = buses.pop() {
        for device in 0..32 {
            let header = |function| PciHeader::new(PciAddress::new(0, bus, device, function));
            let exists = |&function: &u8| header(function).id(space).0 != u16::MAX;
            let count = if exists(&0) && header(0).has_multiple_functions(space) { 8 } else { 1 };
            for function in (0..count).filter(exists) {
                if let Some(mut bridge) = PciPciBridgeHeader::from_header(header(function), space) {
                    bridge.update_command(space, |command| command | CommandRegister::BUS_MASTER_ENABLE);
                    buses.extend(
                        Some(bridge.secondary_bus_number(space)).filter(|&it| it > bus && it <= last_bus),
                    );
                } else if header(function).revision_and_class(space).1 != BRIDGE_CLASS {
                    found.extend(
                        EndpointHeader::from_header(header(function), space)
                            .map(|it| Function::new(space, it)),
                    );
                }
            }
        }
    }
    found.sort_unstable_by_key(Function::address);
    found
}

impl Function {
    fn new(space: Space, mut header: EndpointHeader) -> Self {
        let ((vendor, model), (_, class, subclass, interface)) =
            (header.header().id(space), header.header().revision_and_class(space));
        let old = header.command(space) - CommandRegister::BUS_MASTER_ENABLE;
        // Measuring a register moves it for a moment.
        header.update_command(space, |_| old - CommandRegister::MEMORY_ENABLE);
        let (mut bars, mut index): ([Range<u64>; 6], usize) = Default::default();
        while index < bars.len() {
            let (start, size, width) = match header.bar(index as u8, space) {
                Some(Bar::Memory32 { address, size, .. }) => (address.into(), size.into(), 1),
                Some(Bar::Memory64 { address, size, .. }) => (address, size, 2),
                _ => (0, 0, 1),
            };
            // A smaller one may share its page with another function.
            if start != 0 && start < 1 << 52 && size >= PAGE_SIZE {
                bars[index] = start..start + size.min(BAR_SPAN);
            }
            index += width;
        }
        let has_registers = bars.iter().any(|bar| !bar.is_empty());
        let memory = if has_registers { CommandRegister::MEMORY_ENABLE } else { CommandRegister::empty() };
        header.update_command(space, |_| old | memory | CommandRegister::INTERRUPT_DISABLE);
        let class = u32::from_be_bytes([0, class, subclass, interface]);
        Self { space, place: header.header().address(), vendor, model, class, bars, messages: 0..0 }
    }

    /// The bus, the device and the function, as the IOMMU names them.
    pub fn address(&self) -> u16 {
        number(self.place)
    }

    pub fn configuration(&self) -> Physical {
        self.space.page(self.place)
    }

    /// Aims its first MSI-X interrupts at this CPU, with the vectors from `first` on if there are any. Returns how many.
    pub fn route_interrupts(&mut self, first: Option<u8>) -> u16 {
        let header = EndpointHeader::from_header(PciHeader::new(self.place), self.space);
        // A list that goes round in a circle has no more entries than this.
        let capabilities = header.iter().flat_map(|header| header.capabilities(self.space)).take(48);
        let found =
            { capabilities }.find_map(|it| if let PciCapability::MsiX(it) = it { Some(it) } else { None });
        let Some(mut msix) = found else { return 0 };
        let bar = self.bars.get(usize::from(msix.table_bar())).cloned().unwrap_or_default();
        let start = bar.start + u64::from(msix.table_offset());
        self.messages = start..start + u64::from(msix.table_size()) * MESSAGE_BYTES;
        let Some(first) = first.filter(|_| self.messages.end <= bar.end) else { return 0 };
        let count = msix.table_size().min(DEVICE_INTERRUPTS as u16);
        for index in 0..count {
            let words = [apic::message_address(), 0, u32::from(first) + u32::from(index), 0];
            for (address, word) in (start + u64::from(index) * MESSAGE_BYTES..).step_by(4).zip(words) {
                // SAFETY: the word is in the function's MSI-X table, and the kernel handles every vector.
                paging::with_registers(Physical(address), |place| unsafe { place.write_volatile(word) });
            }
        }
        msix.set_enabled(true, self.space);
        msix.set_function_mask(false, self.space);
        count
    }

    /// Without this it can neither reach memory nor interrupt.
    pub fn set_bus_master(&self, is_on: bool) {
        PciHeader::new(self.place).update_command(self.space, |mut command| {
            command.set(CommandRegister::BUS_MASTER_ENABLE, is_on);
            command
        });
    }
}
