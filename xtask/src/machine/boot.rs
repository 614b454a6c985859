//! One boot, from the emulator's start to its end.
//!
//! Each of its streams has a thread that reads it. The calling thread only keeps time and cuts the power,
//! so a time-out holds even while output is blocked.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cd::Payload;
use super::emulator::{Emulator, Explain, Stop, Streams};
use super::kernel_log::{self, CANNOT_BOOT, NOT_WRITTEN, PANIC, STORE_REFUSED};
use super::limine::Release;
use super::options::{self, Accel};
use super::plan::Attempt;
use super::qemu::{self, Medium};
use super::{Ending, Job, Options, Outcome, Output, Store, bochs, grub, link};
use crate::build::Kernel;
use crate::host::join;

/// How long a guest that has finished its job may take to power off.
const POWER_OFF_PATIENCE: Duration = Duration::from_secs(30);

pub enum Event {
    /// The guest's first process has spoken.
    Up,
    /// The guest has sent its exit status.
    Finished,
    Quit,
    /// The conversation with the guest cannot go on.
    LinkFailed,
    EmulatorEnded,
}

pub struct Boot<'a> {
    pub kernel: &'a Kernel,
    pub initrd: &'a File,
    pub options: &'a Options,
    pub job: &'a Job,
}

/// What the timekeeper saw.
#[derive(Default)]
struct Watch {
    boot_time: Option<Duration>,
    /// Why the power must be cut, if it is for the timekeeper to say.
    verdict: Option<Ending>,
    ended_by_itself: bool,
}

impl Boot<'_> {
    /// Boots, and gives up if the guest is not up within `patience`.
    pub fn run(&self, attempt: Attempt, patience: Option<Duration>, output: &mut Output) -> Result<Outcome> {
        let (mut emulator, streams, explain) = self.start(attempt)?;
        let (sender, events) = mpsc::channel();
        let (watch, mut log, summary, complaints) = thread::scope(|scope| {
            let log = scope.spawn(|| {
                let log = kernel_log::collect(streams.kernel_log, self.options.verbose);
                let _ = sender.send(Event::EmulatorEnded);
                log
            });
            let summary = scope.spawn(|| {
                let summary = link::serve(streams.from_guest, streams.to_guest, self.job, output, &sender);
                if summary.as_ref().map_or(true, |summary| summary.output_closed) {
                    let _ = sender.send(Event::LinkFailed);
                }
                summary
            });
            let complaints = scope.spawn(|| kernel_log::collect(streams.complaints, self.options.verbose));
            let watch = self.keep_time(&events, patience);
            if !watch.ended_by_itself {
                emulator.cut_power();
            }
            (watch, join(log), join(summary), join(complaints))
        });
        let (status, mut summary) = (emulator.wait()?, summary?);
        if let Some(Err(error)) = self.options.store.as_deref().map(Store::write_back) {
            summary.problems.push(format!("{error:#}"));
        }

        if log.contains(NOT_WRITTEN) {
            summary
                .problems
                .push("the guest could not write its last changes. Is the host's disk full?".into());
        }

        let ending = match (explain(status, &complaints), watch.verdict, summary.status) {
            (Stop::GaveUp, ..) if log.rfind(PANIC) >= log.rfind(CANNOT_BOOT) => {
                Ending::Panicked(kernel_log::symbolize(&kernel_log::cut(&mut log, PANIC), &self.kernel.file))
            }
            (Stop::GaveUp, ..) => match (kernel_log::cut(&mut log, CANNOT_BOOT), &self.options.store) {
                (reason, Some(nvm)) if reason.starts_with(STORE_REFUSED) => {
                    Ending::StoreRefused(format!("{reason}\nxtask: {}", nvm.advice()))
                }
                (reason, _) => Ending::CannotBoot(reason),
            },
            _ if summary.output_closed => Ending::OutputClosed,
            (_, Some(Ending::Stalled), Some(status)) => {
                summary.problems.push("the guest finished but did not power off".into());
                Ending::Exited(status)
            }
            (_, Some(verdict), _) => verdict,
            (Stop::PoweredOff, None, _) if watch.boot_time.is_none() => Ending::CannotBoot(format!(
                "{CANNOT_BOOT}the guest powered off before its first process spoke"
            )),
            // `poweroff -f` goes straight to the kernel, so no status comes.
            (Stop::PoweredOff, None, status) => Ending::Exited(status.unwrap_or(0)),
            (Stop::Reset, None, _) => Ending::Reset,
            (Stop::Other(said), None, _) => {
                let is_short_of_room = status.signal() == Some(libc::SIGBUS) && self.options.store.is_some();
                let hint = if is_short_of_room { ". Is the host's disk too full for the image?" } else { "" };
                let text = format!("{} ended ({status}){hint}\n{said}", emulator.name);
                Ending::EmulatorFailed(text.trim_end().into())
            }
        };
        Ok(Outcome { ending, log, boot_time: watch.boot_time, problems: summary.problems })
    }

    fn start(&self, attempt: Attempt) -> Result<(Emulator, Streams, Explain)> {
        let Self { kernel, initrd, options, .. } = *self;
        let in_bochs = attempt.accel == Accel::Bochs;
        let store = options.store.as_deref().filter(|_| !in_bochs).map_or("auto", Store::kernel_word);
        let iommu = options.has_iommu().then(|| "iommu=required".to_owned());
        let tier = options.tiers.sizes.filter(|sizes| sizes.is_nvm).map(|_| "nvm_tier=1".to_owned());
        let words: Vec<_> =
            iommu.into_iter().chain(tier).chain(options.kernel_args.iter().cloned()).collect();
        let command_line = &options::command_line(attempt.translation, store, &words);
        let payload = Payload { kernel: &kernel.file, initrd, command_line };
        let cd = match options.loader(attempt.accel) {
            options::Boot::Direct => {
                return qemu::start(options, attempt, kernel, Medium::Direct { initrd, command_line });
            }
            options::Boot::Grub => grub::make_image(&payload, grub::Purpose::Run(options.firmware))?,
            options::Boot::Limine => Release::find(options.limine.as_deref())?.make_image(&payload)?,
        };
        match in_bochs {
            true => bochs::start(options, &cd),
            false => qemu::start(options, attempt, kernel, Medium::Cd(&cd)),
        }
    }

    /// Returns when the emulator has ended or must be made to.
    fn keep_time(&self, events: &Receiver<Event>, patience: Option<Duration>) -> Watch {
        let started = Instant::now();
        let time_out = self.options.timeout.map(|timeout| (started + timeout, Ending::TimedOut));
        let mut stall = patience.map(|patience| (started + patience, Ending::Stalled));
        let mut watch = Watch::default();
        loop {
            let deadline = time_out.iter().chain(&stall).min_by_key(|(instant, _)| *instant);
            let left = deadline
                .map_or(Duration::MAX, |(instant, _)| instant.saturating_duration_since(Instant::now()));
            match events.recv_timeout(left) {
                Ok(Event::Up) => (watch.boot_time, stall) = (Some(started.elapsed()), None),
                Ok(Event::Finished) if self.options.gdb => {}
                Ok(Event::Finished) => stall = Some((Instant::now() + POWER_OFF_PATIENCE, Ending::Stalled)),
                Ok(Event::EmulatorEnded) => return Watch { ended_by_itself: true, ..watch },
                Ok(Event::LinkFailed) => return watch,
                Ok(Event::Quit) => return Watch { verdict: Some(Ending::Quit), ..watch },
                Err(_) => return Watch { verdict: deadline.map(|(_, ending)| ending.clone()), ..watch },
            }
        }
    }
}
