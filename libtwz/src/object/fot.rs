//! The foreign object table: the entries that an object's pointers name their targets through.
//!
//! Adding an entry takes no lock. Each of its words changes once, from zero, and the flags come last. A writer goes
//! through the table and completes the first entry whose words are all zero or already its own. So writers with the
//! same target agree on one entry, and one that is killed leaves a part that the next can finish.

use core::ptr::{from_ref, with_exposed_provenance};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use licorice_abi::{ObjectId, Protection};

use super::layout::{DATA_END, METADATA_OFFSET, Metadata};
use super::{Error, Result};

/// The highest index. Index 0 has no entry: it stands for the object itself.
pub(super) const CAPACITY: u32 = ((METADATA_OFFSET - DATA_END) / size_of::<Stored>() as u64) as u32;

/// Set in the flags of a complete entry. The bits below it are the requested protection, and an entry with any bit
/// above it is of a kind that this library cannot follow.
const VALID: u64 = 8;

/// The target of the pointers that have one FOT index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FotEntry {
    /// An object, by its ID.
    #[non_exhaustive]
    Id {
        id: ObjectId,
        /// The protection that loading such a pointer requests.
        protection: Protection,
    },
}

/// An object, and the protection to request for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Target {
    pub id: ObjectId,
    pub protection: Protection,
}

impl Target {
    #[inline]
    fn flags(self) -> u64 {
        u64::from(self.protection.bits()) | VALID
    }
}

#[repr(C)]
pub(super) struct Stored {
    pub id: [AtomicU64; 2],
    pub flags: AtomicU64,
    /// Zero in an entry that holds an ID.
    resolver: AtomicU64,
}

/// The FOT of a mapped object.
#[derive(Clone, Copy)]
pub(super) struct Fot<'a>(&'a Metadata);

impl<'a> Fot<'a> {
    #[inline]
    pub fn below(metadata: &'a Metadata) -> Self {
        Self(metadata)
    }

    #[inline]
    pub fn stored(self, index: u32) -> Option<&'a Stored> {
        (1..=CAPACITY).contains(&index).then(|| {
            let address = from_ref(self.0).addr() - index as usize * size_of::<Stored>();
            // SAFETY: metadata exists only at the top of a mapped object, and the index keeps the entry between it
            // and the data. Atomics are valid for any bytes.
            unsafe { &*with_exposed_provenance(address) }
        })
    }

    /// The highest index in use.
    pub fn length(self) -> u32 {
        self.0.fot_length.load(Acquire).min(CAPACITY.into()) as u32
    }

    /// Whether entry `index` is complete and names `target`.
    #[inline]
    pub fn names(self, index: u32, target: Target) -> bool {
        self.stored(index).is_some_and(|stored| {
            stored.flags.load(Acquire) == target.flags()
                && stored.id[0].load(Relaxed) == target.id.low
                && stored.id[1].load(Relaxed) == target.id.high
        })
    }

    pub fn get(self, index: u32) -> Result<Target> {
        let stored = self.stored(index).filter(|_| index <= self.length());
        let target = stored.and_then(|stored| {
            let protection = u32::try_from(stored.flags.load(Acquire) ^ VALID).ok()?;
            let protection = Protection::from_bits(protection).filter(|it| it.contains(Protection::READ))?;
            let id = ObjectId { low: stored.id[0].load(Relaxed), high: stored.id[1].load(Relaxed) }.some()?;
            Some(Target { id, protection })
        });
        target.ok_or(Error::BadFotEntry(index))
    }

    /// The index of the entry for `target`, which is added if there is none. The object must be writable.
    pub fn find_or_add(self, target: Target) -> Result<u32> {
        let settle = |word: &AtomicU64, value: u64| match word.load(Acquire) {
            0 => word.compare_exchange(0, value, AcqRel, Acquire).err().is_none_or(|found| found == value),
            found => found == value,
        };
        for index in 1..=CAPACITY {
            let Some(stored) = self.stored(index) else { break };
            if settle(&stored.id[0], target.id.low)
                && settle(&stored.id[1], target.id.high)
                && settle(&stored.flags, target.flags())
            {
                self.0.fot_length.fetch_max(index.into(), Release);
                return Ok(index);
            }
        }
        Err(Error::FotFull)
    }
}
