//! What can go wrong with a typed object or a pointer.

use core::fmt;

/// The result of an operation on a typed object or a pointer.
pub type Result<T> = core::result::Result<T, Error>;

/// Why an object could not be used, or a pointer not be followed or stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The kernel refused, or no slot is free.
    Kernel(licorice_abi::Error),
    /// The object has no metadata: it is a file, a view or some other raw object.
    NotTyped,
    /// The object is in a format of this version, which the library does not know.
    UnknownFormat(u64),
    /// The metadata contradicts the format.
    CorruptMetadata,
    /// The base has the type with this ID.
    WrongType(u64),
    /// The base has the right type, in this version.
    WrongVersion(u64),
    /// The base has the right type and version, but this size.
    WrongSize(u64),
    /// The pointer's offset is misaligned or outside the data of an object.
    BadOffset,
    /// The FOT has no usable entry with this index.
    BadFotEntry(u32),
    /// The FOT has no room for another entry.
    FotFull,
    /// The pointer or its target is not in an object that was reached from a handle.
    NotInObject,
    /// The pointer is in an object that is mapped read-only.
    ReadOnly,
}

impl From<licorice_abi::Error> for Error {
    fn from(error: licorice_abi::Error) -> Self {
        Self::Kernel(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(error) => error.fmt(out),
            Self::NotTyped => out.write_str("not a typed object"),
            Self::UnknownFormat(format) => write!(out, "the object is in format {format}, which is unknown"),
            Self::CorruptMetadata => out.write_str("the object's metadata is corrupt"),
            Self::WrongType(id) => write!(out, "the object's base has another type, {id:016x}"),
            Self::WrongVersion(version) => write!(out, "the object's base is version {version} of its type"),
            Self::WrongSize(size) => write!(out, "the object's base has {size} bytes, unlike its type"),
            Self::BadOffset => out.write_str("the pointer is misaligned or leads outside an object's data"),
            Self::BadFotEntry(index) => write!(out, "FOT entry {index} is missing or corrupt"),
            Self::FotFull => out.write_str("the object's FOT is full"),
            Self::NotInObject => out.write_str("a pointer and its target must both be in typed objects"),
            Self::ReadOnly => out.write_str("the object is mapped read-only"),
        }
    }
}

impl core::error::Error for Error {}
