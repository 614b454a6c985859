//! Runs of values in the object of the collection that owns them. All of the collections' `unsafe` code is here.
//!
//! A collection stores the offset of its run, which has the bits of an `IPtr` with FOT index 0. So a collection
//! moves within its object as plain bytes. Anyone who may write the object can change an offset or a count, so a
//! [`Run`] is made only from checked copies of them.

use core::alloc::Layout;
use core::cell::RefCell;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::ptr::{self, from_ref, with_exposed_provenance, with_exposed_provenance_mut};
use std::vec::Vec;

use licorice_abi::OBJECT_SIZE;

use crate::object::{BASE_OFFSET, DATA_END};
use crate::tx::raw::Writers;
use crate::{Error, Invariant, Result, Tx};

/// Values that are aligned and lie within the data of an object that stays mapped for `'a`.
pub(super) struct Run<'a, T> {
    address: usize,
    count: usize,
    values: PhantomData<&'a T>,
}

impl<T> Clone for Run<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Run<'_, T> {}

impl<'a, T: Invariant> Run<'a, T> {
    const EMPTY: Self = Self { address: 0, count: 0, values: PhantomData };

    /// The run that `owner` describes. `offset` must have been read from it: only in an object is that not zero.
    #[inline]
    pub fn of(owner: &'a impl Sized, offset: u64, count: u32) -> Result<Self> {
        if (offset, count) == (0, 0) {
            return Ok(Self::EMPTY);
        }
        let size = u64::from(count).saturating_mul(size_of::<T>() as u64);
        let is_inside = (BASE_OFFSET..DATA_END).contains(&offset) && size <= DATA_END - offset;
        if count == 0 || !is_inside || !offset.is_multiple_of(align_of::<T>() as u64) {
            return Err(Error::CorruptCollection);
        }
        let object = from_ref(owner).addr() & !(OBJECT_SIZE as usize - 1);
        Ok(Self { address: object + offset as usize, count: count as usize, values: PhantomData })
    }

    /// Allocates zeroed values in the object that `near` is in.
    pub fn allocate(tx: &Tx, near: &'a impl Sized, count: usize) -> Result<Self> {
        if count == 0 {
            return Ok(Self::EMPTY);
        }
        let size = count.checked_mul(size_of::<T>().max(1)).filter(|size| *size as u64 <= DATA_END);
        let layout = size.and_then(|size| Layout::from_size_align(size, align_of::<T>()).ok());
        // SAFETY: a `Tx` that is lent out has begun, and `near` keeps its object mapped.
        let address = unsafe {
            tx.alloc_raw(from_ref(near).addr(), layout.ok_or(Error::ObjectFull)?, Writers::of::<T>())
        }?;
        Ok(Self { address, count, values: PhantomData })
    }

    #[inline]
    pub fn offset(self) -> u64 {
        self.address as u64 % OBJECT_SIZE
    }

    #[inline]
    pub fn len(self) -> usize {
        self.count
    }

    #[inline]
    pub fn at(self, index: usize) -> Option<&'a T> {
        // SAFETY: the type's invariant, and any bytes are a `T`.
        (index < self.count).then(|| unsafe { &*with_exposed_provenance::<T>(self.address).add(index) })
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = &'a T> + Clone {
        (0..self.count).filter_map(move |index| self.at(index))
    }

    /// Some of the values. Callers take `range` from stored numbers, so one that does not fit is damage.
    #[inline]
    pub fn part(self, range: Range<usize>) -> Result<Self> {
        if range.start > range.end || range.end > self.count {
            return Err(Error::CorruptCollection);
        }
        Ok(Self { address: self.address + range.start * size_of::<T>(), count: range.len(), ..self })
    }

    /// Readies the run for writing: once this has succeeded, it is writable and the transaction can undo changes.
    fn log(self, tx: &Tx) -> Result<()> {
        match self.count * size_of::<T>() {
            0 => Ok(()),
            // SAFETY: a `Tx` that is lent out has begun, and the run's object is mapped.
            size => unsafe { tx.add(self.address..self.address + size, Writers::of::<T>()) },
        }
    }

    /// Gives up the values, which must own nothing any more, so that new ones can take their places.
    pub fn vacate<'t>(self, tx: &'t Tx) -> Result<impl Iterator<Item = Vacancy<'t, T>>>
    where
        'a: 't,
    {
        self.log(tx)?;
        let address = move |index| self.address + index * size_of::<T>();
        Ok((0..self.count).map(move |index| Vacancy { tx, address: address(index), place: PhantomData }))
    }

    /// Moves the values of `source`, which is in the same object and may overlap, to the start of this run.
    pub fn move_from(self, tx: &Tx, source: Self) -> Result<()> {
        self.part(0..source.count)?.log(tx)?;
        if source.count > 0 {
            let (from, to) =
                (with_exposed_provenance(source.address), with_exposed_provenance_mut(self.address));
            // SAFETY: both runs have that many values, and this one was logged.
            unsafe { ptr::copy::<T>(from, to, source.count) };
        }
        Ok(())
    }

    /// Exchanges two values.
    pub fn swap(self, tx: &Tx, first: usize, second: usize) -> Result<()> {
        let (first, second) = (self.part(first..first + 1)?, self.part(second..second + 1)?);
        first.log(tx)?;
        second.log(tx)?;
        // SAFETY: each run has one value, and was logged.
        unsafe {
            ptr::swap::<T>(
                with_exposed_provenance_mut(first.address),
                with_exposed_provenance_mut(second.address),
            );
        }
        Ok(())
    }

    /// Frees the run's memory, which can still be read until the transaction commits.
    pub fn free(self, tx: &Tx) -> Result<()> {
        // SAFETY: as for `log`.
        if self.count == 0 { Ok(()) } else { unsafe { tx.free_raw(self.address) } }
    }

    /// Frees all that the values own.
    ///
    /// Ownership may be nested to any depth, as in a list of boxes, so only the outermost call does the work, and
    /// the others leave it a note. An owner frees its run before it calls this, so a cycle ends in a double free.
    ///
    /// A program's own release function may change other collections. Each such change is a savepoint, and does its
    /// own work: a note could outlast the values, the savepoint or the mapping that it is about.
    pub fn release(self, tx: &Tx) -> Result<()> {
        if !T::OWNS || self.count == 0 {
            return Ok(());
        }
        let mut next = Note { address: self.address, count: self.count, release: Self::release_now };
        let scope = (tx.depth(), self.address / OBJECT_SIZE as usize);
        let leave_note = |notes: &mut Option<ManuallyDrop<Notes>>| {
            notes.as_mut().filter(|notes| notes.scope == scope).map(|notes| notes.list.push(next))
        };
        if NOTES.with_borrow_mut(leave_note).is_some() {
            return Ok(());
        }
        let _outermost = Outermost(NOTES.replace(Some(ManuallyDrop::new(Notes { scope, list: Vec::new() }))));
        loop {
            // SAFETY: the note was made from a run in the same slot as this one, which keeps it mapped.
            unsafe { (next.release)(tx, next.address, next.count)? };
            match NOTES.with_borrow_mut(|notes| notes.as_mut()?.list.pop()) {
                Some(note) => next = note,
                None => return Ok(()),
            }
        }
    }

    /// # Safety
    ///
    /// The arguments must be those of a `Run<T>` whose object is still mapped.
    unsafe fn release_now(tx: &Tx, address: usize, count: usize) -> Result<()> {
        Run::<T> { address, count, values: PhantomData }.iter().try_for_each(|value| value.release(tx))
    }
}

