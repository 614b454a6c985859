//! Page-table entries, in two formats. Both have the bits for reading, writing and large pages in the same places.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use licorice_abi::Protection;
use licorice_logic::memory_types::MemoryType;

use super::{Frame, Physical, Words};

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
const UNCACHED: u64 = 0b11 << 3;
/// Set from the start, which saves the MMU a write.
const ACCESSED_AND_DIRTY: u64 = 0b11 << 5;
const ACCESSED: u64 = 1 << 5;
const EXTENDED_ACCESSED: u64 = 1 << 8;
const LARGE: u64 = 1 << 7;
/// Both formats leave these bits to the kernel.
const REGISTERS: u64 = 1 << 10;
const BORROWED: u64 = 1 << 11;
const ADDRESS: u64 = 0xf_ffff_ffff_f000;
const NO_EXECUTE: u64 = 1 << 63;
const EXTENDED_EXECUTE: u64 = 1 << 2;
const EXTENDED_TYPE_SHIFT: u32 = 3;

/// The format of a table that leads to programs' memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// The first level's, which AMD's nested tables share. There too the user bit must be set.
    Paging,
    /// Intel's EPT. Its top bit stays clear, so that a violation can become a #VE.
    Extended,
}

impl Format {
    /// An entry that leads to another table. It is absent unless `protection` allows reading.
    pub fn link(self, table: Physical, protection: Protection) -> Entry {
        let entry = Entry::user(table, protection);
        match self {
            Self::Paging => entry,
            Self::Extended if !entry.is_present() => Entry::ABSENT,
            Self::Extended => {
                let execute = if protection.contains(Protection::EXECUTE) { EXTENDED_EXECUTE } else { 0 };
                Entry(table.0 | entry.0 & (PRESENT | WRITABLE) | execute | EXTENDED_ACCESSED)
            }
        }
    }

    /// An entry that maps a page. Only EPT needs to be told what `kind` of memory that is.
    pub fn page(self, frame: Physical, protection: Protection, kind: MemoryType) -> Entry {
        let kind = if self == Self::Extended { u64::from(kind.0) << EXTENDED_TYPE_SHIFT } else { 0 };
        Entry(self.link(frame, protection).0 | kind)
    }

    fn accessed_bit(self) -> u64 {
        if self == Self::Paging { ACCESSED } else { EXTENDED_ACCESSED }
    }

    pub fn is_accessed(self, entry: Entry) -> bool {
        entry.is_present() && entry.0 & self.accessed_bit() != 0
    }

    pub fn accessed_if(self, entry: Entry, is_accessed: bool) -> Entry {
        Entry(entry.0 & !self.accessed_bit() | if is_accessed { self.accessed_bit() } else { 0 })
    }

    /// An entry that maps a page of a device's registers, uncached.
    pub fn registers(self, page: Physical, protection: Protection) -> Entry {
        Entry(self.link(page, protection).0 | REGISTERS | if self == Self::Paging { UNCACHED } else { 0 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry(u64);

impl Entry {
    pub const ABSENT: Self = Self(0);

    /// An entry for the kernel alone. It is absent unless `protection` allows reading.
    pub fn kernel(address: Physical, protection: Protection) -> Self {
        let bit = |right: Protection, bit: u64| if protection.contains(right) { bit } else { 0 };
        let rights = bit(Protection::READ, PRESENT) | bit(Protection::WRITE, WRITABLE);
        Self(address.0 | ACCESSED_AND_DIRTY | rights | (NO_EXECUTE ^ bit(Protection::EXECUTE, NO_EXECUTE)))
    }

    pub fn user(address: Physical, protection: Protection) -> Self {
        Self(Self::kernel(address, protection).0 | USER)
    }

    /// The entry as a 2 MiB or 1 GiB page.
    pub fn large(self) -> Self {
        Self(self.0 | LARGE)
    }

    pub fn uncached(self) -> Self {
        Self(self.0 | UNCACHED)
    }

    /// The entry for a page that is another object's, and has its name from there.
    pub fn borrowed_if(self, is_borrowed: bool) -> Self {
        Self(self.0 | if is_borrowed { BORROWED } else { 0 })
    }

    /// An entry that has no address yet, with this one.
    pub fn at(self, address: Physical) -> Self {
        Self(self.0 | address.0)
    }

    pub fn read_only(self) -> Self {
        Self(self.0 & !WRITABLE)
    }

    pub fn is_present(self) -> bool {
        self.0 & PRESENT != 0
    }

    pub fn is_writable(self) -> bool {
        self.0 & WRITABLE != 0
    }

    pub fn is_large(self) -> bool {
        self.0 & LARGE != 0
    }

    pub fn is_borrowed(self) -> bool {
        self.0 & BORROWED != 0
    }

    /// Whether it leads to memory and allows reading, and writing if `access` has that.
    pub fn allows(self, access: Protection) -> bool {
        self.0 & (PRESENT | REGISTERS) == PRESENT
            && (self.is_writable() || !access.contains(Protection::WRITE))
    }

    pub fn address(self) -> Physical {
        Physical(self.0 & ADDRESS)
    }

    pub fn read(word: &AtomicU64) -> Self {
        Self(word.load(Acquire))
    }

    pub fn of(table: &Words, index: usize) -> Self {
        Self(table[index].load(Acquire))
    }

    pub fn write(self, table: &Words, index: usize) {
        table[index].store(self.0, Release);
    }

    pub fn load(table: &Frame, index: usize) -> Self {
        Self::of(table.words(), index)
    }

    pub fn store(self, table: &Frame, index: usize) {
        self.write(table.words(), index);
    }
}
