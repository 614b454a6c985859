//! Running states in a child process, so that one that crashes or never ends still yields its seed.
//!
//! The child keeps the seed of its current state on a page that it shares with its parent.

use std::cell::Cell;
use std::io::Error;
use std::os::unix::process::ExitStatusExt;
use std::panic::AssertUnwindSafe;
use std::process::ExitStatus;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow, ensure};

use crate::explore::Failure;
use crate::seed::Seed;

/// The CPU time after which a run counts as endless, in seconds. Runs take milliseconds, and a recording seconds.
const PATIENCE: libc::time_t = 60;
const PATIENCE_WITH_MUTANTS: libc::time_t = 3;

/// How an isolated piece of work ended.
#[derive(Debug)]
pub enum Ending {
    Done,
    /// In which state it failed, and how.
    Failed(Seed, String),
}

/// Texts that end at a zero byte.
struct Board {
    seed: [AtomicU8; 256],
    failure: [AtomicU8; 16_384],
    /// An error that is no state's fault.
    error: [AtomicU8; 16_384],
}

thread_local!(static CHILD: Cell<Option<(&'static Board, libc::time_t)>> = const { Cell::new(None) });

fn write(place: &[AtomicU8], text: &str) {
    place.iter().zip(text.bytes().chain([0])).for_each(|(place, byte)| place.store(byte, Relaxed));
}

fn read(place: &[AtomicU8]) -> String {
    let bytes: Vec<_> = place.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Runs the state that `seed` names. `is_slow` allows for tracing, in a run that is known to end without it.
pub(crate) fn watch<T>(seed: &Seed, is_slow: bool, run: impl FnOnce() -> T) -> T {
    let Some((board, patience)) = CHILD.get() else { return run() };
    write(&board.seed, &seed.to_string());
    set_timer(if is_slow { PATIENCE } else { patience });
    let outcome = run();
    set_timer(0);
    outcome
}

/// Has the process killed when it has used so much more CPU time. Zero is never.
fn set_timer(seconds: libc::time_t) {
    let time = |tv_sec| libc::timeval { tv_sec, tv_usec: 0 };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(seconds) };
    // SAFETY: it only reads `timer`.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
}

/// Runs `work` in a copy of this process, in which no other thread may be using an image. A mutant's dying words
/// are not shown.
pub fn isolate(is_mutant: bool, work: impl FnOnce() -> Result<()>) -> Result<Ending> {
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping replaces nothing.
    let page = unsafe { libc::mmap(std::ptr::null_mut(), size_of::<Board>(), protection, flags, -1, 0) };
    ensure!(page != libc::MAP_FAILED, "cannot share memory: {}", Error::last_os_error());
    // SAFETY: zeros are a valid board. This process uses it only until the end of this function.
    let board: &'static Board = unsafe { &*page.cast() };
    // SAFETY: the child takes no lock but the allocator's, which `fork` looks after, and those of images.
    let status = match unsafe { libc::fork() } {
        0 => be_child(board, is_mutant, work),
        child => wait_for(child),
    };
    let [seed, failure, error] = [&board.seed[..], &board.failure, &board.error].map(read);
    // SAFETY: the board has been read for the last time.
    unsafe { libc::munmap(page, size_of::<Board>()) };
    ensure!(error.is_empty(), error);
    let status = status?;
    if status.success() {
        return Ok(Ending::Done);
    }
    let how = match status.signal() {
        Some(libc::SIGPROF) => "it never ends".into(),
        _ if failure.is_empty() => format!("it crashed ({status})"),
        _ => failure,
    };
    let state = seed.parse().map_err(|_| anyhow!("{seed} fails with no crash at all: {how}"))?;
    Ok(Ending::Failed(state, how))
}

fn be_child(board: &'static Board, is_mutant: bool, work: impl FnOnce() -> Result<()>) -> ! {
    // SAFETY: none of these touches memory that Rust knows of, and nothing relies on standard error being open.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        if is_mutant {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY), libc::STDERR_FILENO);
        }
    }
    CHILD.set(Some((board, if is_mutant { PATIENCE_WITH_MUTANTS } else { PATIENCE })));
    let outcome = std::panic::catch_unwind(AssertUnwindSafe(work));
    match outcome.as_ref().map(|outcome| outcome.as_ref().map_err(|error| (error.downcast_ref(), error))) {
        Ok(Ok(())) => {}
        Ok(Err((Some(Failure { seed, error }), _))) => {
            write(&board.seed, &seed.to_string());
            write(&board.failure, &format!("{error:#}"));
        }
        Ok(Err((None, error))) => write(&board.error, &format!("{error:#}")),
        Err(_) => write(&board.error, "the simulator itself panicked"),
    }
    // SAFETY: it ends the child without running the parent's destructors.
    unsafe { libc::_exit(if matches!(outcome, Ok(Ok(()))) { 0 } else { 1 }) }
}

fn wait_for(child: libc::pid_t) -> Result<ExitStatus> {
    let mut status = 0;
    // SAFETY: it writes only `status`.
    let has_ended = child > 0 && unsafe { libc::waitpid(child, &mut status, 0) } == child;
    ensure!(has_ended, "cannot run a child process: {}", Error::last_os_error());
    Ok(ExitStatus::from_raw(status))
}
