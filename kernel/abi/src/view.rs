//! The layout of a view object, and holds.

use crate::{OBJECT_SIZE, ObjectId, Protection};

/// How many slots a view has. The last gigabyte of the lower half of the address space is left out.
pub const SLOT_COUNT: u32 = (1 << 17) - 1;
/// The first address past the last slot.
pub const USER_END: u64 = SLOT_COUNT as u64 * OBJECT_SIZE;
/// Where a view's array of [`ViewEntry`] starts. The kernel reads no other part of a view.
pub const VIEW_ENTRIES_OFFSET: u64 = 0x2000;
/// The slot where a program finds its own view.
pub const VIEW_SLOT: u32 = 65;

flags! {
    /// The state of a view entry. The low three bits are the requested [`Protection`]; the kernel ignores the
    /// upper sixteen.
    EntryFlags {
        const READ = 1;
        const WRITE = 2;
        const EXECUTE = 4;
        /// The entry maps something. Store this last, with release ordering.
        const VALID = 8;
        /// The entry maps the view that it is in, whatever its ID says.
        const SELF = 16;
    }
}

impl EntryFlags {
    /// The flags of a valid entry that requests `protection`.
    pub const fn requesting(protection: Protection) -> Self {
        Self::from_bits_retain(protection.bits()).union(Self::VALID)
    }

    pub const fn protection(self) -> Protection {
        Protection::from_bits_truncate(self.bits())
    }
}

flags! {
    /// One kind of hold. A view counts how many of each kind it has on each object. The low three bits are the
    /// rights that the hold keeps.
    Hold {
        const READ = 1;
        const WRITE = 2;
        const EXECUTE = 4;
        /// Set in every hold, so that one with no rights differs from none.
        const KEEP = 8;
        /// A snapshot of the view gets its own copy of the object.
        const PRIVATE = 16;
        /// Counted in the object, if it was created with `COUNT_MARKS`.
        const MARK_0 = 32;
        const MARK_1 = 64;
    }
}

impl Hold {
    /// A hold that keeps an object and these rights to it.
    pub const fn keeping(rights: Protection) -> Self {
        Self::from_bits_retain(rights.bits()).union(Self::KEEP)
    }

    pub const fn rights(self) -> Protection {
        Protection::from_bits_truncate(self.bits())
    }
}

records! {
    /// What one slot maps.
    pub struct ViewEntry {
        pub flags: EntryFlags,
        /// The hold that goes with the mapping. It is a note for userspace, which the kernel does not read.
        pub hold: Hold,
        pub id: ObjectId,
        pub reserved: u64,
    }
}

impl ViewEntry {
    /// Where the entry for `slot` is in a view object.
    pub const fn offset(slot: u32) -> u64 {
        VIEW_ENTRIES_OFFSET + slot as u64 * size_of::<Self>() as u64
    }
}

flags! {
    /// The options of `ViewSnapshot`.
    SnapshotFlags {
        /// Share the objects that are held as `PRIVATE` instead of copying them.
        const SHARE_PRIVATE = 1;
    }
}

/// The address where `slot` starts.
pub const fn slot_address(slot: u32) -> u64 {
    slot as u64 * OBJECT_SIZE
}
