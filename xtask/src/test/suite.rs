//! Has the runner run some of one program's tests, on Linux or in a machine of their own.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;

use super::filter::Filter;
use super::programs::{GUEST_FOLDER, Programs};
use super::report::Report;
use super::transcript::{Transcript, Verdict};
use super::{LONG, is_long};
use crate::host::process;
use crate::machine::{self, Ending, Job, Options, Output, Store};

/// Only a kernel that hangs should reach this: the runner has a time-out for each test.
const MACHINE_SECONDS: &str = "900";
/// Each machine gets a blank store of its own.
const STORE_SIZE: u64 = 512 << 20;
/// With the fewest logical slots, the random tester's objects evict each other.
const CHAOS_NPT: &str = "--translation npt --kernel-arg logical_slots=64 --smp 2 --mem 256M";
const SPARE_DRIVE: &str = "--device nvme,serial=spare --translation npt --kernel-arg logical_slots=64";
const TRUSTED_DRIVE: &str = "--device nvme,serial=spare --translation composed --iommu off";
/// The tests of tiers start their own service.
const NO_POLICY: &str =
    "twz tiers policy greedy >/dev/null; while pidof tierd >/dev/null; do usleep 1000; done;";
/// The tests of `native` that differ most on a disk.
const ABOUT_THE_STORE: &[&str] = &[
    "::store::",
    "::a_transaction_with_an_allocation_stays_out_of_the_kernel",
    "::a_killed_transaction_",
    "::gets_and_puts_hardly_enter_the_kernel",
    "::the_btree_works_without_the_kernel",
];
/// The tests that need a machine of their own, and run in the guest only in a suite that names them.
const SET_APART: [&str; 4] = ["drivers::", "internet::", "paging::", "tiers::"];

#[derive(Clone, Default)]
pub struct Suite {
    /// What stands before the program's own names in the report.
    pub prefix: String,
    pub program: &'static str,
    /// What the guest needs from the host's folder of test programs, beyond what the build installs.
    pub files: &'static [&'static str],
    /// If there are any, it has only the tests whose names hold one of them.
    pub topics: &'static [&'static str],
    pub tests: Vec<String>,
    pub runner_flags: &'static str,
    /// Commands for the guest to run first, each with its semicolon.
    pub setup: &'static str,
    /// What the guest's shell gets before the runner's name, such as assignments.
    pub environment: &'static str,
    /// The flags of `cargo xtask run`, or `None` for Linux.
    pub machine: Option<&'static str>,
}

/// How one start of the runner ended.
pub struct End {
    /// Whether the runner got as far as its summary, and the machine then powered off.
    orderly: bool,
    /// Whether the machine failed quickly, so that another is worth starting for the remaining tests.
    crashed: bool,
    description: String,
}

impl Suite {
    pub fn on_linux(programs: &Programs, filter: &Filter) -> Result<Self> {
        let prefix = "linux/posix".into();
        Self { prefix, program: "posix", runner_flags: "--no-leak-check", ..Self::default() }
            .select(programs, filter)
    }

