//! Hands out logical slots, which are a cache: when none is free, the caller evicts some.
//!
//! A freed slot is *dirty*: TLBs may still translate it to its last object. That is harmless while no view points
//! at it, so slots are flushed in batches, just before they are reused.

use alloc::collections::BTreeMap;
use core::ops::Range;

use crate::frame_set::FrameSet;
use crate::page_map::overlap;

/// How many dirty slots make a flush worth more than using new ones.
const FLUSH_BATCH: usize = 128;

/// AMD's CPUs reserve 12 GiB of addresses, guests' too: below 1 TiB on older models, and on newer ones below the top
/// of the address space, which memory encryption may have lowered. So these are skipped below each power of two.
fn reserved() -> impl Iterator<Item = Range<u32>> {
    (10..=18).map(|bits| (1 << bits) - 12..1 << bits)
}

/// How many of `slots` are ever handed out.
pub fn usable(slots: &Range<u32>) -> usize {
    slots.len() - reserved().map(|hole| overlap(&hole, slots).len()).sum::<usize>()
}

/// What must happen before a slot can be taken.
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    /// Flush every CPU's second-level translations, then call [`LogicalSlots::flushed`].
    Flush,
    /// Free the slots of some of [`LogicalSlots::next_victim`].
    Eviction,
}

pub struct LogicalSlots<Owner> {
    never_used: Range<u32>,
    clean: FrameSet,
    dirty: FrameSet,
    owners: BTreeMap<u32, Owner>,
    /// Where the search for a victim goes on.
    hand: u32,
}

impl<Owner: Copy> LogicalSlots<Owner> {
    pub fn new(slots: Range<u32>) -> Self {
        Self {
            never_used: slots,
            clean: FrameSet::default(),
            dirty: FrameSet::default(),
            owners: BTreeMap::new(),
            hand: 0,
        }
    }

    pub fn take(&mut self, owner: Owner) -> Result<u32, Need> {
        let slot = match self.clean.pop_first() {
            Some(slot) => slot,
            None if self.dirty.len() >= FLUSH_BATCH => return Err(Need::Flush),
            None => self
                .never_used
                .find(|slot| !reserved().any(|hole| hole.contains(slot)))
                .ok_or(if self.dirty.is_empty() { Need::Eviction } else { Need::Flush })?,
        };
        self.owners.insert(slot, owner);
        Ok(slot)
    }

    pub fn free(&mut self, slot: u32) {
        self.owners.remove(&slot);
        self.dirty.insert(slot);
    }

    pub fn flushed(&mut self) {
        self.clean.append(&mut self.dirty);
    }

    pub fn owner(&self, slot: u32) -> Option<Owner> {
        self.owners.get(&slot).copied()
    }

    /// The owners in turn, so that a slot that was just filled is the last to go.
    pub fn next_victim(&mut self) -> Option<Owner> {
        let (&slot, &owner) = self.owners.range(self.hand..).next().or(self.owners.first_key_value())?;
        self.hand = slot + 1;
        Some(owner)
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_addresses_that_amd_reserves_are_skipped() {
        let mut slots = LogicalSlots::new(1010..1026);
        assert_eq!(core::iter::from_fn(|| slots.take(()).ok()).collect::<Vec<_>>(), [1010, 1011, 1024, 1025]);
        assert_eq!(usable(&(1010..1026)), 4);
    }

    #[test]
    fn a_slot_is_never_reused_before_a_flush_and_never_runs_out() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut slots = LogicalSlots::new(4..260);
        let (mut held, mut in_tlb) = (BTreeMap::new(), BTreeSet::new());
        let mut evictions = 0;
        for owner in 0..10_000 {
            let slot = loop {
                match slots.take(owner) {
                    Ok(slot) => break slot,
                    Err(Need::Flush) => {
                        in_tlb = held.values().copied().collect();
                        slots.flushed();
                    }
                    Err(Need::Eviction) => {
                        assert_eq!(held.len(), 256);
                        evictions += 1;
                        let victim = slots.next_victim().unwrap();
                        slots.free(held.remove(&victim).unwrap());
                    }
                }
            };
            assert!((4..260).contains(&slot) && in_tlb.insert(slot));
            if random.bool() {
                held.insert(owner, slot);
            } else {
                slots.free(slot);
            }
        }
        assert!(evictions > 0);
    }
}
