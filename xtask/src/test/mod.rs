//! `cargo xtask test`: every test, on the host and in the guest. docs/testing.md is its manual.
//!
//! A test is named `PART/REST`. Some parts are the tests of a program, which the runner runs ([`suite`]);
//! the others are [`Check`]s, which use `cargo xtask run` as a user would.

mod bench;
mod boot;
mod c;
mod cargo;
mod crash;
mod damage;
mod disk;
mod drive;
mod ept;
mod exec;
mod files;
mod filter;
mod gdb;
mod invocation;
mod kill;
mod linked;
mod net;
mod new;
mod nibble;
mod outside;
mod pipeline;
mod ports;
mod programs;
mod report;
mod resume;
mod security;
mod shell;
mod spaces;
mod store;
mod suite;
mod terminal;
mod tiers;
mod transcript;
mod travel;
mod tutorial;

use std::process::ExitCode;
use std::sync::Mutex;
use std::{env, thread};

use anyhow::Result;

use self::filter::Filter;
use self::outside::Outside;
use self::programs::Programs;
use self::report::Report;
use self::suite::Suite;
use crate::build;
use crate::host::tools;

const MACHINES_AT_ONCE: usize = 2;
/// This variable is 1 for every test of a long run, on the host and in the guest.
const LONG: &str = "LICORICE_LONG";

#[derive(clap::Args)]
pub struct Args {
    /// PART, PART/TEXT or TEXT: run the tests of that part whose names hold that text. docs/testing.md lists
    /// the parts
    filter: Option<String>,
    /// Run the long forms of the tests that have one: 200 kills, 100,000 simulated power cuts and more
    #[arg(long)]
    long: bool,
}

fn is_long() -> bool {
    env::var_os(LONG).is_some_and(|value| value == "1")
}

/// A test that is a function here.
struct Check {
    name: String,
    run: Box<dyn Fn() -> Result<()> + Sync>,
}

/// The checks of a part, each named after its function.
macro_rules! checks {
    ($part:literal: $($function:ident),* $(,)?) => {
        vec![$($crate::test::Check {
            name: concat!($part, "/", stringify!($function)).into(),
            run: Box::new($function),
        }),*]
    };
}
use checks;

enum Work<'a> {
    Outside(&'static Outside),
    Suite(&'a Suite),
    Check(&'a Check),
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.long {
        // SAFETY: xtask has started no thread yet.
        unsafe { env::set_var(LONG, "1") };
    }
    let (filter, report) = (Filter::new(args.filter.as_deref()), Report::default());
    // A part that cannot even be built is one more failure, and the summary still comes last.
    for (stage, run) in [("host", cargo::run as fn(&Filter, &Report) -> _), ("guest", run_the_rest)] {
        if let Err(error) = run(&filter, &report) {
            report.fail(&format!("setting up the {stage} tests"), &format!("{error:#}"));
        }
    }
    Ok(report.finish())
}

fn run_the_rest(filter: &Filter, report: &Report) -> Result<()> {
    let all = [
        kill::checks(),
        disk::checks(),
        ept::checks(),
        bench::checks(),
        net::checks(),
        new::checks(),
        linked::checks(),
        ports::checks(),
        nibble::checks(),
        store::checks(),
        spaces::checks(),
        tiers::checks(),
        tutorial::checks(),
        c::checks(),
        pipeline::checks(),
        shell::checks(),
        exec::checks(),
        boot::checks(),
        crash::checks(),
        damage::checks(),
        files::checks(),
        gdb::checks(),
        resume::checks(),
        security::checks(),
        travel::checks(),
    ];
    let checks: Vec<_> = all.into_iter().flatten().filter(|check| filter.selects(&check.name)).collect();
    let outside: Vec<_> = outside::ALL.iter().filter(|suite| filter.within(suite.name).is_some()).collect();
    let in_guest = !outside.is_empty()
        || [
            "npt",
            "composed",
            "home",
            "runner",
            "chaos",
            "bombs",
            "disk",
            "devices",
            "net",
            "tiers",
            c::PART,
            ept::PART,
        ]
        .iter()
        .any(|part| filter.within(part).is_some());
    let programs = match (in_guest, filter.within("linux")) {
        (false, None) => None,
        _ => Some(Programs::build(in_guest)?),
    };
    let mut suites = Vec::new();
    if let Some(programs) = &programs {
        Suite::on_linux(programs, filter)?.run(programs, report);
        suites.extend(ept::suites(programs, filter, report)?);
        suites.extend(Suite::in_guest(programs, filter)?);
        suites.extend(c::suites(programs, filter)?);
    }
    if !checks.is_empty() {
        // The xtasks that the checks start then find nothing to install or build.
        let needs = [
            ("", &[tools::QEMU][..]),
            ("grub", tools::GRUB),
            ("boot/", &[tools::GRUB, tools::GRUB_UEFI, &[tools::OVMF], tools::BOCHS_WHOLE].concat()),
            ("ept/", tools::BOCHS_WHOLE),
            ("ept/", tools::GRUB),
            ("bench/the_system", &[tools::MKE2FS]),
            ("bench/every_structure", &[tools::PMDK]),
            ("gdb/", &[tools::GDB]),
            ("net/redis", &[tools::REDIS_CLI, tools::REDIS_BENCHMARK]),
            ("new/", &[tools::GIT]),
            ("linked/", &[tools::CXX, tools::PYTHON]),
            ("linked/a_static_go", &[tools::GO]),
        ];
        let needs = needs.iter().filter(|(text, _)| checks.iter().any(|check| check.name.contains(text)));
        tools::require(&needs.flat_map(|(_, tools)| tools.iter().copied()).collect::<Vec<_>>())?;
        build::build(&build::Options::default())?.kernel()?;
    }

    // The long suites start first, and the short checks fill the time beside them.
    let queue = Mutex::new(
        outside
            .into_iter()
            .map(Work::Outside)
            .chain(suites.iter().map(Work::Suite))
            .chain(checks.iter().map(Work::Check)),
    );
    let next = || queue.lock().expect("taking work cannot panic").next();
    let programs = || programs.as_ref().expect("suites have programs");
    thread::scope(|scope| {
        for _ in 0..MACHINES_AT_ONCE {
            scope.spawn(|| {
                while let Some(work) = next() {
                    match work {
                        Work::Outside(suite) => suite.run(programs(), filter, report),
                        Work::Suite(suite) => suite.run(programs(), report),
                        Work::Check(check) => report.record(&check.name, (check.run)()),
                    }
                }
            });
        }
    });
    Ok(())
}
