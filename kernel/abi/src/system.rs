//! What the kernel tells about the machine, and its few byte channels.

use crate::ObjectId;

/// The most memory nodes that the kernel keeps apart. Further ones are folded into the last.
pub const MAX_NODES: usize = 8;
/// The most CPUs that the kernel starts.
pub const MAX_CPUS: usize = 64;

numbered! {
    /// How views and contexts become page tables.
    Translation {
        Composed = 0,
        Npt = 1,
        Ept = 2,
    }
}

impl Translation {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Composed => "composed",
            Self::Npt => "npt",
            Self::Ept => "ept",
        }
    }
}

flags! {
    /// The options of `SystemInfo`.
    InfoFlags {
        /// Drop every cached translation first, so that `free_frames` does not depend on what is mapped. Only
        /// the root context may.
        const TRIM = 1;
    }
}

records! {
    /// Turns the time-stamp counter into time, with no kernel call.
    pub struct Clock {
        /// The counter at boot.
        pub boot_ticks: u64,
        /// Nanoseconds per tick, times 2^32.
        pub scale: u64,
        /// The time of boot, in nanoseconds since 1970.
        pub boot_time: u64,
    }

    /// The result of `SystemInfo`. Later versions add fields at the end.
    pub struct SystemInfo {
        /// A [`Translation`].
        pub translation: u32,
        pub cpus: u32,
        pub clock: Clock,
        /// The context that has every right.
        pub root_context: ObjectId,
        /// An object that anyone may read, with one word per [`Channel`] at `8 * channel`. The word changes, and
        /// is woken, when the channel has new input.
        pub events: ObjectId,
        pub total_frames: u64,
        pub free_frames: u64,
        /// The bytes in use in the kernel's heap.
        pub heap_bytes: u64,
        pub objects: u64,
        pub threads: u64,
        /// How many objects the second level of translation has room for; zero where there is no second level.
        pub logical_slots: u64,
        /// How many objects have lost their logical slot to another.
        pub evictions: u64,
        /// How many times a CPU has interrupted others to flush their TLBs.
        pub shootdowns: u64,
        /// The frames of each memory node; zero for a node that does not exist.
        pub node_frames: [u64; MAX_NODES],
        /// The persistent object that every store is formatted with, or none if there is no store.
        pub store_root: ObjectId,
        pub store_frames: u64,
        pub store_free_frames: u64,
        pub store_objects: u64,
        /// The frames that hold the page tables of views, contexts and objects.
        pub table_frames: u64,
        /// How many times `ept` has switched contexts with VMFUNC, and so without an exit.
        pub vmfunc_switches: u64,
        /// How many second-level faults `ept` has taken as #VE, and so without an exit.
        pub ve_faults: u64,
        /// The threads that run or wait for a CPU.
        pub awake_threads: u64,
        /// How many times a CPU has entered the kernel from user mode, and how many of those were page faults.
        pub entries: u64,
        pub faults: u64,
        /// How many times a CPU has left the guest, under `npt` or `ept`.
        pub exits: u64,
        /// The [`crate::Medium`] of persistent objects. It says `Paged` before the pager has mounted the store.
        pub store_medium: u64,
        /// Those of the free frames that hold pages of the disk for now, and those of them that are newer than it.
        pub cached_frames: u64,
        pub dirty_frames: u64,
        /// How many pages the pager has read and written, and how many times it has committed.
        pub disk_reads: u64,
        pub disk_writes: u64,
        pub disk_commits: u64,
        /// How many pages and commits have failed.
        pub disk_errors: u64,
        /// How many pagers there have been.
        pub pagers: u64,
    }
}

impl Clock {
    /// The nanoseconds from boot to a reading of the counter. Deadlines are on this scale.
    pub const fn since_boot(&self, ticks: u64) -> u64 {
        ((ticks.saturating_sub(self.boot_ticks) as u128 * self.scale as u128) >> 32) as u64
    }
}

numbered! {
    /// What `SystemIo` reads or writes. All but `Random` are for the root context only.
    Channel {
        Serial0 = 0,
        Serial1 = 1,
        /// The kernel's log. Reading consumes it.
        Log = 2,
        Random = 3,
    }
}

numbered! {
    /// What `SystemIo` does. None of these waits for input.
    IoOperation {
        Read = 0,
        Write = 1,
        /// Returns 1 if a read would find bytes, and 0 if not.
        Poll = 2,
    }
}
