//! Creating typed objects.
//!
//! A persistent object is first built in a volatile one, and then created as a copy of that. The store does so in one
//! step, so no power cut can leave half an object.

use core::ptr::with_exposed_provenance_mut;

use licorice_abi::{CopyRange, ObjectFlags, PAGE_SIZE, Placement, Protection};

use super::backend::{self, Mapped};
use super::layout::{BASE_OFFSET, DATA_END, TOP_PAGE};
use super::reached::Pin;
use super::region::Span;
use super::{BaseType, Description, Object, Untyped};
use crate::name::{self, Errno};
use crate::{Error, Result};

/// The choices for a new object.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    persistent: bool,
    until_deleted: bool,
    default_rights: Protection,
    placement: Placement,
}

impl Builder {
    /// A volatile object that only its owner may use, and that lasts while a handle, a tie or a name keeps it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts the object in the store. It outlives the power if something persistent keeps it, such as a name in /home.
    pub fn persistent(self) -> Self {
        Self { persistent: true, ..self }
    }

    /// Makes the object last until [`Object::delete`], even if nothing keeps it.
    pub fn until_deleted(self) -> Self {
        Self { until_deleted: true, ..self }
    }

    /// Gives every security context these rights.
    pub fn default_rights(self, default_rights: Protection) -> Self {
        Self { default_rights, ..self }
    }

    /// Its frames come from that [tier](crate::tier). For a persistent object, that is where a disk's pages are cached.
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Creates the object, with `base` as its base.
    pub fn create<T: BaseType>(self, base: T) -> Result<Object<T>> {
        self.create_with(&Description::of::<T>(), writer(|| base)).map(Object::assume)
    }

    /// Creates the object with a base of zeros, which can be too large for the stack. A volatile one takes no memory
    /// until it is used.
    pub fn create_zeroed<T: BaseType>(self) -> Result<Object<T>> {
        self.create_with(&Description::of::<T>(), |_| {}).map(Object::assume)
    }

    /// Opens the object at `path` for reading and writing. If there is none, creates it with the base that `make`
    /// gives; it is then persistent if the path's folder is.
    ///
    /// Of programs that race to create it, one wins and all open the same object.
    pub fn open_or_create<T: BaseType>(
        self,
        path: impl AsRef<[u8]>,
        make: impl FnOnce() -> T,
    ) -> Result<Object<T>> {
        self.open_or_create_with(path.as_ref(), &Description::of::<T>(), writer(make)).map(Object::assume)
    }

    /// Creates an object of a type that is known only at run time. `fill` gets the address of a base of zeros.
    #[doc(hidden)]
    pub fn create_with(self, base: &Description, fill: impl FnOnce(*mut u8)) -> Result<Object<Untyped>> {
        if base.base_size > DATA_END - BASE_OFFSET {
            return Err(Error::ObjectFull);
        }
        // The draft is deleted from the start, unless it is the object itself.
        let lifetime = if self.until_deleted { ObjectFlags::empty() } else { ObjectFlags::DELETED };
        let (flags, rights) = match self.persistent {
            true => (ObjectFlags::DELETED, Protection::empty()),
            false => (lifetime, self.default_rights),
        };
        let draft = Mapped::create(flags, rights, self.placement, &[])?;
        fill(with_exposed_provenance_mut(draft.region().address(BASE_OFFSET)));
        base.write(draft.region());
        if !self.persistent {
            return Pin::plant(draft).map(Object::owning);
        }
        let pages = Span::new(BASE_OFFSET, base.base_size.max(1).next_multiple_of(PAGE_SIZE));
        let sources = [pages, Span::new(TOP_PAGE, PAGE_SIZE)].map(|span| CopyRange {
            source: draft.mapping.id(),
            source_offset: span.start,
            target_offset: span.start,
            length: span.length(),
        });
        let object = Mapped::create(
            ObjectFlags::PERSISTENT | lifetime,
            self.default_rights,
            self.placement,
            &sources,
        )?;
        let id = object.mapping.id();
        backend::back(id, pages).inspect_err(|_| _ = backend::delete(id))?;
        Pin::plant(object).map(Object::owning)
    }

    /// [`Self::open_or_create`] for a type that is known only at run time.
    #[doc(hidden)]
    pub fn open_or_create_with(
        self,
        path: &[u8],
        base: &Description,
        fill: impl FnOnce(*mut u8),
    ) -> Result<Object<Untyped>> {
        let open = || Object::open_as(name::lookup(path)?, Protection::READ_WRITE, Some(base));
        match open() {
            Err(Error::Path(Errno::NOENT)) => {}
            outcome => return outcome,
        }
        // The name is what keeps it: the loser of a race must leave nothing behind.
        let persistent = self.persistent || name::is_persistent(path)?;
        let object = Self { persistent, until_deleted: false, ..self }.create_with(base, fill)?;
        match name::link(path, object.id()) {
            Ok(()) => Ok(object),
            Err(Errno::EXIST) => open(),
            Err(errno) => Err(errno.into()),
        }
    }
}

/// Writes the value that `make` gives to a new base.
fn writer<T: BaseType>(make: impl FnOnce() -> T) -> impl FnOnce(*mut u8) {
    // SAFETY: the place is a base that `T`'s description made room for, and has no reference yet.
    |place| unsafe { place.cast::<T>().write(make()) }
}
