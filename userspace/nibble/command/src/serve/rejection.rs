//! Why a command gets an error. The connection goes on.

use std::fmt;

use nibble::Error;

use super::limits;

pub type Result<T = ()> = std::result::Result<T, Rejection>;

#[derive(Clone)]
pub enum Rejection {
    Unknown(String),
    Arity(String),
    Syntax,
    Expiry,
    NoInteger,
    Overflow,
    BadCursor,
    PatternTooLong,
    ReplyTooLong,
    Store(Error),
    /// An `MSET` has failed after this many pairs.
    After(usize, Error),
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown(name) => write!(out, "unknown command '{name}'"),
            Self::Arity(name) => write!(out, "wrong number of arguments for '{name}' command"),
            Self::Syntax => out.write_str("syntax error"),
            Self::Expiry => out.write_str("keys cannot expire in a Nibble store"),
            Self::NoInteger => out.write_str("value is not an integer or out of range"),
            Self::Overflow => out.write_str("increment or decrement would overflow"),
            Self::BadCursor => out.write_str("invalid cursor"),
            Self::PatternTooLong => write!(out, "a pattern may have up to {} bytes", limits::PATTERN),
            Self::ReplyTooLong => write!(out, "a reply may have up to {} MiB", limits::MESSAGE >> 20),
            Self::Store(error) | Self::After(0, error) => error.fmt(out),
            Self::After(stored, error) => write!(out, "{error}; only the first {stored} pairs are stored"),
        }
    }
}
