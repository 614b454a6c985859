//! Linux error numbers.

use core::fmt;

use licorice_abi::Error;
use linux_raw_sys::errno;

/// Why a Linux call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

pub type Result<T> = core::result::Result<T, Errno>;

impl Errno {
    pub const PERM: Self = Self(errno::EPERM as i32);
    pub const NOENT: Self = Self(errno::ENOENT as i32);
    pub const SRCH: Self = Self(errno::ESRCH as i32);
    pub const INTR: Self = Self(errno::EINTR as i32);
    pub const IO: Self = Self(errno::EIO as i32);
    pub const NXIO: Self = Self(errno::ENXIO as i32);
    pub const NOEXEC: Self = Self(errno::ENOEXEC as i32);
    pub const LIBBAD: Self = Self(errno::ELIBBAD as i32);
    pub const BADF: Self = Self(errno::EBADF as i32);
    pub const CHILD: Self = Self(errno::ECHILD as i32);
    pub const AGAIN: Self = Self(errno::EAGAIN as i32);
    pub const NOMEM: Self = Self(errno::ENOMEM as i32);
    pub const ACCES: Self = Self(errno::EACCES as i32);
    pub const FAULT: Self = Self(errno::EFAULT as i32);
    pub const BUSY: Self = Self(errno::EBUSY as i32);
    pub const EXIST: Self = Self(errno::EEXIST as i32);
    pub const XDEV: Self = Self(errno::EXDEV as i32);
    pub const NODEV: Self = Self(errno::ENODEV as i32);
    pub const NOTDIR: Self = Self(errno::ENOTDIR as i32);
    pub const ISDIR: Self = Self(errno::EISDIR as i32);
    pub const INVAL: Self = Self(errno::EINVAL as i32);
    pub const NFILE: Self = Self(errno::ENFILE as i32);
    pub const MFILE: Self = Self(errno::EMFILE as i32);
    pub const NOTTY: Self = Self(errno::ENOTTY as i32);
    pub const TXTBSY: Self = Self(errno::ETXTBSY as i32);
    pub const FBIG: Self = Self(errno::EFBIG as i32);
    pub const NOSPC: Self = Self(errno::ENOSPC as i32);
    pub const SPIPE: Self = Self(errno::ESPIPE as i32);
    pub const ROFS: Self = Self(errno::EROFS as i32);
    pub const MLINK: Self = Self(errno::EMLINK as i32);
    pub const PIPE: Self = Self(errno::EPIPE as i32);
    pub const DOM: Self = Self(errno::EDOM as i32);
    pub const RANGE: Self = Self(errno::ERANGE as i32);
    pub const DEADLK: Self = Self(errno::EDEADLK as i32);
    pub const NAMETOOLONG: Self = Self(errno::ENAMETOOLONG as i32);
    pub const NOLCK: Self = Self(errno::ENOLCK as i32);
    pub const NOSYS: Self = Self(errno::ENOSYS as i32);
    pub const NOTEMPTY: Self = Self(errno::ENOTEMPTY as i32);
    pub const LOOP: Self = Self(errno::ELOOP as i32);
    pub const OVERFLOW: Self = Self(errno::EOVERFLOW as i32);
    pub const NOTSOCK: Self = Self(errno::ENOTSOCK as i32);
    pub const OPNOTSUPP: Self = Self(errno::EOPNOTSUPP as i32);
    pub const AFNOSUPPORT: Self = Self(errno::EAFNOSUPPORT as i32);
    pub const PROTONOSUPPORT: Self = Self(errno::EPROTONOSUPPORT as i32);
    pub const SOCKTNOSUPPORT: Self = Self(errno::ESOCKTNOSUPPORT as i32);
    pub const PROTOTYPE: Self = Self(errno::EPROTOTYPE as i32);
    pub const NOPROTOOPT: Self = Self(errno::ENOPROTOOPT as i32);
    pub const ADDRINUSE: Self = Self(errno::EADDRINUSE as i32);
    pub const CONNREFUSED: Self = Self(errno::ECONNREFUSED as i32);
    pub const ADDRNOTAVAIL: Self = Self(errno::EADDRNOTAVAIL as i32);
    pub const NETDOWN: Self = Self(errno::ENETDOWN as i32);
    pub const NETUNREACH: Self = Self(errno::ENETUNREACH as i32);
    pub const CONNRESET: Self = Self(errno::ECONNRESET as i32);
    pub const ALREADY: Self = Self(errno::EALREADY as i32);
    pub const INPROGRESS: Self = Self(errno::EINPROGRESS as i32);
    pub const DESTADDRREQ: Self = Self(errno::EDESTADDRREQ as i32);
    pub const CONNABORTED: Self = Self(errno::ECONNABORTED as i32);
    pub const ISCONN: Self = Self(errno::EISCONN as i32);
    pub const NOTCONN: Self = Self(errno::ENOTCONN as i32);
    pub const MSGSIZE: Self = Self(errno::EMSGSIZE as i32);
    pub const NOBUFS: Self = Self(errno::ENOBUFS as i32);
    pub const TIMEDOUT: Self = Self(errno::ETIMEDOUT as i32);
    pub const STALE: Self = Self(errno::ESTALE as i32);
    pub const TOOBIG: Self = Self(errno::E2BIG as i32);
    /// A handler must run before the call can go on. No program sees this: the call is made again if the handler
    /// has `SA_RESTART`, and fails with [`Self::INTR`] if not.
    pub const RESTART: Self = Self(512);
    /// The same, but the call is made again whatever the handler's flags.
    pub const ALWAYS_RESTART: Self = Self(513);

    /// For calls that a handler always ends, whatever its flags.
    pub fn without_restart(self) -> Self {
        if self == Self::RESTART { Self::INTR } else { self }
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        match error {
            Error::NoSuchCall => Self::NOSYS,
            Error::BadAddress => Self::FAULT,
            Error::NoSuchObject | Error::NotFound => Self::NOENT,
            Error::Denied => Self::ACCES,
            Error::OutOfMemory | Error::LimitReached => Self::NOMEM,
            Error::TimedOut => Self::TIMEDOUT,
            Error::Interrupted => Self::INTR,
            Error::NoSpace => Self::NOSPC,
            Error::Exists => Self::EXIST,
            Error::Io => Self::IO,
            _ => Self::INVAL,
        }
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NOENT => formatter.write_str("no such file or directory"),
            Self::NOEXEC => formatter.write_str("not an x86-64 executable or a script"),
            Self::NOMEM => formatter.write_str("out of memory"),
            Self::ACCES => formatter.write_str("permission denied"),
            Self::NOSPC => formatter.write_str("no space left"),
            Self::EXIST => formatter.write_str("the name is taken"),
            Self::NOTDIR => formatter.write_str("not a directory"),
            Self::ISDIR => formatter.write_str("is a directory"),
            Self::NOTEMPTY => formatter.write_str("the directory is not empty"),
            Self::NXIO => formatter.write_str("not a regular file"),
            Self::XDEV => formatter.write_str("one side is persistent and the other is not"),
            Self::FBIG => formatter.write_str("the file is too large"),
            Self::NAMETOOLONG => formatter.write_str("the name is too long"),
            Self::LOOP => formatter.write_str("too many symbolic links"),
            Self::PERM => formatter.write_str("operation not permitted"),
            Self::INVAL => formatter.write_str("invalid argument"),
            Self::BUSY => formatter.write_str("it is in use"),
            Self::IO => formatter.write_str("the store is damaged, or cannot be read or written"),
            Self(number) => write!(formatter, "error {number}"),
        }
    }
}

impl core::error::Error for Errno {}
