//! Going through a store, in the order of its keys' hashes.
//!
//! The position is a hash and not a place, so it stays right when the index is resized.

use crate::engine::Engine;
use crate::index::Hash;
use crate::index::bucket::TAG_BITS;
use crate::{Result, Store};

/// A store's keys, in no useful order. A key that is there throughout comes exactly once, and any other at most once.
/// It keeps nothing from being changed or reclaimed.
pub struct Keys<'a> {
    store: &'a Store,
    next: Hash,
    ready: Vec<Vec<u8>>,
}

/// As [`Keys`], each with a value that it had at some moment of the iteration.
pub struct Iter<'a>(pub(crate) Keys<'a>);

impl<'a> Keys<'a> {
    pub(crate) fn new(store: &'a Store) -> Self {
        Self { store, next: Hash { partition: 0, tag: 0 }, ready: Vec::new() }
    }
}

impl Engine {
    /// A cursor is a partition's number above a tag.
    pub fn scan(&self, cursor: u64, keys: &mut Vec<Vec<u8>>) -> Result<u64> {
        let end = u64::from(self.geometry.partitions) << TAG_BITS;
        if cursor >= end {
            keys.clear();
            return Ok(0);
        }
        let (partition, tag) = (cursor >> TAG_BITS, cursor % (1 << TAG_BITS));
        let next_tag = self.keys_from(Hash { partition: partition as u32, tag: tag as u32 }, keys)?;
        Ok(((partition << TAG_BITS) + u64::from(next_tag)) % end)
    }
}

impl Iterator for Keys<'_> {
    type Item = Result<Vec<u8>>;

    /// After an error it goes on with the next bucket.
    fn next(&mut self) -> Option<Self::Item> {
        let engine = self.store.engine();
        while self.ready.is_empty() && self.next.partition < engine.geometry.partitions {
            let Hash { partition, tag } = self.next;
            let outcome = engine.keys_from(self.next, &mut self.ready);
            self.next =
                match outcome.unwrap_or_else(|_| engine.partition(partition).table().next_home_tag(tag)) {
                    tag if tag < 1 << TAG_BITS => Hash { partition, tag },
                    _ => Hash { partition: partition + 1, tag: 0 },
                };
            if let Err(error) = outcome {
                return Some(Err(error));
            }
        }
        self.ready.pop().map(Ok)
    }
}

impl Iterator for Iter<'_> {
    type Item = Result<(Vec<u8>, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        let store = self.0.store;
        self.0.find_map(|key| key.and_then(|key| Ok(store.get(&key)?.map(|value| (key, value)))).transpose())
    }
}
