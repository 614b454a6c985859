//! Handles: what a program does with an open typed object.

use core::fmt;
use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::with_exposed_provenance_mut;

use licorice_abi::{Medium, ObjectId, Protection};

use super::backend::{self, Mapped};
use super::fot::Fot;
use super::layout::BASE_OFFSET;
use super::reached::{Pin, Reached};
use super::{BaseType, Builder, Description, FotEntry, Invariant};
use crate::heap::{self, Usage};
use crate::{Error, Result, Tx, durable, name, sys, tx};

/// An open object whose base is a `T`, to which it derefs.
///
/// It keeps the object mapped and alive, and with it every object that is reached from it through pointers.
/// Dropping it lets go of them all.
pub struct Object<T> {
    pin: Pin,
    base: PhantomData<fn() -> T>,
}

/// Stands for the base of an object whose type is not known. See [`Object::inspect`].
#[derive(Debug)]
pub enum Untyped {}

impl<T: BaseType> Object<T> {
    /// Creates a volatile object with the choices of [`Builder::new`].
    pub fn create(base: T) -> Result<Self> {
        Builder::new().create(base)
    }

    /// Opens an object, if the caller has these rights to it and its base is a `T`. `READ` is implied.
    ///
    /// A transaction that was cut short in it is first finished or undone.
    pub fn open(id: ObjectId, protection: Protection) -> Result<Self> {
        Object::open_as(id, protection, Some(&Description::of::<T>())).map(Self::assume)
    }

    /// [Opens](Self::open) the object at `path`.
    pub fn open_path(path: impl AsRef<[u8]>, protection: Protection) -> Result<Self> {
        Self::open(name::lookup(path)?, protection)
    }

    /// Opens the object at `path` for reading and writing. If there is none, creates it with the base that `make`
    /// gives; it is then persistent if the path's folder is. See [`Builder::open_or_create`].
    pub fn open_or_create(path: impl AsRef<[u8]>, make: impl FnOnce() -> T) -> Result<Self> {
        Builder::new().open_or_create(path, make)
    }

    /// The base. Writing one of its atomics faults if the object was opened read-only.
    #[inline]
    pub fn base(&self) -> &T {
        // SAFETY: the base is mapped while `self` lives, and any bytes are a `T`.
        unsafe { &*self.as_ptr() }
    }

    /// Makes it persistent or volatile, with the same ID and bytes, and opens it again. Only its owner may. A persistent object
    /// must have no name in the store, and no other tie there.
    ///
    /// Other handles go on working, but their transactions are durable only once they too have been opened again.
    pub fn set_persistent(self, is_persistent: bool) -> Result<Self> {
        sys::object_convert(self.id(), is_persistent)?;
        Self::open(self.id(), sys::object_stat(self.id())?.caller_rights & Protection::READ_WRITE)
    }

    /// Takes an object whose description was checked against `T`'s.
    pub(super) fn assume(object: Object<Untyped>) -> Self {
        Self::owning(object.pin)
    }
}

impl Object<Untyped> {
    /// Opens a typed object of any type, to read its description and its FOT, and to check it.
    pub fn inspect(id: ObjectId) -> Result<Self> {
        Self::open_as(id, Protection::READ, None)
    }

    /// Opens an object whose base is as `expected` describes, or of any type.
    #[doc(hidden)]
    pub fn open_as(id: ObjectId, protection: Protection, expected: Option<&Description>) -> Result<Self> {
        let mapped = Mapped::exactly(id, protection & Protection::all() | Protection::READ)?;
        expected.map_or(Ok(()), |expected| Description::read(mapped.region())?.check(expected))?;
        Pin::plant(mapped).map(Self::owning)
    }
}

impl<T> Object<T> {
    pub(super) fn owning(pin: Pin) -> Self {
        Self { pin, base: PhantomData }
    }

    pub fn id(&self) -> ObjectId {
        self.pin.root().id()
    }

    /// Whether the object is in the store.
    pub fn is_persistent(&self) -> bool {
        self.pin.root().region().medium() != Medium::Volatile
    }

