//! What can go wrong.

use std::fmt;

use libtwz::abi;
use libtwz::name::Errno;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// With a name, a right, the store or an object.
    Objects(libtwz::Error),
    BadRange,
    Overlap,
    Absent,
    Full,
    Volatile,
    Lockable,
    Busy,
    Damaged,
    Forked,
    Unsupported,
}

impl From<libtwz::Error> for Error {
    fn from(error: libtwz::Error) -> Self {
        Self::Objects(error)
    }
}

impl From<abi::Error> for Error {
    fn from(error: abi::Error) -> Self {
        Self::Objects(error.into())
    }
}

impl From<Errno> for Error {
    fn from(error: Errno) -> Self {
        Self::Objects(error.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Objects(error) => return error.fmt(out),
            Self::BadRange => {
                "a segment is whole pages from 0x400000000000 to 0x7fffc0000000, and at most 255 GiB"
            }
            Self::Overlap => "something else is in one of the segment's gigabytes",
            Self::Absent => "the segment is not in that space",
            Self::Full => "the space has as many segments as it may",
            Self::Volatile => "a persistent space cannot have a volatile segment",
            Self::Lockable => "the primary space cannot have a lockable segment",
            Self::Busy => "another thread is in the way",
            Self::Damaged => "the record of the segment or the space is damaged",
            Self::Forked => "the space was attached before a fork, by another process",
            Self::Unsupported => "only Licorice has many address spaces",
        })
    }
}

impl std::error::Error for Error {}
