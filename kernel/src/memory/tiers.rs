//! Which tier serves an allocation.
//!
//! Code that allocates on behalf of an object holds a [`Preference`] meanwhile, so no allocator needs to be told. It must not
//! sleep while it has one. On a machine with one tier, none of this does anything.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32};

use licorice_abi::{MAX_CPUS, Placement, Policy, PolicyFlags};

use crate::arch::cpu;

static COUNT: AtomicU8 = AtomicU8::new(1);
/// For each CPU: zero, or one more than the tier for pages, and above it the same for tables and the heap.
static CHOICES: [AtomicU16; MAX_CPUS] = [const { AtomicU16::new(0) }; MAX_CPUS];
/// The tiers of the [`Policy`].
static FILES: AtomicU8 = AtomicU8::new(0);
static OTHERS: AtomicU8 = AtomicU8::new(0);
static KERNEL: AtomicU8 = AtomicU8::new(0);
static READ_AHEAD: AtomicU8 = AtomicU8::new(0);
static RECORDS_FOLLOW: AtomicBool = AtomicBool::new(true);

pub(super) fn set_count(count: u8) {
    COUNT.store(count, Relaxed);
}

#[inline(always)]
pub fn count() -> u8 {
    COUNT.load(Relaxed)
}

pub fn set_defaults(policy: &Policy) {
    let tiers = [
        (&FILES, policy.files),
        (&OTHERS, policy.others),
        (&KERNEL, policy.kernel),
        (&READ_AHEAD, policy.read_ahead),
    ];
    tiers.into_iter().for_each(|(place, tier)| place.store(tier, Relaxed));
    RECORDS_FOLLOW.store(policy.flags.contains(PolicyFlags::RECORDS_FOLLOW), Relaxed);
}

#[inline(always)]
fn chosen(index: usize) -> u8 {
    if count() == 1 {
        return 0;
    }
    CHOICES[cpu::index()].load(Relaxed).to_le_bytes()[index]
        .checked_sub(1)
        .unwrap_or_else(|| KERNEL.load(Relaxed))
}

#[inline(always)]
pub(super) fn for_pages() -> u8 {
    chosen(0)
}

#[inline(always)]
pub(super) fn for_records() -> u8 {
    chosen(1)
}

/// It has the choice that was made before it.
#[must_use]
pub struct Preference(Option<u16>);

#[inline(always)]
fn choose(tiers: impl FnOnce() -> [u8; 2]) -> Preference {
    Preference(
        (count() > 1)
            .then(|| CHOICES[cpu::index()].swap(u16::from_le_bytes(tiers().map(|tier| tier + 1)), Relaxed)),
    )
}

#[inline(always)]
pub fn prefer(tier: u8) -> Preference {
    choose(|| [tier; 2])
}

pub fn prefer_for_read_ahead() -> Preference {
    choose(|| [READ_AHEAD.load(Relaxed), for_records()])
}

impl Drop for Preference {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.inspect(|&before| CHOICES[cpu::index()].store(before, Relaxed));
    }
}

/// Where an object wants its frames.
#[derive(Default)]
pub struct Wish {
    placement: AtomicU32,
    /// Zero, or one more than the first page that goes to the next slower tier.
    overflow: AtomicU32,
    is_file: AtomicBool,
}

impl Wish {
    pub fn placement(&self) -> Placement {
        Placement::from_bits_retain(self.placement.load(Relaxed))
    }

    /// The tier must exist.
    pub fn set(&self, placement: Placement, overflow: Option<u32>) {
        self.placement.store(placement.bits(), Relaxed);
        self.overflow.store(overflow.map_or(0, |page| page + 1), Relaxed);
    }

    pub fn is_file(&self) -> bool {
        self.is_file.load(Relaxed)
    }

    pub fn set_file(&self, is_file: bool) {
        self.is_file.store(is_file, Relaxed);
    }

    /// For work on `page`.
    #[inline(always)]
    pub fn prefer(&self, page: u32) -> Preference {
        choose(|| self.tiers(page))
    }

    #[inline(never)]
    fn tiers(&self, page: u32) -> [u8; 2] {
        let own = self.placement().tier();
        let tier = own.unwrap_or_else(|| if self.is_file() { &FILES } else { &OTHERS }.load(Relaxed));
        let overflows = self.overflow.load(Relaxed).wrapping_sub(1) <= page;
        let records = if own.is_some() || RECORDS_FOLLOW.load(Relaxed) { tier } else { KERNEL.load(Relaxed) };
        [(tier + u8::from(overflows)).min(count() - 1), records]
    }
}
