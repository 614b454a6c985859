//! The plain writes and the increments of all clients, gathered so that they share their waits for the medium.
//!
//! Each has its `OK` among its client's replies already. So nothing is sent to a client until the batch is empty and
//! the [amendments](Amendment) have been applied. A commit does the increments and then the writes. Whatever would notice that
//! order, or the delay, commits the batch first.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::Range;

use nibble::Store;

use super::counters::Counters;
use super::rejection::{Rejection, Result};
use super::request::Word;

/// A batch is committed once it has this many pairs, or this many bytes.
const PAIRS: usize = 4096;
const BYTES: usize = 4 << 20;

/// Where a write's `OK` is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Promise {
    pub client: usize,
    pub offset: usize,
}

/// A reply that is not `OK` after all.
pub type Amendment = (Promise, Result<i64>);

#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    pairs: Vec<[Range<usize>; 2]>,
    /// Each write, with its pairs.
    writes: Vec<(Promise, Range<usize>)>,
    /// The hashes of the keys of the first `hashed` pairs. They are made only when somebody asks.
    hashes: HashSet<u64>,
    hashed: usize,
    counters: Counters,
    pub amendments: Vec<Amendment>,
}

impl Batch {
    /// `words` are keys and values in turn.
    pub fn put(&mut self, store: &Store, promise: Promise, words: &[Word]) {
        let first = self.pairs.len();
        for pair in words.as_chunks::<2>().0 {
            self.pairs.push(pair.each_ref().map(|word| {
                self.bytes.extend_from_slice(word);
                self.bytes.len() - word.len()..self.bytes.len()
            }));
        }
        self.writes.push((promise, first..self.pairs.len()));
        if self.pairs.len() >= PAIRS || self.bytes.len() >= BYTES {
            self.commit(store);
        }
    }

    pub fn increment(&mut self, store: &Store, promise: Promise, key: &[u8], step: i64) {
        if self.may_write(key) {
            self.commit(store);
        }
        self.counters.push(promise, key, step);
        if self.counters.bytes >= BYTES {
            self.commit(store);
        }
    }

    /// Commits the batch if it may change `key`.
    #[inline]
    pub fn settle(&mut self, store: &Store, key: &[u8]) {
        if !self.is_empty() && (self.may_write(key) || self.counters.has(key)) {
            self.commit(store);
        }
    }

    fn may_write(&mut self, key: &[u8]) -> bool {
        for [key, _] in &self.pairs[self.hashed..] {
            self.hashes.insert(self.hashes.hasher().hash_one(&self.bytes[key.clone()]));
        }
        self.hashed = self.pairs.len();
        self.hashed > 0 && self.hashes.contains(&self.hashes.hasher().hash_one(key))
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.counters.bytes == 0
    }

    /// Afterwards each write is durable or refused. One that is refused does not stop those after it.
    pub fn commit(&mut self, store: &Store) {
        self.counters.commit(store, &mut self.amendments);
        let bytes = |range: &Range<usize>| &self.bytes[range.clone()];
        let pairs: Vec<_> = self.pairs.iter().map(|[key, value]| (bytes(key), bytes(value))).collect();
        let mut writes = &self.writes[..];
        while let Some((_, first)) = writes.first() {
            // The library would go through all the pairs again for each write that a full store refuses.
            let end = if writes.len() == self.writes.len() { pairs.len() } else { first.end };
            let (count, outcome) = store.put_counting(&pairs[first.start..end]);
            let reached = first.start + count;
            writes = &writes[writes.partition_point(|(_, pairs)| pairs.end <= reached)..];
            if let Err(error) = outcome
                && let Some((promise, pairs)) = writes.split_off_first()
            {
                self.amendments.push((*promise, Err(Rejection::After(reached - pairs.start, error))));
            }
        }
        self.bytes.clear();
        self.bytes.shrink_to(2 * BYTES);
        self.pairs.clear();
        self.writes.clear();
        self.hashes.clear();
        self.hashed = 0;
    }
}
