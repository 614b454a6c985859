//! POSIX memory: the image, the stack, the break and `mmap`.
//!
//! Each slot that such memory reaches into maps one private object, which starts out protected against everything
//! and is carved into ranges. A file or shared memory is an alias in one of them. The table of what is mapped is in
//! slot 0's object too, so `vfork` shares it, `fork` copies it and `execve` starts a new one.
//!
//! ```text
//! slot 0:  | image | break → ...  ← mmap | guard | stack | table |
//! ```

pub mod backing;
pub mod calls;
mod space;

use core::ops::Range;

use licorice_abi::{Cause, OBJECT_SIZE, PAGE_SIZE, Protection, USER_END, slot_address};
use twix_shared::protocol::TWIX_SLOT;
use twix_shared::regions::FILE;

pub use self::space::Space;

/// Nothing is mapped below this, so that null pointers fault.
pub const LOWEST_ADDRESS: u64 = 0x1_0000;
/// Where the main stack ends and the table of regions starts.
pub const STACK_TOP: u64 = OBJECT_SIZE - (3 << 20);
/// The gap that `mmap` leaves below the main stack.
pub const STACK_GUARD: u64 = 256 << 10;
/// The slots past 0 where `mmap` looks for room, in order.
const SPARE_WINDOWS: [Range<u64>; 2] =
    [OBJECT_SIZE..slot_address(TWIX_SLOT), slot_address(libtwz::view::OBJECT_SLOTS.end)..USER_END];

/// What the table says about a fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The access would work now.
    Mended,
    PastEndOfFile,
    Forbidden,
    Unmapped,
    /// The slot holds no POSIX memory.
    NotMemory,
}

/// Explains a fault, and opens the page if it belongs to a file that has grown since it was mapped.
pub fn examine(address: u64, access: Protection, cause: Cause) -> Verdict {
    let space = Space::lock();
    match space.regions().at(address) {
        None if backing::is_memory(address) => Verdict::Unmapped,
        None => Verdict::NotMemory,
        Some(_) if cause != Cause::RangeProtected => Verdict::Forbidden,
        Some(region) if !region.protection.contains(access) || region.flags & FILE == 0 => Verdict::Forbidden,
        Some(region) if address >= backing::end_of_file(&region) => Verdict::PastEndOfFile,
        Some(region) => match backing::protect(&region.over(page_of(address)..region.end)) {
            Ok(()) => Verdict::Mended,
            Err(_) => Verdict::Forbidden,
        },
    }
}

/// The start of the page that `address` is in.
pub const fn page_of(address: u64) -> u64 {
    address - address % PAGE_SIZE
}
