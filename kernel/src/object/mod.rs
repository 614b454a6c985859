//! Objects: their records, and the registry that finds them by ID.
//!
//! An `Arc<Object>` keeps only the kernel's structure. The object itself lives while something has it [`Kept`].
//! The registry has the volatile objects; persistent ones are found through [`store`].

mod alias;
mod backing;
mod convert;
mod copy;
mod cycles;
mod draft;
mod fault;
mod lifetime;
mod memory;
mod paged;
mod pin;
mod place;
mod ranges;
mod reclaim;
pub mod store;
mod stored_pages;
mod ties;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::ops::{Bound, Range};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use licorice_abi::{
    Error, Hold, Kind, MARK_COUNTS_OFFSET, Medium, OBJECT_SIZE, ObjectFlags, ObjectId, ObjectInfo, Ownership,
    PAGE_SIZE, Placement, Protection, Settings,
};
use zerocopy::IntoBytes;

pub use cycles::collect_cycles;
pub use draft::Draft;
pub use lifetime::{Kept, end_unkept};
pub use memory::{Access, Page, pieces};
pub use pin::Pin;
pub use place::Move;
pub use reclaim::{clean, make_room};
pub use stored_pages::sync_all;

use crate::account::Charge;
use crate::context::{ContextState, Links};
use crate::device::{self, Device};
use crate::gate::Gate;
use crate::lock::Lock;
use crate::memory::admit;
use crate::memory::tiers::Wish;
use crate::thread::{Thread, sync};
use crate::translation::{self, Cache};
use crate::view::ViewState;

/// How many pages an object has.
pub const PAGES: u32 = (OBJECT_SIZE / PAGE_SIZE) as u32;

/// A small name for an object inside the kernel. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(u64);

impl Key {
    /// The key of no object.
    pub const NONE: Self = Self(0);
    pub const ALL: Range<Self> = Self(0)..Self(u64::MAX);

    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// The key whose [`Self::get`] is `number`.
    pub fn numbered(number: u64) -> Self {
        Self(number)
    }

    pub fn alone(self) -> Range<Self> {
        self..Self(self.0 + 1)
    }

    pub fn get(self) -> u64 {
        self.0
    }
}

/// What the kernel keeps for an object beyond its pages.
pub enum Role {
    Data,
    View(Box<ViewState>),
    Thread(Lock<Weak<Thread>>),
    Context(ContextState),
    Gate(Box<Gate>),
    Device(Box<Device>),
}

#[derive(Clone, Copy)]
pub struct Record {
    pub ownership: Ownership,
    pub settings: Settings,
    pub flags: ObjectFlags,
}

impl Record {
    pub fn new(owner: ObjectId, settings: Settings, flags: ObjectFlags) -> Self {
        Self { ownership: Ownership { owner, ..Ownership::default() }, settings, flags }
    }
}

pub struct Object {
    pub id: ObjectId,
    pub key: Key,
    pub role: Role,
    /// It changes only while no other thread is in the kernel, but for those that have let others run.
    is_persistent: AtomicBool,
    pub cache: Arc<Cache>,
    pub links: Links,
    record: Lock<Record>,
    /// How many holds carry `MARK_0` and `MARK_1`. They change under the lock.
    marks: [AtomicU64; 2],
    marking: Lock<()>,
    /// How many holds and aliases it has.
    users: AtomicU32,
    life: lifetime::Life,
    ties: ties::Ties,
    memory: Lock<memory::Memory>,
    aliases: alias::Aliases,
    charge: Lock<Charge>,
}

static REGISTRY: Lock<BTreeMap<ObjectId, Arc<Object>>> = Lock::new(BTreeMap::new());

/// The object with this ID, hidden or not.
pub fn find(id: ObjectId) -> Result<Arc<Object>, Error> {
    let volatile = REGISTRY.lock().get(&id).cloned();
    volatile.map_or_else(|| store::find(id), Ok)
}

