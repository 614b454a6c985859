//! Increments. Each is a compare-and-swap, so it is atomic against other programs that use the store, too.

use std::collections::HashMap;

use nibble::{Store, Swap};

use super::batch::{Amendment, Promise};
use super::rejection::{Rejection, Result};
use super::request::integer;

/// About what an increment takes while it waits, besides its key.
const OVERHEAD: usize = 256;

fn number(value: Option<&[u8]>) -> Result<i64> {
    value.map_or(Some(0), integer).ok_or(Rejection::NoInteger)
}

/// One increment, at once.
pub fn add(store: &Store, key: &[u8], step: i64) -> Result<i64> {
    loop {
        let old = store.get(key)?;
        let sum = number(old.as_deref())?.checked_add(step).ok_or(Rejection::Overflow)?;
        if store.compare_and_swap(key, old.as_deref(), Some(sum.to_string().as_bytes()))? {
            return Ok(sum);
        }
    }
}

type Steps = Vec<(Promise, i64)>;

/// Increments that wait. All of one key's become one swap, and the swaps share their waits for the medium.
#[derive(Default)]
pub struct Counters {
    steps: HashMap<Vec<u8>, Steps>,
    pub bytes: usize,
}

/// A key whose value was a number when it was read.
struct Reading {
    key: Vec<u8>,
    steps: Steps,
    old: Option<Vec<u8>>,
    new: String,
    start: i64,
}

impl Counters {
    pub fn push(&mut self, promise: Promise, key: &[u8], step: i64) {
        self.steps.entry(key.into()).or_default().push((promise, step));
        self.bytes += key.len() + OVERHEAD;
    }

    pub fn has(&self, key: &[u8]) -> bool {
        self.steps.contains_key(key)
    }

    /// Gives each increment its reply.
    pub fn commit(&mut self, store: &Store, replies: &mut Vec<Amendment>) {
        if std::mem::take(&mut self.bytes) == 0 {
            return;
        }
        let refuse = |replies: &mut Vec<_>, steps: &Steps, rejection: Rejection| {
            replies.extend(steps.iter().map(|(promise, _)| (*promise, Err(rejection.clone()))));
        };
        let mut readings = Vec::new();
        for (key, steps) in self.steps.drain() {
            match store.get(&key).map_err(Rejection::from).and_then(|old| Ok((number(old.as_deref())?, old)))
            {
                Ok((start, old)) => {
                    let new = apply(start, &steps, |_| {}).to_string();
                    readings.push(Reading { key, steps, old, new, start });
                }
                Err(rejection) => refuse(replies, &steps, rejection),
            }
        }
        let swaps: Vec<Swap> =
            readings.iter().map(|it| (&*it.key, it.old.as_deref(), it.new.as_bytes())).collect();
        let mut missed = Vec::new();
        let (tried, outcome) = store.swap_many(&swaps, &mut missed);
        for (index, Reading { key, steps, start, .. }) in readings.iter().enumerate() {
            if index < tried && missed.binary_search(&index).is_err() {
                apply(*start, steps, |reply| replies.push(reply));
            } else if let Err(error @ nibble::Error::InDoubt) = outcome {
                refuse(replies, steps, error.into());
            } else {
                // Another program came between, or the store is full. The key has not changed.
                replies.extend(steps.iter().map(|&(promise, step)| (promise, add(store, key, step))));
            }
        }
    }
}

/// The sum of `start` and the steps, but for those that would overflow.
fn apply(start: i64, steps: &Steps, mut reply: impl FnMut(Amendment)) -> i64 {
    steps.iter().fold(start, |sum, &(promise, step)| {
        reply((promise, sum.checked_add(step).ok_or(Rejection::Overflow)));
        sum.checked_add(step).unwrap_or(sum)
    })
}