    /// The base's address, for accesses that the caller answers for.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        with_exposed_provenance_mut(self.pin.root().region().address(BASE_OFFSET))
    }

    /// Locks the object and runs `body` as a transaction: when this returns `Ok`, all of its changes are durable, and
    /// after an `Err`, a panic, a kill or a power cut, none is left. See [`Tx`].
    ///
    /// `body` runs once, unless it goes on to other objects and another thread gets in its way there.
    #[inline]
    pub fn tx<R>(&self, body: impl FnMut(&Tx) -> Result<R>) -> Result<R> {
        self.try_tx(body)
    }

    /// [`Self::tx`] with an error type of the caller's.
    #[inline]
    pub fn try_tx<R, E: From<Error>>(
        &self,
        body: impl FnMut(&Tx) -> core::result::Result<R, E>,
    ) -> core::result::Result<R, E> {
        tx::run(Some(self.pin.root()), body)
    }

    /// Runs `body` until it has seen the object with no transaction under way in it, and returns that run's result.
    ///
    /// This needs no right to write. A run whose result is dropped may have seen anything, so `body` should do nothing
    /// but read, and must not panic or loop for ever on values that contradict each other.
    pub fn read<R>(&self, body: impl FnMut() -> Result<R>) -> Result<R> {
        tx::read(self.pin.root(), body)?
    }

    /// Starts to make `place`, an atomic in this object say, durable. [`Self::barrier`] waits for it.
    #[inline]
    #[track_caller]
    pub fn persist<P: Invariant>(&self, place: &P) -> Result<()> {
        let home = Reached::containing(place)?;
        if home.id() != self.id() {
            return Err(Error::NotInObject);
        }
        Ok(durable::persist(home.region().medium(), durable::addresses(place))?)
    }

    /// Returns once all that this thread has passed to [`Self::persist`] is durable.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        Ok(durable::barrier(self.pin.root().region().medium())?)
    }

    /// What the object's metadata says about its base.
    pub fn description(&self) -> Result<Description> {
        Description::read(self.pin.root().region())
    }

    /// The entries of the object's FOT, each with its index.
    pub fn fot(&self) -> impl Iterator<Item = (u32, Result<FotEntry>)> {
        let home = self.pin.root();
        let indexes = Fot(home.region()).indexes();
        indexes.map(move |index| (index, home.fot_entry(index).map(|entry| entry.target)))
    }

    /// Checks the metadata, the FOT and every record of the allocator, and says how much is allocated.
    pub fn check(&self) -> Result<Usage> {
        let region = self.pin.root().region();
        self.read(|| {
            Description::read(region)?;
            Fot(region).indexes().try_for_each(|index| Fot(region).get(index).map(drop))?;
            heap::check(region)
        })
    }

    /// Gives the object a name, which keeps it. Removing the name is like removing a file's.
    pub fn link(&self, path: impl AsRef<[u8]>) -> Result<()> {
        Ok(name::link(path, self.id())?)
    }

    /// Keeps this object alive for as long as `anchor` is. A pointer alone does not. Ties are counted.
    pub fn tie(&self, anchor: ObjectId) -> Result<()> {
        Ok(sys::object_tie(self.id(), anchor)?)
    }

    /// Undoes one [`Self::tie`].
    pub fn untie(&self, anchor: ObjectId) -> Result<()> {
        Ok(sys::object_untie(self.id(), anchor)?)
    }

    /// Lets the object end as soon as no handle, tie or name keeps it.
    pub fn delete(self) -> Result<()> {
        backend::delete(self.id())
    }
}

impl<T: BaseType> Deref for Object<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.base()
    }
}

/// Lets [`IPtr::store`](super::IPtr::store) take a handle.
impl<'a, T: BaseType> From<&'a Object<T>> for Option<&'a T> {
    fn from(object: &'a Object<T>) -> Self {
        Some(object.base())
    }
}

/// Another handle to the same mapping. Nothing is unmapped until both are dropped.
impl<T> Clone for Object<T> {
    fn clone(&self) -> Self {
        Self::owning(self.pin.root().pin())
    }
}

impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Object({} in slot {})", self.id(), self.pin.root().slot())
    }
}
