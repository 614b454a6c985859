//! Why an image cannot be used.

use std::{fmt, io};

use licorice_store::Refusal;

/// Its text does not name the image.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    Io(io::Error),
    NotAFile,
    /// Another process has the image's lock.
    InUse,
    /// This thread has another image open.
    AlreadyOpen,
    /// The store does not accept the image, which is unchanged.
    Refused(Refusal),
    /// Nor does the format under the store, of an image that is a disk.
    DiskRefused(licorice_disk::Refusal),
    /// So many frames of a disk have the wrong checksum. If none has the store's records, it can still be read.
    Unreadable(usize),
    /// Growing needs an image that is open for writing, in which no object is held.
    CannotGrow,
    /// A size must be whole pages, within these bounds in bytes.
    BadSize {
        least: u64,
        most: u64,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(formatter),
            Self::NotAFile => write!(formatter, "the image is not a regular file"),
            Self::InUse => write!(formatter, "the image is in use by a running machine or by twzimg"),
            Self::AlreadyOpen => write!(formatter, "only one image can be open at a time"),
            Self::Refused(refusal) => write!(formatter, "the image is {refusal}"),
            Self::DiskRefused(refusal) => write!(formatter, "the image is {refusal}"),
            Self::Unreadable(count) => {
                write!(formatter, "the image is damaged: {count} of its pages cannot be read")
            }
            Self::CannotGrow => write!(formatter, "the image is open for reading, or has objects in use"),
            Self::BadSize { least, most } => {
                write!(formatter, "the size must be a multiple of 4096, from {least} to {most} bytes")
            }
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<licorice_disk::Refusal> for Error {
    fn from(refusal: licorice_disk::Refusal) -> Self {
        Self::DiskRefused(refusal)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
