//! The thread that is in the kernel: its rights, and its memory.
//!
//! The kernel never uses a program's address. It follows the loaded page tables, or where they have nothing, resolves the
//! address as a fault would. Either way it reaches the frame through the direct map.

use alloc::sync::Arc;

use licorice_abi::{Cause, Error, ObjectFlags, ObjectId, PAGE_SIZE, Protection};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::context::Context;
use crate::memory::{UserAddress, mapped};
use crate::object::{self, Access, Object, Page, Role, pieces};
use crate::pager::{self, Unavailable};
use crate::thread::Thread;
use crate::view::View;

pub struct Caller<'a> {
    pub thread: &'a Thread,
    view: Arc<Object>,
    context: Arc<Object>,
    waits_for_disk: bool,
}

impl<'a> Caller<'a> {
    pub fn new(thread: &'a Thread) -> Self {
        let (view, context) = thread.whereabouts();
        Self { thread, view, context, waits_for_disk: true }
    }

    /// For a thread that cannot sleep now. Pages that only the disk has are out of its reach.
    pub fn hurried(thread: &'a Thread) -> Self {
        Self { waits_for_disk: false, ..Self::new(thread) }
    }

    #[inline]
    fn attempt<R, E: From<Unavailable>>(&self, work: impl FnMut() -> Result<R, E>) -> Result<R, E> {
        pager::attempt(Some(self.thread).filter(|_| self.waits_for_disk), work)
    }

    pub fn fault(&self, address: UserAddress, access: Protection) -> Result<(), Cause> {
        self.attempt(|| self.view().fault(self.context(), address, access))
    }

    /// The caller as it is now, in a call that has let others run: they may have assigned it another context.
    pub fn again(&self) -> Self {
        self.thread.take_assigned_context();
        Self::new(self.thread)
    }

    pub fn view(&self) -> View<'_> {
        View::of(&self.view).expect("a thread's view is a view")
    }

    pub fn context(&self) -> Context<'_> {
        Context::of(&self.context).expect("a thread's context is a context")
    }

    /// The object with this ID, unless it is hidden from the caller.
    pub fn find(&self, id: ObjectId) -> Result<Arc<Object>, Error> {
        let object = object::find(id)?;
        let is_hidden =
            object.record().flags.contains(ObjectFlags::HIDDEN) && self.view().held_rights(&object).is_none();
        if is_hidden || object.has_ended() { Err(Error::NoSuchObject) } else { Ok(object) }
    }

    /// What the caller's context and holds together allow.
    pub fn rights(&self, object: &Object) -> Protection {
        match self.context().rights(object) {
            rights if rights.is_all() => rights,
            rights => rights | self.view().held_rights(object).unwrap_or_default(),
        }
    }

    /// The object with this ID, if the caller has these rights to it.
    pub fn find_with(&self, id: ObjectId, rights: Protection) -> Result<Arc<Object>, Error> {
        Some(self.find(id)?).filter(|object| self.rights(object).contains(rights)).ok_or(Error::Denied)
    }

    /// The object with this ID, if the caller may change its bytes.
    pub fn find_writable(&self, id: ObjectId) -> Result<Arc<Object>, Error> {
        let object = self.find_with(id, Protection::READ_WRITE)?;
        if matches!(object.role, Role::Data | Role::View(_)) { Ok(object) } else { Err(Error::Denied) }
    }

    /// The object with this ID, if the caller's context owns it.
    pub fn find_owned(&self, id: ObjectId) -> Result<Arc<Object>, Error> {
        Some(self.find(id)?).filter(|object| self.context().owns(object)).ok_or(Error::Denied)
    }

    /// The view with this ID, if the caller may write it; for no ID, the caller's own, or that one's parent.
    pub fn find_view(&self, id: ObjectId) -> Result<Arc<Object>, Error> {
        let Some(id) = id.some() else { return Ok(Arc::clone(self.view().home().object)) };
        self.find_with(id, Protection::READ_WRITE)
            .and_then(|object| View::of(&object).map(drop).map(|()| object))
    }

    /// Fails unless the caller may keep the object alive: a stranger who knows only its ID may not.
    pub fn check_may_keep(&self, object: &Object) -> Result<(), Error> {
        if self.context().owns(object) || !self.rights(object).is_empty() {
            Ok(())
        } else {
            Err(Error::Denied)
        }
    }

    pub fn check_root(&self) -> Result<(), Error> {
        if self.context().is_root() { Ok(()) } else { Err(Error::Denied) }
    }

    /// The object and the offset at `address`, if the caller may use it for `access`.
    pub fn locate(&self, address: u64, access: Protection) -> Result<(Arc<Object>, u64), Error> {
        let address = UserAddress::new(address).ok_or(Error::BadAddress)?;
        let object = self.attempt(|| self.view().object_at(self.context(), address, access));
        Ok((object.map_err(|_: Cause| Error::BadAddress)?, address.offset()))
    }

    /// Runs `work` on the page at `address`.
    pub fn with_page<R>(
        &self,
        address: u64,
        access: Protection,
        mut work: impl FnMut(Page<'_>) -> R,
    ) -> Result<R, Error> {
        let (object, offset) = self.locate(address, access)?;
        let outcome = self.attempt(|| object.with_page(offset, Access::like(access), &mut work));
        outcome.map_err(|error| {
            if matches!(error, Error::OutOfMemory | Error::NoSpace | Error::Io) {
                error
            } else {
                Error::BadAddress
            }
        })
    }

    #[inline]
    pub fn read_bytes(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        mapped::read(address, buffer).map_or_else(|| self.read_pages(address, buffer), Ok)
    }

    #[inline(never)]
    fn read_pages(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        pieces(address, buffer.len()).try_for_each(|(address, piece)| {
            let start = (address % PAGE_SIZE) as usize;
            self.with_page(address, Protection::READ, |page| {
                page.frame.read(start, &mut buffer[piece.clone()])
            })
        })
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Result<T, Error> {
        let mut value = T::new_zeroed();
        self.read_bytes(address, value.as_mut_bytes()).map(|()| value)
    }

    /// Reads item `index` of the array at `address`.
    pub fn read_item<T: FromBytes + IntoBytes>(&self, address: u64, index: u64) -> Result<T, Error> {
        self.read(address.saturating_add(index * size_of::<T>() as u64))
    }

    pub fn write<T: IntoBytes + Immutable + ?Sized>(&self, address: u64, value: &T) -> Result<(), Error> {
        mapped::write(address, value.as_bytes())
            .map_or_else(|| self.write_pages(address, value.as_bytes()), Ok)
    }

    #[inline(never)]
    fn write_pages(&self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        pieces(address, bytes.len()).try_for_each(|(address, piece)| {
            let start = (address % PAGE_SIZE) as usize;
            self.with_page(address, Protection::WRITE, |page| page.frame.write(start, &bytes[piece.clone()]))
        })
    }

    /// Writes as much of a record as the program has room for, since records grow from release to release.
    pub fn write_record<T: IntoBytes + Immutable>(
        &self,
        address: u64,
        room: u64,
        value: &T,
    ) -> Result<u64, Error> {
        let length = room.min(size_of::<T>() as u64);
        self.write(address, &value.as_bytes()[..length as usize]).map(|()| length)
    }
}
