//! The arguments and results of the object calls.

use crate::{Hold, ObjectId, Placement};

flags! {
    /// What a mapping requests, a range allows, or a context may do. The MMU cannot grant writing or executing
    /// without reading, so a mapping gets nothing unless it gets `READ`.
    Protection {
        const READ = 1;
        const WRITE = 2;
        const EXECUTE = 4;
        const READ_WRITE = 3;
    }
}

numbered! {
    /// What the kernel makes of an object.
    Kind {
        Data = 0,
        View = 1,
        /// A thread's state object. Only `ThreadSpawn` makes one.
        Thread = 2,
        Context = 3,
        /// A declared way into a view and a context. Only `GateCreate` makes one.
        Gate = 4,
        /// A PCI function. The kernel makes one for each at boot.
        Device = 5,
    }
}

flags! {
    /// An object's state, and the options of `ObjectCreate` and `ObjectDelete`.
    ObjectFlags {
        /// The object lasts only while a tie, a hold, an alias or a thread keeps it.
        const DELETED = 1;
        /// Its ID finds it only for views that hold it.
        const HIDDEN = 2;
        /// Its first page faults on every access.
        const NULL_PAGE = 4;
        /// Its first [`PUBLIC_WORDS`] words are part of its public record.
        const PUBLIC_WORDS = 8;
        /// The kernel counts its marked holds in the two words at [`MARK_COUNTS_OFFSET`], and wakes them.
        const COUNT_MARKS = 16;
        /// It is in the store, and outlives the power.
        const PERSISTENT = 32;
        /// `ObjectRange` refuses it, so that no writer can shut the others out. It must be volatile.
        const FIXED_RANGES = 64;
    }
}

numbered! {
    /// Where an object's pages are, which decides how a store to them becomes durable.
    Medium {
        /// It never does.
        Volatile = 0,
        /// By writing its cache line back.
        Nvm = 1,
        /// By `ObjectSync`, or by [`Advice::WriteFirst`] and then `StoreBarrier`.
        Paged = 2,
    }
}

/// How many words an object with [`ObjectFlags::PUBLIC_WORDS`] shows to anyone who knows its ID.
pub const PUBLIC_WORDS: usize = 8;
/// Where an object with [`ObjectFlags::COUNT_MARKS`] keeps its counts of `MARK_0` and `MARK_1` holds.
pub const MARK_COUNTS_OFFSET: u64 = 64;
/// The most ranges that one copy-from list may have.
pub const MAX_COPY_RANGES: u64 = 1024;
/// The most ranges with their own protection or alias that one object may have.
pub const MAX_RANGES: usize = 65_536;

records! {
    /// The part of an object's record that its owner sets.
    pub struct Settings {
        /// The rights of the owner context.
        pub owner_rights: Protection,
        /// The rights of a context that is neither the owner nor in the group, before its grants.
        pub default_rights: Protection,
        /// Words that the kernel stores and does not read.
        pub attributes: [u64; 4],
    }

    /// The argument of `ObjectCreate`.
    pub struct CreateSpec {
        /// A [`Kind`].
        pub kind: u32,
        pub flags: ObjectFlags,
        pub settings: Settings,
        /// A hold for the caller's view to take, or none.
        pub hold: Hold,
        /// Where its frames come from. With none, it gets that of the caller's view.
        pub placement: Placement,
        /// An object to tie the new one to, or none.
        pub anchor: ObjectId,
        /// For a view: the view that its empty entries fall through to, or none.
        pub parent: ObjectId,
        /// The ID to give it, or none for a random one. Only the root context may choose.
        pub id: ObjectId,
    }

    /// One item of the result of `ObjectTied`.
    pub struct Tie {
        pub id: ObjectId,
        pub count: u64,
    }

    /// One item of a copy-from list.
    pub struct CopyRange {
        pub source: ObjectId,
        pub source_offset: u64,
        pub target_offset: u64,
        pub length: u64,
    }

    /// The argument of `ObjectRange`. Offsets and the length are whole pages.
    pub struct RangeSpec {
        /// A [`RangeOperation`].
        pub operation: u32,
        pub protection: Protection,
        pub offset: u64,
        pub length: u64,
        /// For an alias: the object that the range shows.
        pub target: ObjectId,
        pub target_offset: u64,
    }

    /// An object's public record, the result of `ObjectStat`.
    pub struct ObjectInfo {
        pub id: ObjectId,
        /// The owner context.
        pub owner: ObjectId,
        /// A [`Kind`].
        pub kind: u32,
        pub flags: ObjectFlags,
        pub settings: Settings,
        /// What the caller may do with the object, through its context and its view's holds.
        pub caller_rights: Protection,
        /// For a view: how many threads run in it or in its children. For a gate: how many are inside it.
        pub threads: u32,
        /// How many ties keep the object.
        pub ties: u64,
        /// How many pages have a frame.
        pub resident_pages: u64,
        pub public: [u64; PUBLIC_WORDS],
        /// A [`Medium`].
        pub medium: u32,
        /// How many holds and aliases it has.
        pub users: u32,
        /// The group context, or none.
        pub group: ObjectId,
        pub group_rights: Protection,
        /// How many contexts have a grant for the object.
        pub grants: u32,
        /// For a view: how long threads have run in it, in nanoseconds. For a thread: how long it has run.
        pub run_time: u64,
        /// For a view: how many frames its threads have allocated that are not free yet.
        pub used_frames: u32,
        /// For a view: how many of its threads are not asleep.
        pub awake_threads: u32,
    }
}

numbered! {
    /// What `ObjectRange` does to a range.
    RangeOperation {
        /// Changes its protection and keeps its contents.
        Protect = 0,
        /// Frees its own pages: it reads as zeros again, or as its target if it is an alias.
        Discard = 1,
        /// Makes it a range of zeros with the given protection, ending any alias.
        Reset = 2,
        /// Makes it show the target's pages; writes reach the target.
        AliasShared = 3,
        /// Makes it show the target's pages; a write takes a private copy of its page.
        AliasPrivate = 4,
        /// Gives each of its pages a frame of its own, so that no store to them can fail for lack of one.
        Allocate = 5,
    }
}

numbered! {
    /// What `ObjectAdvise` tells the pager about a range of a persistent object.
    Advice {
        /// It will be read soon.
        Prefetch = 0,
        /// It will not be used for a while. Its pages leave memory, unless they wait to be written.
        Evict = 1,
        /// What it holds now must be durable no later than any store that is made afterwards, to any object.
        WriteFirst = 2,
    }
}
