//! The handle that programs use.

use std::fmt;
use std::sync::Arc;

use libtwz::abi::{FOREVER, ObjectId};
use libtwz::name;

use crate::background::Background;
use crate::clients::Me;
use crate::engine::Engine;
use crate::index::Hash;
use crate::read::Try;
use crate::write::{Expected, Swap};
use crate::{Guard, Iter, Key, Keys, Options, Result, Stats};

/// After this many tries that writers have spoilt, a reader copies under a guard, which nothing spoils.
const TRIES: usize = 8;

/// An open store. Threads share it by reference, and each operation on a key is atomic.
///
/// In a persistent store a write is durable when it returns. Drop the handle before the program ends: otherwise the
/// next program's first write has to read the whole index.
pub struct Store {
    engine: Arc<Engine>,
    background: Option<Background>,
}

impl Store {
    pub(crate) fn new(engine: Arc<Engine>, has_background: bool) -> Self {
        Self { engine, background: has_background.then(Background::default) }
    }

    /// Opens the store at `path`. [`Options`] creates one.
    pub fn open(path: impl AsRef<[u8]>) -> Result<Self> {
        Self::open_id(name::lookup(path)?)
    }

    pub fn open_id(id: ObjectId) -> Result<Self> {
        Options::new(0).open_id(id)
    }

    /// The ID of the store's root object.
    pub fn id(&self) -> ObjectId {
        self.engine.objects.root().id()
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    #[inline(always)]
    fn me(&self) -> Result<Me<'_>> {
        self.engine.known().map_or_else(|| self.join(FOREVER), Ok)
    }

