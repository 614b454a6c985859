//! What can go wrong with a typed object, a pointer or a transaction.

use core::fmt;

use crate::name::Errno;

/// The result of an operation on typed objects.
pub type Result<T> = core::result::Result<T, Error>;

/// Why an operation on typed objects failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The kernel refused, the store is full, or no slot is free.
    Kernel(licorice_abi::Error),
    /// A path could not be looked up or made.
    Path(Errno),
    /// The object has no metadata: it is a file, a view or some other raw object.
    NotTyped,
    /// The object is in a format of this version, which the library does not know.
    UnknownFormat(u64),
    /// The metadata fails its checksum, or contradicts the format.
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
    /// The name for an FOT entry is empty, or longer than [`Name::CAPACITY`](crate::object::Name::CAPACITY).
    BadName,
    /// The FOT entry's name needs the resolver with this ID, which the program has not registered.
    UnknownResolver(u64),
    /// Another resolver has that name, or too many are registered.
    ResolverRefused,
    /// The place is not in an object that was reached from a handle.
    NotInObject,
    /// The place is in an object that is mapped read-only.
    ReadOnly,
    /// The object has no room for the allocation, or for the transaction's log.
    ObjectFull,
    /// The place to be freed is not the start of an allocation, or was freed already.
    NotAllocated,
    /// The allocator's records are corrupt.
    CorruptHeap,
    /// The object's transaction log is corrupt.
    CorruptLog,
    /// A transaction was cut short in the object, and the caller lacks the rights to finish or undo it.
    NeedsRecovery,
    /// Another thread holds an object that the transaction needs. Pass this on: the transaction then runs again.
    Conflict,
    /// The transaction has as many objects as it may, [`Tx::MAX_OBJECTS`](crate::Tx::MAX_OBJECTS).
    TooManyObjects,
    /// The calling thread would wait for itself.
    WouldDeadlock,
    /// The process was forked in a transaction, which only its parent can go on with.
    Forked,
    /// The medium failed during a commit. The transaction is all there or not at all, but which is unknown.
    InDoubt,
    /// A collection's offsets or counts contradict each other, or a string is not UTF-8.
    CorruptCollection,
    /// A vector of `length` values has no position `index`.
    OutOfBounds { index: usize, length: usize },
    /// A value cannot be moved to a box in another object.
    OtherObject,
    /// For a program to return when it wants its transaction rolled back. The library never makes it.
    Aborted,
}

impl From<licorice_abi::Error> for Error {
    fn from(error: licorice_abi::Error) -> Self {
        Self::Kernel(error)
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::Path(errno)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(error) => error.fmt(out),
            Self::Path(errno) => errno.fmt(out),
            Self::NotTyped => out.write_str("not a typed object"),
            Self::UnknownFormat(format) => write!(out, "the object is in format {format}, which is unknown"),
            Self::CorruptMetadata => out.write_str("the object's metadata is corrupt"),
            Self::WrongType(id) => write!(out, "the object's base has another type, {id:016x}"),
            Self::WrongVersion(version) => {
                write!(out, "the object's base is another version of its type, {version}")
            }
            Self::WrongSize(size) => write!(out, "the object's base has {size} bytes, unlike its type"),
            Self::BadOffset => out.write_str("the pointer is misaligned or leads outside an object's data"),
            Self::BadFotEntry(index) => write!(out, "FOT entry {index} is missing or corrupt"),
            Self::FotFull => out.write_str("the object's FOT is full"),
            Self::BadName => out.write_str("a name in an FOT must have from 1 to 255 bytes"),
            Self::UnknownResolver(id) => write!(out, "the name's resolver, {id:016x}, is not registered"),
            Self::ResolverRefused => out.write_str("another resolver has that name, or there are too many"),
            Self::NotInObject => out.write_str("the place is not in a typed object"),
            Self::ReadOnly => out.write_str("the object is mapped read-only"),
            Self::ObjectFull => out.write_str("the object is full"),
            Self::NotAllocated => out.write_str("the place is not an allocation, or was freed already"),
            Self::CorruptHeap => out.write_str("the object's heap is corrupt"),
            Self::CorruptLog => out.write_str("the object's transaction log is corrupt"),
            Self::NeedsRecovery => out.write_str(
                "a transaction was cut short in the object: someone who may write it must open it",
            ),
            Self::Conflict => out.write_str("another thread holds an object that the transaction needs"),
            Self::TooManyObjects => out.write_str("the transaction spans too many objects"),
            Self::WouldDeadlock => out.write_str("the thread would wait for itself"),
            Self::Forked => out.write_str("the transaction belongs to the parent process"),
            Self::InDoubt => out.write_str("the medium failed during a commit, whose outcome is unknown"),
            Self::CorruptCollection => out.write_str("a collection in the object is corrupt"),
            Self::OutOfBounds { index, length } => {
                write!(out, "index {index} is outside a vector of {length}")
            }
            Self::OtherObject => out.write_str("the two boxes are in different objects"),
            Self::Aborted => out.write_str("the transaction was aborted"),
        }
    }
}

impl core::error::Error for Error {}
