//! Writing: append the record, make it durable, turn the key's entry to it, make that durable.

use std::sync::atomic::Ordering::{Relaxed, Release};

use libtwz::durable;

use crate::clients::Me;
use crate::engine::Engine;
use crate::index::bucket::{Found, tag_of};
use crate::index::{Entered, Hash, home_number};
use crate::log::{Location, Record, SegmentRef, Shape, State, Tail};
use crate::{Key, Result};

/// The most records of a batch that share their barriers.
const GROUP: usize = 4096;

/// A key, the value that it must have, which is `None` for absent, and the value that it then gets.
pub type Swap<'a> = (&'a [u8], Option<&'a [u8]>, &'a [u8]);

/// What a key must hold for a write to happen.
#[derive(Clone, Copy)]
pub enum Expected<'a> {
    Anything,
    Exactly(Option<&'a [u8]>),
}

impl Expected<'_> {
    #[inline(always)]
    fn accepts(self, old: Option<Record>) -> bool {
        match (self, old) {
            (Self::Anything, _) | (Self::Exactly(None), None) => true,
            (Self::Exactly(Some(value)), Some(record)) => record.value().equals(value),
            _ => false,
        }
    }
}

/// A record that is in a tail, and that no entry leads to yet.
#[derive(Clone, Copy)]
struct Staged<'a> {
    hash: Hash,
    key: &'a [u8],
    value: &'a [u8],
    entry: u64,
    length: u64,
}

/// The record that a key has.
#[derive(Clone, Copy)]
struct Old<'a> {
    found: Found<'a>,
    record: Record<'a>,
    segment: SegmentRef<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    Alone,
    /// As `Alone`, and in place if the value fits.
    InPlace,
    /// The caller makes the barrier, and has a pin until then, so that the old record stays.
    InGroup,
}

impl Engine {
    /// Says whether the key was as expected.
    #[inline(always)]
    pub fn put(&self, me: Me, hash: Hash, key: &[u8], value: &[u8], expected: Expected) -> Result<bool> {
        let shape = Shape::of(key, value)?;
        let mut tail = self.tail(me, hash, shape.length())?;
        let staged = self.stage(&mut tail, hash, shape, key, value)?;
        self.barrier()?;
        let in_place = self.geometry.in_place != 0
            && !self.is_large(staged.length)
            && self.root().epochs.allows_overwrites();
        self.publish(me, &mut tail, &staged, expected, if in_place { Manner::InPlace } else { Manner::Alone })
    }

    /// Adds the pairs that are stored and durable to `done`.
    pub fn put_many<K: Key, V: AsRef<[u8]>>(&self, me: Me, pairs: &[(K, V)], done: &mut usize) -> Result<()> {
        // The caller's code runs here, with no lock held.
        pairs.chunks(GROUP).try_for_each(|pairs| {
            let pairs = pairs.iter().map(|(key, value)| (key.key_bytes(), value.as_ref()));
            self.put_groups(me, pairs.collect(), done, |_| Expected::Anything, |_| {})
        })
    }

    /// As `put_many`. Adds the indices of those whose key was not as expected to `missed`.
    pub fn swap_many(&self, me: Me, swaps: &[Swap], done: &mut usize, missed: &mut Vec<usize>) -> Result<()> {
        swaps.chunks(GROUP).try_for_each(|chunk| {
            let pairs = chunk.iter().map(|&(key, _, new)| (key, new)).collect();
            self.put_groups(me, pairs, done, |index| Expected::Exactly(swaps[index].1), |it| missed.push(it))
        })
    }

