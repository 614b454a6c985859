//! The calls on files that `std` lacks.

use core::ffi::c_int;
use core::ops::Range;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Makes a call that sets `errno`, again if a signal interrupts it.
pub fn checked(mut call: impl FnMut() -> i64) -> io::Result<u64> {
    loop {
        match u64::try_from(call()).map_err(|_| io::Error::last_os_error()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

pub fn random() -> io::Result<u64> {
    let mut word = 0u64;
    // SAFETY: it writes the word and no more. So short a read is never cut.
    checked(|| unsafe { libc::getrandom((&raw mut word).cast(), size_of::<u64>(), 0) } as i64)?;
    Ok(word)
}

/// How the directory's files are opened. One that has been replaced by a link or a FIFO must not lead a write
/// elsewhere, or make the caller wait.
pub fn reading() -> OpenOptions {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

/// Makes an empty file in place of whatever is at `path`.
pub fn create(path: &Path) -> io::Result<File> {
    remove(path).and_then(|()| File::create_new(path))
}

/// Makes a folder's entries durable.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub fn sync_file_system(file: &File) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    checked(|| unsafe { libc::syncfs(file.as_raw_fd()) }.into()).map(drop)
}

/// Removes a file that may be gone already.
pub fn remove(path: &Path) -> io::Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// The bytes in all, and the free ones, of the file system that `file` is on.
pub fn space(file: &File) -> io::Result<(u64, u64)> {
    // SAFETY: the structure is plain numbers.
    let mut status: libc::statvfs = unsafe { core::mem::zeroed() };
    // SAFETY: it writes the structure and no more.
    checked(|| unsafe { libc::fstatvfs(file.as_raw_fd(), &mut status) }.into())?;
    Ok((status.f_blocks * status.f_frsize, status.f_bavail * status.f_frsize))
}

/// Says whether the file system can do it.
fn fallocate(file: &File, mode: c_int, range: Range<u64>) -> io::Result<bool> {
    if range.is_empty() {
        return Ok(true);
    }
    let (mode, length) = (mode | libc::FALLOC_FL_KEEP_SIZE, (range.end - range.start) as i64);
    // SAFETY: it takes no pointer.
    match checked(|| unsafe { libc::fallocate(file.as_raw_fd(), mode, range.start as i64, length) }.into()) {
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// Sets blocks aside for a range, on a file system that can.
pub fn reserve(file: &File, range: Range<u64>) -> io::Result<()> {
    fallocate(file, 0, range).map(drop)
}

/// Makes a range a hole, and says whether the file system can.
pub fn punch(file: &File, range: Range<u64>) -> io::Result<bool> {
    fallocate(file, libc::FALLOC_FL_PUNCH_HOLE, range)
}

fn seek(file: &File, offset: u64, whence: c_int) -> io::Result<Option<u64>> {
    // SAFETY: it takes no pointer.
    match checked(|| unsafe { libc::lseek(file.as_raw_fd(), offset as i64, whence) }) {
        Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The first offset from `offset` on that is not in a hole.
pub fn next_data(file: &File, offset: u64) -> io::Result<Option<u64>> {
    seek(file, offset, libc::SEEK_DATA)
}

/// The first run of data within `range`.
pub fn next_run(file: &File, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
    let Some(start) = next_data(file, range.start)?.filter(|&start| start < range.end) else {
        return Ok(None);
    };
    let end = seek(file, start, libc::SEEK_HOLE)?.unwrap_or(range.end);
    Ok(Some(start..end.clamp(start + 1, range.end)))
}

/// Returns the kind of lock that the call leaves in its argument. A length of zero reaches without end.
fn byte_lock(file: &File, command: c_int, kind: c_int, start: u64, length: i64) -> io::Result<c_int> {
    let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
    let mut lock = libc::flock { l_type, l_whence, l_start: start as i64, l_len: length, l_pid: 0 };
    // SAFETY: it reads and writes the structure and no more.
    checked(|| unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) }.into())?;
    Ok(lock.l_type.into())
}

/// Waits for one byte's lock. It belongs to the open file, so it lasts until the last descriptor of that is closed.
pub fn lock(file: &File, byte: u64) -> io::Result<()> {
    byte_lock(file, libc::F_OFD_SETLKW, libc::F_WRLCK, byte, 1).map(drop)
}

pub fn unlock(file: &File, byte: u64) -> io::Result<()> {
    byte_lock(file, libc::F_OFD_SETLK, libc::F_UNLCK, byte, 1).map(drop)
}

/// Whether anyone has the byte's lock. `F_GETLK` asks for the process, so it sees the locks of `file` too.
pub fn is_locked(file: &File, byte: u64) -> io::Result<bool> {
    Ok(byte_lock(file, libc::F_GETLK, libc::F_WRLCK, byte, 1)? != libc::F_UNLCK)
}

/// Whether any lock is held but through `file`.
pub fn others_have_locks(file: &File) -> io::Result<bool> {
    Ok(byte_lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, 0, 0)? != libc::F_UNLCK)
}
