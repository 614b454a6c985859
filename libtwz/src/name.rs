//! Paths for objects.
//!
//! The kernel knows no names. On Licorice these are plain `syscall`s outside its range, which twix answers from the
//! file system. Every file and directory is an object, and any object can have an entry in a directory. `rm`, `mv`
//! and `ln` work on such an entry as on a file; opening it fails with `ENXIO`. On Linux a name is a symbolic link
//! into the directory of objects.
//!
//! A path is a `&str`, or bytes if it is not UTF-8.

use core::arch::asm;
use core::fmt;

use licorice_abi::{ObjectFlags, ObjectId};

use crate::backend::hosted;
use crate::sys;

/// The number of the call behind [`lookup`]: `rdi` is the path, and `rsi` is where the ID goes.
#[doc(hidden)]
pub const LOOKUP_CALL: u64 = 0x7477_0001;
/// The number of the call behind [`link`]: `rdi` is the path, and `rsi` points at the ID.
#[doc(hidden)]
pub const LINK_CALL: u64 = 0x7477_0002;
/// Linux's `unlink`.
const UNLINK_CALL: u64 = 87;
/// The room for a path and the zero behind it.
const MAX_PATH: usize = 4096;

/// A Linux error number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

impl Errno {
    /// There is no such name, or no such folder.
    pub const NOENT: Self = Self(2);
    /// The path leads to an ordinary file or folder of Linux, which is no object.
    pub const NXIO: Self = Self(6);
    /// The name is taken.
    pub const EXIST: Self = Self(17);
    /// The object is volatile and the folder persistent, or the name is from another directory of objects.
    pub const XDEV: Self = Self(18);
    const INVAL: Self = Self(22);
    const NAMETOOLONG: Self = Self(36);
    pub(crate) const NOSYS: Self = Self(38);
}

impl fmt::Display for Errno {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NXIO => formatter.write_str("not the name of an object"),
            Self::XDEV => formatter.write_str("the name and the object are in different stores"),
            #[cfg(target_os = "linux")]
            Self(number) => std::io::Error::from_raw_os_error(number).fmt(formatter),
            #[cfg(not(target_os = "linux"))]
            Self(number) => write!(formatter, "os error {number}"),
        }
    }
}

impl core::error::Error for Errno {}

#[cfg(target_os = "linux")]
impl From<Errno> for std::io::Error {
    fn from(errno: Errno) -> Self {
        Self::from_raw_os_error(errno.0)
    }
}

/// The ID of the object at `path`, following symbolic links. On Licorice, files and directories have one too.
pub fn lookup(path: impl AsRef<[u8]>) -> Result<ObjectId, Errno> {
    let (path, mut id) = (checked(path.as_ref())?, ObjectId::NONE);
    match hosted() {
        Some(backend) => backend.lookup(path),
        None => call(LOOKUP_CALL, path, &mut id).map(|()| id),
    }
}

/// Gives `id` a name, which is a tie. An object that is marked deleted then lasts for as long as it has a name.
pub fn link(path: impl AsRef<[u8]>, mut id: ObjectId) -> Result<(), Errno> {
    let path = checked(path.as_ref())?;
    match hosted() {
        Some(backend) => backend.link(path, id),
        None => call(LINK_CALL, path, &mut id),
    }
}

/// Removes a name, or any other file, and with it the name's tie.
pub fn unlink(path: impl AsRef<[u8]>) -> Result<(), Errno> {
    let path = checked(path.as_ref())?;
    match hosted() {
        Some(backend) => backend.unlink(path),
        None => call(UNLINK_CALL, path, &mut ObjectId::default()),
    }
}

/// Whether a name at `path` would outlast the power. Its folder must exist. On Linux every folder counts as such.
pub fn is_persistent(path: impl AsRef<[u8]>) -> Result<bool, Errno> {
    let folder = folder_of(checked(path.as_ref())?);
    if let Some(backend) = hosted() {
        return backend.is_persistent(folder);
    }
    let record = sys::object_stat(lookup(folder)?).map_err(|_| Errno::NOENT)?;
    Ok(record.flags.contains(ObjectFlags::PERSISTENT))
}

/// All of `path` before its last name.
fn folder_of(path: &[u8]) -> &[u8] {
    let last = path.iter().rposition(|&byte| byte != b'/').unwrap_or(path.len());
    path[..last].iter().rposition(|&byte| byte == b'/').map_or(b".", |slash| &path[..=slash])
}

fn checked(path: &[u8]) -> Result<&[u8], Errno> {
    match path.len() {
        0 => Err(Errno::NOENT),
        MAX_PATH.. => Err(Errno::NAMETOOLONG),
        _ if path.contains(&0) => Err(Errno::INVAL),
        _ => Ok(path),
    }
}

fn call(number: u64, path: &[u8], id: &mut ObjectId) -> Result<(), Errno> {
    let mut terminated = [0; MAX_PATH];
    terminated[..path.len()].copy_from_slice(path);
    let value: i64;
    // SAFETY: the calls read the path and touch no memory of the caller's but `id`.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => value,
            in("rdi") terminated.as_ptr(),
            in("rsi") core::ptr::from_mut(id),
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    if value < 0 { Err(Errno(-value as i32)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_folder_is_all_before_the_last_name() {
        for (path, folder) in [("a", "."), ("/a", "/"), ("a/b/c", "a/b/"), ("a/b//", "a/"), ("/", "/")] {
            assert_eq!(super::folder_of(path.as_bytes()), folder.as_bytes(), "{path}");
        }
    }
}
