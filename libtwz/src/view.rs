//! Reading and writing views: the program's own, or any other that it may map.
//!
//! All state lives in the view object, so every copy of this library in a process agrees on which slots are free.
//! A slot is taken by changing its entry's flags from zero.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use licorice_abi::{
    CreateSpec, EntryFlags, Error, Hold, Kind, ObjectFlags, ObjectId, PAGE_SIZE, Protection, SLOT_COUNT,
    Settings, VIEW_SLOT, ViewEntry, slot_address,
};

use crate::backend::hosted;
use crate::mapping::Mapping;
use crate::sys::{self, Result};

/// The slots that [`View::map`] picks from. The others are left to the program's image and its POSIX memory.
pub const OBJECT_SLOTS: core::ops::Range<u32> = VIEW_SLOT + 1..1 << 16;

/// Marks a slot as taken while its entry is not valid.
const CLAIMED: u32 = 1 << 16;
/// Marks an entry as belonging to the POSIX runtime. All other entries end when the process runs a new program.
pub const RUNTIME: EntryFlags = EntryFlags::from_bits_retain(1 << 17);

/// The slot allocator's state, on the view's second page. Zero is a valid start.
#[repr(C)]
struct Header {
    /// Where the search for a free slot starts.
    search_from: AtomicU32,
    /// One past the highest slot that was ever taken.
    high_water: AtomicU32,
}

/// A [`ViewEntry`] as other threads and the kernel see it.
#[repr(C)]
struct SharedEntry {
    flags: AtomicU32,
    hold: AtomicU32,
    id: [AtomicU64; 2],
}

/// Access to one view.
pub struct View {
    id: ObjectId,
    base: u64,
    /// Keeps another view mapped. The program's own is always at [`VIEW_SLOT`].
    mapping: Option<Mapping>,
}

impl View {
    /// The view that the program was started in.
    pub fn own() -> Self {
        // A hosted back end makes the view when it starts.
        hosted();
        Self { id: ObjectId::NONE, base: slot_address(VIEW_SLOT), mapping: None }
    }

    /// Maps the view `id` with the rights that the caller has to it.
    pub fn open(id: ObjectId) -> Result<Self> {
        let info = sys::object_stat(id)?;
        if info.kind != Kind::View as u32 {
            return Err(Error::WrongKind);
        }
        if !info.caller_rights.contains(Protection::READ) {
            return Err(Error::Denied);
        }
        Mapping::held(id, Hold::keeping(info.caller_rights & Protection::READ_WRITE)).map(Self::through)
    }

    /// Creates an empty view, which lasts while this handle, a hold or a thread keeps it. Its empty entries fall
    /// through to `parent`; with no parent it maps itself at [`VIEW_SLOT`].
    pub fn create(parent: Option<ObjectId>) -> Result<Self> {
        let spec = CreateSpec {
            kind: Kind::View as u32,
            flags: ObjectFlags::DELETED | ObjectFlags::NULL_PAGE,
            settings: Settings { owner_rights: Protection::all(), ..Settings::default() },
            hold: Hold::keeping(Protection::READ_WRITE),
            parent: parent.unwrap_or_default(),
            ..CreateSpec::default()
        };
        let view = Self::through(Mapping::create(&spec, &[])?);
        if parent.is_none() {
            let flags = EntryFlags::requesting(Protection::READ_WRITE) | EntryFlags::SELF | RUNTIME;
            view.map_at(VIEW_SLOT, ViewEntry { flags, ..ViewEntry::default() })?;
        }
        Ok(view)
    }

    fn through(mapping: Mapping) -> Self {
        Self { id: mapping.id(), base: mapping.address(), mapping: Some(mapping) }
    }

    /// The view's ID. Finding the program's own takes a kernel call.
    pub fn id(&self) -> Result<ObjectId> {
        self.id.some().map_or_else(|| sys::thread_info().map(|info| info.home), Ok)
    }

    /// Where the view object is in the caller's address space.
    pub fn address(&self) -> u64 {
        self.base
    }

    fn header(&self) -> &Header {
        // SAFETY: the view stays mapped while `self` lives, and atomics are valid for any bytes.
        unsafe { &*core::ptr::with_exposed_provenance((self.base + PAGE_SIZE) as usize) }
    }

    fn shared(&self, slot: u32) -> Result<&SharedEntry> {
        if slot >= SLOT_COUNT {
            return Err(Error::InvalidArgument);
        }
        // SAFETY: as for the header; the slot was just checked.
        Ok(unsafe { &*core::ptr::with_exposed_provenance((self.base + ViewEntry::offset(slot)) as usize) })
    }

    fn check_writable(&self) -> Result<()> {
        let writable =
            self.mapping.as_ref().is_none_or(|mapping| mapping.protection().contains(Protection::WRITE));
        if writable { Ok(()) } else { Err(Error::Denied) }
    }

