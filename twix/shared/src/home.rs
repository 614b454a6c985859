//! Making the store's root object the directory `/home`.

use core::fmt;
use core::sync::atomic::Ordering::{Relaxed, Release};

use libtwz::sys;
use licorice_abi::PAGE_SIZE;
use linux_raw_sys::general::S_IFDIR;

use crate::Errno;
use crate::directory::Directory;
use crate::node::{self, Attributes, Author, FORMAT, Kind, Status};
use crate::tree::{Tree, roster};

/// Why the store's files cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MountError {
    NoStore,
    /// The files have this version of the format, which is not ours.
    Version(u32),
    /// The store's root is neither blank nor a directory.
    Damaged,
    Failed(Errno),
}

impl From<Errno> for MountError {
    fn from(error: Errno) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for MountError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoStore => formatter.write_str("there is no store"),
            Self::Version(version) => write!(
                formatter,
                "the store's files have format version {version}, and this release reads version {}",
                FORMAT >> 32
            ),
            Self::Damaged => formatter.write_str("the store is damaged: its root is not a directory"),
            Self::Failed(error) => error.fmt(formatter),
        }
    }
}

impl core::error::Error for MountError {}

/// Makes the store's root a directory if it is blank, gives it the root of `tree` as its parent, and recovers what
/// the last power cut interrupted. A root that is refused is not written to.
pub fn mount(tree: &Tree, author: Author) -> Result<(), MountError> {
    let id = tree.home().some().ok_or(MountError::NoStore)?;
    let home = tree.directory(id)?;
    match home.header().format.load(Relaxed) {
        0 if is_blank(&home)? => format(&home, author.now)?,
        FORMAT if home.node().is_persistent() && Status::of(id)?.kind == Kind::Directory => {}
        other if other != FORMAT && other as u32 == FORMAT as u32 => {
            return Err(MountError::Version((other >> 32) as u32));
        }
        _ => return Err(MountError::Damaged),
    }
    home.node().sync_status()?;
    // The parent is another object after each boot, so it need not be durable.
    home.set_parent(tree.root());
    Ok(tree.recover(author.token)?)
}

/// Whether nothing is in the root but what an interrupted [`format`] may have left.
fn is_blank(home: &Directory) -> Result<bool, Errno> {
    let next_page = sys::object_seek(home.id(), PAGE_SIZE)?;
    Ok(next_page.is_none_or(|offset| offset == roster::OFFSET) && home.entries().is_empty())
}

/// The format word commits it, and the caller makes that durable.
fn format(home: &Directory, now: u64) -> Result<(), Errno> {
    let (id, header) = (home.id(), home.header());
    sys::object_update(id, &Attributes::owned_by_root(S_IFDIR | 0o755).settings())?;
    node::allocate(id, 0..PAGE_SIZE)?;
    node::allocate(id, roster::OFFSET..roster::OFFSET + PAGE_SIZE)?;
    header.persistent.store(1, Relaxed);
    header.accessed.store(now, Relaxed);
    header.touch(now);
    home.node().persist(header)?;
    home.node().barrier()?;
    header.format.store(FORMAT, Release);
    Ok(())
}
