//! Boots a built system in QEMU or Bochs and runs one job in it.
//!
//! Several threads may each [`run`] a machine at once.

mod bochs;
mod boot;
pub mod cd;
pub mod devices;
mod emulator;
mod gdb;
mod get;
pub mod grub;
mod input;
mod kernel_log;
pub mod limine;
mod link;
mod loopback;
pub mod options;
mod outcome;
mod plan;
mod qemu;
mod store;
pub mod tiers;

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result};

pub use self::get::Get;
pub use self::input::Input;
use self::options::Accel;
pub use self::options::Options;
pub use self::outcome::{Ending, Outcome};
use self::plan::Attempt;
pub use self::qemu::run_other;
pub use self::store::{Store, StoreFlags};
use crate::build::Kernel;
use crate::host::progress::{self, Step};
use crate::host::tools::{self, Tool};
use crate::host::{kvm, terminal};
use crate::image::Image;

pub const NO_PERSISTENCE: &str = "Bochs has no persistent memory, so /home ends with this run";

/// What the guest does before it powers off.
#[derive(Clone, Debug)]
pub struct Job {
    /// The argument for `sh -c`. Without one the shell reads commands from `input`.
    pub command: Option<OsString>,
    pub input: Input,
    pub get: Vec<Get>,
}

/// Where the job's output goes.
pub struct Output<'a> {
    pub stdout: &'a mut (dyn Write + Send),
    pub stderr: &'a mut (dyn Write + Send),
}

impl Job {
    /// `sh -c COMMAND`, with empty input.
    pub fn exec(command: impl Into<OsString>) -> Self {
        Self { command: Some(command.into()), input: Input::Bytes(Vec::new()), get: Vec::new() }
    }

    fn encode(&self) -> Result<Vec<u8>> {
        let on_terminal = matches!(self.input, Input::Terminal);
        let job = hostlink::Job {
            command: self.command.clone().map(OsString::into_vec),
            terminal: on_terminal.then(terminal::size),
            terminal_type: env::var_os("TERM").filter(|_| on_terminal).map(OsString::into_vec),
            paths: self.get.iter().map(|get| get.guest.as_os_str().as_bytes().to_vec()).collect(),
        };
        job.encode().context("a command or a path holds a zero byte")
    }
}

/// What the machine will run on, unless that fails. Refuses options that cannot work on this host, so that
/// the user need not wait for a build to hear it.
pub fn check(options: &Options) -> Result<Accel> {
    let accel = plan::attempts(options, kvm::probe())?[0].accel;
    options.devices.check_ports()?;
    if options.loader(accel) == options::Boot::Limine {
        limine::Release::find(options.limine.as_deref())?;
    }
    Ok(accel)
}

/// Installs what the machine needs along with `others`, and refuses what only the emulator can judge.
pub fn prepare(options: &Options, accel: Accel, others: &[Tool]) -> Result<()> {
    tools::require(&[others, &options.tools(accel)].concat())?;
    if accel == Accel::Bochs { bochs::check_model(options) } else { Ok(()) }
}

/// Boots `kernel` with `image` as its root file system, and runs `job`. Whatever the guest does is an
/// [`Outcome`]; an error means that the machine could not be started or talked to.
pub fn run(kernel: &Kernel, image: &Image, options: &Options, job: &Job, output: Output) -> Result<Outcome> {
    run_altered(kernel, image, options, job, output, |_| Ok(()))
}

/// As [`run`], but `alter` gets the packed initrd first.
pub fn run_altered(
    kernel: &Kernel,
    image: &Image,
    options: &Options,
    job: &Job,
    mut output: Output,
    alter: impl FnOnce(&File) -> Result<()>,
) -> Result<Outcome> {
    let attempts = plan::attempts(options, kvm::probe())?;
    let mut image = image.clone();
    image.add_file(hostlink::JOB_PATH, job.encode()?, 0o600)?;
    let size = image.size();
    options.check_room(size)?;
    let boot = boot::Boot { kernel, initrd: &pack(&image)?, options, job };
    alter(boot.initrd)?;
    let mut try_once = |attempt: Attempt, patience| {
        prepare(options, attempt.accel, &[])?;
        boot.run(attempt, patience, &mut output)
    };

    let patience = |attempt: Attempt| attempt.patience(size, options.store.as_deref().map_or(0, Store::size));
    let (last, earlier) = attempts.split_last().expect("there is at least one attempt");
    for (attempt, next) in earlier.iter().zip(&attempts[1..]) {
        let outcome = try_once(*attempt, Some(patience(*attempt)))?;
        if outcome.boot_time.is_some() || !attempt.is_to_blame_for(&outcome.ending) {
            return Ok(outcome);
        }
        progress::print(&outcome.report(!options.verbose));
        progress::note(&format!("{attempt} did not reach init; falling back to {next}"));
        if next.accel == Accel::Bochs && options.store.is_some() {
            progress::note(NO_PERSISTENCE);
        }
    }
    // A loader that fails may just halt, and then only the log says why.
    let may_halt = options.loader(last.accel) == options::Boot::Limine && !options.gdb;
    try_once(*last, may_halt.then(|| 4 * patience(*last)))
}

/// The initrd, in a file without a name, so that it is gone however xtask ends.
pub fn pack(image: &Image) -> Result<File> {
    let _step = Step::tentative("packing the initrd");
    let file = tempfile::tempfile().context("cannot create a temporary file for the initrd")?;
    image.write_archive(&file)?;
    Ok(file)
}
