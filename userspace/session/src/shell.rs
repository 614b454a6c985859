//! Starts the job's shell, on pipes or on a pseudo-terminal.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use hostlink::{HOME, Job};

use crate::sys;

const SHELL: &str = "/bin/sh";
pub const ENVIRONMENT: [(&str, &str); 5] = [
    ("HOME", HOME),
    ("LOGNAME", "root"),
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("SHELL", SHELL),
    ("USER", "root"),
];

/// A running shell and our ends of its streams, none of which blocks. A stream that has ended is `None`.
pub struct Shell {
    pub pid: libc::pid_t,
    pub stdin: Option<File>,
    pub stdout: Option<File>,
    pub stderr: Option<File>,
    /// The terminal's slave. While it is open here, the master never reports a hang-up.
    pub terminal: Option<File>,
}

impl Shell {
    pub fn start(job: &Job) -> io::Result<Self> {
        let mut command = Command::new(SHELL);
        command.arg0("sh").env_clear().envs(ENVIRONMENT);
        if let Some(script) = &job.command {
            command.args(["-c", "--"]).arg(OsStr::from_bytes(script));
        }
        let (stdin, stdout, stderr, terminal) = match job.terminal {
            Some(size) => {
                let (master, slave) = sys::open_terminal()?;
                sys::resize(&master, size)?;
                // The dash makes it a login shell.
                command
                    .arg0("-sh")
                    .env("TERM", OsStr::from_bytes(job.terminal_type.as_deref().unwrap_or(b"vt100")));
                command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave.try_clone()?);
                (master.try_clone()?, master, None, Some(slave))
            }
            None => {
                let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
                command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1);
                (file(stdin.1), file(stdout.0), Some(file(stderr.0)), None)
            }
        };
        [&stdin, &stdout].into_iter().chain(&stderr).try_for_each(sys::set_nonblocking)?;
        let pid = sys::spawn_session(command, terminal.as_ref())?;
        Ok(Self { pid, stdin: Some(stdin), stdout: Some(stdout), stderr, terminal })
    }
}

fn file(descriptor: impl Into<OwnedFd>) -> File {
    descriptor.into().into()
}
