//! A persistent view's entries, each mirrored in the same slot of the program's own view.
//!
//! An entry commits with the word that holds its flags. Its object is tied to the view before that and untied after,
//! so a power cut can only leave a tie too many, which the next `open` undoes.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;
use std::io::{Error, ErrorKind, Result};
use std::vec::Vec;
use std::{format, vec};

use licorice_abi::{
    CreateSpec, EntryFlags, Error as Refusal, Hold, Kind, ObjectFlags, ObjectId, PAGE_SIZE, Protection,
    Settings, Tie, ViewEntry, slot_address,
};

use crate::mapping::Mapping;
use crate::sys;
use crate::view::{self, OBJECT_SLOTS, View};

pub const CAPACITY: usize = 1024;
/// Slots are handed out from the bottom, so these are free in a program that has just started.
const FIRST_SLOT: u32 = OBJECT_SLOTS.end - CAPACITY as u32;
/// Where the magic and the version are, behind the slot allocator's state.
const STAMP_OFFSET: u64 = PAGE_SIZE + 64;
const MAGIC: u64 = u64::from_le_bytes(*b"LicoView");
const VERSION: u64 = 1;

pub struct Entries {
    view: Mapping,
    /// The slots of the program's own view that this has filled.
    mirrored: Vec<u32>,
}

pub fn address(index: usize) -> *mut u8 {
    core::ptr::with_exposed_provenance_mut(slot_address(slot(index)) as usize)
}

fn slot(index: usize) -> u32 {
    FIRST_SLOT + index as u32
}

fn bytes_of(index: usize) -> Range<u64> {
    ViewEntry::offset(slot(index))..ViewEntry::offset(slot(index) + 1)
}

fn refused(refusal: Refusal) -> Error {
    let kind = match refusal {
        Refusal::NoStore => ErrorKind::Unsupported,
        Refusal::NoSpace => ErrorKind::StorageFull,
        Refusal::NoSuchObject | Refusal::NotFound => ErrorKind::NotFound,
        Refusal::Denied => ErrorKind::PermissionDenied,
        _ => ErrorKind::Other,
    };
    Error::new(kind, refusal)
}

impl Entries {
    pub fn create() -> Result<Self> {
        let spec = CreateSpec {
            kind: Kind::View as u32,
            flags: ObjectFlags::PERSISTENT | ObjectFlags::DELETED | ObjectFlags::NULL_PAGE,
            settings: Settings { owner_rights: Protection::READ_WRITE, ..Settings::default() },
            hold: Hold::keeping(Protection::READ_WRITE),
            ..CreateSpec::default()
        };
        let entries = Self { view: Mapping::create(&spec, &[]).map_err(refused)?, mirrored: Vec::new() };
        entries.write(STAMP_OFFSET, &[MAGIC, VERSION])?;
        Ok(entries)
    }

    pub fn open(id: ObjectId) -> Result<Self> {
        let view = Mapping::held(id, Hold::keeping(Protection::READ_WRITE)).map_err(refused)?;
        let damaged = |what| Err(Error::new(ErrorKind::InvalidData, what));
        match view.at::<[AtomicU64; 2]>(STAMP_OFFSET).each_ref().map(|word| word.load(SeqCst)) {
            [MAGIC, VERSION] => {}
            [MAGIC, version] => return damaged(format!("its view is in format {version}, which is unknown")),
            _ => return damaged(format!("{id} is not a persistent view")),
        }
        let mut entries = Self { view, mirrored: Vec::new() };
        let stored: Vec<_> = (0..CAPACITY).filter_map(|index| Some((index, entries.get(index)?))).collect();
        stored.iter().try_for_each(|&(index, entry)| entries.mirror(index, entry))?;

        // There is at most one tie for each entry, and one too many.
        let mut ties = vec![Tie::default(); CAPACITY + 1];
        let count = sys::object_tied(id, ObjectId::NONE, &mut ties).map_err(refused)?;
        for tie in &ties[..count] {
            let needed = stored.iter().filter(|(_, entry)| entry.id == tie.id).count() as u64;
            (needed..tie.count).try_for_each(|_| sys::object_untie(tie.id, id)).map_err(refused)?;
        }
        Ok(entries)
    }

    pub fn id(&self) -> ObjectId {
        self.view.id()
    }

    pub fn get(&self, index: usize) -> Option<ViewEntry> {
        let words = (index < CAPACITY).then(|| self.view.at::<[AtomicU64; 3]>(bytes_of(index).start))?;
        let [flags, low, high] = words.each_ref().map(|word| word.load(SeqCst));
        let flags = EntryFlags::from_bits_retain(flags as u32);
        flags.contains(EntryFlags::VALID).then(|| view::entry(ObjectId { low, high }, flags.protection()))
    }

    pub fn add(&mut self, id: ObjectId) -> Result<usize> {
        let index = (0..CAPACITY).find(|&index| self.get(index).is_none());
        let index = index.ok_or_else(|| Error::other(format!("a view has at most {CAPACITY} objects")))?;
        let record = sys::object_stat(id).map_err(refused)?;
        let (entry, is_kept) =
            (view::entry(id, record.caller_rights), record.flags.contains(ObjectFlags::PERSISTENT));
        self.write(bytes_of(index).start + 8, &[id.low, id.high])?;
        self.mirror(index, entry)?;
        if let Some(Err(refusal)) = is_kept.then(|| sys::object_tie(id, self.id())) {
            self.unmirror(slot(index));
            return Err(refused(refusal));
        }
        self.write(bytes_of(index).start, &[entry.flags.bits().into()]).map(|()| index)
    }

    pub fn remove(&mut self, index: usize) -> Result<()> {
        let entry = self.get(index).ok_or_else(|| refused(Refusal::NotFound))?;
        self.write(bytes_of(index).start, &[0])?;
        self.unmirror(slot(index));
        match sys::object_untie(entry.id, self.id()) {
            // It was volatile, and so had no tie.
            Ok(()) | Err(Refusal::NotFound | Refusal::NoSuchObject) => Ok(()),
            Err(refusal) => Err(refused(refusal)),
        }
    }

    /// Stores words within one page, durably.
    fn write(&self, offset: u64, words: &[u64]) -> Result<()> {
        let page = licorice_abi::RangeSpec {
            operation: licorice_abi::RangeOperation::Allocate as u32,
            offset: offset - offset % PAGE_SIZE,
            length: PAGE_SIZE,
            ..Default::default()
        };
        // SAFETY: allocating changes neither contents nor protection.
        unsafe { sys::object_range(self.id(), &page) }.map_err(refused)?;
        for (&word, offset) in words.iter().zip((offset..).step_by(8)) {
            self.view.at::<AtomicU64>(offset).store(word, SeqCst);
        }
        sys::object_sync(self.id(), offset..offset + size_of_val(words) as u64).map_err(refused)
    }

    fn mirror(&mut self, index: usize, entry: ViewEntry) -> Result<()> {
        let taken = |_| Error::new(ErrorKind::AddrInUse, "the process has a persistent view already");
        View::own().map_at(slot(index), entry).map_err(taken)?;
        self.mirrored.push(slot(index));
        Ok(())
    }

    fn unmirror(&mut self, slot: u32) {
        self.mirrored.retain(|&other| other != slot);
        // SAFETY: only raw pointers lead into the slot. It fails if the program has unmapped it by hand.
        let _ = unsafe { View::own().unmap(slot) };
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        while let Some(&slot) = self.mirrored.last() {
            self.unmirror(slot);
        }
    }
}
