//! Showing that the simulator can fail, and that no site is redundant: each is dropped in turn, and must be missed.
//!
//! A hunt aims at states that the intact code could not have left. A catch counts only if the same crash is harmless
//! with the site in place.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use fastrand::Rng;

use crate::explore::{Failure, Model, Plan, Replay, explore};
use crate::isolate::{Ending, isolate};
use crate::landing::Landing;
use crate::recording::Recording;
use crate::seed::{Cut, Seed, mix};
use crate::site::Site;
use crate::sweep::{Effort, Survey};

/// The states that each round tries for a site in a scenario. Nearly every site is missed in the first.
const ROUNDS: [usize; 4] = [8, 48, 256, 1024];

#[derive(Debug)]
pub enum Verdict {
    /// Without the site, this state fails in this way.
    Caught(Seed, String),
    /// These scenarios reach the site, and do as well without it.
    Survived(Vec<&'static str>),
}

/// Drops each site that the scenarios reach and `is_wanted` accepts. While a site survives, or `is_complete` misses
/// one among those reached, the scenarios are swept further for recoveries that are new.
pub fn mutate(
    surveys: &mut [Survey],
    seed: u64,
    is_wanted: impl Fn(&Site) -> bool,
    is_complete: impl Fn(&BTreeSet<Site>) -> bool,
) -> Result<BTreeMap<Site, Verdict>> {
    let mut verdicts = BTreeMap::new();
    let is_caught = |verdict: &Verdict| matches!(verdict, Verdict::Caught(..));
    for (round, states) in ROUNDS.into_iter().enumerate() {
        let seed = mix(seed, round as u64);
        let is_complete = is_complete(&surveys.iter().flat_map(Survey::reached).collect());
        for survey in surveys.iter_mut().filter(|_| round >= 2) {
            if !is_complete
                || survey.reached().any(|site| verdicts.get(&site).is_some_and(|it| !is_caught(it)))
            {
                survey.sweep(Effort { states, every_fence: false, seed })?;
            }
        }
        for survey in surveys.iter() {
            for site in survey.reached().filter(&is_wanted).collect::<BTreeSet<_>>() {
                let verdict = verdicts.entry(site).or_insert(Verdict::Survived(Vec::new()));
                let Verdict::Survived(names) = verdict else { continue };
                match hunt(survey, site, states, seed)? {
                    Ending::Failed(seed, how) => *verdict = Verdict::Caught(seed, how),
                    Ending::Done if names.contains(&survey.name()) => {}
                    Ending::Done => names.push(survey.name()),
                }
            }
        }
    }
    Ok(verdicts)
}

/// A mutant's states may crash or hang the code that recovers them, so each hunt has its own process.
fn hunt(survey: &Survey, site: Site, states: usize, seed: u64) -> Result<Ending> {
    let mut hunt = Hunt { survey, site, states, random: Rng::with_seed(seed), followed: BTreeSet::new() };
    let ending = isolate(true, || Ok(explore(&survey.rig, &mut hunt, Some(&|other| other == site))?))?;
    if let Ending::Failed(seed, _) = &ending {
        // The control: if this fails too, the hunt has stumbled on a fault of the code as it is.
        let control = isolate(true, || Ok(explore(&survey.rig, &mut Replay(&seed.cuts), None)?))?;
        if let Ending::Failed(seed, how) = control {
            return Err(Failure { seed, error: anyhow!(how) }.into());
        }
    }
    Ok(ending)
}

struct Hunt<'a> {
    survey: &'a Survey,
    site: Site,
    states: usize,
    random: Rng,
    /// The crashes of the scenario's run whose recoveries are crashed too.
    followed: BTreeSet<Cut>,
}

impl Hunt<'_> {
    /// Cuts at which the dropped site shows, most of them soon after it was due.
    fn stale_cuts(&mut self, recording: &Recording, mut model: Model<'_>, count: usize) -> Vec<Cut> {
        let (mut position, mut age, mut weighted, mut total) = (0, 0, Vec::new(), 0.0);
        for (at, point) in recording.points.iter().enumerate().filter(|(_, point)| point.can_cut) {
            let events = recording.events[position..point.position].iter();
            age = if events.filter(|event| model.apply(event)).count() > 0 { 1 } else { age + 1 };
            position = point.position;
            if model.domain.backlog() > model.intact().backlog() {
                total += 1.0 / f64::from(age) + f64::from(point.is_end);
                weighted.push((total, at));
            }
        }
        let cut = |_| {
            let drawn = self.random.f64() * total;
            let &(_, point) = weighted.get(weighted.partition_point(|&(sum, _)| sum < drawn))?;
            Some(Cut { point, landing: Landing::Stale(self.random.u32(..)) })
        };
        (0..count).filter_map(cut).collect()
    }

    /// Crashes whose recoveries reach the site, spread over the kinds of recovery.
    fn leads(&mut self, recording: &Recording, count: usize) -> Vec<Cut> {
        let kinds = self.survey.recoveries.iter().filter(|(sites, _)| sites.contains(&self.site));
        let kinds: Vec<_> = kinds.map(|(_, cuts)| cuts).collect();
        let lead = |_| {
            let alike = *self.random.choice(&kinds)?;
            let cut = *self.random.choice(alike)?;
            let can_kill = self.survey.rig.scenario.has_kills && recording.points[cut.point].can_kill;
            Some(if can_kill && self.random.bool() { Cut { landing: Landing::Kill, ..cut } } else { cut })
        };
        (0..count).filter_map(lead).collect()
    }
}

impl Plan for Hunt<'_> {
    fn cuts(&mut self, seed: &Seed, recording: &Recording, model: &Model<'_>) -> Vec<Cut> {
        let root = self.states.isqrt();
        if !seed.cuts.is_empty() {
            return self.stale_cuts(recording, model.clone(), root);
        }
        let is_in_run = self.survey.sites.contains(&self.site);
        let mut cuts =
            if is_in_run { self.stale_cuts(recording, model.clone(), self.states) } else { vec![] };
        if !is_in_run || self.states > ROUNDS[0] {
            self.followed = self.leads(recording, root).into_iter().collect();
        }
        cuts.extend(&self.followed);
        cuts
    }

    fn passed(&mut self, seed: &Seed, _: u64, _: BTreeSet<Site>) -> bool {
        matches!(seed.cuts[..], [cut] if self.followed.contains(&cut))
    }
}
