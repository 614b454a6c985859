//! The guest's first process: starts the services and the resumable programs, runs one job, and powers off.
//!
//! xtask leaves the job in the initrd and listens on the second serial port. Booted in any other way, the
//! machine gets a shell on the first serial port. `session JOB` runs a job as an ordinary program, with
//! standard input and output as the line to the host; that is how it is tested on Linux.

#![deny(unsafe_code)]

mod account;
mod export;
mod link;
mod network;
mod relay;
mod resume;
mod shell;
#[allow(unsafe_code)]
mod sys;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{self, Command, ExitCode, Stdio};
use std::{env, fmt};

use hostlink::{HOME, JOB_PATH, Job, WindowSize};

use crate::link::Link;
use crate::shell::Shell;
use crate::sys::Signals;

/// The port that carries the kernel's log.
const CONSOLE: &str = "/dev/ttyS0";
const HOST_PORT: &str = "/dev/ttyS1";
const TIER_SERVICE: &str = "/sbin/tierd";
const LOG_SERVICE: &str = "/sbin/logd";
/// The job's status when the fault is ours and not the command's.
const FAILED: u8 = 125;

fn main() -> ExitCode {
    if is_first_process() {
        if let Err(error) = boot() {
            log(format_args!("{error}"));
        }
        log(format_args!("cannot power off: {}", sys::power_off()));
        return ExitCode::FAILURE;
    }
    let Some(job) = env::args_os().nth(1) else {
        eprintln!("usage: session JOB (the system starts this program itself)");
        return ExitCode::from(2);
    };
    match run_as_program(job.as_ref()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(format_args!("{error}"));
            ExitCode::FAILURE
        }
    }
}

fn is_first_process() -> bool {
    process::id() == 1
}

fn boot() -> io::Result<()> {
    let mut signals = Signals::catch(&relay::SIGNALS)?;
    // The loop reaps it like any orphan, should it end.
    if let Err(error) = Command::new(LOG_SERVICE).spawn()
        && error.kind() != ErrorKind::NotFound
    {
        log(format_args!("cannot start {LOG_SERVICE}: {error}"));
    }
    if libtwz::tier::count() > 1
        && let Err(error) = Command::new(TIER_SERVICE).arg("kloc").stdout(Stdio::null()).spawn()
    {
        log(format_args!("cannot start {TIER_SERVICE}: {error}"));
    }
    env::set_current_dir(HOME).map_err(about(HOME))?;
    let notice = network::post_notice();
    resume::start_all();
    let open = |port| File::options().read(true).write(true).open(port).map_err(about(port));
    let (job, link) = match read_job(JOB_PATH.as_ref()) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let job = Job { terminal: Some(WindowSize::default()), ..Job::default() };
            (job, Link::plain(open(CONSOLE)?, open(CONSOLE)?))
        }
        job => (job?, Link::framed(open(HOST_PORT)?, open(HOST_PORT)?)?),
    };
    let shell = Shell::start(&job);
    // This takes a thread, so it comes after the last fork.
    if let Err(error) = notice.and_then(network::start) {
        log(format_args!("there will be no network: {error}"));
    }
    sys::own_view_pages().map_err(io::Error::other).map_err(about("its view"))?;
    perform(&job, shell, link, &mut signals)
}

fn run_as_program(job: &Path) -> io::Result<()> {
    let (job, mut signals) = (read_job(job)?, Signals::catch(&relay::SIGNALS)?);
    let (input, output) =
        (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    let link = Link::framed(input.into(), output.into())?;
    perform(&job, Shell::start(&job), link, &mut signals)
}

fn read_job(path: &Path) -> io::Result<Job> {
    fs::read(path)
        .and_then(|bytes| Job::decode(&bytes).map_err(io::Error::other))
        .map_err(about(path.display()))
}

fn perform(job: &Job, shell: io::Result<Shell>, mut link: Link, signals: &mut Signals) -> io::Result<()> {
    let shell = shell.map_err(about("cannot start the shell"));
    let status = match shell.and_then(|shell| relay::run(&mut link, shell, signals)) {
        Ok(status) => status,
        Err(error) => link.send_problem(&format!("session: {error}")).map(|()| FAILED)?,
    };
    for path in &job.paths {
        export::send(&mut link, OsStr::from_bytes(path).as_ref())?;
    }
    link.finish(status)
}

/// Puts `subject` in front of an error's message.
fn about(subject: impl fmt::Display) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{subject}: {error}"))
}

/// Reports trouble that cannot go over the link. The first process has no standard error worth the name.
fn log(message: fmt::Arguments) {
    let line = format!("session: {message}\n");
    // There is nowhere to report a failure to report.
    let _ = match is_first_process() {
        true => File::options()
            .write(true)
            .open(CONSOLE)
            .and_then(|mut console| console.write_all(line.as_bytes())),
        false => io::stderr().write_all(line.as_bytes()),
    };
}
