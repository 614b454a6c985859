//! Finds the function at an address in an ELF file's symbol table.
//!
//! The file is read a piece at a time and nothing in it is trusted: a damaged table gives no name.

use zerocopy::{FromBytes, IntoBytes};

use crate::program::Header;

const SYMBOL_TABLE: u32 = 2;
const FUNCTION: u8 = 2;

/// A file that can be read anywhere.
pub trait Source {
    /// Fills as much of `buffer` as the file has bytes for, and returns how much that was.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize;

    fn record_at<T: FromBytes + IntoBytes>(&self, offset: u64) -> Option<T> {
        let mut record = T::new_zeroed();
        (self.read_at(offset, record.as_mut_bytes()) == size_of::<T>()).then_some(record)
    }

    /// Entry `index` of the array of `T` that starts at `offset`.
    fn entry_at<T: FromBytes + IntoBytes>(&self, offset: u64, index: u64) -> Option<T> {
        self.record_at(offset.checked_add(index.checked_mul(size_of::<T>() as u64)?)?)
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Section {
    name: u32,
    kind: u32,
    flags: u64,
    address: u64,
    offset: u64,
    size: u64,
    link: u32,
    info: u32,
    alignment: u64,
    entry_size: u64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    visibility: u8,
    section: u16,
    address: u64,
    size: u64,
}

#[derive(Clone, Copy)]
pub struct Function {
    pub start: u64,
    /// Where the name is in the file.
    name: u64,
}

pub struct Symbols<S> {
    file: S,
    table: Section,
    names: u64,
    bias: u64,
}

impl<S: Source> Symbols<S> {
    /// Gives `None` for a stripped program. A position-independent one is taken to be loaded at `base`.
    pub fn of(file: S, base: u64) -> Option<Self> {
        let header: Header = file.record_at(0)?;
        let section = |index: u32| file.entry_at::<Section>(header.sections_offset, index.into());
        let table = (0..header.section_count.into())
            .map_while(section)
            .find(|section| section.kind == SYMBOL_TABLE)?;
        let names = section(table.link)?.offset;
        Some(Self { file, table, names, bias: header.bias(base) })
    }

    pub fn function_at(&self, address: u64) -> Option<Function> {
        let wanted = address.checked_sub(self.bias)?;
        let functions = (0..self.table.size / size_of::<Symbol>() as u64)
            .map_while(|index| self.file.entry_at::<Symbol>(self.table.offset, index))
            .filter(|symbol| symbol.info & 0xf == FUNCTION && (1..=wanted).contains(&symbol.address));
        // Functions in assembly often have no size, so the nearest one counts unless it is known to have ended.
        let nearest = functions.max_by_key(|symbol| (symbol.address, symbol.size))?;
        (nearest.size == 0 || wanted - nearest.address < nearest.size).then_some(Function {
            start: nearest.address + self.bias,
            name: self.names.saturating_add(nearest.name.into()),
        })
    }

    /// As much of the function's name as fits in `buffer`, still mangled.
    pub fn name<'a>(&self, function: Function, buffer: &'a mut [u8]) -> &'a [u8] {
        let length = self.file.read_at(function.name, buffer);
        buffer[..length].split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    impl Source for &[u8] {
        fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
            let rest = self.get(offset as usize..).unwrap_or_default();
            let length = rest.len().min(buffer.len());
            buffer[..length].copy_from_slice(&rest[..length]);
            length
        }
    }

    /// A position-independent file with `first` at 0x100, 16 bytes long, and `second` at 0x200, without a size.
    fn program() -> Vec<u8> {
        let mut header = Header::default();
        header.as_mut_bytes()[16] = 3;
        (header.sections_offset, header.section_count) = (64, 2);
        let section =
            |kind, offset, size| Section { kind, offset, size, link: 1, ..zerocopy::FromZeros::new_zeroed() };
        let symbol =
            |name, address, size| Symbol { name, info: FUNCTION, visibility: 0, section: 1, address, size };
        let mut sections = [section(SYMBOL_TABLE, 192, 48), section(3, 240, 13)];
        let mut symbols = [symbol(0, 0x100, 16), symbol(6, 0x200, 0)];
        [header.as_bytes(), sections.as_mut_bytes(), symbols.as_mut_bytes(), b"first\0second\0"].concat()
    }

    fn name_at(file: &[u8], address: u64) -> Option<Vec<u8>> {
        let symbols = Symbols::of(file, 0x4000)?;
        Some(symbols.name(symbols.function_at(address)?, &mut [0; 64]).into())
    }

    #[test]
    fn an_address_names_the_function_that_holds_it() {
        let names =
            [0xff, 0x40ff, 0x4100, 0x410f, 0x4110, 0x4234].map(|address| name_at(&program(), address));
        let (first, second) = (Some(b"first".into()), Some(b"second".into()));
        assert_eq!(names, [None, None, first.clone(), first, None, second]);
    }

    #[test]
    fn a_damaged_or_truncated_file_gives_at_most_bytes_of_its_own() {
        for place in 0..program().len() {
            let mut damaged = program();
            damaged[place..].iter_mut().take(8).for_each(|byte| *byte = 0xff);
            for file in [&damaged[..], &program()[..place]] {
                let name = name_at(file, 0x4100).unwrap_or_default();
                assert!(name.is_empty() || file.windows(name.len()).any(|bytes| bytes == name));
            }
        }
    }
}
