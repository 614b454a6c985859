//! The IOMMU's tables: for each device a *domain*, which maps the pages that are pinned for it and nothing else.
//!
//! A context's own tables will not do, since they also map the kernel's memory.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use core::sync::atomic::Ordering::Release;

use licorice_abi::Protection;
use spin::Once;

use crate::arch::acpi::Machine;
use crate::arch::iommu::Iommu;
use crate::arch::write_back::WriteBack;
use crate::lock::Lock;
use crate::memory::{Frame, OutOfMemory, PAGE_BYTES};

/// In an entry of the root table or of a bus's table.
const PRESENT: u64 = 1;

struct Remapper {
    iommu: Iommu,
    /// The table of each bus that has a device. Its lock is held for every command.
    buses: Lock<BTreeMap<u8, Frame>>,
    write_back: WriteBack,
    _root: Frame,
}

static REMAPPER: Once<Remapper> = Once::new();

/// Cuts the functions with these addresses, and all others, off from memory. Says whether the machine can.
pub fn start(machine: &Machine, addresses: impl Iterator<Item = u16>) -> bool {
    let write_back = WriteBack::detect();
    let new_table = || new_table(write_back).expect("there is memory at boot");
    let (root, mut buses) = (new_table(), BTreeMap::new());
    for bus in addresses.map(|address| (address >> 8) as u8) {
        let table = buses.entry(bus).or_insert_with(new_table);
        put(write_back, &root, 2 * usize::from(bus), table.address().0 | PRESENT);
    }
    write_back.finish();
    let Some(iommu) = Iommu::start(machine, root.address()) else { return false };
    REMAPPER.call_once(|| Remapper { iommu, buses: Lock::new(buses), write_back, _root: root });
    true
}

pub fn is_on() -> bool {
    REMAPPER.is_completed()
}

/// See [`Iommu::take_faults`].
pub fn take_faults(visit: impl FnMut(u16, u64, bool)) {
    if let Some(remapper) = REMAPPER.get() {
        remapper.iommu.take_faults(visit);
    }
}

/// An IOMMU need not see the CPU's caches, so this and [`put`] write back what they change.
fn new_table(write_back: WriteBack) -> Result<Frame, OutOfMemory> {
    Frame::zeroed().inspect(|table| {
        write_back.start(table, 0, PAGE_BYTES);
        write_back.finish();
    })
}

fn put(write_back: WriteBack, table: &Frame, index: usize, entry: u64) {
    table.words()[index].store(entry, Release);
    write_back.start(table, 8 * index, 8);
}

/// While this lives, its function reaches what it maps. A change holds after [`Self::enforce`].
pub struct Domain {
    remapper: &'static Remapper,
    function: u16,
    /// By level, 1 being the lowest, and by the part of an address above what the table covers.
    tables: BTreeMap<(u32, u64), Frame>,
}

impl Domain {
    /// Gives none where there is no IOMMU. `number` must be this function's alone, and not zero.
    pub fn new(function: u16, number: u8) -> Result<Option<Self>, OutOfMemory> {
        let Some(remapper) = REMAPPER.get() else { return Ok(None) };
        let (top, levels) = (new_table(remapper.write_back)?, remapper.iommu.levels);
        let entry = [top.address().0 | PRESENT, u64::from(number) << 8 | u64::from(levels - 2)];
        let domain = Self { remapper, function, tables: BTreeMap::from([((levels, 0), top)]) };
        domain.set_entry(1, entry[1]);
        domain.set_entry(0, entry[0]);
        Ok(Some(domain))
    }

    fn set_entry(&self, half: usize, word: u64) {
        let [bus, function] = self.function.to_be_bytes();
        let table = &self.remapper.buses.lock()[&bus];
        put(self.remapper.write_back, table, 2 * usize::from(function) + half, word);
    }

    /// It needs no memory for an address that it has been given before.
    pub fn map(&mut self, address: u64, frame: &Frame, rights: Protection) -> Result<(), OutOfMemory> {
        let (write_back, above) = (self.remapper.write_back, |level: u32| address >> (12 + 9 * level));
        for level in (1..=self.remapper.iommu.levels).rev() {
            // The bits for reading and writing are where `Protection` has them.
            let entry = match self.tables.entry((level - 1, above(level - 1))) {
                _ if level == 1 && rights.is_empty() => 0,
                _ if level == 1 => frame.address().0 | u64::from(rights.bits()),
                Entry::Occupied(_) => continue,
                Entry::Vacant(place) => {
                    place.insert(new_table(write_back)?).address().0
                        | u64::from(Protection::READ_WRITE.bits())
                }
            };
            put(write_back, &self.tables[&(level, above(level))], above(level - 1) as usize % 512, entry);
        }
        Ok(())
    }

    pub fn enforce(&self) {
        let _buses = self.remapper.buses.lock();
        self.remapper.write_back.finish();
        self.remapper.iommu.forget();
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        self.set_entry(0, 0);
        self.enforce();
    }
}
