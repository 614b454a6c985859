//! The system calls that `std` does not offer, behind safe functions.
//!
//! The process has one thread until the shell has started, which is what makes [`spawn_session`] and [`fork_as`] sound.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr};

use hostlink::WindowSize;
use libc::{c_int, c_short, pid_t};
use libtwz::view::View;
use licorice_abi::{PAGE_SIZE, RangeOperation, RangeSpec};

use crate::account::Account;

/// The pipe to which the signal handler writes.
static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

/// Turns `signals` into bytes on a pipe, so that one `poll` waits for everything.
pub struct Signals(PipeReader);

impl Signals {
    pub fn catch(signals: &[c_int]) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        set_nonblocking(&writer)?;
        SIGNAL_PIPE.store(writer.into_raw_fd(), Ordering::SeqCst);
        // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
        let mut action: libc::sigaction = unsafe { mem::zeroed() };
        action.sa_sigaction = record_signal as extern "C" fn(c_int) as libc::sighandler_t;
        action.sa_flags = libc::SA_RESTART | libc::SA_NOCLDSTOP;
        for &signal in signals {
            // SAFETY: `action` is valid, and its handler makes only a call that is safe in one.
            check(unsafe { libc::sigaction(signal, &action, ptr::null_mut()) })?;
        }
        Ok(Self(reader))
    }

    pub fn pipe(&self) -> &PipeReader {
        &self.0
    }

    /// Takes some of the signals that have arrived, and says whether `wanted` holds for one. Blocks if none has.
    pub fn take_any(&mut self, wanted: impl Fn(c_int) -> bool) -> io::Result<bool> {
        let mut signals = [0; 256];
        let count = self.0.read(&mut signals)?;
        Ok(signals[..count].iter().any(|signal| wanted((*signal).into())))
    }
}

extern "C" fn record_signal(signal: c_int) {
    // SAFETY: writes one valid byte, and leaves `errno` as it was.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(SIGNAL_PIPE.load(Ordering::SeqCst), ptr::from_ref(&(signal as u8)).cast(), 1);
        *libc::__errno_location() = errno;
    }
}

/// What [`poll`] waits for on one descriptor. `None` is never ready.
pub fn interest(file: Option<&impl AsRawFd>, events: c_short) -> libc::pollfd {
    libc::pollfd { fd: file.map_or(-1, AsRawFd::as_raw_fd), events, revents: 0 }
}

/// Waits until a descriptor is ready or has ended, and says which are.
pub fn poll<const N: usize>(mut interests: [libc::pollfd; N]) -> io::Result<[bool; N]> {
    loop {
        // SAFETY: the array has `N` entries.
        match check(unsafe { libc::poll(interests.as_mut_ptr(), N as libc::nfds_t, -1) }) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result.map(|_| interests.map(|interest| interest.revents != 0)),
        }
    }
}

pub fn set_nonblocking(file: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) }).map(drop)
}

/// Reads without blocking. `O_NONBLOCK` is not enough: a pipe keeps it where the other end can clear it.
pub fn read_now(mut file: &File, bytes: &mut [u8]) -> io::Result<usize> {
    let vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the vector describes `bytes`.
    unsafe { without_waiting(libc::SYS_preadv2, file, &vector) }.unwrap_or_else(|| file.read(bytes))
}

/// Writes without blocking, in the same way.
pub fn write_now(mut file: &File, bytes: &[u8]) -> io::Result<usize> {
    let vector = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: the vector describes `bytes`, which the call only reads.
    unsafe { without_waiting(libc::SYS_pwritev2, file, &vector) }.unwrap_or_else(|| file.write(bytes))
}

/// Makes `call` with `RWF_NOWAIT`, or gives `None` where Linux has no such thing for `file`.
///
/// # Safety
///
/// The call must be allowed to use the memory that `vector` describes.
unsafe fn without_waiting(
    call: libc::c_long,
    file: &File,
    vector: &libc::iovec,
) -> Option<io::Result<usize>> {
    // SAFETY: the caller's promise. An offset of -1 means none.
    let count =
        unsafe { libc::syscall(call, file.as_raw_fd(), vector, 1usize, -1isize, 0usize, libc::RWF_NOWAIT) };
    match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
        Err(error) if error.kind() == ErrorKind::Unsupported => None,
        outcome => Some(outcome),
    }
}

