//! Starting other programs so that none outlives xtask.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Starts `command`, which gets `signal` when the calling *thread* ends, however that happens.
pub fn spawn_tied(command: &mut Command, signal: i32) -> Result<Child> {
    let parent = process::id();
    let tie = move || {
        // SAFETY: neither call takes a pointer.
        let tied =
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, signal) == 0 && libc::getppid() as u32 == parent };
        if tied { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::ESRCH)) }
    };
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(tie) };
    command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))
}

/// Lets `command` inherit `file`, which must stay open until it starts. Returns the descriptor's number.
pub fn inherit(command: &mut Command, file: &impl AsRawFd) -> RawFd {
    let descriptor = file.as_raw_fd();
    let keep_open = move || {
        // SAFETY: the call takes no pointer, and changes only the child's table of descriptors.
        let result = unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: the closure makes only a system call, which is safe between fork and exec.
    unsafe { command.pre_exec(keep_open) };
    descriptor
}

/// Like [`inherit`], but returns a path under which the program can open the file, even one without a name.
pub fn inherit_as_path(command: &mut Command, file: &impl AsRawFd) -> String {
    path_of(&inherit(command, file))
}

/// A path under which this process can open `file` again, with an offset of its own.
pub fn path_of(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// `path` as a word of a shell command that the user is told to run.
pub fn for_shell(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-+.,:/".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Runs a short command and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot start {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed ({}):\n{}", output.status, complaint.trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