    pub fn in_guest(programs: &Programs, filter: &Filter) -> Result<Vec<Self>> {
        // With so few logical slots, tests that touch thousands of objects evict some.
        let npt = "--translation npt --kernel-arg logical_slots=1024";
        let mut suites = Vec::new();
        for (program, files) in [("posix", &["posix"][..]), ("native", &[])] {
            for (part, flags) in [("npt", npt), ("composed", "--translation composed")] {
                let (prefix, runner_flags) = (format!("{part}/{program}"), "--timeout 120");
                let suite =
                    Self { prefix, program, files, runner_flags, machine: Some(flags), ..Self::default() };
                suites.push(suite.select(programs, filter)?);
            }
        }
        let calls = if is_long() { "LICORICE_CALLS=1000000" } else { "LICORICE_CALLS=100000" };
        let native = |prefix: &str, flags, topics| Self {
            prefix: prefix.into(),
            program: "native",
            topics,
            runner_flags: "--timeout 120",
            machine: Some(flags),
            ..Self::default()
        };
        for (prefix, flags) in [
            ("chaos/npt", CHAOS_NPT),
            ("chaos/composed", "--translation composed --smp 2 --mem 256M"),
            ("chaos/disk", "--smp 2 --mem 128M"),
            ("chaos/tiers", "--smp 2 --tiers 48M,256M"),
        ] {
            let suite = native(prefix, flags, &["::chaos::"]);
            let setup = if flags.contains("--tiers") { NO_POLICY } else { "" };
            suites.push(
                Self { runner_flags: "--timeout 840", environment: calls, setup, ..suite }
                    .select(programs, filter)?,
            );
        }
        for suite in [
            native("disk/native", "", ABOUT_THE_STORE),
            native("disk/native", "--mem 128M", &["paging::"]),
            native("devices/isolated", SPARE_DRIVE, &["drivers::"]),
            native("devices/trusted", TRUSTED_DRIVE, &["drivers::pins::", "drivers::rights::"]),
        ] {
            suites.push(suite.select(programs, filter)?);
        }
        for suite in [
            native("tiers/npt", "--tiers 96M,256M --translation npt", &["tiers::moving::"]),
            native("tiers/disk", "--tiers 96M,256M --translation composed", &["tiers::moving::"]),
            native("tiers/nvm", "--tiers 160M,nvm:256M", &["tiers::moving::"]),
            // Moving files changes how many frames the kernel's heap has, and one test starts the network service.
            Self {
                runner_flags: "--no-leak-check --timeout 120",
                ..native("tiers/service", "--tiers 96M,256M", &["tiers::policies::"])
            },
        ] {
            suites.push(Self { setup: NO_POLICY, ..suite }.select(programs, filter)?);
        }
        let (prefix, runner_flags, machine) = ("bombs".into(), "--timeout 120", Some("--mem 128M"));
        suites.push(
            Self { prefix, program: "bombs", runner_flags, machine, ..Self::default() }
                .select(programs, filter)?,
        );
        let in_home = Self {
            prefix: "home/posix".into(),
            program: "posix",
            files: &["posix"],
            runner_flags: "--timeout 120",
            environment: "TMPDIR=/home",
            machine: Some(""),
            ..Self::default()
        };
        let as_user = Self { prefix: "npt/user".into(), environment: "POSIX_USER=1000", ..in_home.clone() };
        suites.push(Self { prefix: "disk/posix".into(), ..in_home.clone() }.select(programs, filter)?);
        suites.push(in_home.select(programs, filter)?);
        let mut as_user = Self { machine: Some(npt), ..as_user }.select(programs, filter)?;
        let topics = ["processes::", "signals::", "terminals::", "threads::", "users::", "setid::"];
        as_user.tests.retain(|test| is_long() || topics.iter().any(|topic| test.starts_with(topic)));
        suites.push(as_user);
        // The network service starts at the first socket and keeps its heap, so `net` has a leak check of its own.
        for (part, program, machine, environment) in [
            ("net/composed", "posix", "--translation composed", ""),
            ("net/npt/user", "posix", npt, "POSIX_USER=1000"),
            ("net/native", "native", "--mem 256M", ""),
        ] {
            let (prefix, runner_flags, machine) =
                (part.into(), "--no-leak-check --timeout 120", Some(machine));
            let suite = Self {
                prefix,
                program,
                files: &["posix"],
                topics: &["internet::"],
                runner_flags,
                environment,
                machine,
                ..Self::default()
            };
            suites.push(suite.select(programs, filter)?);
        }
        let (prefix, program, runner_flags) = ("runner".into(), "self-test", "--no-leak-check --timeout 120");
        let runner = Self {
            prefix,
            program,
            files: &["self-test"],
            runner_flags,
            machine: Some(""),
            ..Self::default()
        };
        suites.push(runner.select(programs, filter)?);
        Ok(suites)
    }

    /// Fills in the tests that `filter` selects.
    pub fn select(mut self, programs: &Programs, filter: &Filter) -> Result<Self> {
        if self.prefix.split('/').next().and_then(|part| filter.within(part)).is_some() {
            let mut all = programs.list(self.program)?;
            all.retain(|test| match self.topics {
                [] => self.machine.is_none() || !SET_APART.iter().any(|topic| test.starts_with(topic)),
                topics => topics.iter().any(|topic| test.contains(topic)),
            });
            self.tests = all.into_iter().filter(|test| filter.selects(&self.name(test))).collect();
        }
        Ok(self)
    }

    pub fn run(&self, programs: &Programs, report: &Report) {
        let record = |test: &str, verdict| match verdict {
            Verdict::Passed => report.pass(&self.name(test)),
            Verdict::Failed(details) => report.fail(&self.name(test), &details),
        };
        self.collect(report, |tests, output| self.start(tests, programs, output), record);
    }

