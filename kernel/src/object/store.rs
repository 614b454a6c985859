//! The mounted store, and the persistent objects that are *loaded*: those that have an [`Object`] just now.
//!
//! An object is loaded when its ID is looked up, and unloaded once it is idle. One that is not loaded is never
//! garbage, and has no volatile state: no hold, mapping, sleeper, range protection, or volatile tie or link.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use core::ops::{Bound, Range};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::{
    Error, Inclusion, Kind, MARK_COUNTS_OFFSET, Medium, ObjectFlags, ObjectId, Ownership, Placement,
    SystemInfo,
};
use licorice_logic::options::StoreUse;
use licorice_store::{Device, Link, Refusal, Relation, Store, frame_address};
use spin::Once;

use super::backing::Backing;
use super::{Kept, Key, Object, Record, Role};
use crate::account::{Account, Charge};
use crate::arch::acpi::Machine;
use crate::lock::{Guard, Lock};
use crate::memory::{Nvm, admit};
use crate::stop::cannot_boot;
use crate::thread::{Thread, sync};
use crate::{context, pager};

/// So many objects stay loaded even if they are idle.
const RETAINED: usize = 128;
/// How many loaded objects are looked at for each one that may have become idle.
const SWEEP_RATE: usize = 4;

pub(super) struct Mounted {
    pub store: Store<Backing>,
    loaded: BTreeMap<ObjectId, Arc<Object>>,
    /// Where the sweep for idle objects goes on.
    hand: ObjectId,
    /// The leaves of pages that a CPU's cache may have newer bytes of, by their first page.
    pub exposed: BTreeSet<(ObjectId, u32)>,
}

static MOUNTED: Once<Lock<Mounted>> = Once::new();
/// How many objects may have become idle since the last sweep.
static SUSPECTS: AtomicUsize = AtomicUsize::new(0);

/// Mounts the store, if it is in persistent memory.
pub fn mount(machine: &Machine, wanted: StoreUse) {
    if wanted == StoreUse::Disk {
        return pager::init();
    }
    let Some(device) = Nvm::find(machine).filter(|_| wanted != StoreUse::None) else {
        if wanted == StoreUse::Required {
            cannot_boot!("store: missing: the firmware's NFIT names no persistent memory");
        }
        return;
    };
    install(Store::mount_or_format(Backing::Nvm(device), crate::random::object_id()));
}

/// Mounts the store on the pager's disk. This works once.
pub fn mount_disk(thread: &Thread) -> Result<(), Error> {
    pager::read_metadata(thread).map(|()| install(Store::mount(Backing::Disk)))
}

fn install(store: Result<Store<Backing>, Refusal>) {
    let store = store.unwrap_or_else(|refusal| cannot_boot!("store: {refusal}"));
    let (size, free) = (store.frames() >> 8, store.free_frames() >> 8);
    crate::log!("store: {size} MiB; free: {free} MiB; objects: {}", store.object_count());
    let (loaded, hand, exposed) = Default::default();
    MOUNTED.call_once(|| Lock::new(Mounted { store, loaded, hand, exposed }));
}

pub(super) fn lock() -> Result<Guard<'static, Mounted>, Error> {
    MOUNTED.get().map(Lock::lock).ok_or(Error::NoStore)
}

/// Runs `work` between two of the store's operations, if it is mounted.
pub fn between_operations(work: impl FnOnce()) {
    if let Ok(_mounted) = lock() {
        work();
    }
}

pub fn is_mounted() -> bool {
    MOUNTED.is_completed()
}

pub fn medium() -> Medium {
    match () {
        () if pager::is_used() => Medium::Paged,
        () if is_mounted() => Medium::Nvm,
        () => Medium::Volatile,
    }
}

pub fn describe(info: &mut SystemInfo) {
    info.store_medium = medium() as u64;
    if let Ok(Mounted { store, .. }) = lock().as_deref() {
        (info.store_root, info.store_objects) = (store.root(), store.object_count() as u64);
        (info.store_frames, info.store_free_frames) = (store.frames().into(), store.free_frames().into());
    }
}

pub(super) fn find(id: ObjectId) -> Result<Arc<Object>, Error> {
    let mut mounted = lock().map_err(|_| Error::NoSuchObject)?;
    if let Some(object) = mounted.loaded.get(&id) {
        return Ok(Arc::clone(object));
    }
    let record = mounted.store.object(id)?.record;
    admit()?;
    // Nothing holds it, whatever the counts said when the power went.
    if record.flags.contains(ObjectFlags::COUNT_MARKS)
        && !pager::is_used()
        && let Some(frame) = mounted.store.frame_of(id, 0)
    {
        mounted.store.device_mut().write(frame_address(frame) + MARK_COUNTS_OFFSET, &[0; 16]);
    }
    Ok(Arc::clone(&mounted.load(id, record)))
}

/// Sets a link if it is one that the store keeps, and says whether it is.
pub fn set_link(link: Link, value: u32) -> Result<bool, Error> {
    let mut mounted = lock()?;
    let is_stored = mounted.store.can_link(link);
    if is_stored { mounted.store.set_link(link, value).map(|()| true) } else { Ok(false) }
}

/// Ends one stored link to `context`. Returns it, with its holder if that is loaded.
pub fn unlink_one(context: ObjectId) -> Option<(Link, Option<Arc<Object>>)> {
    let mut mounted = lock().ok()?;
    let link = mounted.store.link_naming(context)?;
    mounted.store.set_link(link, 0).ok()?;
    Some((link, mounted.loaded.get(&link.holder).cloned()))
}