/// The lowest ID above `id`.
pub fn next_after(id: ObjectId) -> Option<ObjectId> {
    let volatile = REGISTRY.lock().range((Bound::Excluded(id), Bound::Unbounded)).next().map(|(&id, _)| id);
    let stored =
        store::lock().ok().and_then(|mounted| mounted.store.objects_after(id).next().map(|(id, _)| id));
    volatile.into_iter().chain(stored).min()
}

/// Visits every thread that has not ended.
pub fn each_thread(mut visit: impl FnMut(&Thread)) {
    for object in REGISTRY.lock().values() {
        if let Role::Thread(thread) = &object.role {
            thread.lock().upgrade().inspect(|thread| visit(thread));
        }
    }
}

/// How many volatile objects there are.
pub fn count() -> usize {
    REGISTRY.lock().len()
}

impl Object {
    fn assemble(id: ObjectId, key: Key, record: Record, role: Role, charge: Charge) -> Kept {
        let cache = Cache::new(key);
        cache.wish.set_file(record.flags.contains(ObjectFlags::PUBLIC_WORDS));
        Kept::first(Self {
            id,
            key,
            role,
            is_persistent: record.flags.contains(ObjectFlags::PERSISTENT).into(),
            cache,
            users: AtomicU32::new(0),
            links: Links::default(),
            marks: Default::default(),
            marking: Lock::default(),
            charge: Lock::new(charge),
            record: Lock::new(record),
            life: lifetime::Life::new(),
            ties: ties::Ties::default(),
            memory: Lock::new(memory::Memory::new(record.flags.contains(ObjectFlags::NULL_PAGE))),
            aliases: alias::Aliases::default(),
        })
    }

    /// Creates a volatile object of zeros. It starts deleted, so that it ends with the result unless
    /// [`Kept::undelete`] or something else keeps it.
    pub fn create(record: Record, role: impl FnOnce(Key) -> Role) -> Result<Kept, Error> {
        Self::create_as(None, Placement::empty(), record, role)
    }

    /// Like [`Self::create`], with a placement, and a chosen ID if there is one.
    pub fn create_as(
        id: Option<ObjectId>,
        placement: Placement,
        mut record: Record,
        role: impl FnOnce(Key) -> Role,
    ) -> Result<Kept, Error> {
        admit()?;
        record.flags |= ObjectFlags::DELETED;
        let (key, charge) = (Key::new(), Charge::for_object()?);
        let wish = Wish::default();
        wish.set(placement, None);
        wish.set_file(record.flags.contains(ObjectFlags::PUBLIC_WORDS));
        let tier = wish.prefer(0);
        let object =
            Self::assemble(id.unwrap_or_else(crate::random::object_id), key, record, role(key), charge);
        object.cache.wish.set(placement, None);
        drop(tier);
        let mut registry = REGISTRY.lock();
        let is_stored = |id| store::lock().is_ok_and(|mounted| mounted.store.object(id).is_ok());
        if id.is_some_and(|id| registry.contains_key(&id) || is_stored(id)) {
            return Err(Error::Exists);
        }
        registry.insert(object.id, Arc::clone(&object));
        drop(registry);
        if record.flags.contains(ObjectFlags::COUNT_MARKS) {
            // The page gets its frame now, so that releasing a hold needs no memory.
            object.write(MARK_COUNTS_OFFSET, [0_u64; 2].as_bytes())?;
        }
        Ok(object)
    }

    #[inline(always)]
    pub fn is_persistent(&self) -> bool {
        self.is_persistent.load(Relaxed)
    }

    pub fn kind(&self) -> Kind {
        match self.role {
            Role::Data => Kind::Data,
            Role::View(_) => Kind::View,
            Role::Thread(_) => Kind::Thread,
            Role::Context(_) => Kind::Context,
            Role::Gate(_) => Kind::Gate,
            Role::Device(_) => Kind::Device,
        }
    }

    pub fn record(&self) -> Record {
        *self.record.lock()
    }

