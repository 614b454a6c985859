//! Runs a test program's tests one by one, each with a time-out and a leak check.
//!
//! `PROGRAM --list` prints the names of its tests, and `PROGRAM NAME` runs one and exits with 0 if it passed.
//! xtask reads this report as it comes:
//!
//! ```text
//! test NAME ... ok
//! test NAME ... FAILED (reason)
//!     the test's output
//! 1 passed, 1 failed
//! ```

mod census;
mod trial;

use std::env;
use std::io::{self, Write};
use std::path::{self, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use crate::census::Census;
use crate::trial::Trial;

const USAGE: &str = "usage: runner [--timeout SECONDS] [--no-leak-check] PROGRAM [NAME or part of one]...";

struct Options {
    seconds: u32,
    check_leaks: bool,
    program: PathBuf,
    filters: Vec<String>,
}

fn main() -> ExitCode {
    let Some(options) = Options::parse(env::args().skip(1)) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    run(&options).unwrap_or_else(|error| {
        eprintln!("runner: {}: {error}", options.program.display());
        ExitCode::from(2)
    })
}

fn run(options: &Options) -> io::Result<ExitCode> {
    let tests = options.select()?;
    // Whatever the system sets up on first use is set up now, and charged to no test.
    if options.check_leaks
        && !(census::await_log_service()? && census::await_reaper()? && options.trial("--list").passes()?)
    {
        return Err(io::Error::other("the warm-up failed"));
    }
    let mut failed = 0;
    for test in &tests {
        // Once the second piece has been read, the reader is done with the first, and has all the pages that
        // passing output on takes.
        for piece in ["test ", &format!("{test} ... ")] {
            print!("{piece}");
            io::stdout().flush()?;
            if options.check_leaks {
                census::await_reader()?;
            }
        }
        failed += usize::from(!options.judge(test)?);
    }
    println!("{} passed, {failed} failed", tests.len() - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Options {
    fn parse(mut words: impl Iterator<Item = String>) -> Option<Self> {
        let (mut seconds, mut check_leaks) = (60, true);
        loop {
            match words.next()?.as_str() {
                "--timeout" => seconds = words.next()?.parse().ok().filter(|seconds| *seconds > 0)?,
                "--no-leak-check" => check_leaks = false,
                flag if flag.starts_with('-') => return None,
                program => {
                    let program = path::absolute(program).ok()?;
                    return Some(Self { seconds, check_leaks, program, filters: words.collect() });
                }
            }
        }
    }

    /// The tests to run. A filter that is a test's whole name selects only that test.
    fn select(&self) -> io::Result<Vec<String>> {
        let listing = Command::new(&self.program).arg("--list").stderr(Stdio::inherit()).output()?;
        if !listing.status.success() {
            return Err(io::Error::other(format!("--list failed ({})", listing.status)));
        }
        let listing = String::from_utf8_lossy(&listing.stdout);
        let all: Vec<_> = listing.lines().collect();
        let (whole, parts): (Vec<_>, Vec<_>) =
            self.filters.iter().map(String::as_str).partition(|filter| all.contains(filter));
        let is_wanted = |name: &&str| {
            self.filters.is_empty() || whole.contains(name) || parts.iter().any(|part| name.contains(part))
        };
        let tests: Vec<_> = all.into_iter().filter(is_wanted).map(String::from).collect();
        if tests.is_empty() { Err(io::Error::other("no test matches")) } else { Ok(tests) }
    }

    fn trial<'a>(&'a self, test: &'a str) -> Trial<'a> {
        Trial { program: &self.program, test, seconds: self.seconds, await_orphans: self.check_leaks }
    }

    /// Runs one test, finishes its line of the report, and says whether it passed. Frames, objects and threads must
    /// come back exactly, in the store too.
    fn judge(&self, test: &str) -> io::Result<bool> {
        let census = || if self.check_leaks { Census::take() } else { Ok(Census::NOTHING) };
        let before = census()?;
        if !self.trial(test).passes()? {
            return Ok(false);
        }
        let leak = census()?.since(before);
        match leak {
            Census::NOTHING => println!("ok"),
            _ => println!("FAILED (leaked {leak})"),
        }
        Ok(leak == Census::NOTHING)
    }
}
