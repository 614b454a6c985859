//! Running the simulated machine: through its scenario, and from each state that a crash leaves.
//!
//! Each run has a thread of its own, and so a new token, which is all that libtwz needs to be in a new process.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use libtwz::lock::Token;
use licorice_abi::PAGE_SIZE;
use licorice_image::{Detail, Image, Memory};

use crate::domain::{Domain, Landed};
use crate::isolate;
use crate::promise::Promise;
use crate::recording::Recording;
use crate::script::{Aftermath, Notes, Scenario, Script};
use crate::seed::Seed;

/// A scenario that has run, and a medium to boot its states on.
pub struct Rig {
    pub scenario: Scenario,
    pub start: Domain,
    pub recording: Recording,
    memory: Arc<Memory>,
    aftermath: Aftermath,
}

fn in_new_thread<T: Send>(seed: &Seed, detail: Detail, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let run = || std::thread::scope(|scope| scope.spawn(work).join());
    let outcome = isolate::watch(seed, detail == Detail::Stores, run);
    outcome.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(anyhow!("it panicked: {}", text.unwrap_or_default()))
    })
}

fn bytes(frames: usize) -> u64 {
    frames as u64 * PAGE_SIZE
}

fn power_on(
    scenario: &Scenario,
    memory: &Arc<Memory>,
    size: u64,
    seed: &Seed,
    detail: Detail,
) -> Result<Image> {
    let image = Image::simulate(memory, size, seed.number(), detail).context("mounting")?;
    scenario.paths.inspect(|&paths| image.use_paths(paths));
    // Drawn at first use, the token would shift the IDs by an amount that depends on who uses it first.
    Token::current()?;
    Ok(image)
}

fn finish(image: &Image, mut notes: Notes) -> Recording {
    notes.close(image);
    Recording::new(image.restart_trace(Detail::Nothing), notes.periods, notes.answers)
}

/// A second run is traced, and has the observer's answers from the first.
fn prepare(rehearsal: Option<Recording>, seed: &Seed, first_detail: Detail) -> (Detail, Notes) {
    let notes = Notes { seed: seed.number(), ..Notes::default() };
    match rehearsal {
        Some(Recording { answers, .. }) => (Detail::Stores, Notes { answers, ..notes }),
        None => (first_detail, notes),
    }
}

impl Rig {
    pub fn new(scenario: Scenario) -> Result<Self> {
        let rig =
            Self::run(scenario, None).and_then(|rehearsal| Self::run(scenario, Some(rehearsal.recording)));
        rig.with_context(|| format!("{} fails with no crash at all", scenario.name))
    }

    fn run(scenario: Scenario, rehearsal: Option<Recording>) -> Result<Self> {
        let seed = Seed::of(scenario.name);
        let (detail, mut notes) = prepare(rehearsal, &seed, Detail::Nothing);
        let memory = Arc::new(Memory::new(bytes(scenario.frames + scenario.spare_frames))?);
        in_new_thread(&seed, Detail::Stores, || {
            let (blank, at_first) =
                (memory.words(), if scenario.cuts_formatting { detail } else { Detail::Nothing });
            let image = power_on(&scenario, &memory, bytes(scenario.frames), &seed, at_first)?;
            (scenario.run)(Script { scenario: &scenario, image: &image, notes: &mut notes, detail })?;
            notes.aftermath.observer.as_ref().context("it never started")?;
            let (start, aftermath) =
                (Domain::new(notes.start.take().unwrap_or(blank)), notes.aftermath.clone());
            Ok(Self { scenario, start, recording: finish(&image, notes), memory, aftermath })
        })
    }

    /// Boots the state that `seed` names, recovers it and holds it to `promise`. Returns the machine's flushes and
    /// fences, and its stores too if it is given such a `rehearsal` of the same state.
    pub fn boot(
        &self,
        seed: &Seed,
        (domain, landed): (&Domain, &Landed),
        promise: &Promise,
        rehearsal: Option<Recording>,
    ) -> Result<Recording> {
        self.memory.fill(domain.durable(), landed);
        let (detail, notes) = prepare(rehearsal, seed, Detail::Sites);
        let mut notes = Notes { aftermath: self.aftermath.clone(), promise: promise.clone(), ..notes };
        in_new_thread(seed, detail, || {
            let image = power_on(&self.scenario, &self.memory, self.memory.size(), seed, detail)?;
            let inspect = |notes: &Notes| {
                let state = notes.observe().context("recovering")?;
                image.check().context("checking the store")?;
                notes.promise.judge(&*state, &image.census()).map(|()| state)
            };
            let state = inspect(&notes)?;
            if let Some(sequel) = &self.aftermath.sequel {
                sequel(&*state, &image, &mut notes)
                    .and_then(|()| inspect(&notes))
                    .context("in the sequel")?;
            }
            Ok(finish(&image, notes))
        })
    }
}
