//! Other people's test suites, each a part of its own, with Linux as the judge of what must pass.
//!
//! `userspace/tests/outside` has three things for each: the recipe in `NAME-suite`, the [`exclusions`], and the
//! driver `NAME.sh`. The driver is a test program for the runner, which also answers `--timed` with the tests that
//! order their processes by the clock. It runs in what the recipe built, as a plain user, with only BusyBox on the `PATH`.

mod exclusions;
mod on_host;
mod results;

use std::path::Path;
use std::process::Command;
use std::{fs, slice};

use anyhow::{Context, Result, anyhow};

use self::exclusions::{Exclusions, Kind};
use self::results::{Judgement, Results, Share};
use super::filter::Filter;
use super::is_long;
use super::programs::{self, Programs};
use super::report::{Report, say};
use super::suite::Suite;
use crate::build::workspace::Workspace;
use crate::host::process;

/// How many tests one machine runs, so that it ends well within its time-out.
const TESTS_PER_MACHINE: usize = 400;
/// The suites write in their own folders.
const AS_USER: &str = "chown -R user:user /tests; env -i PATH=/bin:/sbin:/usr/bin:/usr/sbin HOME=/tests SHELL=/bin/sh setuidgid user";

pub struct Outside {
    /// The part's name, and the folder's among the test programs.
    pub name: &'static str,
    /// The driver's place among the test programs.
    driver: &'static str,
    /// Files from the builds of ports that the folder gets: the port, the file, and its new name.
    takes: &'static [[&'static str; 3]],
    /// The percentage of what the host passes that the guest must pass.
    share: usize,
    /// So many must pass in the guest, which shows that the suite has not broken on both sides alike.
    at_least: usize,
    /// Whether tests in different top folders may run at once on the host, where they mostly sleep.
    overlaps: bool,
    flags: RunnerFlags,
}

/// The runner's flags for each sort of test.
struct RunnerFlags {
    plain: &'static str,
    timed: &'static str,
    slow: &'static str,
}

macro_rules! time_outs {
    ($($sort:ident: $seconds:literal),*) => {
        RunnerFlags { $($sort: concat!("--no-leak-check --timeout ", $seconds)),* }
    };
}

const CONFIGURATION: [&str; 3] = ["busybox", "config", ".config"];

pub const ALL: &[Outside] = &[
    Outside {
        name: "openposix",
        driver: "openposix/driver",
        takes: &[],
        share: 95,
        at_least: 1150,
        overlaps: true,
        flags: time_outs!(plain: 30, timed: 400, slow: 150),
    },
    Outside {
        name: "bash",
        driver: "bash/driver",
        takes: &[["bash", "root/bin/bash", "bash"]],
        share: 95,
        at_least: 65,
        overlaps: false,
        flags: time_outs!(plain: 120, timed: 120, slow: 880),
    },
    Outside {
        name: "ash",
        driver: "ash/driver",
        takes: &[CONFIGURATION, ["busybox", "root/bin/busybox", "ash"]],
        share: 99,
        at_least: 320,
        overlaps: false,
        flags: time_outs!(plain: 120, timed: 120, slow: 880),
    },
    Outside {
        name: "busybox",
        driver: "busybox/driver",
        takes: &[CONFIGURATION, ["busybox", "root/bin/busybox", "busybox"]],
        share: 99,
        at_least: 750,
        overlaps: false,
        flags: time_outs!(plain: 120, timed: 120, slow: 880),
    },
];

impl Outside {
    pub fn run(&'static self, programs: &Programs, filter: &Filter, report: &Report) {
        if let Err(error) = self.try_to_run(programs, filter, report) {
            report.fail(self.name, &format!("{error:#}"));
        }
    }

