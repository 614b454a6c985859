//! Running the simulated machine: once through its scenario, and once from each state that a crash leaves.
//!
//! Each run has a thread of its own, and so a new token, which is all that libtwz needs to be in a new process.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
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

fn finish(image: &Image, mut notes: Notes) -> Recording {
    notes.close(image);
    Recording::new(image.restart_trace(Detail::Nothing), notes.periods)
}

impl Rig {
    pub fn new(scenario: Scenario) -> Result<Self> {
        let (seed, bytes) = (Seed::of(scenario.name), |frames: usize| frames as u64 * PAGE_SIZE);
        let memory = Arc::new(Memory::new(bytes(scenario.frames + scenario.spare_frames))?);
        let run = || {
            let (blank, mut notes) = (memory.words(), Notes::default());
            let detail = if scenario.cuts_formatting { Detail::Stores } else { Detail::Nothing };
            let image = Image::simulate(&memory, bytes(scenario.frames), seed.number(), detail)?;
            (scenario.run)(Script { scenario: &scenario, image: &image, notes: &mut notes })?;
            notes.aftermath.observer.as_ref().context("it never started")?;
            Ok((notes.start.take().unwrap_or(blank), notes.aftermath.clone(), finish(&image, notes)))
        };
        let (start, aftermath, recording) = in_new_thread(&seed, Detail::Stores, run)
            .with_context(|| format!("{seed} fails with no crash at all"))?;
        Ok(Self { scenario, start: Domain::new(start), recording, memory, aftermath })
    }

    /// Boots the state that `seed` names, recovers it and holds it to `promise`. Returns what the machine did.
    pub fn boot(
        &self,
        seed: &Seed,
        (domain, landed): (&Domain, &Landed),
        promise: &Promise,
        detail: Detail,
    ) -> Result<Recording> {
        self.memory.fill(domain.durable(), landed);
        in_new_thread(seed, detail, || {
            let image = Image::simulate(&self.memory, self.memory.size(), seed.number(), detail)
                .context("mounting")?;
            let mut notes =
                Notes { aftermath: self.aftermath.clone(), promise: promise.clone(), ..Notes::default() };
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