    /// Accounts for every test, whatever becomes of the runner that `start` starts. Its verdicts go to `deliver`, and
    /// a failure of the runner or the machine to `report`.
    pub fn collect(
        &self,
        report: &Report,
        start: impl Fn(&[String], &mut (dyn Write + Send)) -> Result<End>,
        mut deliver: impl FnMut(&str, Verdict) + Send,
    ) {
        let mut left = self.tests.clone();
        while !left.is_empty() {
            let tests = left.clone();
            let mut transcript = Transcript::new(|test: &str, verdict| {
                left.retain(|other| other != test);
                deliver(test, verdict);
            });
            let end = start(&tests, &mut transcript).unwrap_or_else(|error| End {
                orderly: false,
                crashed: false,
                description: format!("{error:#}"),
            });

            let running = transcript.finish();
            if let Some(test) = &running {
                report.fail(&self.name(test), &end.description);
                left.retain(|other| other != test);
            } else if !end.orderly || !left.is_empty() {
                report.fail(&self.prefix, &end.description);
            }
            let may_go_on = end.crashed && running.is_some() && left.len() < tests.len();
            if !may_go_on && !left.is_empty() {
                let name = format!("{} ({} tests did not run)", self.prefix, left.len());
                return report.fail(&name, "");
            }
        }
    }

    fn name(&self, test: &str) -> String {
        format!("{}/{test}", self.prefix)
    }

    /// Has the runner run `tests` once, and write its report to `output`.
    pub fn start(
        &self,
        tests: &[String],
        programs: &Programs,
        output: &mut (dyn Write + Send),
    ) -> Result<End> {
        if let Some(flags) = self.machine {
            return self.boot(flags, tests, programs, output);
        }
        let mut runner = Command::new(programs.path("runner"));
        runner.args(self.runner_flags.split(' ')).arg(programs.path(self.program)).args(tests);
        // Some tests execute the files that they write.
        follow(runner.env("TMPDIR", programs.path("")), output)
    }

    fn boot(
        &self,
        flags: &str,
        tests: &[String],
        programs: &Programs,
        stdout: &mut (dyn Write + Send),
    ) -> Result<End> {
        let mut options = Options::try_parse_from(
            ["run", "--timeout", MACHINE_SECONDS].into_iter().chain(flags.split_whitespace()),
        )?;
        let is_on_disk = self.prefix.split('/').any(|word| word == "disk");
        let store =
            if is_on_disk { Store::temporary_disk(STORE_SIZE) } else { Store::temporary_nvm(STORE_SIZE) };
        options.store = Some(Arc::new(store?));
        let mut image = programs.system.image.clone();
        for file in self.files {
            image.add_host(programs.path(file), format!("{GUEST_FOLDER}/{file}"))?;
        }
        let Self { runner_flags, program, setup, environment, .. } = self;
        let long = if is_long() { format!("{LONG}=1") } else { String::new() };
        // BusyBox's shell would become its last command, and leave it with SIGQUIT ignored.
        let job = Job::exec(format!(
            "{setup} {long} {environment} {GUEST_FOLDER}/runner {runner_flags} {GUEST_FOLDER}/{program} '{}'; exit",
            tests.join("' '")
        ));
        let mut stderr = Vec::new();
        let outcome = machine::run(
            programs.system.kernel()?,
            &image,
            &options,
            &job,
            Output { stdout, stderr: &mut stderr },
        )?;
        let ending = match outcome.ending {
            Ending::Exited(_) => format!("{}\n{}", outcome.ending, outcome.report(true)),
            _ => outcome.report(true),
        };
        Ok(End {
            orderly: matches!(outcome.ending, Ending::Exited(0 | 1)) && outcome.problems.is_empty(),
            crashed: matches!(outcome.ending, Ending::Panicked(_) | Ending::Reset),
            description: format!("{}{ending}", String::from_utf8_lossy(&stderr)),
        })
    }
}

/// Starts a runner on Linux, and copies its report to `output`.
pub fn follow(runner: &mut Command, output: &mut dyn Write) -> Result<End> {
    let mut runner = process::spawn_tied(runner.stdin(Stdio::null()).stdout(Stdio::piped()), libc::SIGTERM)?;
    io::copy(&mut runner.stdout.take().context("the runner has no output")?, output)?;
    let status = runner.wait()?;
    let description = format!("the runner ended with {status}");
    Ok(End { orderly: matches!(status.code(), Some(0 | 1)), crashed: false, description })
}