    /// The closures get indices that count on from `done`.
    fn put_groups<'a>(
        &self,
        me: Me,
        pairs: Vec<(&[u8], &[u8])>,
        done: &mut usize,
        expected: impl Fn(usize) -> Expected<'a>,
        mut miss: impl FnMut(usize),
    ) -> Result<()> {
        let mut pairs = pairs.into_iter().peekable();
        let mut group = Vec::new();
        while let Some((key, value)) = pairs.next() {
            let (shape, hash) = (Shape::of(key, value)?, self.hash(key));
            let mut tail = self.tail(me, hash, shape.length())?;
            group.clear();
            group.push(self.stage(&mut tail, hash, shape, key, value)?);
            while let Some(&(key, value)) = pairs.peek()
                && let Some(shape) =
                    Shape::of(key, value).ok().filter(|shape| tail.has_room_for(shape.length()))
            {
                group.push(self.stage(&mut tail, self.hash(key), shape, key, value)?);
                pairs.next();
            }
            self.barrier()?;
            let _pinned = self.pin(me);
            let mut count = 0;
            let published: Result<()> = group.iter().try_for_each(|staged| {
                group.get(count + 8).inspect(|coming| self.prefetch_home(coming.hash));
                if !self.publish(me, &mut tail, staged, expected(*done + count), Manner::InGroup)? {
                    miss(*done + count);
                    // A tail takes back only its last records, so one that others follow stays as garbage.
                    if count + 1 < group.len() {
                        tail.kept += staged.length;
                        tail.segment.bury(staged.length);
                    }
                }
                count += 1;
                Ok(())
            });
            self.barrier()?;
            *done += count;
            published?;
        }
        Ok(())
    }

    #[inline(always)]
    fn stage<'k>(
        &self,
        tail: &mut Tail,
        hash: Hash,
        shape: Shape,
        key: &'k [u8],
        value: &'k [u8],
    ) -> Result<Staged<'k>> {
        let length = shape.length();
        let (location, bytes) = tail.append(length, |bytes| shape.write(bytes, key, value));
        self.persist(bytes.addresses())?;
        Ok(Staged { hash, key, value, entry: location.entry(hash.tag, length), length })
    }

    #[inline(always)]
    fn publish(
        &self,
        me: Me,
        tail: &mut Tail,
        new: &Staged,
        expected: Expected,
        manner: Manner,
    ) -> Result<bool> {
        let mut home = self.enter(me, new.hash, manner == Manner::InPlace)?;
        match self.find_usual(&home, new.hash, new.key, manner == Manner::InPlace) {
            Some(old) if expected.accepts(Some(old.record)) => {
                self.replace(me, &mut home, old, &mut tail.kept, new, manner).map(|()| true)
            }
            _ => self.publish_otherwise(me, home, &mut tail.kept, *new, expected, manner),
        }
    }

    #[inline(never)]
    fn publish_otherwise<'a>(
        &'a self,
        me: Me<'a>,
        mut home: Entered<'a>,
        kept: &mut u64,
        new: Staged,
        expected: Expected,
        manner: Manner,
    ) -> Result<bool> {
        loop {
            let (table, old) = (home.table, self.find(&home, new.hash, new.key)?);
            if !expected.accepts(old.map(|old| old.record)) {
                return Ok(false);
            }
            if let Some(old) = old {
                return self.replace(me, &mut home, old, kept, &new, manner).map(|()| true);
            }
            if let Some(slot) = home.insert(new.entry) {
                *kept += new.length;
                let count = table.partition.count().fetch_add(1, Relaxed).wrapping_add(1);
                self.commit(&home, Found { slot, entry: new.entry }, manner)?;
                drop(home);
                self.adjust(me, table, count);
                return Ok(true);
            }
            drop(home);
            self.grow(me, table)?;
            home = self.enter(me, new.hash, manner == Manner::InPlace)?;
        }
    }

    /// `kept` is the tail's.
    #[inline(always)]
    fn replace(
        &self,
        me: Me,
        home: &mut Entered,
        old: Old,
        kept: &mut u64,
        new: &Staged,
        manner: Manner,
    ) -> Result<()> {
        let Old { found, record, segment } = old;
        me.client.displacing.store(found.entry, Release);
        home.replace(found, new.entry);
        *kept += new.length;
        self.commit(home, found, manner)?;
        // Compaction and guards announce themselves and then look at the home, so one side sees the other.
        if manner == Manner::InPlace
            && record.has_room_for(new.value.len())
            && self.root().epochs.allows_overwrites()
            && !matches!(segment.state(), State::Busy(_))
        {
            home.overwrite(
                found,
                #[inline(always)]
                || {
                    record.overwrite(new.value);
                    self.persist(record.bytes.addresses())?;
                    self.barrier()
                },
            )?;
            self.commit(home, found, manner)?;
            *kept -= new.length;
        } else {
            segment.bury(record.length());
        }
        me.client.displacing.store(0, Release);
        Ok(())
    }

    /// Says whether the key was there, and as expected.
    pub fn delete(&self, me: Me, key: &[u8], expected: Expected) -> Result<bool> {
        self.check_unbroken()?;
        let hash = self.hash(key);
        let mut home = self.enter(me, hash, false)?;
        let (table, old) = (home.table, self.find(&home, hash, key)?);
        let Some(Old { found, record, segment }) = old.filter(|old| expected.accepts(Some(old.record)))
        else {
            return Ok(false);
        };
        me.client.displacing.store(found.entry, Release);
        home.replace(found, 0);
        self.commit(&home, found, Manner::Alone)?;
        segment.bury(record.length());
        me.client.displacing.store(0, Release);
        let number = home_number(hash.tag, table.rows());
        home.draw_in(|entry| home_number(tag_of(entry), table.rows()) == number);
        let count = table.partition.count().fetch_sub(1, Relaxed).wrapping_sub(1);
        drop(home);
        self.adjust(me, table, count);
        Ok(true)
    }

    /// None says nothing. `whole` if more than the record's key will be needed.
    #[inline(always)]
    fn find_usual<'a>(&'a self, home: &Entered<'a>, hash: Hash, key: &[u8], whole: bool) -> Option<Old<'a>> {
        let found = home.look().likeliest(hash.tag)?;
        let segment = self.segment_of(Location::of_entry(found.entry)).ok()?;
        Some(Old { found, record: self.usual_record(found.entry, key, whole)?, segment })
    }

    #[inline]
    fn find<'a>(&'a self, home: &Entered<'a>, hash: Hash, key: &[u8]) -> Result<Option<Old<'a>>> {
        let outcome = home.look().search(hash.tag, |found| {
            let location = Location::of_entry(found.entry);
            match self.record(location) {
                Ok(record) if !record.key().equals(key) => None,
                record => Some(
                    record.and_then(|record| Ok(Old { found, record, segment: self.segment_of(location)? })),
                ),
            }
        });
        outcome.transpose()
    }

    /// Makes a slot durable, and the reach that leads to it.
    #[inline(always)]
    fn commit(&self, home: &Entered, found: Found, manner: Manner) -> Result<()> {
        if !self.is_persistent() {
            return Ok(());
        }
        let (bucket, slot) = (home.look().home.bucket(0), durable::addresses(found.slot));
        if !durable::addresses(bucket).contains(&slot.start) {
            self.persist(durable::addresses(bucket.control()))?;
        }
        self.persist(slot)?;
        if manner == Manner::InGroup { Ok(()) } else { self.barrier() }
    }
}
