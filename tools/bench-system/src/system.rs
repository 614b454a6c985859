//! The calls that Rust's library does not make, or not as they are.

use std::ffi::CStr;
use std::fs::File;
use std::io::Error;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::{mem, ptr};

use libtwz::mapping::Mapping;

use crate::meter::Result;

pub const PAGE: usize = 4096;

fn check<T: PartialOrd + Default>(value: T) -> Result<T> {
    if value < T::default() { Err(Error::last_os_error().into()) } else { Ok(value) }
}

pub fn is_licorice() -> bool {
    // SAFETY: it takes no pointer. The entry is twix's address.
    unsafe { libc::getauxval(0x7477) != 0 }
}

/// `getpid` as a program that was not linked for Licorice makes it.
#[inline]
pub fn getpid_by_instruction() -> i64 {
    let pid: i64;
    // SAFETY: the call takes no pointer, and changes only these registers.
    unsafe {
        std::arch::asm!("syscall", inout("rax") libc::SYS_getpid => pid, out("rcx") _, out("r11") _, options(nostack))
    };
    pid
}

#[inline]
pub fn block_no_signals() -> Result {
    static NONE: [u64; size_of::<libc::sigset_t>() / 8] = [0; _];
    let mut old = mem::MaybeUninit::uninit();
    // SAFETY: zeros are an empty set, and both pointers are live.
    check(unsafe { libc::sigprocmask(libc::SIG_BLOCK, NONE.as_ptr().cast(), old.as_mut_ptr()) }).map(drop)
}

#[inline]
pub fn stat(path: &CStr) -> Result {
    // SAFETY: both pointers are live.
    check(unsafe { libc::stat(path.as_ptr(), mem::MaybeUninit::uninit().as_mut_ptr()) }).map(drop)
}

#[inline]
pub fn open_and_close(path: &CStr) -> Result {
    // SAFETY: the path is live, and nothing else has the descriptor.
    check(unsafe { libc::close(check(libc::open(path.as_ptr(), libc::O_RDONLY))?) }).map(drop)
}

/// `operation` is `FUTEX_WAIT` or `FUTEX_WAKE`. A wait may end for no reason.
pub fn futex(word: &AtomicU32, operation: i32, value: u32) {
    // SAFETY: the word is live, and there is no time-out.
    unsafe { libc::syscall(libc::SYS_futex, word, operation | libc::FUTEX_PRIVATE_FLAG, value, 0) };
}

/// Drops the pages of a file that has been synced from memory.
pub fn evict(file: &File) -> Result {
    // SAFETY: it takes no pointer.
    match unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) } {
        0 => Ok(()),
        error => Err(Error::from_raw_os_error(error).into()),
    }
}

pub fn childrens_user_time() -> f64 {
    // SAFETY: zeros are a valid record, which the call fills.
    let time = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage.ru_utime
    };
    time.tv_sec as f64 * 1e9 + time.tv_usec as f64 * 1e3
}

pub struct Child(libc::pid_t);

impl Child {
    /// The caller must have one thread.
    pub fn fork(work: impl FnOnce() -> Result) -> Result<Self> {
        // SAFETY: with one thread, the child finds no lock held. It never returns.
        unsafe {
            match check(libc::fork())? {
                0 => libc::_exit(work().is_err().into()),
                pid => Ok(Self(pid)),
            }
        }
    }

    pub fn wait(self) -> Result {
        let mut status = 0;
        // SAFETY: the pointer is live.
        check(unsafe { libc::waitpid(self.0, &raw mut status, 0) })?;
        if status == 0 { Ok(()) } else { Err(format!("a child ended with the status {status:#x}").into()) }
    }
}

pub fn execute(path: &CStr) -> Result {
    let arguments = [path.as_ptr(), ptr::null()];
    // SAFETY: both lists end with a null pointer.
    check(unsafe { libc::execve(path.as_ptr(), arguments.as_ptr(), arguments[1..].as_ptr()) }).map(drop)
}

/// What `mmap` gives. It is shared if it has a file, and private if not.
pub struct Memory(*mut u8, usize);

impl Memory {
    #[inline]
    pub fn map(file: Option<&File>, length: usize) -> Result<Self> {
        let (flags, fd) = file
            .map_or((libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1), |it| (libc::MAP_SHARED, it.as_raw_fd()));
        // SAFETY: the system chooses a free place.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_READ | libc::PROT_WRITE, flags, fd, 0) };
        check(start as isize).map(|_| Self(start.cast(), length))
    }

    pub fn start(&self) -> *mut u8 {
        self.0
    }

    /// Stores to each page.
    pub fn touch(&self) {
        // SAFETY: the bytes are in the mapping, to which there is no reference.
        (0..self.1).step_by(PAGE).for_each(|offset| unsafe { self.0.add(offset).write_volatile(1) });
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: as in `touch`.
        unsafe { libc::munmap(self.0.cast(), self.1) };
    }
}

/// Stores to an object's second page.
pub fn touch_object(mapping: &Mapping) {
    // SAFETY: the byte is in the mapping, to which there is no reference.
    unsafe { mapping.pointer(PAGE as u64).write_volatile(1) };
}
