//! The user's terminal: raw mode that is undone however xtask ends, and the window's size.
//!
//! A return or a panic undoes it by `Drop`, and a signal by its handler. SIGKILL has no handler, so a small
//! child process waits for that case.

use std::io::{self, IsTerminal, PipeWriter, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::{iter, ptr};

use anyhow::{Context, Result};
use hostlink::WindowSize;
use libc::{STDIN_FILENO, c_int};

const FAILURE: &str = "cannot set up the terminal";

/// The signals that end a process and are sent to one in practice.
const FATAL_SIGNALS: [c_int; 9] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGABRT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGTERM,
    libc::SIGXCPU,
];

/// The settings from before the first change. Set before any handler that reads it is installed.
static ORIGINAL: OnceLock<libc::termios> = OnceLock::new();
static IS_RAW: AtomicBool = AtomicBool::new(false);
/// The pipe on which the handler of SIGWINCH wakes [`size_changes`].
static RESIZED: AtomicI32 = AtomicI32::new(-1);

/// While one exists, the terminal on standard input passes every byte through unchanged.
pub struct RawMode {
    _guardian: Guardian,
}

impl RawMode {
    pub fn enter() -> Result<Self> {
        let mut raw = settings().ok_or_else(io::Error::last_os_error).context(FAILURE)?;
        ORIGINAL.get_or_init(|| raw);
        // SAFETY: `raw` is a valid `termios`.
        unsafe { libc::cfmakeraw(&mut raw) };
        IS_RAW.store(true, Ordering::SeqCst);
        let raw_mode = Self { _guardian: Guardian::start(&raw)? };
        for signal in FATAL_SIGNALS {
            handle(signal, restore_and_die);
        }
        // SAFETY: `raw` is a valid `termios`.
        check(unsafe { libc::tcsetattr(STDIN_FILENO, libc::TCSANOW, &raw) })?;
        Ok(raw_mode)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        restore();
    }
}

/// A child that restores the terminal if xtask dies while this exists.
struct Guardian {
    pid: libc::pid_t,
    /// The child wakes when this closes.
    _lifeline: PipeWriter,
}

impl Guardian {
    fn start(raw: &libc::termios) -> Result<Self> {
        let (mut reader, lifeline) = io::pipe()?;
        // SAFETY: the child makes only system calls, which are safe after a fork, and never returns.
        let pid = unsafe { libc::fork() };
        check(pid)?;
        if pid != 0 {
            return Ok(Self { pid, _lifeline: lifeline });
        }
        // SAFETY: these calls take no pointer, and `lifeline` is not used again.
        unsafe {
            libc::close(lifeline.as_raw_fd());
            libc::signal(libc::SIGHUP, libc::SIG_IGN);
            libc::signal(libc::SIGTTOU, libc::SIG_IGN);
            libc::setpgid(0, 0);
        }
        let _ = reader.read_exact(&mut [0]);
        // The user's shell may have been quicker, and set up the terminal for itself.
        if settings().is_some_and(|now| (now.c_lflag, now.c_oflag) == (raw.c_lflag, raw.c_oflag)) {
            restore();
        }
        // SAFETY: ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(0) }
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        // SAFETY: the child has not been waited for, so `pid` is still its own. The null pointer is allowed.
        unsafe {
            libc::kill(self.pid, libc::SIGKILL);
            libc::waitpid(self.pid, ptr::null_mut(), 0);
        }
    }
}

/// Whether a line on standard error needs a carriage return of its own.
pub fn garbles_standard_error() -> bool {
    IS_RAW.load(Ordering::SeqCst) && io::stderr().is_terminal()
}

/// The size of the terminal on standard input, or the traditional one if it has none.
pub fn size() -> WindowSize {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request writes one `winsize`, or nothing if it fails.
    unsafe { libc::ioctl(STDIN_FILENO, libc::TIOCGWINSZ, &mut size) };
    if size.ws_row == 0 || size.ws_col == 0 {
        return WindowSize::default();
    }
    WindowSize { rows: size.ws_row, columns: size.ws_col }
}

/// The terminal's size now, and then each time that it changes.
pub fn size_changes() -> Result<impl Iterator<Item = WindowSize> + Send> {
    let (mut reader, writer) = io::pipe()?;
    let writer = writer.into_raw_fd();
    // SAFETY: the call takes no pointer, and the descriptor is ours.
    check(unsafe { libc::fcntl(writer, libc::F_SETFL, libc::O_NONBLOCK) })?;
    RESIZED.store(writer, Ordering::SeqCst);
    handle(libc::SIGWINCH, note_resize);
    let later = iter::from_fn(move || reader.read_exact(&mut [0]).ok().map(|()| size()));
    Ok(iter::once(size()).chain(later))
}

fn settings() -> Option<libc::termios> {
    let mut settings = MaybeUninit::uninit();
    // SAFETY: `settings` has room for what the call writes, and is used only if the call filled it.
    unsafe { (libc::tcgetattr(STDIN_FILENO, settings.as_mut_ptr()) == 0).then(|| settings.assume_init()) }
}

fn restore() {
    if let Some(original) = ORIGINAL.get().filter(|_| IS_RAW.load(Ordering::SeqCst)) {
        // SAFETY: `original` is a valid `termios`. The call is safe in a signal handler.
        unsafe { libc::tcsetattr(STDIN_FILENO, libc::TCSANOW, original) };
        IS_RAW.store(false, Ordering::SeqCst);
    }
}

extern "C" fn restore_and_die(signal: c_int) {
    restore();
    // SAFETY: both calls are safe in a signal handler. The signal is delivered when the handler returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

extern "C" fn note_resize(_: c_int) {
    // SAFETY: writes one valid byte, which is safe in a signal handler, and leaves `errno` as it was.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(RESIZED.load(Ordering::SeqCst), ptr::from_ref(&0u8).cast(), 1);
        *libc::__errno_location() = errno;
    }
}

/// Installs `handler`, unless whoever started xtask wanted the signal ignored.
fn handle(signal: c_int, handler: extern "C" fn(c_int)) {
    // SAFETY: this module's handlers make only calls that are safe in one.
    unsafe {
        if libc::signal(signal, handler as libc::sighandler_t) == libc::SIG_IGN {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
}

fn check(result: c_int) -> Result<()> {
    if result < 0 { Err(io::Error::last_os_error()).context(FAILURE) } else { Ok(()) }
}