/// A run whose values are still to be released.
#[derive(Clone, Copy)]
struct Note {
    address: usize,
    count: usize,
    release: unsafe fn(&Tx, usize, usize) -> Result<()>,
}

struct Notes {
    /// The transaction's depth and the slot of the call that reads them.
    scope: (u32, usize),
    list: Vec<Note>,
}

std::thread_local! {
    /// A list while [`Run::release`] is at work on this thread. It has no destructor, so that the program's own may
    /// free collections while the thread ends.
    static NOTES: RefCell<Option<ManuallyDrop<Notes>>> = const { RefCell::new(None) };
}

/// Ends a list of notes, however the release ends, and brings back the one that it interrupted.
struct Outermost(Option<ManuallyDrop<Notes>>);

impl Drop for Outermost {
    fn drop(&mut self) {
        drop(NOTES.replace(self.0.take()).map(ManuallyDrop::into_inner));
    }
}

/// A place in an object that awaits a value, and that the transaction has logged.
pub struct Vacancy<'a, T> {
    tx: &'a Tx,
    address: usize,
    place: PhantomData<&'a T>,
}

impl<'a, T: Invariant> Vacancy<'a, T> {
    /// Gives up the value at `place`, which must own nothing any more.
    pub(super) fn of(tx: &'a Tx, place: &'a T) -> Result<Self> {
        let address = from_ref(place).expose_provenance();
        Run::<T> { address, count: 1, values: PhantomData }.log(tx)?;
        Ok(Self { tx, address, place: PhantomData })
    }

    pub(super) fn tx(&self) -> &'a Tx {
        self.tx
    }

    /// Allocates zeroed values in the vacancy's object.
    pub(super) fn allocate<U: Invariant>(&self, count: usize) -> Result<Run<'a, U>> {
        // SAFETY: the place is in an object that is mapped for `'a`, and a unit has no bytes.
        Run::allocate(self.tx, unsafe { &*with_exposed_provenance::<()>(self.address) }, count)
    }

    #[inline]
    pub(super) fn write(self, value: T) -> &'a T {
        let place = with_exposed_provenance_mut::<T>(self.address);
        // SAFETY: the place is aligned, mapped for `'a`, writable and logged.
        unsafe {
            place.write(value);
            &*place
        }
    }
}

/// Implements `Invariant` for a collection, whose method `free_contents` frees all that it owns.
macro_rules! collection {
    (has_atomics: $has_atomics:literal, $($name:ident<$($parameter:ident),*>),*) => {$(
        // SAFETY: it is `repr(C)`, holds only numbers, and checks them at each use.
        unsafe impl<$($parameter: Invariant),*> Invariant for super::$name<$($parameter),*> {
            const HAS_ATOMICS: bool = $has_atomics;
            const OWNS: bool = true;

            fn release(&self, tx: &Tx) -> Result<()> {
                self.free_contents(tx)
            }
        }
    )*};
}

collection!(has_atomics: false, IBox<T>, IVec<T>, IMap<K, V>);
collection!(has_atomics: true, IQueue<T>);
