//! Decodes the firmware data that the `acpi` crate does not: memory nodes, persistent memory, PCI, IOMMUs, the
//! power-off value and the date.

use core::ops::Range;

/// One fact from the system resource affinity table (SRAT).
#[derive(Debug, PartialEq, Eq)]
pub enum Affinity {
    Cpu { apic_id: u32, node: u32 },
    Memory { addresses: Range<u64>, node: u32 },
}

/// A little-endian number in a table.
fn number(bytes: &[u8], start: usize, length: usize) -> Option<u64> {
    Some(bytes.get(start..start + length)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

/// The entries after a table's header, up to the first one that is damaged. Each starts with its type and its
/// length, of `width` bytes each.
fn entries(table: &[u8], header: usize, width: usize) -> impl Iterator<Item = &[u8]> {
    let mut rest = table.get(header..).unwrap_or_default();
    core::iter::from_fn(move || {
        let length = Some(number(rest, width, width)? as usize).filter(|&length| length >= 2 * width)?;
        rest.split_off(..length)
    })
}

/// The enabled entries of a whole SRAT.
pub fn affinities(table: &[u8]) -> impl Iterator<Item = Affinity> {
    entries(table, 48, 1).filter_map(|entry| {
        let field = |start, length| number(entry, start, length);
        match entry[0] {
            0 if field(4, 4)? & 1 == 1 => Some(Affinity::Cpu {
                apic_id: entry[3].into(),
                node: (field(9, 3)? << 8 | field(2, 1)?) as u32,
            }),
            1 if field(28, 4)? & 1 == 1 => {
                let start = field(8, 8)?;
                Some(Affinity::Memory {
                    addresses: start..start.checked_add(field(16, 8)?)?,
                    node: field(2, 4)? as u32,
                })
            }
            _ => None,
        }
    })
}

/// The type of an address range that is persistent memory, 66f0d379-b4f3-4074-ac43-0d3318b78cdb.
const PERSISTENT_MEMORY: [u8; 16] = *b"\x79\xd3\xf0\x66\xf3\xb4\x74\x40\xac\x43\x0d\x33\x18\xb7\x8c\xdb";

/// The addresses and the nodes of persistent memory in a whole NVDIMM firmware interface table (NFIT).
pub fn persistent_memory(table: &[u8]) -> impl Iterator<Item = (Range<u64>, u32)> {
    entries(table, 40, 2).filter_map(|entry| {
        let is_wanted = number(entry, 0, 2)? == 0 && entry.get(16..32)? == PERSISTENT_MEMORY;
        let start = number(entry, 32, 8).filter(|_| is_wanted)?;
        Some((start..start.checked_add(number(entry, 40, 8)?)?, number(entry, 12, 4)? as u32))
    })
}

/// From a whole system locality information table (SLIT): how far node `to` is from node `from`.
pub fn distance(table: &[u8], from: u32, to: u32) -> Option<u8> {
    let count = number(table, 36, 8).filter(|&count| u64::from(from.max(to)) < count && count < 1 << 16)?;
    table.get(44 + from as usize * count as usize + to as usize).copied()
}

/// What a heterogeneous memory attribute table (HMAT) can say about a node.
#[derive(Clone, Copy)]
pub enum Measure {
    /// In picoseconds.
    Latency = 0,
    /// In megabytes a second.
    Bandwidth = 3,
}

/// From a whole HMAT: each initiator's figure for reading or writing the memory of node `to`.
pub fn measures(table: &[u8], measure: Measure, writes: bool, to: u32) -> impl Iterator<Item = u64> {
    // A figure is for both directions, for reading, or for writing. The first revision has times in tenths of a nanosecond.
    let kinds = [measure as u8, measure as u8 + 1 + u8::from(writes)];
    let scale = if matches!(measure, Measure::Latency) && table.get(8) == Some(&1) { 100 } else { 1 };
    let mut rest = table.get(40..).unwrap_or_default();
    let entries =
        core::iter::from_fn(move || rest.split_off(..number(rest, 4, 4).filter(|&it| it >= 8)? as usize));
    let column = move |entry: &'_ [u8]| {
        let is_wanted =
            number(entry, 0, 2)? == 1 && number(entry, 8, 1)? & 0xf == 0 && kinds.contains(entry.get(9)?);
        let [from, targets] = [number(entry, 12, 4)?, number(entry, 16, 4)?].map(|count| count as usize);
        let list = entry.get(32 + 4 * from..32 + 4 * (from + targets)).filter(|_| is_wanted)?;
        let index = list.chunks(4).position(|node| node == to.to_le_bytes())?;
        Some((32 + 4 * (from + targets) + 2 * index, from, targets, number(entry, 24, 8)?))
    };
    entries.filter_map(move |entry| Some((entry, column(entry)?))).flat_map(
        move |(entry, (first, from, targets, unit))| {
            let values = (0..from).map_while(move |row| number(entry, first + 2 * row * targets, 2));
            values
                .filter(|value| (1..0xffff).contains(value))
                .map(move |value| (value * scale).saturating_mul(unit))
        },
    )
}

/// From a whole MCFG table: where bus zero of the first segment has its configuration space, and the last bus.
pub fn pci_configuration(table: &[u8]) -> Option<(u64, u8)> {
    let entry = table.get(44..)?.as_chunks::<16>().0.iter().find(|entry| entry[8..11] == [0; 3])?;
    Some((number(entry, 0, 8)?, entry[11]))
}

/// Where the registers of the first segment's IOMMUs are, from a whole DMA remapping table (DMAR).
pub fn remapping_units(table: &[u8]) -> impl Iterator<Item = u64> {
    let is_unit = |entry: &&[u8]| number(entry, 0, 2) == Some(0) && number(entry, 6, 2) == Some(0);
    entries(table, 48, 2).filter(is_unit).filter_map(|entry| number(entry, 8, 8))
}

/// The sleep type that powers the machine off: the first element of the DSDT's `_S5_` package, of which the
/// control register takes three bits.
pub fn power_off_sleep_type(aml: &[u8]) -> Option<u8> {
    const PACKAGE: u8 = 0x12;
    const BYTE_PREFIX: u8 = 0x0a;
    let start = aml.windows(5).position(|bytes| bytes == [b'_', b'S', b'5', b'_', PACKAGE])? + 5;
    // The top two bits of the package's length say how many more bytes that has. The element count follows.
    let length_bytes = usize::from(aml.get(start)? >> 6) + 1;
    match aml.get(start + length_bytes + 1..)? {
        [BYTE_PREFIX, value, ..] | [value @ (0 | 1), ..] => Some(*value & 7),
        _ => None,
    }
}

/// Seconds since 1970 for a UTC date and time from 1970 on.
pub fn unix_time([year, month, day, hour, minute, second]: [u64; 6]) -> u64 {
    // With years that start in March, the leap day comes last.
    let (year, month) = if month <= 2 { (year - 1, month + 9) } else { (year, month - 3) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
    days.saturating_sub(719_469) * 86_400 + hour * 3600 + minute * 60 + second
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_srat_gives_nodes_and_survives_being_cut() {
        let mut table = vec![0; 48 + 16 + 40];
        table[48..53].copy_from_slice(&[0, 16, 1, 3, 1]);
        table[64..67].copy_from_slice(&[1, 40, 1]);
        (table[64 + 11], table[64 + 19], table[64 + 28]) = (0x20, 0x10, 1);
        let memory = Affinity::Memory { addresses: 0x2000_0000..0x3000_0000, node: 1 };
        assert_eq!(affinities(&table).collect::<Vec<_>>(), [Affinity::Cpu { apic_id: 3, node: 1 }, memory]);
        assert!((0..table.len()).all(|length| affinities(&table[..length]).count() < 2));
    }

    #[test]
    fn the_nfit_gives_only_persistent_ranges_and_survives_being_cut() {
        let mut table = vec![0; 40 + 3 * 56];
        table[40..].chunks_mut(56).for_each(|entry| (entry[2], entry[36], entry[43]) = (56, 1, 0x40));
        table[40] = 1;
        table[40 + 16..][..16].copy_from_slice(&PERSISTENT_MEMORY);
        table[152 + 16..][..16].copy_from_slice(&PERSISTENT_MEMORY);
        assert!(persistent_memory(&table).eq(core::iter::once((4 << 30..5 << 30, 0))));
        assert!((0..table.len()).all(|length| persistent_memory(&table[..length]).count() == 0));
    }

    #[test]
    fn the_hmat_and_the_slit_give_a_nodes_figures_and_survive_being_cut() {
        let mut hmat = vec![0; 40 + 48];
        (hmat[8], hmat[40], hmat[44], hmat[49], hmat[52], hmat[56], hmat[64]) = (2, 1, 48, 1, 1, 2, 100);
        (hmat[40 + 40], hmat[40 + 44], hmat[40 + 46]) = (5, 10, 30);
        let reading = |table: &[u8], node| measures(table, Measure::Latency, false, node).collect::<Vec<_>>();
        assert_eq!([0, 5, 1].map(|node| reading(&hmat, node)), [vec![1000], vec![3000], vec![]]);
        assert_eq!(
            measures(&hmat, Measure::Latency, true, 0)
                .chain(measures(&hmat, Measure::Bandwidth, false, 0))
                .count(),
            0
        );
        assert!((0..hmat.len()).all(|length| reading(&hmat[..length], 5).is_empty()));
        let mut slit = vec![0; 44];
        slit[36] = 2;
        slit.extend([10, 20, 21, 10]);
        assert_eq!(
            [(0, 1), (1, 0), (0, 2)].map(|(from, to)| distance(&slit, from, to)),
            [Some(20), Some(21), None]
        );
        assert!((0..slit.len()).all(|length| distance(&slit[..length], 1, 1).is_none()));
    }

    #[test]
    fn the_mcfg_and_the_dmar_give_the_first_segment_and_survive_being_cut() {
        let mut mcfg = vec![0; 44 + 32];
        (mcfg[44 + 8], mcfg[60 + 3], mcfg[60 + 11]) = (1, 0xb0, 255);
        assert_eq!(pci_configuration(&mcfg), Some((0xb000_0000, 255)));
        assert!((0..mcfg.len()).all(|length| pci_configuration(&mcfg[..length]).is_none()));
        let mut dmar = vec![0; 48 + 32];
        (dmar[48], dmar[48 + 2], dmar[64 + 2], dmar[64 + 11]) = (1, 16, 16, 0xfe);
        assert!(remapping_units(&dmar).eq([0xfe00_0000]));
        assert!((0..dmar.len()).all(|length| remapping_units(&dmar[..length]).count() == 0));
    }

    #[test]
    fn the_sleep_type_is_found_in_both_encodings() {
        assert_eq!(power_off_sleep_type(b"..\x08_S5_\x12\x06\x04\x00\x00"), Some(0));
        assert_eq!(power_off_sleep_type(b"_S5_\x12\x08\x04\x0a\x07"), Some(7));
        assert_eq!(power_off_sleep_type(b"_S5_\x12"), None);
    }

    #[test]
    fn dates_become_unix_time() {
        assert_eq!(unix_time([1970, 1, 1, 0, 0, 0]), 0);
        assert_eq!(unix_time([2024, 2, 29, 12, 30, 15]), 1_709_209_815);
    }
}
