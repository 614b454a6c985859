//! `cargo xtask run`: sets up, builds, and boots to a shell or runs one command.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::build;
use crate::contents::{Contents, split};
use crate::host::blocking::Blocking;
use crate::host::{progress, tools};
use crate::machine::options::Accel;
use crate::machine::{self, Get, Input, Job, Output, StoreFlags};
use crate::profile::{self, Profile};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// Run CMD with `sh -c` and power off. Its output and exit status become xtask's
    #[arg(long, value_name = "CMD", allow_hyphen_values = true)]
    exec: Option<OsString>,
    #[command(flatten)]
    contents: Contents,
    /// Copy a file or folder out of the guest afterwards (repeatable)
    #[arg(long, value_name = "GUEST:HOST", value_parser = OsStringValueParser::new().try_map(parse_get))]
    get: Vec<Get>,
    /// Sample the kernel, twix and the programs, and write a flame graph (SVG), or stacks as text if FILE ends in .txt
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    machine: machine::Options,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut options = machine::Options { needs_store: args.store.is_chosen(), ..args.machine };
    if options.verbose {
        progress::be_verbose();
    }
    if let Some(path) = &args.profile {
        options.profile = Some(Arc::new(Profile::new(path)?));
        options.kernel_args.insert(0, format!("profile={}", profile::hertz(options.icount)));
    }
    // A first build takes minutes, so whatever can be refused is refused before it.
    let accel = machine::check(&options)?;
    args.contents.check(|size| options.check_room(size))?;
    args.get.iter().try_for_each(|get| check_destination(&get.host))?;
    match accel {
        Accel::Bochs => args.store.forgo(),
        _ => options.store = args.store.open(options.memory())?.map(Arc::new),
    }
    machine::prepare(&options, accel, tools::BUILD)?;

    let mut system = build::build(&build::Options::default())?;
    options.symbols.push(system.kernel()?.runtime_path());
    options.symbols.extend(args.contents.install(&mut system)?);
    let job = match (args.exec, io::stdin().is_terminal()) {
        (Some(command), true) => Job { get: args.get, ..Job::exec(command) },
        (None, true) => Job { command: None, input: Input::Terminal, get: args.get },
        (command, false) => Job { command, input: Input::Stdin, get: args.get },
    };
    let output = Output { stdout: &mut Blocking(io::stdout()), stderr: &mut Blocking(io::stderr()) };
    let outcome = machine::run(system.kernel()?, &system.image, &options, &job, output)?;

    let report = outcome.report(!options.verbose);
    if !report.is_empty() {
        progress::print(&report);
    }
    if let Some(profile) = &options.profile {
        let unit = if options.icount { "instructions" } else { "time" };
        match profile.write(system.kernel()?, &options.symbols, machine::pack(&system.image)?, unit) {
            Err(error) if outcome.status() != 0 => progress::note(&format!("{error:#}")),
            written => written?,
        }
    }
    Ok(outcome.status().into())
}

/// Missing folders on the way to `host` are made later, but a file in the way cannot be.
fn check_destination(host: &Path) -> Result<()> {
    let nearest = host.ancestors().skip(1).find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    ensure!(nearest.is_dir(), "--get cannot write {}: {} is not a folder", host.display(), nearest.display());
    Ok(())
}

fn parse_get(text: OsString) -> Result<Get, &'static str> {
    let bytes = text.as_bytes();
    let colon = bytes.iter().position(|byte| *byte == b':');
    let (guest, host) = split(bytes, colon).ok_or("expected GUEST:HOST, such as /root/result:./result")?;
    Ok(Get { guest, host })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_paths_may_hold_colons() {
        assert_eq!(parse_get("/a:b:c".into()).unwrap().host, Path::new("b:c"));
    }

    #[test]
    fn a_copy_needs_both_of_its_paths() {
        for text in ["", "a", "a:", ":/a", ":"] {
            assert!(parse_get(text.into()).is_err(), "{text}");
        }
    }
}
