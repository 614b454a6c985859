//! The foreign object table: the entries that an object's pointers name their targets through.
//!
//! Entries change only in transactions. One word of each, its seal, is a checksum of all that the entry says, and is
//! stored last. So a cache compares one word, and a reader that meets an entry half changed can tell.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use licorice_abi::{ObjectId, Protection};

use super::layout::{FOT_END, FOT_FLOOR, FOT_LENGTH, mix};
use super::region::{Region, Span};
use super::target::{FotEntry, Name};
use crate::tx::{Member, Writers};
use crate::{Error, Result, heap};

const ENTRY_SIZE: u64 = 32;
/// The highest index. Index 0 has no entry: it stands for the object itself.
pub(super) const CAPACITY: u32 = ((FOT_END - FOT_FLOOR) / ENTRY_SIZE) as u32;

/// The flags, which are a seal's low byte. The bits below these two are the requested protection.
const VALID: u64 = 8;
const NAMED: u64 = 16;
/// Which of an entry's four words is the seal.
const SEAL: usize = 3;

/// A checked copy of an entry.
pub(crate) struct Entry {
    pub target: FotEntry,
    /// The checksum of the metadata that the target must have, or zero for any.
    pub base_type: u64,
    pub seal: u64,
}

impl Entry {
    pub fn new(target: FotEntry, base_type: u64) -> Self {
        let seal = match target {
            FotEntry::Id { id, protection } => seal(protection, VALID, [id.low, id.high, base_type]),
            FotEntry::Name { ref name, resolver, protection } => {
                let text = name.bytes().fold(name.len() as u64, |sum, byte| mix(sum, byte.into()));
                seal(protection, VALID | NAMED, [text, resolver, base_type])
            }
        };
        Self { target, base_type, seal }
    }
}

#[inline]
fn seal(protection: Protection, kind: u64, words: [u64; 3]) -> u64 {
    let flags = u64::from(protection.bits()) | kind;
    words.into_iter().fold(mix(0, flags), mix) << 8 | flags
}

/// The seal of the entry that a plain store of a pointer makes.
#[inline]
pub(super) fn seal_of_id(id: ObjectId, protection: Protection) -> u64 {
    seal(protection, VALID, [id.low, id.high, 0])
}

#[inline]
fn place(index: u64) -> Span {
    Span::new(FOT_END - index * ENTRY_SIZE, ENTRY_SIZE)
}

/// The FOT of a mapped object.
#[derive(Clone, Copy)]
pub(super) struct Fot(pub Region);

impl Fot {
    /// The highest index in use.
    #[inline]
    pub fn length(self) -> u32 {
        self.0.get(FOT_LENGTH).min(CAPACITY.into()) as u32
    }

    /// The seal of an entry, whose index must be at most [`CAPACITY`].
    #[inline]
    pub fn seal(self, index: u64) -> u64 {
        self.0.word(place(index).start + 8 * SEAL as u64).load(Acquire)
    }

    fn words(self, index: u32) -> Result<[u64; 4]> {
        let start = (1..=self.length()).contains(&index).then(|| place(index.into()).start);
        let start = start.ok_or(Error::BadFotEntry(index))?;
        Ok(core::array::from_fn(|word| self.0.get(start + 8 * word as u64)))
    }

    fn is_vacant(self, index: u32) -> bool {
        self.words(index) == Ok([0; 4])
    }

    /// The indexes of the entries in use.
    pub fn indexes(self) -> impl Iterator<Item = u32> {
        (1..=self.length()).filter(move |&index| !self.is_vacant(index))
    }

    pub fn get(self, index: u32) -> Result<Entry> {
        let [first, second, base_type, seal] = self.words(index)?;
        let protection = Protection::from_bits_truncate(seal as u32) | Protection::READ;
        let target = if seal & NAMED == 0 {
            ObjectId { low: first, high: second }.some().map(|id| FotEntry::Id { id, protection })
        } else {
            self.name(Span::unpack(first)).map(|name| FotEntry::Name { name, resolver: second, protection })
        };
        let entry = target.map(|target| Entry::new(target, base_type));
        entry.filter(|entry| entry.seal == seal).ok_or(Error::BadFotEntry(index))
    }

    fn name(self, span: Span) -> Option<Name> {
        let mut buffer = [0; Name::CAPACITY];
        let bytes = buffer.get_mut(..span.length() as usize).filter(|_| span.is_data())?;
        bytes.iter_mut().zip(span.start..).for_each(|(byte, at)| *byte = self.0.byte(at).load(Relaxed));
        Name::new(str::from_utf8(bytes).ok()?).ok()
    }
}

/// The index of an entry like `entry` in the member's FOT, which is added if there is none.
pub(super) fn find_or_add(member: Member<'_>, entry: &Entry) -> Result<u32> {
    let (fot, mut vacant) = (Fot(member.region), None);
    for index in (1..=fot.length()).rev() {
        match fot.seal(index.into()) {
            seal if seal == entry.seal => return Ok(index),
            0 if fot.is_vacant(index) => vacant = Some(index),
            _ => {}
        }
    }
    let index = vacant.unwrap_or(fot.length() + 1);
    if index > CAPACITY {
        return Err(Error::FotFull);
    }
    let span = place(index.into());
    if vacant.is_some() {
        member.prepare(span, Writers::Transactions)?;
        return write(member, span, entry).map(|()| index);
    }
    if span.end.is_multiple_of(licorice_abi::PAGE_SIZE) {
        super::backend::back(member.id(), span)?;
    }
    member.note_fresh(span, Writers::Transactions)?;
    member.prepare(Span::word(FOT_LENGTH), Writers::Transactions)?;
    write(member, span, entry)?;
    member.region.set(FOT_LENGTH, index.into());
    Ok(index)
}

/// Makes entry `index` vacant, or name `target`. It then goes on insisting on the type that it did.
pub(super) fn replace(member: Member<'_>, index: u32, target: Option<FotEntry>) -> Result<()> {
    let (fot, old) = (Fot(member.region), Fot(member.region).get(index)?);
    let span = place(index.into());
    member.prepare(span, Writers::Transactions)?;
    if let FotEntry::Name { .. } = old.target {
        heap::free(member, Span::unpack(fot.words(index)?[0]).start, Writers::Transactions)?;
    }
    match target {
        Some(target) => write(member, span, &Entry::new(target, old.base_type)),
        None => member.secure().map(|()| span.words().for_each(|offset| member.region.set(offset, 0))),
    }
}

fn write(member: Member<'_>, place: Span, entry: &Entry) -> Result<()> {
    let [first, second] = match &entry.target {
        FotEntry::Id { id, .. } => [id.low, id.high],
        FotEntry::Name { name, resolver, .. } => {
            let text = heap::allocate(member, name.len() as u64, 1, Writers::Transactions)?;
            (text.start..)
                .zip(name.bytes())
                .for_each(|(at, byte)| member.region.byte(at).store(byte, Relaxed));
            [text.pack(), *resolver]
        }
    };
    member.secure()?;
    let words = [first, second, entry.base_type, entry.seal];
    place.words().zip(words).for_each(|(offset, word)| member.region.set(offset, word));
    Ok(())
}
