//! Directories: entries that anyone may read, and a writer that keeps a tie for each of them.
//!
//! The tie is made before its entry and undone after it, so a name never outlives its object.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

use libtwz::lock::{Guard, Token};
use libtwz::mapping::{Mapping, Shared};
use libtwz::{sys, view};
use licorice_abi::{ObjectFlags, ObjectId, Protection, RangeOperation, RangeSpec};

use crate::entries::{Entries, Entry, Idle, Name};
use crate::node::{self, Attributes, BODY_OFFSET, FORMAT, Header, Kind};
use crate::{Errno, Result};

/// Who changes a directory, and when, in nanoseconds since 1970.
#[derive(Clone, Copy)]
pub struct Author {
    pub token: Token,
    pub now: u64,
}

#[repr(C)]
struct Body {
    /// An ID is two words, so a move writes the spare copy and then counts itself in `moves`.
    parents: [[AtomicU64; 2]; 2],
    moves: AtomicU64,
    /// Set once it has lost its name. It then takes no entries.
    removed: AtomicU64,
}

// SAFETY: every field is made of atomic words.
unsafe impl Shared for Body {}

/// A mapped directory.
pub struct Directory(Mapping);

impl Directory {
    /// Creates a directory that `parent` is about to name.
    pub fn create(attributes: &Attributes, parent: ObjectId, now: u64) -> Result<Self> {
        let directory = Self(node::create(attributes, node::WRITING, now)?);
        directory.set_parent(parent);
        Ok(directory)
    }

    /// Creates a directory that is its own parent and lasts for ever.
    pub fn create_root(attributes: &Attributes, now: u64) -> Result<ObjectId> {
        let mut spec = attributes.spec(node::WRITING);
        spec.flags -= ObjectFlags::DELETED;
        let root = Self(Mapping::create(&spec, &[])?);
        root.header().start(now);
        root.set_parent(root.id());
        Ok(root.id())
    }

    /// Maps a directory without holding it. If it ends, twix puts a blank object in its slot, which reads as a
    /// directory that was removed.
    pub fn map(id: ObjectId) -> Result<Self> {
        node::map_entry(view::entry(id, Protection::READ_WRITE)).map(Self)
    }

    pub fn id(&self) -> ObjectId {
        self.0.id()
    }

    /// Whether the slot still maps this directory, and not a blank object.
    pub fn is_mapped(&self) -> bool {
        view::View::own().entry(self.0.slot()).is_some_and(|entry| entry.id == self.id())
    }

    pub fn header(&self) -> &Header {
        Header::of(&self.0)
    }

    fn body(&self) -> &Body {
        self.0.at(BODY_OFFSET)
    }

    pub fn entries(&self) -> Entries<'_> {
        Entries::of(&self.0)
    }

    pub fn is_removed(&self) -> bool {
        self.body().removed.load(Acquire) != 0 || self.header().format.load(Relaxed) != FORMAT
    }

    pub fn parent(&self) -> Option<ObjectId> {
        let body = self.body();
        loop {
            let moves = body.moves.load(Acquire);
            let [low, high] = body.parents[moves as usize % 2].each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            if body.moves.load(Relaxed) == moves {
                return ObjectId { low, high }.some();
            }
        }
    }

    /// For the directory's creator, or the holder of the tree's lock for moves.
    pub(crate) fn set_parent(&self, parent: ObjectId) {
        let body = self.body();
        let moves = body.moves.load(Relaxed).wrapping_add(1);
        body.parents[moves as usize % 2][0].store(parent.low, Release);
        body.parents[moves as usize % 2][1].store(parent.high, Release);
        body.moves.store(moves, Release);
    }

    /// What `name` stands for. It may be `.` or `..`.
    pub fn lookup(&self, name: &[u8]) -> Option<Entry> {
        match name {
            b"." => Some(Entry { id: self.id(), kind: Kind::Directory }),
            b".." => self.parent().map(|id| Entry { id, kind: Kind::Directory }),
            _ => self.entries().get(name),
        }
    }

    /// A name that stands for `id`.
    pub fn name_of(&self, id: ObjectId) -> Option<Name> {
        let mut cookie = 0;
        core::iter::from_fn(|| self.entries().next(&mut cookie))
            .find(|(_, entry)| entry.id == id)
            .map(|found| found.0)
    }

    /// Waits to be the one writer. Whoever locks several directories does so in the order of their IDs.
    pub fn lock(&self, author: Author) -> Writer<'_> {
        let guard = self.header().lock.lock(author.token);
        if guard.holder_died {
            self.entries().recover();
        }
        Writer { directory: self, now: author.now, _guard: guard }
    }
}

/// The right to change a directory.
pub struct Writer<'a> {
    pub directory: &'a Directory,
    now: u64,
    _guard: Guard<'a>,
}

impl Writer<'_> {
    /// Gives `entry` a name that is free.
    pub fn add(&self, name: &Name, entry: Entry) -> Result<()> {
        if self.directory.lookup(name).is_some() {
            return Err(Errno::EXIST);
        }
        self.put(name, entry)
    }

    /// Gives `entry` a name, which whatever had it loses.
    pub fn put(&self, name: &Name, entry: Entry) -> Result<()> {
        if self.directory.is_removed() {
            return Err(Errno::NOENT);
        }
        let old = self.directory.entries().get(name);
        sys::object_tie(entry.id, self.directory.id()).map_err(node::no_space)?;
        let idle = self.directory.entries().put(name, entry).inspect_err(|_| self.untie(Some(entry)))?;
        self.untie(old);
        self.finish(idle);
        Ok(())
    }

    pub fn remove(&self, name: &Name) {
        let old = self.directory.entries().get(name);
        let idle = self.directory.entries().remove(name);
        self.untie(old);
        self.finish(idle);
    }

    /// Records that the directory, which is empty, is losing its name.
    pub fn mark_removed(&self) {
        self.directory.body().removed.store(1, Release);
    }

    fn untie(&self, entry: Option<Entry>) {
        if let Some(entry) = entry {
            // The tie is missing if a program has undone it by hand or scribbled the entry. The name goes anyway.
            let _ = sys::object_untie(entry.id, self.directory.id());
        }
    }

    fn finish(&self, idle: Idle) {
        self.directory.header().touch(self.now);
        if let Some(idle) = idle {
            let spec = RangeSpec {
                operation: RangeOperation::Discard as u32,
                offset: idle.start,
                length: idle.end - idle.start,
                ..RangeSpec::default()
            };
            // SAFETY: a directory is reached only through atomics, which are valid for any bytes. If the call
            // fails, the pages merely stay.
            let _ = unsafe { sys::object_range(self.directory.id(), &spec) };
        }
    }
}