    #[cold]
    fn join(&self, deadline: u64) -> Result<Me<'_>> {
        let me = self.engine.join(deadline)?;
        self.background.as_ref().inspect(|background| background.start(&self.engine));
        Ok(me)
    }

    /// A copy of the key's value.
    #[inline]
    pub fn get(&self, key: impl Key) -> Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        Ok(self.get_into(key, &mut value)?.then_some(value))
    }

    /// Makes `value` a copy of the key's value, or empty if there is none. Says whether there is one.
    #[inline]
    pub fn get_into(&self, key: impl Key, value: &mut Vec<u8>) -> Result<bool> {
        match key.key_bytes().try_into() {
            Ok(word) => self.read_word(word, value),
            Err(_) => self.read_bytes(self.engine.hash(key.key_bytes()), key.key_bytes(), value),
        }
    }

    fn read_word(&self, key: [u8; 8], value: &mut Vec<u8>) -> Result<bool> {
        self.read(self.engine.hash(&key), &key, value)
    }

    fn read_bytes(&self, hash: Hash, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.read(hash, key, value)
    }

    #[inline(always)]
    fn read(&self, hash: Hash, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        match self.engine.glimpse(hash, key) {
            Some(sighting) if sighting.copy(sighting.record.value(), value) => Ok(true),
            _ => self.read_patiently(hash, key, value),
        }
    }

    #[inline(never)]
    fn read_patiently(&self, hash: Hash, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let mut tries = 0;
        loop {
            match self.engine.try_read(hash, key, value)? {
                Try::Found(()) => return Ok(true),
                Try::Absent => break value.clear(),
                Try::Again => tries += 1,
            }
            if tries % TRIES == 0
                && let Some(outcome) = self.read_guarded(key, value)
            {
                return outcome;
            }
        }
        Ok(false)
    }

    /// None if the value is short, so that a try is bound to succeed soon, or if the thread would have to wait to join.
    #[cold]
    fn read_guarded(&self, key: &[u8], value: &mut Vec<u8>) -> Option<Result<bool>> {
        let me = (value.len() > 1024).then(|| self.engine.known().or_else(|| self.join(0).ok())).flatten()?;
        let guard = Guard::new(&self.engine, me);
        value.clear();
        Some(guard.get(key).map(|found| found.inspect(|found| value.extend_from_slice(found)).is_some()))
    }

    /// Looks up many keys, faster than one by one. `visit` gets each key's index and value, in order.
    pub fn get_many<K: Key>(&self, keys: &[K], mut visit: impl FnMut(usize, Option<&[u8]>)) -> Result<()> {
        let mut value = Vec::new();
        self.engine.with_prefetch(keys, |index, hash| {
            let is_found = self.read_bytes(hash, keys[index].key_bytes(), &mut value)?;
            visit(index, is_found.then_some(&value));
            Ok(())
        })
    }

    pub fn contains(&self, key: impl Key) -> Result<bool> {
        self.engine.contains(key.key_bytes())
    }

    /// For reading values without copying them.
    #[inline]
    pub fn guard(&self) -> Result<Guard<'_>> {
        Ok(Guard::new(&self.engine, self.me()?))
    }

    /// Gives the key this value. The store needs room for the new record beside the old one.
    #[inline]
    pub fn put(&self, key: impl Key, value: impl AsRef<[u8]>) -> Result<()> {
        match key.key_bytes().try_into() {
            Ok(word) => self.put_word(word, value.as_ref()),
            Err(_) => self.put_bytes(key.key_bytes(), value.as_ref(), Expected::Anything).map(drop),
        }
    }

    fn put_word(&self, key: [u8; 8], value: &[u8]) -> Result<()> {
        self.write(&key, value, Expected::Anything).map(drop)
    }

    fn put_bytes(&self, key: &[u8], value: &[u8], expected: Expected) -> Result<bool> {
        self.write(key, value, expected)
    }

    #[inline(always)]
    fn write(&self, key: &[u8], value: &[u8], expected: Expected) -> Result<bool> {
        // The miss in the index starts before all else, so that it overlaps the end of the thread's last operation.
        let hash = self.engine.hash(key);
        self.engine.prefetch_home(hash);
        self.engine.put(self.me()?, hash, key, value, expected)
    }

    /// Puts the pairs in order, with far fewer waits for the medium than one by one. It is not atomic: after an error
    /// some first pairs are there, and after a power cut any of them.
    pub fn put_many<K: Key, V: AsRef<[u8]>>(&self, pairs: &[(K, V)]) -> Result<()> {
        self.put_counting(pairs).1
    }

    /// As [`Self::put_many`], and says how many first pairs are stored. After any error but
    /// [`InDoubt`](crate::Error::InDoubt), the others are not.
    pub fn put_counting<K: Key, V: AsRef<[u8]>>(&self, pairs: &[(K, V)]) -> (usize, Result<()>) {
        let mut done = 0;
        let outcome = self.me().and_then(|me| self.engine.put_many(me, pairs, &mut done));
        (done, outcome)
    }

    /// Says whether the key was there. It needs no room.
    pub fn delete(&self, key: impl Key) -> Result<bool> {
        self.engine.delete(self.me()?, key.key_bytes(), Expected::Anything)
    }

    /// Gives the key the value `new` if it has the value `old`, and says whether it had. `None` stands for absent.
    pub fn compare_and_swap(&self, key: impl Key, old: Option<&[u8]>, new: Option<&[u8]>) -> Result<bool> {
        let key = key.key_bytes();
        match (old, new) {
            (None, None) => Ok(!self.engine.contains(key)?),
            (_, None) => self.engine.delete(self.me()?, key, Expected::Exactly(old)),
            (_, Some(new)) => self.put_bytes(key, new, Expected::Exactly(old)),
        }
    }

    /// [Compares and swaps](Self::compare_and_swap) in order, and shares the waits as [`Self::put_counting`] does. It says
    /// how many first ones were tried, and makes `missed` the indices of those whose key had another value.
    pub fn swap_many(&self, swaps: &[Swap], missed: &mut Vec<usize>) -> (usize, Result<()>) {
        let mut done = 0;
        missed.clear();
        let outcome = self.me().and_then(|me| self.engine.swap_many(me, swaps, &mut done, missed));
        missed.retain(|&index| index < done);
        (done, outcome)
    }

    pub fn keys(&self) -> Keys<'_> {
        Keys::new(self)
    }

    /// Goes through the keys as [`Self::keys`] does, a few at a time and with no state but a number. It makes `keys`
    /// those at `cursor`, which may be none, and returns the next cursor. The first is 0, and so is the one after the last.
    pub fn scan(&self, cursor: u64, keys: &mut Vec<Vec<u8>>) -> Result<u64> {
        self.engine.scan(cursor, keys)
    }

    /// Every key with its value.
    pub fn iter(&self) -> Iter<'_> {
        Iter(self.keys())
    }

    /// It reads the whole index. The figures agree with each other only while nobody writes or compacts.
    pub fn stats(&self) -> Result<Stats> {
        self.me()?;
        self.engine.stats()
    }

    /// Checks every record against the index and the accounts, and returns the number of keys. Writers wait meanwhile.
    /// Values have no checksum, so damage inside one goes unnoticed.
    pub fn check(&self) -> Result<u64> {
        self.engine.check(self.me()?)
    }

    /// Compacts every segment that has garbage, and gives back the memory that is not in use.
    pub fn compact(&self) -> Result<()> {
        self.engine.compact_all(self.me()?)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some(background) = self.background.take() {
            background.stop(&self.engine);
        }
        // What this leaves undone, the next client does.
        let _ = self.engine.leave();
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Store({})", self.id())
    }
}
