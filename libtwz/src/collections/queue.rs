//! A queue: a ring of values, and a word on which consumers sleep.
//!
//! Both sides touch that word only under the object's lock. A consumer that finds the queue empty sets `ARMED`. A
//! producer that finds it set changes the word, wakes all, and clears the bit last, all before it commits. So a push
//! that commits has woken every consumer, wherever producers are killed, and they wait for the lock to see its end.

use core::fmt;
use core::marker::PhantomData;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use super::run::Run;
use super::value::{self, CopyOut, Source};
use super::{blocking_deadline, change, show};
use crate::event::{sleep_while, wait_any, wake_all};
use crate::{Cell, Error, Invariant, Result, Tx, abi, transaction};

const ARMED: u64 = 1;
/// A queue that becomes empty frees a ring with more places than this.
const KEPT_CAPACITY: usize = 64;

#[derive(Clone, Copy, Invariant)]
#[repr(C)]
struct Header {
    offset: u64,
    length: u32,
    capacity: u32,
    first: u64,
}

const EMPTY: Header = Header { offset: 0, length: 0, capacity: 0, first: 0 };

/// A first-in, first-out queue in an object, for any number of producers and consumers.
///
/// A value that is popped in a transaction is back at the front if that rolls back. So work that is done in the
/// same transaction is done exactly once. Values move when the queue grows.
#[repr(C)]
pub struct IQueue<T> {
    header: Cell<Header>,
    signal: AtomicU64,
    values: PhantomData<fn() -> T>,
}

/// A checked copy of the header.
struct Ring<'a, T> {
    run: Run<'a, T>,
    first: usize,
    length: usize,
}

impl<'a, T: Invariant> Ring<'a, T> {
    /// The place that is `index` behind the front.
    fn place(&self, index: usize) -> Result<Run<'a, T>> {
        let position = (self.first + index) % self.run.len().max(1);
        self.run.part(position..position + 1)
    }

    /// The values in order: up to the end of the run, and from its start.
    fn halves(&self) -> Result<[Run<'a, T>; 2]> {
        let end = self.run.len().min(self.first + self.length);
        Ok([self.run.part(self.first..end)?, self.run.part(0..self.first + self.length - end)?])
    }

    fn header(&self) -> Header {
        let (length, capacity) = (self.length as u32, self.run.len() as u32);
        Header { offset: self.run.offset(), length, capacity, first: self.first as u64 }
    }
}

impl<T> IQueue<T> {
    pub const fn new() -> Self {
        Self { header: Cell::new(EMPTY), signal: AtomicU64::new(0), values: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.header.get().length as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: Invariant> IQueue<T> {
    fn ring(&self) -> Result<Ring<'_, T>> {
        let Header { offset, length, capacity, first } = self.header.get();
        if length > capacity || first >= capacity.max(1).into() {
            return Err(Error::CorruptCollection);
        }
        Ok(Ring { run: Run::of(self, offset, capacity)?, first: first as usize, length: length as usize })
    }

    /// The place of the oldest value, which is good until the queue next changes.
    pub fn front(&self) -> Result<Option<&T>> {
        Ok(self.iter()?.next())
    }

    /// The places of the values, oldest first. The loop must not change the queue.
    pub fn iter(&self) -> Result<impl DoubleEndedIterator<Item = &T> + Clone> {
        Ok(self.ring()?.halves()?.into_iter().flat_map(Run::iter))
    }

    /// Adds a value at the back, wakes those who wait, and returns its place.
    pub fn push(&self, tx: &Tx, value: impl Source<T>) -> Result<&T> {
        change(tx, self, || {
            let mut ring = self.ring()?;
            if ring.length == ring.run.len() {
                ring.run.free(tx)?;
                let ([older, newer], run) =
                    (ring.halves()?, Run::allocate(tx, self, (ring.length * 2).max(4))?);
                run.move_from(tx, older)?;
                run.part(older.len()..run.len())?.move_from(tx, newer)?;
                ring = Ring { run, first: 0, ..ring };
            }
            let place = ring.place(ring.length)?;
            value::fill(tx, place, [value])?;
            self.header.set(tx, Ring { length: ring.length + 1, ..ring }.header())?;
            if self.signal.load(SeqCst) & ARMED != 0 {
                self.signal.fetch_add(2, SeqCst);
                wake_all(&self.signal);
                self.signal.fetch_and(!ARMED, SeqCst);
            }
            place.at(0).ok_or(Error::CorruptCollection)
        })
    }

    /// Removes the oldest value, and returns a copy of it.
    pub fn pop(&self, tx: &Tx) -> Result<Option<T::Value>>
    where
        T: CopyOut,
    {
        tx.claim(self)?;
        let value = self.front()?.map(T::copy_out).transpose()?;
        self.remove_front(tx).map(|_| value)
    }

    /// Removes the oldest value, and says whether there was one.
    pub fn remove_front(&self, tx: &Tx) -> Result<bool> {
        change(tx, self, || {
            let ring = self.ring()?;
            match ring.length {
                0 => return Ok(false),
                1 if ring.run.len() > KEPT_CAPACITY => self.clear(tx)?,
                length => {
                    ring.place(0)?.release(tx)?;
                    let first = (ring.first + 1) % ring.run.len();
                    self.header.set(tx, Ring { first, length: length - 1, ..ring }.header())?;
                }
            }
            Ok(true)
        })
    }

    /// Removes every value, and frees their room.
    pub fn clear(&self, tx: &Tx) -> Result<()> {
        change(tx, self, || {
            self.free_contents(tx)?;
            self.header.set(tx, EMPTY)
        })
    }

    /// Sleeps until the queue holds a value, and says whether that was before the time-out. Another consumer may
    /// then be first to pop it. In a transaction, which would keep producers out, this is an error.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        Ok(self.wait_then(timeout, |_| Ok(()))?.is_some())
    }

    /// Sleeps until there is a value, and pops it in a transaction of its own. `None` means that time ran out.
    pub fn pop_wait(&self, timeout: Option<Duration>) -> Result<Option<T::Value>>
    where
        T: CopyOut,
    {
        Ok(self.wait_then(timeout, |tx| self.pop(tx))?.flatten())
    }

    /// Runs `body` in a transaction in which the queue is not empty.
    fn wait_then<R>(&self, timeout: Option<Duration>, body: impl Fn(&Tx) -> Result<R>) -> Result<Option<R>> {
        let deadline = blocking_deadline(timeout)?;
        loop {
            let outcome = transaction(|tx| {
                tx.lock(self)?;
                match self.ring()?.length {
                    0 => Ok(Err(self.signal.fetch_or(ARMED, SeqCst) | ARMED)),
                    _ => body(tx).map(Ok),
                }
            })?;
            match outcome.map_err(|armed| wait_any(&[sleep_while(&self.signal, armed)], deadline)) {
                Ok(value) => return Ok(Some(value)),
                Err(Ok(_)) => {}
                Err(Err(abi::Error::TimedOut)) => return Ok(None),
                Err(Err(error)) => return Err(error.into()),
            }
        }
    }

    pub(super) fn free_contents(&self, tx: &Tx) -> Result<()> {
        let ring = self.ring()?;
        ring.run.free(tx)?;
        ring.halves()?.into_iter().try_for_each(|half| half.release(tx))
    }
}

impl<T> Default for IQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Invariant + fmt::Debug> fmt::Debug for IQueue<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(out, self.iter(), |out, values| out.debug_list().entries(values).finish())
    }
}