pub(super) fn suspect_idle() {
    SUSPECTS.fetch_add(1, Relaxed);
}

/// Unloads some idle objects, in proportion to how many there may be.
#[inline(always)]
pub(super) fn sweep() {
    if SUSPECTS.load(Relaxed) != 0 {
        sweep_suspects();
    }
}

#[inline(never)]
fn sweep_suspects() {
    let Ok(mut mounted) = lock() else { return };
    let Mounted { loaded, hand, .. } = &mut *mounted;
    for _ in 0..loaded.len().min(SWEEP_RATE * SUSPECTS.swap(0, Relaxed)) {
        if loaded.len() <= RETAINED {
            break;
        }
        match loaded.range_mut((Bound::Excluded(*hand), Bound::Unbounded)).next() {
            Some((&id, object)) => {
                *hand = id;
                if is_idle(object) {
                    loaded.remove(&id);
                }
            }
            None => *hand = ObjectId::NONE,
        }
    }
}

/// Unloads every idle object.
pub fn unload_idle() {
    if let Ok(mut mounted) = lock() {
        mounted.loaded.retain(|_, object| !is_idle(object));
    }
}

/// Whether loading the object again would give the same. The store is locked, so no new reference can appear.
fn is_idle(object: &mut Arc<Object>) -> bool {
    Arc::get_mut(object).is_some_and(|object| {
        let has_null_page = object.record.get_mut().flags.contains(ObjectFlags::NULL_PAGE);
        // A view has holds and tables, and a context has tables. There are few of them, so they stay.
        matches!(object.role, Role::Data)
            && Arc::strong_count(&object.cache) == 1
            && !object.cache.wish.placement().contains(Placement::PINNED)
            && object.links.are_all_stored()
            && object.life.is_kept_by_store()
            && object.ties.keeps_nothing()
            && object.memory.get_mut().has_initial_spans(has_null_page)
            && !sync::has_sleepers(object.key)
    })
}

/// The keys in [`Mounted::exposed`] of one object.
fn leaves_of(id: ObjectId) -> Range<(ObjectId, u32)> {
    (id, 0)..(id, u32::MAX)
}

impl Mounted {
    /// Makes the `Object` for a stored object that has none.
    pub fn load(&mut self, id: ObjectId, stored: licorice_store::Record) -> Kept {
        let key = Key::new();
        let role = match stored.kind {
            Kind::View => crate::view::role(key, None),
            Kind::Context => context::role(self.account_of(id, stored.owner)),
            _ => Role::Data,
        };
        let licorice_store::Record { owner, group, group_rights, settings, flags, .. } = stored;
        let record =
            Record { ownership: Ownership { owner, group, group_rights, reserved: 0 }, settings, flags };
        let object = Object::assemble(id, key, record, role, Charge::default());
        self.store.links(id).for_each(|(link, value)| object.note_link(link, value));
        self.follow(&object);
        self.loaded.insert(id, Arc::clone(&object));
        object
    }

    /// Who pays for a stored context: its owner, or if that is the root context, its principal or itself.
    fn account_of(&self, context: ObjectId, owner: ObjectId) -> Option<Arc<Account>> {
        let acts_for = |(link, value): (Link, u32)| {
            (link.relation == Relation::Inclusion && value == Inclusion::PRINCIPAL.bits())
                .then_some(link.context)
        };
        let payer = if owner == ObjectId::ROOT_CONTEXT {
            self.store.links(context).find_map(acts_for)
        } else {
            Some(owner)
        };
        let Some(payer) = payer else { return Some(Account::new(context)) };
        Account::named(if payer.is_well_known() { payer } else { ObjectId::NONE })
    }

    pub fn loaded(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.loaded.values()
    }

    pub fn loaded_after(&self, id: ObjectId) -> Option<Arc<Object>> {
        self.loaded
            .range((Bound::Excluded(id), Bound::Unbounded))
            .next()
            .map(|(_, object)| Arc::clone(object))
    }

    /// The loaded object and the page that have `frame`.
    pub fn user_of(&self, frame: u32) -> Option<(Arc<Object>, u32)> {
        let (id, page) = self.store.owner_of(frame)?;
        Some((Arc::clone(self.loaded.get(&id)?), page))
    }

    /// For an object that has just been stored.
    pub fn adopt(&mut self, object: &Arc<Object>) {
        self.loaded.insert(object.id, Arc::clone(object));
    }

    pub fn is_loaded(&self, id: ObjectId) -> bool {
        self.loaded.contains_key(&id)
    }

    /// Must follow each change that may make an object garbage, or keep it from being so.
    pub fn follow(&self, object: &Kept) {
        object.set_kept_by_store(self.store.object(object.id).is_ok_and(|stored| !stored.is_garbage()));
    }

    /// Frees an object that has ended, and what only it kept.
    pub fn collect(&mut self, id: ObjectId) {
        let Self { store, loaded, exposed, .. } = self;
        loaded.remove(&id);
        let mut contexts = BTreeSet::new();
        store.collect(id, |garbage, kind| match loaded.get(&garbage) {
            Some(object) => {
                object.set_kept_by_store(false);
                true
            }
            None if kind == Kind::Context && garbage != id => contexts.insert(garbage),
            None => {
                exposed.extract_if(leaves_of(garbage), |_| true).for_each(drop);
                false
            }
        });
        // Loaded objects may have links to a context, so it must end as a loaded one does.
        for context in contexts {
            if let Ok(record) = self.store.object(context).map(|stored| stored.record) {
                self.load(context, record);
            }
        }
    }
}
