//! Why a disk is not opened. Whatever the reason, nothing has been written to it.

use core::fmt;

use crate::layout::{MIN_BLOCKS, VERSION};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    Foreign,
    Newer {
        version: u64,
    },
    TooSmall,
    /// The tables of its frames do not fit in memory.
    TooLarge,
    Truncated {
        needed: u64,
        blocks: u64,
    },
    Damaged {
        what: &'static str,
        block: u32,
    },
    Unreadable {
        block: u32,
    },
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Foreign => write!(formatter, "foreign: it does not start like a Licorice disk"),
            Self::Newer { version } => write!(
                formatter,
                "newer than this release: its format is {version}, and the latest known is {VERSION}"
            ),
            Self::TooSmall => write!(formatter, "too small: a disk needs {} MiB", MIN_BLOCKS >> 8),
            Self::TooLarge => write!(formatter, "too large: a disk of its size needs more memory"),
            Self::Truncated { needed, blocks } => {
                write!(formatter, "truncated: {blocks} of its {needed} blocks are there")
            }
            Self::Damaged { what, block } => {
                write!(formatter, "damaged: {what} is not valid (at block {block})")
            }
            Self::Unreadable { block } => write!(formatter, "unreadable: the drive fails at block {block}"),
        }
    }
}

impl core::error::Error for Refusal {}
