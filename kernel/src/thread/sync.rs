//! Sleeping on words and waking them: the only way for a program to block.
//!
//! A word is named by its object and offset. A sleeper compares the word and joins its bucket under the bucket's
//! lock, and a waker takes that lock after its store, so no wake-up is lost.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use licorice_abi::{Error, FOREVER, OBJECT_SIZE, PAGE_SIZE};
use licorice_logic::waiters::{Place, Waiters};

use super::{Thread, scheduler};
use crate::arch::clock;
use crate::lock::{Guard, Lock};
use crate::memory::{admit, mapped};
use crate::object::{Access, Key, Object, Page};

const BUCKETS: usize = 64;
/// How many sleeps a thread may have however short memory is, so that it can always wait for some to be freed.
const ALWAYS_ADMITTED: usize = 4;

/// A word's object and offset. The life of a thread is the word at its token in no object.
pub type Word = (Key, u64);

/// Each sleeper has the index of its operation with it.
type Bucket = Waiters<Word, (Arc<Thread>, u64)>;

static TABLE: [Lock<Bucket>; BUCKETS] = [const { Lock::new(Bucket::EMPTY) }; BUCKETS];
static LIVE_TOKENS: Lock<BTreeSet<u64>> = Lock::new(BTreeSet::new());

fn bucket_index(object: Key) -> usize {
    object.get() as usize % BUCKETS
}

/// Two are locked in the order of their indices.
#[inline(always)]
fn bucket(object: Key) -> Guard<'static, Bucket> {
    TABLE[bucket_index(object)].lock()
}

#[derive(Default)]
pub(super) struct Sleep {
    /// One more than the index of the operation that ended it, or zero.
    ended: AtomicU64,
    /// Whether it is on one word alone.
    is_movable: AtomicBool,
    /// Where it was last moved to. It is set under the lock of the bucket that it left.
    moved: Lock<Option<Place<Word>>>,
}

impl Sleep {
    fn end(&self, index: u64) -> bool {
        self.ended.compare_exchange(0, index + 1, SeqCst, SeqCst).is_ok()
    }

    fn ended_by(&self) -> Option<u64> {
        self.ended.load(SeqCst).checked_sub(1)
    }
}

/// The calling thread while it gathers the words to sleep on.
pub struct Sleeper<'a> {
    thread: &'a Thread,
    /// Where it sleeps, each with the index of its operation. Of the first, `count` are in use.
    first_places: [Option<(Place<Word>, u64)>; ALWAYS_ADMITTED],
    count: usize,
    more_places: Vec<(Place<Word>, u64)>,
}

impl<'a> Sleeper<'a> {
    pub fn new(thread: &'a Thread, is_movable: bool) -> Self {
        // A waker finds the thread only through a bucket, whose lock orders these.
        thread.sleep.ended.store(0, Relaxed);
        thread.sleep.is_movable.store(is_movable, Relaxed);
        Self { thread, first_places: [None; _], count: 0, more_places: Vec::new() }
    }

    /// Whether one of its sleeps has ended already.
    pub fn is_woken(&self) -> bool {
        self.thread.sleep.ended_by().is_some()
    }

    /// Sleeps on `word` if `is_unchanged`, and otherwise counts as woken by operation `index`.
    pub fn add(&mut self, word: Word, index: u64, is_unchanged: impl FnOnce() -> bool) -> Result<(), Error> {
        self.try_add(word, index, || Some(is_unchanged())).map(drop)
    }

    /// Like [`Self::add`], but does nothing if `is_unchanged` cannot tell. Returns whether it could.
    #[inline]
    pub fn try_add(
        &mut self,
        word: Word,
        index: u64,
        is_unchanged: impl FnOnce() -> Option<bool>,
    ) -> Result<bool, Error> {
        if self.count == ALWAYS_ADMITTED {
            admit()?;
            self.more_places.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
        }
        let mut bucket = bucket(word.0);
        match is_unchanged() {
            Some(true) => {
                let place = (bucket.join(word, (self.thread.shared(), index)), index);
                match self.first_places.get_mut(self.count) {
                    Some(free) => (*free, self.count) = (Some(place), self.count + 1),
                    None => self.more_places.push(place),
                }
            }
            Some(false) => _ = self.thread.sleep.end(index),
            None => return Ok(false),
        }
        Ok(true)
    }

    pub fn add_life(&mut self, token: u64, index: u64) -> Result<(), Error> {
        self.add((Key::NONE, token), index, || LIVE_TOKENS.lock().contains(&token))
    }

    /// Returns the index of the sleep that ended. A wake that was counted is never reported as anything else.
    #[inline]
    pub fn wait(mut self, deadline: u64) -> Result<u64, Error> {
        let thread = self.thread;
        let failure = loop {
            if thread.depth() > 0 {
                thread.end_doomed_callers();
            }
            if let Some(index) = thread.sleep.ended_by() {
                return Ok(index);
            } else if deadline != FOREVER && clock::now() >= deadline {
                break Error::TimedOut;
            } else if thread.is_ending() || thread.depth() == 0 && thread.upcalls.is_interrupting() {
                break Error::Interrupted;
            }
            scheduler::park(thread, deadline);
        };
        self.leave();
        let outcome = thread.sleep.ended_by().ok_or(failure);
        if outcome == Err(Error::Interrupted) && thread.depth() == 0 {
            thread.upcalls.note_interrupted();
        }
        outcome
    }

