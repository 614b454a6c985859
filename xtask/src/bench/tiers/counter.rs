//! Boots a machine with two tiers under tools/tier-counter, and reads what that has counted.

use std::path::PathBuf;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;

use crate::bench::native;
use crate::build::{self, System, ports, program};
use crate::host::{self, tools};
use crate::machine::{self, Job, Options, Output};

pub const PROGRAM: &str = "bench-tiers";
/// In bytes. It is as much smaller than a server's as the workloads are.
pub const CACHE: u64 = 1 << 20;

/// What happened between two marks.
#[derive(Clone, Copy)]
pub struct Count {
    pub instructions: f64,
    /// In fast memory and in slow.
    pub misses: [f64; 2],
    /// Those misses at the machine's latencies, in nanoseconds.
    pub memory_time: f64,
}

pub struct Counter {
    system: System,
    plugin: PathBuf,
}

impl Counter {
    pub fn build(has_sqlite: bool) -> Result<Self> {
        tools::require(&[tools::QEMU])?;
        let mut system = build::build(&build::Options::default())?;
        has_sqlite.then(|| ports::install(&["sqlite".into()], &mut system)).transpose()?;
        for binary in program::build(&system.toolchain, &host::checkout().join("tools").join(PROGRAM))? {
            system.image.add_host(binary, "/usr/local/bin/")?;
        }
        Ok(Self { system, plugin: native::build("tier-counter")?.with_file_name("libtier_counter.so") })
    }

    fn options(fast_mebibytes: u64) -> Result<Options> {
        let tiers = format!("{fast_mebibytes}M,512M");
        Ok(Options::try_parse_from(["run", "--icount", "--accel=tcg", "--timeout=1800", "--tiers", &tiers])?)
    }

    fn boot(&self, options: &Options, script: &str) -> Result<String> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let output = Output { stdout: &mut stdout, stderr: &mut stderr };
        let job = Job::exec(format!("set -e; {script}"));
        let outcome = machine::run(self.system.kernel()?, &self.system.image, options, &job, output)?;
        ensure!(outcome.status() == 0, "{}{}", String::from_utf8_lossy(&stderr), outcome.report(true));
        Ok(String::from_utf8_lossy(&stdout).into())
    }

    /// Runs a script with no counter, and returns its output.
    pub fn run(&self, fast_mebibytes: u64, script: &str) -> Result<String> {
        self.boot(&Self::options(fast_mebibytes)?, script)
    }

    /// Returns the script's output, and a count for each time that it ran a workload.
    pub fn count(&self, fast_mebibytes: u64, script: &str) -> Result<(String, Vec<Count>)> {
        let (options, out) = (Self::options(fast_mebibytes)?, tempfile::NamedTempFile::new()?);
        let [plugin, path] =
            [self.plugin.as_path(), out.path()].map(|path| path.to_str().map(|it| it.replace(',', ",,")));
        let (plugin, path) = plugin.zip(path).context("the counter's paths must be UTF-8")?;
        let plugin = Some(format!("file={plugin},fast={},cache={CACHE},out={path}", fast_mebibytes << 20));
        let [fast, slow] = options.tiers.latencies.map(f64::from);
        let output = self
            .boot(&Options { plugin, ..options }, script)
            .context("under the counter, which needs QEMU 7 or 8")?;
        let numbers = fs::read_to_string(out.path())?
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<Vec<f64>, _>>()?;
        let (pairs @ [_, ..], []) = numbers.as_chunks::<6>() else {
            bail!("the counter has not seen pairs of marks")
        };
        let count = |pair: &[f64; 6]| {
            let [instructions, misses @ ..] = [0, 1, 2].map(|index| pair[3 + index] - pair[index]);
            Count { instructions, misses, memory_time: misses[0] * fast + misses[1] * slow }
        };
        Ok((output, pairs.iter().map(count).collect()))
    }
}

/// Does `work` for each item, two at a time. Counts do not depend on how busy the host is.
pub fn in_pairs<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> Result<T> + Sync) -> Result<Vec<T>> {
    let mut results = Vec::new();
    for pair in items.chunks(2) {
        thread::scope(|scope| {
            let threads: Vec<_> = pair.iter().map(|item| scope.spawn(|| work(item))).collect();
            threads.into_iter().try_for_each(|thread| host::join(thread).map(|result| results.push(result)))
        })?;
    }
    Ok(results)
}
