//! Memory in tiers: what the machine has, where an object is, and the arguments of the calls that change that.

use crate::{MAX_NODES, OBJECT_SIZE, PAGE_SIZE};

/// Tiers are numbered from zero, the fastest first.
pub const MAX_TIERS: usize = MAX_NODES;
/// How many words a bitmap of a whole object's pages has. Page N is bit N % 64 of word N / 64.
pub const BITMAP_WORDS: usize = (OBJECT_SIZE / PAGE_SIZE / 64) as usize;
/// The most objects that wait for `TierChanges`.
pub const MAX_CHANGES: usize = 4096;

flags! {
    /// Where an object's new frames come from. With no tier, the policy decides.
    Placement {
        /// One more than the tier, or zero.
        const TIER = 0xff;
        /// Policies leave the object alone.
        const PINNED = 0x100;
    }
}

impl Placement {
    pub const fn on(tier: u8) -> Self {
        Self::from_bits_retain(tier.saturating_add(1) as u32)
    }

    pub const fn tier(self) -> Option<u8> {
        (self.bits() as u8).checked_sub(1)
    }
}

flags! {
    /// What `ObjectPlace` does.
    PlaceFlags {
        /// Makes the placement the object's. Pages past the range's end will come from the next slower tier.
        const LATER = 1;
        /// Moves the pages of the range.
        const PAGES = 2;
        /// Moves the object's page tables, and the kernel's map of its pages.
        const RECORDS = 4;
        /// Pages that are shared with a copy get frames of their own. Otherwise they stay.
        const UNSHARE = 8;
        /// It is for a policy, and fails if the object is pinned.
        const YIELDING = 16;
    }
}

flags! {
    /// What `ObjectSample` looks at.
    SampleFlags {
        /// Only one bit for each 2 MiB, which then counts as one page.
        const COARSE = 1;
    }
}

flags! {
    /// What is known of a memory node.
    NodeFlags {
        const HAS_CPUS = 1;
        /// It is persistent memory that serves as ordinary memory.
        const NVM = 2;
    }
}

flags! {
    /// The choices of a [`Policy`].
    PolicyFlags {
        /// An object's page tables and records come from its own tier, and not from the kernel's.
        const RECORDS_FOLLOW = 1;
        /// The kernel lists the files that get their first user or lose their last, for `TierChanges`.
        const LISTS_CHANGES = 2;
    }
}

records! {
    /// One item of the result of `SystemNodes`. Times and rates are from the nearest CPU, or zero if the firmware has none.
    pub struct NodeInfo {
        pub node: u32,
        pub tier: u32,
        pub flags: NodeFlags,
        /// On SLIT's scale, where a CPU's own node has 10.
        pub distance: u32,
        pub frames: u64,
        pub free_frames: u64,
        /// How many pages have been moved to it.
        pub arrivals: u64,
        /// For reading and for writing, in picoseconds.
        pub latency: [u64; 2],
        /// Likewise, in megabytes a second.
        pub bandwidth: [u64; 2],
    }

    /// The argument of `ObjectPlace`. The offset and the length are whole pages.
    pub struct PlaceSpec {
        pub placement: Placement,
        pub flags: PlaceFlags,
        pub offset: u64,
        pub length: u64,
        /// The address of a bitmap of the pages that may move, which starts at the object's first page, or zero for all.
        pub bitmap: u64,
        /// The most pages to move.
        pub most: u64,
    }

    /// The result of `ObjectLocate`: what an object has on each tier.
    pub struct Location {
        pub placement: Placement,
        pub reserved: u32,
        /// For an object on a disk, these are the pages that are cached.
        pub pages: [u64; MAX_TIERS],
        pub tables: [u64; MAX_TIERS],
        /// The bytes of the kernel's map of its pages.
        pub record_bytes: [u64; MAX_TIERS],
    }

    /// The result of `ObjectSample`.
    pub struct Sample {
        /// How many pages have been used since the last sample, through the object or through an alias.
        pub used: u32,
        /// Not zero if its page tables have been dropped since then, so that more may have been.
        pub is_partial: u32,
    }

    /// Which tier serves what has no placement of its own. A *file* is an object with public words.
    pub struct Policy {
        /// For people. It is padded with zeros.
        pub name: [u8; 16],
        pub flags: PolicyFlags,
        pub files: u8,
        pub others: u8,
        pub kernel: u8,
        /// For the pages that the pager reads ahead.
        pub read_ahead: u8,
    }
}
