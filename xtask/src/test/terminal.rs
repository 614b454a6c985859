//! A program on a pseudo-terminal, with the test as its user.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result, bail};
use libc::c_int;

use super::invocation::{shown, wait_for};
use crate::host::process;

/// A terminal's four words of flags, and its special characters.
pub type Settings = ([libc::tcflag_t; 4], [libc::cc_t; libc::NCCS]);

/// The program is killed when this is dropped.
pub struct Terminal {
    master: File,
    /// Kept open so that the settings outlive the program.
    slave: File,
    child: Child,
    /// The settings from before the program started.
    pub original: Settings,
    screen: Vec<u8>,
    /// How much of `screen` earlier expectations have used up.
    seen: usize,
}

impl Terminal {
    pub const ROWS: u16 = 30;
    /// Wide enough that no typed line wraps.
    pub const COLUMNS: u16 = 160;

    pub fn start(command: &mut Command) -> Result<Self> {
        let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
        let master = File::options().read(true).write(true).custom_flags(flags).open("/dev/ptmx")?;
        // SAFETY: neither call takes a pointer, and the second returns a new descriptor that nothing else owns.
        let slave = unsafe {
            check(libc::unlockpt(master.as_raw_fd()))?;
            let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
            File::from_raw_fd(check(libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags))?)
        };
        resize(&master, Self::ROWS, Self::COLUMNS)?;
        let original = settings(&slave)?;
        command
            .env("TERM", "xterm")
            .stdin(slave.try_clone()?)
            .stdout(slave.try_clone()?)
            .stderr(slave.try_clone()?);
        // SAFETY: neither call takes a pointer.
        let take_control = || unsafe {
            check(libc::setsid()).and_then(|_| check(libc::ioctl(0, libc::TIOCSCTTY, 0))).map(drop)
        };
        // SAFETY: the closure makes only system calls, which are safe between fork and exec.
        unsafe { command.pre_exec(take_control) };
        let child = process::spawn_tied(command, libc::SIGKILL)?;
        Ok(Self { master, slave, child, original, screen: Vec::new(), seen: 0 })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn settings(&self) -> Result<Settings> {
        settings(&self.slave)
    }

    pub fn resize(&self, rows: u16, columns: u16) -> Result<()> {
        resize(&self.master, rows, columns)
    }

    pub fn press(&mut self, keys: &str) -> Result<()> {
        Ok(self.master.write_all(keys.as_bytes())?)
    }

    /// Does nothing if the program has been waited for, since its pid may be another's by now.
    pub fn signal(&mut self, signal: c_int) {
        if let Ok(None) = self.child.try_wait() {
            // SAFETY: the call takes no pointer.
            unsafe { libc::kill(self.child.id() as libc::pid_t, signal) };
        }
    }

    /// Waits until `text` appears, and returns what came before it since the last expectation.
    pub fn expect(&mut self, text: &str) -> Result<String> {
        let found = wait_for("it", || {
            let ending = self.look()?;
            let place =
                self.screen[self.seen..].windows(text.len()).position(|bytes| bytes == text.as_bytes());
            match (place, ending) {
                (None, Some(status)) => bail!("xtask ended with {status}"),
                _ => Ok(place),
            }
        });
        let place =
            found.with_context(|| format!("expected {text:?} at the end of {}\n", shown(&self.screen)))?;
        let before = String::from_utf8_lossy(&self.screen[self.seen..][..place]).into();
        self.seen += place + text.len();
        Ok(before)
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_for("xtask to end", || self.look()).with_context(|| format!("after {}\n", shown(&self.screen)))
    }

    /// Takes in new output, and gives the program's status if it had ended before that.
    fn look(&mut self) -> Result<Option<ExitStatus>> {
        let ending = self.child.try_wait()?;
        match self.master.read_to_end(&mut self.screen) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error.into()),
            _ => Ok(ending),
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        let _ = self.child.wait();
    }
}

fn settings(terminal: &File) -> Result<Settings> {
    let mut settings = MaybeUninit::<libc::termios>::zeroed();
    // SAFETY: `settings` has room for what the call writes, and any bytes are a valid `termios`.
    let settings = unsafe {
        check(libc::tcgetattr(terminal.as_raw_fd(), settings.as_mut_ptr()))?;
        settings.assume_init()
    };
    Ok(([settings.c_iflag, settings.c_oflag, settings.c_cflag, settings.c_lflag], settings.c_cc))
}

fn resize(terminal: &File, rows: u16, columns: u16) -> Result<()> {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request reads one `winsize`.
    check(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) })?;
    Ok(())
}

fn check(result: c_int) -> io::Result<c_int> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
