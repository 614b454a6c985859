//! Paths for objects.
//!
//! The kernel knows no names. These two calls are plain `syscall`s outside its range, which twix answers from the
//! file system. Every file and directory is an object, and any object can have an entry in a directory. `rm`, `mv`
//! and `ln` work on such an entry as on a file; opening it fails with `ENXIO`.

use core::arch::asm;
use core::ffi::CStr;
use core::fmt;

use licorice_abi::ObjectId;

/// The number of the call behind [`lookup`]: `rdi` is the path, and `rsi` is where the ID goes.
pub const LOOKUP_CALL: u64 = 0x7477_0001;
/// The number of the call behind [`link`]: `rdi` is the path, and `rsi` points at the ID.
pub const LINK_CALL: u64 = 0x7477_0002;

/// A Linux error number. `std::io::Error::from_raw_os_error` gives its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

impl fmt::Display for Errno {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "os error {}", self.0)
    }
}

impl core::error::Error for Errno {}

/// The ID of the file, directory or object at `path`, following symbolic links.
pub fn lookup(path: &CStr) -> Result<ObjectId, Errno> {
    let mut id = ObjectId::NONE;
    call(LOOKUP_CALL, path, &mut id).map(|()| id)
}

/// Makes a directory entry for `id`, which ties the object to the directory. An object that is marked deleted
/// then lasts for as long as it has a name.
pub fn link(path: &CStr, mut id: ObjectId) -> Result<(), Errno> {
    call(LINK_CALL, path, &mut id)
}

fn call(number: u64, path: &CStr, id: &mut ObjectId) -> Result<(), Errno> {
    let value: i64;
    // SAFETY: both calls read the path and touch no memory of the caller's but `id`.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => value,
            in("rdi") path.as_ptr(),
            in("rsi") core::ptr::from_mut(id),
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    if value < 0 { Err(Errno(-value as i32)) } else { Ok(()) }
}