    fn leave(&mut self) {
        let sleep = &self.thread.sleep;
        let moved = || sleep.is_movable.load(Relaxed).then(|| sleep.moved.lock().take()).flatten();
        let first = &self.first_places[..core::mem::take(&mut self.count)];
        for &(place, index) in first.iter().flatten().chain(&self.more_places) {
            let mut next = Some(place);
            while let Some(place) = next {
                // Whoever ended the sleep has taken it from its place.
                if sleep.ended_by() != Some(index) {
                    bucket(place.0.0).leave(place);
                }
                next = moved();
            }
        }
        self.more_places.clear();
    }
}

impl Drop for Sleeper<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.count > 0 {
            self.leave();
        }
    }
}

fn all_words(object: Key) -> RangeInclusive<Word> {
    (object, 0)..=(object, u64::MAX)
}

#[inline(always)]
fn wake_those(object: Key, most: u64, take: impl Fn(&mut Bucket) -> Option<(Arc<Thread>, u64)>) -> u64 {
    let (mut bucket, mut count) = (bucket(object), 0);
    while count < most
        && let Some((thread, index)) = take(&mut bucket)
    {
        if thread.sleep.end(index) {
            scheduler::unpark(&thread);
            count += 1;
        }
    }
    count
}

/// Wakes up to `most` sleepers, the earliest first, and returns how many.
pub fn wake(word: Word, most: u64) -> u64 {
    wake_those(word.0, most, |bucket| bucket.take(word, u64::MAX))
}

/// Has up to `most` sleepers on `from` sleep on `to` instead, and returns how many. One that has other sleeps too is woken.
pub fn transfer(from: Word, to: Word, most: u64) -> u64 {
    let (source, target) = (bucket_index(from.0), bucket_index(to.0));
    let mut buckets = [Some(source.min(target)), (source != target).then_some(source.max(target))]
        .map(|index| index.map(|index| TABLE[index].lock()));
    let (source, target) = (usize::from(source > target), usize::from(target > source));
    let (last, mut count) = (buckets[source].as_ref().map_or(0, |bucket| bucket.arrivals()), 0);
    while count < most
        && let Some(bucket) = &mut buckets[source]
        && let Some((thread, index)) = bucket.take(from, last)
    {
        if !thread.sleep.is_movable.load(Relaxed) {
            count += u64::from(thread.sleep.end(index));
            scheduler::unpark(&thread);
        } else if let Some(bucket) = &mut buckets[target] {
            let place = bucket.join(to, (Arc::clone(&thread), index));
            *thread.sleep.moved.lock() = Some(place);
            count += 1;
        }
    }
    count
}

/// Wakes every sleeper on an object that has ended.
pub fn wake_object(object: Key) {
    wake_those(object, u64::MAX, |bucket| bucket.take_any(&all_words(object)));
}

pub fn has_sleepers(object: Key) -> bool {
    bucket(object).has_any(&all_words(object))
}

/// The name of the word at `offset`, on the page that holds it.
pub fn word_on(page: &Page<'_>, offset: u64) -> Word {
    (page.object, page.offset + offset % PAGE_SIZE)
}

/// The word at `address` and its name, if this CPU's page tables tell.
#[inline(always)]
pub fn mapped_word(address: u64) -> Option<(Word, mapped::Word)> {
    mapped::word(address).map(|(label, word)| ((Key::numbered(label), address % OBJECT_SIZE), word))
}

/// Changes an aligned word for the kernel and wakes its sleepers. The news is lost if the object has ended, or if
/// a program has given the word's page away and no frame is left.
pub fn announce(object: &Object, offset: u64, change: impl Fn(u64) -> u64) {
    update(object, offset, change, u64::MAX);
}

/// Like [`announce`], and wakes no more than `most`.
pub fn update(object: &Object, offset: u64, change: impl Fn(u64) -> u64, most: u64) {
    let outcome = object.with_page(offset, Access::KERNEL_WRITE, |page| {
        let _ = page.frame.words()[(offset % PAGE_SIZE / 8) as usize]
            .fetch_update(SeqCst, SeqCst, |old| Some(change(old)));
        wake(word_on(&page, offset), most);
    });
    // A page that is on the disk gets its counts of marks when it comes in.
    if outcome == Err(Error::Io) {
        wake((object.key, offset), most);
    }
}

pub(super) fn note_birth(token: u64) {
    LIVE_TOKENS.lock().insert(token);
}

pub(super) fn note_death(token: u64) {
    LIVE_TOKENS.lock().remove(&token);
    wake((Key::NONE, token), u64::MAX);
}
