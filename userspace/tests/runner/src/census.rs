//! Counts what a test could leak.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::{Command, Stdio};
use std::{fmt, io, thread};

use libtwz::abi::InfoFlags;
use libtwz::sys;

/// Waits until the log service has finished starting, which it does alongside the first command. Says whether it has.
pub fn await_log_service() -> io::Result<bool> {
    let twz = |arguments: &[&str]| Command::new("/bin/twz").args(arguments).stdout(Stdio::null()).status();
    // Printing the log waits for the lines that were added before.
    Ok(twz(&["log", "runner: started"])?.success() && twz(&["log"])?.success())
}

/// Has the first process reap an orphan, and so touch the pages that its first signal takes. Says whether it has.
pub fn await_reaper() -> io::Result<bool> {
    let script =
        "orphan=$(sleep 1000 >/dev/null & echo $!); while kill -9 $orphan 2>/dev/null; do usleep 1000; done";
    Ok(Command::new("/bin/sh").args(["-c", script]).status()?.success())
}

/// If standard output is a pipe, waits until it is empty.
pub fn await_reader() -> io::Result<()> {
    let is_pipe = File::from(io::stdout().as_fd().try_clone_to_owned()?).metadata()?.file_type().is_fifo();
    let mut unread = libc::c_int::from(is_pipe);
    while unread > 0 {
        thread::yield_now();
        // SAFETY: the call stores one `int`.
        if unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::FIONREAD, &raw mut unread) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// What is in use in the whole system, or the change in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Census {
    pub frames: i64,
    pub objects: i64,
    pub threads: i64,
    pub store_frames: i64,
    pub store_objects: i64,
}

impl Census {
    pub const NOTHING: Self = Self { frames: 0, objects: 0, threads: 0, store_frames: 0, store_objects: 0 };

    pub fn since(self, earlier: Self) -> Self {
        Self {
            frames: self.frames - earlier.frames,
            objects: self.objects - earlier.objects,
            threads: self.threads - earlier.threads,
            store_frames: self.store_frames - earlier.store_frames,
            store_objects: self.store_objects - earlier.store_objects,
        }
    }

    /// It allocates nothing.
    pub fn take() -> io::Result<Self> {
        let info = sys::system_info(InfoFlags::TRIM).map_err(|error| {
            io::Error::other(format!(
                "the leak check needs root on Licorice ({error:?}); try --no-leak-check"
            ))
        })?;
        let frames = info.total_frames as i64 - info.free_frames as i64;
        Ok(Self {
            frames,
            objects: info.objects as i64,
            threads: info.threads as i64,
            store_frames: info.store_frames as i64 - info.store_free_frames as i64,
            store_objects: info.store_objects as i64,
        })
    }
}

impl fmt::Display for Census {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} frames, {} objects, {} threads", self.frames, self.objects, self.threads)?;
        write!(formatter, "; in the store, {} frames, {} objects", self.store_frames, self.store_objects)
    }
}
