//! The user's terminal: raw mode that is undone however xtask ends, and the window's size.

use std::io::{self, IsTerminal, Read};
use std::mem::MaybeUninit;
use std::os::fd::IntoRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::{iter, ptr};

use anyhow::{Context, Result};
use hostlink::WindowSize;
use libc::{STDIN_FILENO, c_int};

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
pub struct RawMode(());

impl RawMode {
    pub fn enter() -> Result<Self> {
        let mut settings = MaybeUninit::uninit();
        // SAFETY: `settings` has room for what the call writes.
        check(unsafe { libc::tcgetattr(STDIN_FILENO, settings.as_mut_ptr()) })?;
        // SAFETY: the call succeeded, so it filled `settings`.
        let mut settings = unsafe { settings.assume_init() };
        ORIGINAL.get_or_init(|| settings);
        for signal in FATAL_SIGNALS {
            handle(signal, restore_and_die);
        }
        IS_RAW.store(true, Ordering::SeqCst);
        let raw_mode = Self(());
        // SAFETY: `settings` is a valid `termios`.
        check(unsafe {
            libc::cfmakeraw(&mut settings);
            libc::tcsetattr(STDIN_FILENO, libc::TCSANOW, &settings)
        })?;
        Ok(raw_mode)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        restore();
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
    if result < 0 { Err(io::Error::last_os_error()).context("cannot set up the terminal") } else { Ok(()) }
}
