//! Why an operation on the directory failed, and how that is told to callers that know only the kernel's errors.

use std::{fmt, io};

use licorice_abi::Error;

use crate::name::Errno;

pub type Result<T> = core::result::Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    /// What the kernel would have said too.
    Refused(Error),
    Os(io::Error),
    /// The directory is foreign, newer or damaged, as the text says.
    Unusable(std::string::String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Os(error)
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::Os(io::Error::from_raw_os_error(errno.0))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(error) => error,
            Failure::Os(error) => match error.raw_os_error() {
                Some(libc::ENOSPC | libc::EDQUOT | libc::EFBIG) => Self::NoSpace,
                Some(libc::ENOMEM) => Self::OutOfMemory,
                Some(libc::EMFILE | libc::ENFILE | libc::ENOLCK) => Self::LimitReached,
                Some(libc::EACCES | libc::EPERM | libc::EROFS) => Self::Denied,
                _ => Self::Io,
            },
            Failure::Unusable(_) => Self::Io,
        }
    }
}

impl From<Failure> for Errno {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(Error::NoSuchObject) => Self::NOENT,
            Failure::Os(error) => Self(error.raw_os_error().unwrap_or(libc::EINVAL)),
            _ => Self(libc::EIO),
        }
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(error) => Self::other(error),
            Failure::Os(error) => error,
            Failure::Unusable(text) => Self::new(io::ErrorKind::InvalidData, text),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(error) => error.fmt(formatter),
            Self::Os(error) => error.fmt(formatter),
            Self::Unusable(text) => text.fmt(formatter),
        }
    }
}
