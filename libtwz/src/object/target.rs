//! What an FOT entry can name: an object by its ID, or a name that is resolved when a pointer is loaded.

use core::fmt;
use core::ops::Deref;

use licorice_abi::{Error as Refusal, ObjectId, Protection};

use super::Resolver;
use crate::{Error, Result};

/// The target of the pointers that have one FOT index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "the library has no allocator")]
pub enum FotEntry {
    /// An object, by its ID.
    #[non_exhaustive]
    Id {
        id: ObjectId,
        /// The protection that loading such a pointer requests.
        protection: Protection,
    },
    /// Whichever object has this name when a handle first loads such a pointer.
    #[non_exhaustive]
    Name {
        name: Name,
        /// The [`Resolver::id`] of what turns the name into an object.
        resolver: u64,
        /// The protection that loading such a pointer requests.
        protection: Protection,
    },
}

/// A copy of the name in an FOT entry. It derefs to `str`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name {
    length: u8,
    bytes: [u8; Self::CAPACITY],
}

impl Name {
    /// The most bytes that a name may have.
    pub const CAPACITY: usize = 255;

    pub(super) fn new(text: &str) -> Result<Self> {
        let mut bytes = [0; Self::CAPACITY];
        let room = bytes.get_mut(..text.len()).filter(|room| !room.is_empty());
        room.ok_or(Error::BadName)?.copy_from_slice(text.as_bytes());
        Ok(Self { length: text.len() as u8, bytes })
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length.into()]).unwrap_or_default()
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, out)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, out)
    }
}

/// What to put in an FOT entry. The object need not exist until a pointer to it is loaded.
///
/// It requests reading and writing, unless [`Self::protection`] says otherwise.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Target<'a> {
    key: Key<'a>,
    protection: Protection,
}

#[derive(Clone, Copy, Debug)]
enum Key<'a> {
    Id(ObjectId),
    Name(&'a str, u64),
}

impl<'a> Target<'a> {
    /// The object with this ID.
    pub fn id(id: ObjectId) -> Self {
        Self { key: Key::Id(id), protection: Protection::READ_WRITE }
    }

    /// Whichever object is at `path`.
    pub fn path(path: &'a str) -> Self {
        Self::named(&Resolver::PATHS, path)
    }

    /// Whichever object `resolver` finds for `name`.
    pub fn named(resolver: &Resolver, name: &'a str) -> Self {
        Self { key: Key::Name(name, resolver.id()), protection: Protection::READ_WRITE }
    }

    /// Requests this protection. `READ` is implied.
    pub fn protection(self, protection: Protection) -> Self {
        Self { protection: protection & Protection::all() | Protection::READ, ..self }
    }

    pub(super) fn entry(self) -> Result<FotEntry> {
        let protection = self.protection;
        Ok(match self.key {
            Key::Id(id) => FotEntry::Id { id: id.some().ok_or(Refusal::NoSuchObject)?, protection },
            Key::Name(name, resolver) => FotEntry::Name { name: Name::new(name)?, resolver, protection },
        })
    }
}