    /// What `slot` maps, if anything.
    pub fn entry(&self, slot: u32) -> Option<ViewEntry> {
        let shared = self.shared(slot).ok()?;
        let flags = EntryFlags::from_bits_retain(shared.flags.load(Acquire));
        flags.contains(EntryFlags::VALID).then(|| ViewEntry {
            flags,
            hold: Hold::from_bits_retain(shared.hold.load(Relaxed)),
            id: ObjectId { low: shared.id[0].load(Relaxed), high: shared.id[1].load(Relaxed) },
            reserved: 0,
        })
    }

    /// Every slot that this library has mapped something in, with its entry.
    pub fn entries(&self) -> impl Iterator<Item = (u32, ViewEntry)> {
        let end = self.header().high_water.load(Relaxed).clamp(VIEW_SLOT + 1, SLOT_COUNT);
        (0..end).filter_map(|slot| Some((slot, self.entry(slot)?)))
    }

    /// Maps `entry` at a free slot, with no kernel call, and returns the slot.
    pub fn map(&self, entry: ViewEntry) -> Result<u32> {
        self.check_writable()?;
        let hint = &self.header().search_from;
        let start = hint.load(Relaxed).clamp(OBJECT_SLOTS.start, OBJECT_SLOTS.end);
        // The hint can race past a slot that was just freed, so the search wraps.
        let slots = (start..OBJECT_SLOTS.end).chain(OBJECT_SLOTS.start..start);
        let mapped = |slot: u32| self.map_at(slot, entry).map(|()| slot);
        let slot = slots.map(mapped).find(|&outcome| outcome != Err(Error::LimitReached));
        let slot = slot.ok_or(Error::LimitReached)??;
        hint.store(slot + 1, Relaxed);
        Ok(slot)
    }

    /// Maps `entry` at `slot`, with no kernel call. Fails with `LimitReached` if the slot is taken.
    pub fn map_at(&self, slot: u32, entry: ViewEntry) -> Result<()> {
        self.check_writable()?;
        let shared = self.shared(slot)?;
        shared.flags.compare_exchange(0, CLAIMED, Acquire, Relaxed).map_err(|_| Error::LimitReached)?;
        self.header().high_water.fetch_max(slot + 1, Relaxed);
        if let Err(error) = self.show(slot, entry) {
            shared.flags.store(0, Release);
            return Err(error);
        }
        shared.publish(entry);
        Ok(())
    }

    /// Makes a mapped slot map `entry` instead, and ends the old entry's hold.
    ///
    /// # Safety
    ///
    /// Every reference into the slot must be valid for the new object too.
    pub unsafe fn replace(&self, slot: u32, entry: ViewEntry) -> Result<()> {
        let outcome = self.withdraw(slot)?;
        self.show(slot, entry)?;
        self.shared(slot)?.publish(entry);
        outcome
    }

    /// Frees a mapped slot and ends its entry's hold, in one kernel call.
    ///
    /// # Safety
    ///
    /// No reference into the slot may be used again.
    pub unsafe fn unmap(&self, slot: u32) -> Result<()> {
        let outcome = self.withdraw(slot)?;
        self.shared(slot)?.flags.store(0, Release);
        self.header().search_from.fetch_min(slot, Relaxed);
        outcome
    }

    /// A hosted back end has to be told of the entries of the program's own view.
    fn show(&self, slot: u32, entry: ViewEntry) -> Result<()> {
        hosted().filter(|_| self.mapping.is_none()).map_or(Ok(()), |backend| backend.map(slot, entry))
    }

    /// Leaves a mapped slot claimed but not valid. The inner result is the kernel's answer.
    fn withdraw(&self, slot: u32) -> Result<Result<()>> {
        self.check_writable()?;
        let old = self.entry(slot).ok_or(Error::NotFound)?;
        self.shared(slot)?.flags.store(CLAIMED, Release);
        if let Some(backend) = hosted() {
            if self.mapping.is_none() {
                backend.unmap(slot);
            }
            return Ok(if old.hold.is_empty() { Ok(()) } else { backend.release(self.id, old.id, old.hold) });
        }
        // A release invalidates the slot as well.
        if !old.hold.is_empty() && sys::view_release(self.id, old.id, old.hold).is_ok() {
            return Ok(Ok(()));
        }
        Ok(sys::view_invalidate(self.id, slot, 1))
    }
}

impl SharedEntry {
    fn publish(&self, entry: ViewEntry) {
        self.id[0].store(entry.id.low, Relaxed);
        self.id[1].store(entry.id.high, Relaxed);
        self.hold.store(entry.hold.bits(), Relaxed);
        self.flags.store((entry.flags | EntryFlags::VALID).bits(), Release);
    }
}

/// An entry that maps `id` with `protection` and no hold.
pub const fn entry(id: ObjectId, protection: Protection) -> ViewEntry {
    ViewEntry { flags: EntryFlags::requesting(protection), hold: Hold::empty(), id, reserved: 0 }
}

/// An entry that maps `id` with the rights of `hold`, which the view has and the entry takes over.
pub const fn held_entry(id: ObjectId, hold: Hold) -> ViewEntry {
    ViewEntry { hold, ..entry(id, hold.rights()) }
}
