//! Why an export or an import fails.

use std::{fmt, io};

use libtwz::abi::{self, ObjectId};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The stream failed.
    Io(io::Error),
    NotABundle,
    UnknownFormat(u32),
    Truncated,
    /// A checksum is wrong, or the contents make no sense, as the text says.
    Damaged(&'static str),
    /// The store has an object with one of the bundle's IDs.
    Exists(ObjectId),
    /// The object is a file, a directory, a view or the like.
    NotPortable(ObjectId),
    /// One object is tied to another more often than a bundle can say.
    TooManyTies(ObjectId),
    /// Another program changed the object during the export.
    Changed(ObjectId),
    Object(ObjectId, libtwz::Error),
    /// A call failed that was about no object of the bundle.
    System(abi::Error),
    /// The imported object could not be given its name.
    Name(io::Error),
    /// The import stands, but for a tie that would have closed a cycle.
    LateTie(Box<Error>),
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(out),
            Self::NotABundle => write!(out, "not a bundle of objects"),
            Self::UnknownFormat(format) => {
                write!(out, "the bundle has format {format}, which needs a later release")
            }
            Self::Truncated => write!(out, "the bundle is cut short"),
            Self::Damaged(how) => write!(out, "the bundle is damaged: {how}"),
            Self::Exists(id) => write!(out, "object {id} exists here already, and an import keeps IDs"),
            Self::NotPortable(id) => {
                write!(out, "object {id} is a file, a folder or the kernel's; bundles hold none")
            }
            Self::TooManyTies(id) => write!(out, "object {id} has more than 65,535 ties to one anchor"),
            Self::Changed(id) => write!(out, "object {id} is being changed; stop the program that writes it"),
            Self::Object(id, error) => write!(out, "object {id}: {error}"),
            Self::System(error) => error.fmt(out),
            Self::Name(error) => write!(out, "cannot name the object: {error}"),
            Self::LateTie(error) => write!(out, "the objects have their name, but lack a tie: {error}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// Says which object an error was about.
pub(crate) trait About<T> {
    fn about(self, id: ObjectId) -> Result<T>;
}

impl<T, E: Into<libtwz::Error>> About<T> for std::result::Result<T, E> {
    fn about(self, id: ObjectId) -> Result<T> {
        self.map_err(|error| Error::Object(id, error.into()))
    }
}
