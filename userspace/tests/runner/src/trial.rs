//! One run of one test: in an empty folder, in a process group of its own, under a time-out.
//!
//! A forked supervisor does all of it. Its heap and descriptors end with it, so the runner's own memory is
//! the same before and after, and the leak check sees only what the test left.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;
use std::{env, thread};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGKILL, SIGTERM, c_int};

/// How much of a failed test's output is shown.
const SHOWN_BYTES: u64 = 16 * 1024;
/// The supervisor's exit status once it has reported a failure.
const REPORTED: i32 = 1;

/// The test's process group, once there is one.
static GROUP: AtomicI32 = AtomicI32::new(0);
/// The signal that made the supervisor end the test, if one did.
static CUT_SHORT_BY: AtomicI32 = AtomicI32::new(0);

pub struct Trial<'a> {
    /// An absolute path.
    pub program: &'a Path,
    pub test: &'a str,
    pub seconds: u32,
    /// Wait until init has reaped what the test left in its group. On Linux there may be no init that does.
    pub await_orphans: bool,
}

impl Trial<'_> {
    /// Prints nothing if the test passes, and otherwise `FAILED`, the reason and the test's output.
    pub fn passes(&self) -> io::Result<bool> {
        // SAFETY: the runner has one thread, so the child finds no lock held.
        let supervisor = check(unsafe { libc::fork() })?;
        if supervisor == 0 {
            let passed = self.supervise().unwrap_or_else(|error| {
                println!("FAILED (the runner failed: {error})");
                false
            });
            process::exit(if passed { 0 } else { REPORTED });
        }
        let mut status = 0;
        // SAFETY: `status` has room for what the call writes.
        check(unsafe { libc::waitpid(supervisor, &mut status, 0) })?;
        let status = ExitStatus::from_raw(status);
        if !status.success() && status.code() != Some(REPORTED) {
            println!("FAILED (its supervisor ended with {status})");
        }
        Ok(status.success())
    }

    fn supervise(&self) -> io::Result<bool> {
        let scratch = make_scratch_folder()?;
        let (work, log) = (scratch.join("work"), scratch.join("output"));
        fs::create_dir(&work)?;
        env::set_current_dir(&work)?;
        let failure = self.execute(File::options().append(true).create_new(true).open(&log)?);
        let mut output = Vec::new();
        File::open(&log)?.take(SHOWN_BYTES).read_to_end(&mut output)?;
        let removal =
            fs::remove_dir_all(&scratch).err().map(|error| format!("cannot remove its files: {error}"));

        let Some(reason) = failure?.or(removal) else { return Ok(true) };
        println!("FAILED ({reason})");
        for line in String::from_utf8_lossy(&output).lines() {
            println!("    {line}");
        }
        Ok(false)
    }

    /// Runs the test to its end, and gives the reason if it failed.
    fn execute(&self, output: File) -> io::Result<Option<String>> {
        for signal in [SIGALRM, SIGHUP, SIGINT, SIGTERM] {
            // SAFETY: the handler only uses atomics and makes one system call.
            unsafe { libc::signal(signal, cut_short as extern "C" fn(c_int) as libc::sighandler_t) };
        }
        let mut command = Command::new(self.program);
        command
            .arg(self.test)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        let mut test = command.spawn()?;
        GROUP.store(test.id() as i32, Ordering::SeqCst);
        // SAFETY: the call takes no pointer.
        unsafe { libc::alarm(self.seconds) };
        let status = test.wait()?;
        while kill_group() && self.await_orphans && CUT_SHORT_BY.load(Ordering::SeqCst) == 0 {
            thread::sleep(Duration::from_millis(1));
        }
        GROUP.store(0, Ordering::SeqCst);
        Ok(match CUT_SHORT_BY.load(Ordering::SeqCst) {
            0 => (!status.success()).then(|| status.to_string()),
            SIGALRM if status.success() => Some("its process group did not end".into()),
            SIGALRM => Some(format!("timed out after {} s", self.seconds)),
            _ => Some("interrupted".into()),
        })
    }
}

extern "C" fn cut_short(signal: c_int) {
    CUT_SHORT_BY.store(signal, Ordering::SeqCst);
    kill_group();
}

/// Says whether the test's group still had members.
fn kill_group() -> bool {
    let group = GROUP.load(Ordering::SeqCst);
    // SAFETY: the call takes no pointer.
    group > 1 && unsafe { libc::kill(-group, SIGKILL) } == 0
}

fn make_scratch_folder() -> io::Result<PathBuf> {
    let mut template =
        std::path::absolute(env::temp_dir())?.join("test-XXXXXX\0").into_os_string().into_vec();
    // SAFETY: `template` ends with a zero byte, and the call changes only the six bytes before it.
    if unsafe { libc::mkdtemp(template.as_mut_ptr().cast()) }.is_null() {
        return Err(io::Error::last_os_error());
    }
    template.pop();
    Ok(OsString::from_vec(template).into())
}

fn check(result: c_int) -> io::Result<c_int> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
