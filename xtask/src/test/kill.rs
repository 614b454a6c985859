//! The `kill` part: QEMU is killed again and again while three workers change files and objects in one store.
//!
//! After each kill `twzimg check` must be clean, and at the next boot each worker (`userspace/tests/kill`) must find
//! all that it had acknowledged. A kill loses no unflushed store, so flushes are for the power-cut simulator to test.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::drive::Drive;
use super::invocation::{Running, add, finish};
use super::{Check, checks, is_long, programs, report};

const WORKERS: [&str; 3] = ["journal", "ledger", "tree"];
pub const MACHINES: [&str; 3] = ["", "--translation composed", "--smp 1"];
/// The work goes on for up to this long after every worker has acknowledged a step.
const LONGEST_WORK: Duration = Duration::from_millis(150);

pub(super) fn checks() -> Vec<Check> {
    checks!("kill": nothing_acknowledged_is_lost_and_the_image_stays_clean, nor_is_a_plain_users_work)
}

/// How many steps each worker has acknowledged, and whether they are the plain user's.
pub struct Progress(BTreeMap<&'static str, u64>, bool);

impl Progress {
    /// These workers, before their first step.
    pub fn of(workers: &[&'static str]) -> Self {
        Self(workers.iter().map(|&worker| (worker, 0)).collect(), false)
    }

    pub fn all_at(steps: u64) -> Self {
        Self(WORKERS.map(|worker| (worker, steps)).into(), false)
    }

    /// Has the workers, side by side, check their folders and take `steps` more steps, or go on for ever.
    fn script(&self, steps: Option<u64>) -> String {
        let steps = steps.map(|steps| steps.to_string()).unwrap_or_default();
        let start = |(worker, done)| {
            let work = match self.1 {
                true => format!("su user -c 'toil {worker} /home/user/{worker} {done} {steps}'"),
                false => format!("toil {worker} /home/{worker} {done} {steps}"),
            };
            format!("({work} || echo {worker} failed) &\n")
        };
        self.0.iter().map(start).chain(["wait".into()]).collect()
    }

    /// Takes note of a line of the workers' output, and returns whose it was.
    fn hear(&mut self, line: &str) -> Result<&'static str> {
        let heard = line
            .split_once(' ')
            .and_then(|(name, done)| Some((*self.0.get_key_value(name)?.0, done.trim_end().parse().ok()?)));
        let Some((worker, done)) = heard else { bail!("a worker said {line:?}") };
        self.0.insert(worker, done);
        Ok(worker)
    }

    /// Boots, checks that nothing is lost, takes `steps` more steps in each folder, and powers off.
    pub fn advance(&mut self, drive: &Drive, steps: u64) -> Result<()> {
        let script = self.script(Some(steps));
        let run = finish(
            drive.run("").args(add(&programs::rust("toil")?, "/bin/toil")).args(["--exec", &script]),
            b"",
        )?;
        let heard = run.exits(0)?.output().lines().filter(|line| self.hear(line).is_ok()).count();
        let expected = steps as usize * self.0.len();
        run.expect(heard == expected && run.output().lines().count() == expected, "only acknowledgements")
            .map(drop)
    }
}

fn nothing_acknowledged_is_lost_and_the_image_stays_clean() -> Result<()> {
    survives(Drive::new()?, Progress::all_at(0), if is_long() { 200 } else { 10 })
}

fn nor_is_a_plain_users_work() -> Result<()> {
    survives(Drive::new()?, Progress(Progress::all_at(0).0, true), if is_long() { 60 } else { 3 })
}

pub fn survives(drive: Drive, mut progress: Progress, kills: usize) -> Result<()> {
    let toil = programs::rust("toil")?;
    let has_keys = progress.0.contains_key("keys");
    let blank = objects_in_use(&drive, "true")?;
    if has_keys {
        drive.exec("", "nibble create /home/store --size 256K")?.exits(0)?;
    }
    for kill in 0..kills {
        let outcome = work_and_kill(&drive, &toil, MACHINES[kill % MACHINES.len()], &mut progress);
        if let Err(error) = outcome.and_then(|()| drive.check()) {
            return Err(error.context(format!(
                "kill {} of {kills}; the image is {}",
                kill + 1,
                drive.keep().display()
            )));
        }
    }
    progress.advance(&drive, 1)?;
    report::say(&format!("{kills} kills; acknowledged steps: {:?}", progress.0));
    let emptied = objects_in_use(&drive, "cd /home; rm -rf journal keys ledger store tree user/*")?;
    ensure!(emptied == blank, "something has leaked: a new store has\n{blank}and the emptied one\n{emptied}");
    Ok(())
}

/// What the store holds after `script`.
fn objects_in_use(drive: &Drive, script: &str) -> Result<String> {
    let run =
        drive.exec("", &format!("{script} && twz info | grep -e store_objects -e store_free_frames"))?;
    Ok(run.exits(0)?.output())
}

pub fn work_and_kill(drive: &Drive, toil: &Path, flags: &str, progress: &mut Progress) -> Result<()> {
    let script = progress.script(None);
    let mut machine =
        Running::start(drive.run(flags).args(add(toil, "/bin/toil")).args(["--exec", &script]))?;
    // A worker acknowledges its first step only when it has found its earlier ones.
    let mut silent: Vec<_> = progress.0.keys().copied().collect();
    while !silent.is_empty() {
        let line = machine.output_line()?;
        if line.is_empty() {
            return machine.finish()?.expect(false, "the workers to go on").map(drop);
        }
        let worker = progress.hear(&line)?;
        silent.retain(|other| *other != worker);
    }
    // The kill comes at a random moment. No result depends on which.
    thread::sleep(LONGEST_WORK / 1000 * (RandomState::new().hash_one(()) % 1000) as u32);
    machine.kill_qemu().context("the machine ended by itself")?;
    let run = machine.finish()?;
    run.exits(125)?.expect(run.errors().contains("SIGKILL"), "QEMU's death to be the only failure")?;
    // The last line may be cut short.
    let output = run.output();
    output
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .try_for_each(|line| progress.hear(line).map(drop))
}