/// How many bytes wait in a pipe.
pub fn unread(pipe: &File) -> io::Result<usize> {
    let mut count: c_int = 0;
    // SAFETY: the request writes one `int`.
    check(unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &mut count) })?;
    Ok(count as usize)
}

/// A new pseudo-terminal: its master and its slave.
pub fn open_terminal() -> io::Result<(File, File)> {
    let master = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx")?;
    // SAFETY: the request reads one `int`.
    check(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSPTLCK, &0) })?;
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: the request takes no pointer.
    let slave = check(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok((master, unsafe { File::from_raw_fd(slave) }))
}

/// Gives the pages of the process's view, which has twix's state, frames of their own. Some start as shared ones, and the first
/// process must go on when no frame is left to copy them to.
pub fn own_view_pages() -> libtwz::sys::Result<()> {
    let (view, mut next) = (View::own().id()?, 0);
    while let Some(offset) = libtwz::sys::object_seek(view, next)? {
        let page = RangeSpec {
            operation: RangeOperation::Allocate as u32,
            offset,
            length: PAGE_SIZE,
            ..RangeSpec::default()
        };
        // SAFETY: this changes neither contents nor protection.
        unsafe { libtwz::sys::object_range(view, &page) }?;
        next = offset + PAGE_SIZE;
    }
    Ok(())
}

pub fn resize(terminal: &File, size: WindowSize) -> io::Result<()> {
    let size = libc::winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request reads one `winsize`.
    check(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) }).map(drop)
}

/// Starts `command` as the leader of a new session, with `terminal` as its controlling terminal.
pub fn spawn_session(mut command: Command, terminal: Option<&File>) -> io::Result<pid_t> {
    // SAFETY: the process has one thread, so the child may do whatever the parent could.
    let child = check(unsafe { libc::fork() })?;
    if child != 0 {
        return Ok(child);
    }
    // SAFETY: the calls take no pointer.
    let mut prepared = check(unsafe {
        // Whoever was started in the background ignores these, and the new session has a keyboard of its own.
        libc::signal(libc::SIGINT, libc::SIG_DFL);
        libc::signal(libc::SIGQUIT, libc::SIG_DFL);
        libc::setsid()
    });
    if let Some(terminal) = terminal {
        // SAFETY: the request takes no pointer.
        prepared =
            prepared.and_then(|_| check(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY, 0) }));
    }
    // Without a session of its own the shell lacks job control, but it is still of use.
    if let Err(error) = prepared {
        crate::log(format_args!("cannot give the shell a session: {error}"));
    }
    let error = command.exec();
    eprintln!("session: cannot run {}: {error}", command.get_program().display());
    // SAFETY: ends the child without running the parent's exit handlers.
    unsafe { libc::_exit(127) }
}

/// Runs `work` in a child that has become `user` for good, and has `errors` as its standard error and no
/// descriptor above that. It does not wait.
pub fn fork_as(user: &Account, errors: &File, work: impl FnOnce()) -> io::Result<()> {
    // SAFETY: the process has one thread, so the child may do whatever the parent could.
    if check(unsafe { libc::fork() })? != 0 {
        return Ok(());
    }
    let prepare = || {
        // SAFETY: the list has that many groups. The child never returns to the owners of the closed descriptors.
        unsafe {
            for signal in crate::relay::SIGNALS {
                libc::signal(signal, libc::SIG_DFL);
            }
            check(libc::dup2(errors.as_raw_fd(), libc::STDERR_FILENO))?;
            check(libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) as c_int)?;
            check(libc::setgroups(user.groups.len(), user.groups.as_ptr()))?;
            check(libc::setgid(user.gid))?;
            check(libc::setuid(user.uid))
        }
    };
    match prepare() {
        Ok(_) => work(),
        Err(error) => crate::log(format_args!("cannot become {}: {error}", user.name)),
    }
    // SAFETY: ends the child without running the parent's exit handlers.
    unsafe { libc::_exit(0) }
}

/// A child that has ended, with its status as a shell reports it.
pub fn reap() -> Option<(pid_t, u8)> {
    let mut status = 0;
    // SAFETY: the call writes one `int`.
    let child = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    let status =
        if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
    (child > 0).then_some((child, status as u8))
}

/// Returns only if it fails.
pub fn power_off() -> io::Error {
    // SAFETY: neither call takes a pointer.
    unsafe {
        libc::sync();
        libc::reboot(libc::RB_POWER_OFF);
    }
    io::Error::last_os_error()
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