    fn try_to_run(&'static self, programs: &Programs, filter: &Filter, report: &Report) -> Result<()> {
        self.install(programs)?;
        let mut tests = programs.list(self.driver)?;
        let list = programs::source("outside").join(format!("{}.exclusions", self.name));
        let exclusions = Exclusions::parse(&fs::read_to_string(&list)?, &tests)
            .with_context(|| format!("cannot use {}", list.display()))?;
        let whole = tests.len();
        tests.retain(|test| filter.selects(&self.full_name(test)));
        let is_whole = tests.len() == whole;

        let mut unmeasured = 0;
        tests.retain(|test| {
            let is = |kind| exclusions.reason(test, kind);
            unmeasured += usize::from(is(Kind::GuestOnly).is_some());
            let skipped = is(Kind::Never).or(is(Kind::Slow).filter(|_| !is_long()));
            skipped.inspect(|reason| report.skip(&self.full_name(test), reason)).is_none()
        });
        let guest = self.in_guest(programs, &tests, &exclusions, report)?;

        tests.retain(|test| {
            let is_in_doubt =
                guest.failures_of(test).any(|name| exclusions.reason(name, Kind::Fails).is_none());
            exclusions.reason(test, Kind::GuestOnly).is_none() && (is_long() || is_in_doubt)
        });
        let host = on_host::run(self, programs, &tests, &exclusions, report)?;
        for (side, results) in [("guest", &guest), ("host", &host)] {
            let log = Workspace::load()?.target_folder.join(format!("{}-{side}.log", self.name));
            fs::write(log, results.log())?;
        }
        for (name, judgement) in results::judge(&guest, &host, &exclusions) {
            let name = self.full_name(name);
            match judgement {
                Judgement::Passed => report.pass(&name),
                Judgement::PassedThoughListed => report.pass(&format!("{name} (listed as failing)")),
                Judgement::Excused(reason) => report.fail_as_listed(&name, reason),
                Judgement::Failed(details) => report.fail(&name, details),
            }
        }

        if is_whole {
            let (passed, at_least) = (guest.passed().count(), self.at_least);
            let enough = if passed >= at_least { Ok(()) } else { Err(anyhow!("only {passed} pass")) };
            report.record(&self.full_name(&format!("at_least_{at_least}_tests_pass")), enough);
        }
        if is_whole && is_long() {
            let share = Share::of(&guest, &host, &exclusions, unmeasured);
            say(&format!("{}: {share}", self.name));
            let promise = format!("the_guest_passes_{}_percent_of_what_the_host_passes", self.share);
            report.record(&self.full_name(&promise), share.reaches(self.share));
        }
        Ok(())
    }

    /// Puts the suite and its driver among the programs.
    fn install(&self, programs: &Programs) -> Result<()> {
        let (toolchain, sources, name) = (&programs.system.toolchain, programs::source("outside"), self.name);
        let folder = programs.path(name);
        copy_tree(&toolchain.recipe(&sources.join(format!("{name}-suite")))?, &folder)?;
        for [port, file, new_name] in self.takes {
            fs::copy(toolchain.port(port)?.join(file), folder.join(new_name))?;
        }
        fs::copy(sources.join(format!("{name}.sh")), programs.path(self.driver))?;
        Ok(())
    }

    fn in_guest(
        &'static self,
        programs: &Programs,
        tests: &[String],
        exclusions: &Exclusions,
        report: &Report,
    ) -> Result<Results> {
        let mut results = Results::default();
        for suite in self.batches(programs, tests, exclusions)? {
            suite.collect(
                report,
                |tests, output| suite.start(tests, programs, output),
                |test, verdict| results.add(test, verdict),
            );
        }
        Ok(results)
    }

    /// Divides `tests` among starts of the runner. A slow test has one to itself.
    fn batches(
        &'static self,
        programs: &Programs,
        tests: &[String],
        exclusions: &Exclusions,
    ) -> Result<Vec<Suite>> {
        let timed = process::output(Command::new(programs.path(self.driver)).arg("--timed"))?;
        let (timed, untimed): (Vec<_>, Vec<_>) =
            tests.iter().cloned().partition(|test| timed.lines().any(|timed| timed == test));
        let mut suites = Vec::new();
        // By the host's clock, a busy host would reorder the timed tests' processes. This way their naps are free, too.
        for (machine, flags, tests) in
            [("", self.flags.plain, untimed), ("--icount", self.flags.timed, timed)]
        {
            let (slow, quick): (Vec<_>, Vec<_>) =
                tests.into_iter().partition(|test| exclusions.reason(test, Kind::Slow).is_some());
            let quick = quick.chunks(TESTS_PER_MACHINE).map(|tests| (tests, flags));
            let batches = quick.chain(slow.chunks(1).map(|tests| (tests, self.flags.slow)));
            suites.extend(batches.map(|(tests, runner_flags)| Suite {
                setup: "",
                prefix: self.name.into(),
                topics: &[],
                program: self.driver,
                files: slice::from_ref(&self.name),
                tests: tests.into(),
                runner_flags,
                environment: AS_USER,
                machine: Some(machine),
            }));
        }
        Ok(suites)
    }

    fn full_name(&self, test: &str) -> String {
        format!("{}/{test}", self.name)
    }
}

/// Keeps hard links and times, and lets everybody read the copy.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    process::output(Command::new("cp").args(["-RP", "--preserve=links,timestamps"]).arg(from).arg(to))?;
    process::output(Command::new("chmod").args(["-R", "a+rX"]).arg(to)).map(drop)
}
