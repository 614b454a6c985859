//! Runs `cargo xtask run` as a script would, and checks what came of it.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, ptr, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::host::{self, process};

/// The guest's time-out, which reports the kernel's log. It ends only tests that hang.
const GUEST_SECONDS: &str = "120";
/// How long to wait for anything before calling it a hang.
const PATIENCE: Duration = Duration::from_secs(180);
/// How much of a stream a failure shows.
const SHOWN_BYTES: usize = 8000;

/// `cargo xtask`, by the very program that is running.
pub fn xtask() -> Command {
    Command::new("/proc/self/exe")
}

/// `cargo xtask run FLAGS`, without persistent memory unless they name an image.
pub fn xtask_run(flags: &str) -> Command {
    let mut command = xtask();
    command.args(["run", "--nvm", "none", "--timeout", GUEST_SECONDS]).args(flags.split_whitespace());
    command
}

/// `cargo xtask run FLAGS --exec SCRIPT`, with empty input.
pub fn exec(flags: &str, script: &str) -> Result<Finished> {
    finish(xtask_run(flags).args(["--exec", script]), b"")
}

/// The flag that copies `host` into the guest.
pub fn add(host: &Path, guest: &str) -> [OsString; 2] {
    ["--add".into(), [host.as_os_str(), guest.as_ref()].join(":".as_ref())]
}

pub fn finish(command: &mut Command, input: &[u8]) -> Result<Finished> {
    Running::start(command)?.finish_with(input)
}

/// A command whose streams are all pipes. It is killed if this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        process::spawn_tied(command, libc::SIGKILL).map(Self)
    }

    /// Reads a line of standard output and nothing more. It is empty at the end.
    pub fn output_line(&mut self) -> Result<String> {
        read_line(self.0.stdout.as_mut().expect("it is piped"))
    }

    pub fn error_line(&mut self) -> Result<String> {
        read_line(self.0.stderr.as_mut().expect("it is piped"))
    }

    /// Kills the machine of an xtask whose guest is up.
    pub fn kill_qemu(&self) -> Result<()> {
        let qemu = child_of(self.0.id())?;
        // SAFETY: the call takes no pointer.
        ensure!(unsafe { libc::kill(qemu.cast_signed(), libc::SIGKILL) } == 0, "cannot kill QEMU");
        Ok(())
    }

    /// From now on, QEMU's writes fail if they reach past `bytes` into a file. It must ignore `SIGXFSZ`.
    pub fn limit_qemus_files(&self, bytes: u64) -> Result<()> {
        let (qemu, mut limit) =
            (child_of(self.0.id())?.cast_signed(), libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        // SAFETY: the pointers are live or null.
        let is_set = unsafe {
            libc::prlimit(qemu, libc::RLIMIT_FSIZE, ptr::null(), &raw mut limit);
            limit.rlim_cur = bytes.min(limit.rlim_max);
            libc::prlimit(qemu, libc::RLIMIT_FSIZE, &raw const limit, ptr::null_mut()) == 0
        };
        ensure!(is_set, "cannot limit QEMU's files");
        Ok(())
    }

    pub fn send_line(&mut self) -> Result<()> {
        Ok(self.0.stdin.as_mut().expect("it is piped").write_all(b"\n")?)
    }

    /// Ends the input, and collects the rest of the output.
    pub fn finish(self) -> Result<Finished> {
        self.finish_with(b"")
    }

    fn finish_with(mut self, input: &[u8]) -> Result<Finished> {
        let child = &mut self.0;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else { unreachable!("all are piped") };
        thread::scope(|scope| {
            // A command need not read all of its input.
            scope.spawn(move || drop(stdin.write_all(input)));
            let (stdout, stderr) = (scope.spawn(|| read_all(stdout)), scope.spawn(|| read_all(stderr)));
            let status = wait_or_kill(child)?;
            Ok(Finished { status, stdout: host::join(stdout)?, stderr: host::join(stderr)? })
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // This does nothing to a command that has been waited for.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn read_line(stream: impl Read) -> Result<String> {
    let mut line = Vec::new();
    BufReader::with_capacity(1, stream).read_until(b'\n', &mut line)?;
    Ok(String::from_utf8_lossy(&line).into())
}

fn read_all(mut stream: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn wait_or_kill(child: &mut Child) -> Result<ExitStatus> {
    wait_for("xtask to end", || Ok(child.try_wait()?)).or_else(|_| {
        child.kill()?;
        Ok(child.wait()?)
    })
}

/// The one child that an xtask has while its guest is up, which is QEMU.
pub fn child_of(xtask: u32) -> Result<u32> {
    let mut processes =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    processes.find(|pid| living_parent(*pid) == Some(xtask)).context("xtask has no child")
}

/// The parent of a process that exists and is no zombie.
pub fn living_parent(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = status.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z").and(fields.next()?.parse().ok())
}

/// Asks `probe` until it has an answer.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(answer) = probe()? {
            return Ok(answer);
        }
        thread::sleep(Duration::from_millis(10));
    }
    bail!("gave up waiting for {what}")
}

pub struct Finished {
    status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Finished {
    /// Unless `holds`, fails with what was `expected` and all that happened instead.
    pub fn expect(&self, holds: bool, expected: &str) -> Result<&Self> {
        let (status, stdout, stderr) = (self.status, shown(&self.stdout), shown(&self.stderr));
        ensure!(holds, "expected {expected}\n{status}\nstandard output: {stdout}\nstandard error: {stderr}");
        Ok(self)
    }

    pub fn exits(&self, status: i32) -> Result<&Self> {
        self.expect(self.status.code() == Some(status), &format!("status {status}"))
    }

    /// Standard output is exactly this.
    pub fn prints(&self, bytes: impl AsRef<[u8]>) -> Result<&Self> {
        self.expect(self.stdout == bytes.as_ref(), &format!("the output {}", shown(bytes.as_ref())))
    }

    pub fn prints_line(&self, line: &str) -> Result<&Self> {
        self.expect(self.output().lines().any(|printed| printed == line), &format!("the line {line:?}"))
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into()
    }

    pub fn errors(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into()
    }
}

/// The end of `bytes`, with control characters made harmless.
pub fn shown(bytes: &[u8]) -> String {
    let lines = bytes[bytes.len().saturating_sub(SHOWN_BYTES)..].split(|byte| *byte == b'\n');
    let lines: Vec<_> = lines.map(|line| format!("\n| {}", line.escape_ascii())).collect();
    format!("({} bytes){}", bytes.len(), lines.concat())
}