    /// The most that any program may do with the object's bytes.
    pub fn memory_limit(&self) -> Protection {
        match self.role {
            Role::Data | Role::View(_) => Protection::all(),
            Role::Device(_) => Protection::READ_WRITE,
            Role::Thread(_) | Role::Context(_) | Role::Gate(_) => Protection::READ,
        }
    }

    /// Replaces the settings, and the ownership with what `assign` makes of it. Nothing changes the record in between.
    /// New rights hold on every CPU when this returns.
    pub fn update(
        self: &Arc<Self>,
        settings: Settings,
        assign: impl FnOnce(Ownership) -> Result<Ownership, Error>,
    ) -> Result<(), Error> {
        let (_object, mut record) = (self.keep()?, self.record.lock());
        let new = Record { settings, ownership: assign(record.ownership)?, flags: record.flags };
        if self.is_persistent() {
            store::lock()?.store.assign(self.id, settings, new.ownership)?;
        }
        let old = core::mem::replace(&mut *record, new);
        drop(record);
        let rights =
            |Record { ownership, settings, .. }| (ownership, settings.owner_rights, settings.default_rights);
        if rights(old) != rights(new) {
            self.check_rights_again();
        }
        Ok(())
    }

    /// Drops every translation that depends on who may do what with the object.
    pub fn check_rights_again(&self) {
        translation::invalidate_everywhere(&self.cache);
        let memory = self.memory.lock();
        if self.links.revokes() > 0 {
            self.unmap_everywhere(0..PAGES);
        }
        let is_pinned = memory.is_pinned(&(0..PAGES));
        drop(memory);
        if is_pinned {
            device::check_rights_again();
        }
    }

    fn count_users(&self, change: i32) {
        let old = self.users.fetch_add(change.cast_unsigned(), Relaxed);
        if self.cache.wish.is_file() && (old == 0 || old.wrapping_add_signed(change) == 0) {
            crate::governor::note_change(self.id);
        }
    }

    /// Counts holds of one kind coming or going. Those who wait on a count hear of its first hold and its last, and of
    /// a holder that `has_ended`, which may have been about to wake them.
    pub fn count_marks(&self, hold: Hold, change: i64, has_ended: bool) {
        self.count_users(change as i32);
        for (index, _) in
            [Hold::MARK_0, Hold::MARK_1].iter().enumerate().filter(|(_, mark)| hold.contains(**mark))
        {
            let _marking = self.marking.lock();
            let old = self.marks[index].fetch_add(change.cast_unsigned(), Relaxed);
            let new = old.wrapping_add_signed(change);
            if self.record().flags.contains(ObjectFlags::COUNT_MARKS) {
                let most = if has_ended || old == 0 || new == 0 { u64::MAX } else { 0 };
                sync::update(self, MARK_COUNTS_OFFSET + 8 * index as u64, |_| new, most);
            }
        }
    }

    /// The public record, but for the fields that depend on the caller or on a view.
    pub fn describe(&self) -> Result<ObjectInfo, Error> {
        let Record { ownership: Ownership { owner, group, group_rights, .. }, settings, flags } =
            self.record();
        let (medium, stored_ties, resident_pages) = if self.is_persistent() {
            let stored = *store::lock()?.store.object(self.id)?;
            (store::medium(), stored.ties, stored.pages.into())
        } else {
            (Medium::Volatile, 0, self.memory.lock().pages.resident() as u64)
        };
        let kind = self.kind() as u32;
        let mut info = ObjectInfo {
            id: self.id,
            owner,
            kind,
            flags,
            settings,
            ties: self.ties.count() + stored_ties,
            medium: medium as u32,
            users: self.users.load(Relaxed),
            resident_pages,
            group,
            group_rights,
            grants: self.links.grant_count() as u32,
            ..Default::default()
        };
        if flags.contains(ObjectFlags::PUBLIC_WORDS) {
            self.with_page(0, Access::KERNEL_READ, |page| {
                info.public = core::array::from_fn(|index| page.word(index))
            })?;
        }
        Ok(info)
    }
}
