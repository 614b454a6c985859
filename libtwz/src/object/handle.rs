//! Handles: creating, opening and deleting typed objects.

use core::fmt;
use core::marker::PhantomData;
use core::ptr::with_exposed_provenance_mut;

use licorice_abi::{ObjectId, Protection, slot_address};

use super::fot::Target;
use super::layout::{BASE_OFFSET, Metadata, fits};
use super::{BaseType, Description, FotEntry, Result, backend, reached};

/// An open object whose base is a `T`.
///
/// It keeps the object mapped and alive, and with it every object that is reached from it through pointers.
/// Dropping it lets go of them all.
pub struct Object<T> {
    slot: u32,
    id: ObjectId,
    base: PhantomData<fn() -> T>,
}

/// Stands for the base of an object whose type is not known. See [`Object::inspect`].
#[derive(Debug)]
pub enum Untyped {}

/// The choices for a new object.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    until_deleted: bool,
    default_rights: Protection,
}

impl Builder {
    /// An object that only its owner may use, and that lasts while a handle, a tie or a name keeps it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the object last until [`Object::delete`], even if nothing keeps it.
    pub fn until_deleted(self) -> Self {
        Self { until_deleted: true, ..self }
    }

    /// Gives every security context these rights.
    pub fn default_rights(self, default_rights: Protection) -> Self {
        Self { default_rights, ..self }
    }

    /// Creates the object, with `base` as its base.
    pub fn create<T: BaseType>(self, base: T) -> Result<Object<T>> {
        // SAFETY: the place is aligned, fits a `T`, and has no reference yet.
        self.create_by(|place: *mut T| unsafe { place.write(base) })
    }

    /// Creates the object with a base of zeros, which takes no memory until it is used.
    pub fn create_zeroed<T: BaseType>(self) -> Result<Object<T>> {
        self.create_by(|_| {})
    }

    fn create_by<T: BaseType>(self, fill: impl FnOnce(*mut T)) -> Result<Object<T>> {
        let (slot, id) = backend::create(self.until_deleted, self.default_rights)?;
        let object = Object::owning(slot, Target { id, protection: Protection::READ_WRITE });
        fill(object.as_ptr());
        object.metadata().format::<T>();
        Ok(object)
    }
}

impl<T: BaseType> Object<T> {
    /// Creates an object with the choices of [`Builder::new`].
    pub fn create(base: T) -> Result<Self> {
        Builder::new().create(base)
    }

    /// Opens an object, if the caller has these rights to it and its base is a `T`. `READ` is implied.
    pub fn open(id: ObjectId, protection: Protection) -> Result<Self> {
        let object = Self::map(id, protection)?;
        object.description()?.check::<T>()?;
        Ok(object)
    }

    /// The base. Writing one of its atomics faults if the object was opened read-only.
    #[inline]
    pub fn base(&self) -> &T {
        // SAFETY: the base is mapped while `self` lives, and any bytes are a `T`.
        unsafe { &*self.as_ptr() }
    }

    /// The base's address, for writes that the caller answers for. The object's data runs from there to the offset
    /// [`DATA_END`](super::DATA_END), and pointers may lead to any of it.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        const { assert!(fits::<T>(BASE_OFFSET), "a base cannot be aligned to more than a page") };
        with_exposed_provenance_mut((slot_address(self.slot) + BASE_OFFSET) as usize)
    }
}

impl Object<Untyped> {
    /// Opens a typed object of any type, to read its description and its FOT.
    pub fn inspect(id: ObjectId) -> Result<Self> {
        Self::map(id, Protection::READ)
    }
}

impl<T> Object<T> {
    fn map(id: ObjectId, protection: Protection) -> Result<Self> {
        let target = Target { id, protection: protection & Protection::all() | Protection::READ };
        Ok(Self::owning(backend::map(target)?, target))
    }

    fn owning(slot: u32, target: Target) -> Self {
        reached::plant(slot, target);
        Self { slot, id: target.id, base: PhantomData }
    }

    fn metadata(&self) -> &Metadata {
        // SAFETY: the slot is mapped while `self` lives.
        unsafe { Metadata::of(self.slot) }
    }

    pub fn id(&self) -> ObjectId {
        self.id
    }

    /// What the object's metadata says about its base.
    pub fn description(&self) -> Result<Description> {
        self.metadata().describe()
    }

    /// The entries of the object's FOT, each with its index.
    pub fn fot(&self) -> impl Iterator<Item = (u32, Result<FotEntry>)> {
        let fot = self.metadata().fot();
        let entry = |Target { id, protection }| FotEntry::Id { id, protection };
        (1..=fot.length()).map(move |index| (index, fot.get(index).map(entry)))
    }

    /// Keeps this object alive for as long as `anchor` is. A pointer alone does not. Ties are counted.
    pub fn tie(&self, anchor: ObjectId) -> Result<()> {
        backend::tie(self.id, anchor)
    }

    /// Undoes one [`Self::tie`].
    pub fn untie(&self, anchor: ObjectId) -> Result<()> {
        backend::untie(self.id, anchor)
    }

    /// Lets the object end as soon as no handle, tie or name keeps it.
    pub fn delete(self) -> Result<()> {
        backend::delete(self.id)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        reached::clear(self.slot, &mut backend::unmap);
    }
}

impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Object({} in slot {})", self.id, self.slot)
    }
}
