//! A mapped node, and how stores to it become durable. For a volatile node that costs one load.

use core::cell::Cell;
use core::ops::{Deref, Range};
use core::sync::atomic::Ordering::{Relaxed, Release};

use libtwz::durable::{self, Medium};
use libtwz::mapping::Mapping;
use libtwz::{sys, view};
use licorice_abi::{Hold, ObjectFlags, ObjectId, PAGE_SIZE, PUBLIC_WORDS};

use super::{Attributes, Author, Header, Kind, WRITING};
use crate::entries::Editor;
use crate::patience::lock_stream;
use crate::{Errno, Result};

pub struct Node {
    mapping: Mapping,
    /// The store's medium, once the kernel has been asked.
    medium: Cell<Option<Medium>>,
}

impl Deref for Node {
    type Target = Mapping;

    #[inline]
    fn deref(&self) -> &Mapping {
        &self.mapping
    }
}

impl Node {
    pub fn new(mapping: Mapping) -> Self {
        Self { mapping, medium: Cell::new(None) }
    }

    pub fn open(id: ObjectId, hold: Hold) -> Result<Self> {
        super::open(id, hold).map(Self::new)
    }

    /// Creates a node with no name. Its first `length` bytes are then safe to write.
    pub fn create(attributes: &Attributes, medium: Medium, length: u64, now: u64) -> Result<Self> {
        if medium == Medium::Volatile {
            return match super::free_in_machine()? {
                0 => Err(Errno::NOSPC),
                _ => super::create(attributes, WRITING, now).map(Self::new),
            };
        }
        let mut spec = attributes.spec(WRITING);
        spec.flags |= ObjectFlags::PERSISTENT;
        let id = sys::object_create_as(&spec, &[], &attributes.ownership()).map_err(super::no_space)?;
        let mapping = super::map_entry(view::held_entry(id, WRITING))?;
        let node = Self { mapping, medium: Cell::new(Some(medium)) };
        super::allocate(id, 0..length.next_multiple_of(PAGE_SIZE))?;
        node.header().persistent.store(1, Relaxed);
        node.header().start(now);
        Ok(node)
    }

    #[inline]
    pub fn header(&self) -> &Header {
        Header::of(&self.mapping)
    }

    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.header().is_persistent()
    }

    fn medium(&self) -> Result<Medium> {
        if let Some(medium) = self.medium.get() {
            return Ok(medium);
        }
        let medium = Medium::from_number(sys::object_stat(self.id())?.medium.into()).ok_or(Errno::IO)?;
        self.medium.set(Some(medium));
        Ok(medium)
    }

    /// Starts to make `place`, which is in this node, durable.
    #[inline]
    #[track_caller]
    pub(crate) fn persist<T: ?Sized>(&self, place: &T) -> Result<()> {
        let addresses = durable::addresses(place);
        self.persist_range(addresses.start as u64 - self.address()..addresses.end as u64 - self.address())
    }

    /// Starts to make a range of offsets durable.
    #[inline]
    #[track_caller]
    pub(crate) fn persist_range(&self, offsets: Range<u64>) -> Result<()> {
        if !self.is_persistent() {
            return Ok(());
        }
        let addresses = (self.address() + offsets.start) as usize..(self.address() + offsets.end) as usize;
        Ok(durable::persist(self.medium()?, addresses)?)
    }

    /// Starts to make the size, the times and the format durable.
    #[inline]
    #[track_caller]
    pub(crate) fn persist_status(&self) -> Result<()> {
        self.persist_range(0..PUBLIC_WORDS as u64 * 8)
    }

    /// Waits for all that the thread has persisted, in this node or any other.
    #[inline]
    #[track_caller]
    pub(crate) fn barrier(&self) -> Result<()> {
        if self.is_persistent() { Ok(durable::barrier(self.medium()?)?) } else { Ok(()) }
    }

    /// Keeps later stores from becoming durable before all that the thread has persisted.
    #[inline]
    #[track_caller]
    pub(crate) fn order(&self) -> Result<()> {
        if self.is_persistent() { Ok(durable::order(self.medium()?)?) } else { Ok(()) }
    }

    /// Makes the size and the times durable, along with all that the thread has persisted.
    pub fn sync_status(&self) -> Result<()> {
        self.persist_status()?;
        self.barrier()
    }

    /// Gives the node another owner, group or mode.
    pub fn set_attributes(&self, attributes: &Attributes, author: Author) -> Result<()> {
        // A change to a directory must not lose its rights halfway. A writer that keeps the lock is not waited for.
        let is_directory = attributes.kind() == Kind::Directory;
        let guard = is_directory.then(|| lock_stream(&self.header().lock, author.token)).and_then(Result::ok);
        if guard.as_ref().is_some_and(|guard| guard.holder_died) && !self.is_persistent() {
            Editor::of(self).mark_untidy()?;
        }
        attributes.reassign(self.id())?;
        self.header().revision.fetch_add(1, Release);
        self.set_times(None, None, author.now)
    }

    /// Records a change of status at `now`, with new times of access and modification if they are given.
    pub fn set_times(&self, accessed: Option<u64>, modified: Option<u64>, now: u64) -> Result<()> {
        let header = self.header();
        accessed.inspect(|&time| header.accessed.store(time, Relaxed));
        modified.inspect(|&time| header.modified.store(time, Relaxed));
        header.changed.store(now, Relaxed);
        self.sync_status()
    }
}
