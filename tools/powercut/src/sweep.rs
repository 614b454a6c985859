//! The search for states that break a promise of the code as it is.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use fastrand::Rng;

use crate::explore::{Failure, Model, Plan, explore};
use crate::landing::Landing;
use crate::recording::{Point, Recording};
use crate::rig::Rig;
use crate::script::Scenario;
use crate::seed::{Cut, Seed, mix};
use crate::site::Site;

/// How many states of one recovery a sweep tries, unless it cuts at every fence.
const RECOVERY_STATES: usize = 24;

/// How hard one sweep of one scenario tries.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// About how many states it boots. Half are from crashes of recoveries.
    pub states: usize,
    /// Whether it cuts at every fence even if that takes more states.
    pub every_fence: bool,
    /// Chooses the states.
    pub seed: u64,
}

/// A scenario, and what its sweeps have seen so far.
pub struct Survey {
    pub(crate) rig: Rig,
    /// The sites that the scenario's own run reaches.
    pub(crate) sites: BTreeSet<Site>,
    /// The crashes of that run, by the sites that their recoveries reach.
    pub(crate) recoveries: BTreeMap<BTreeSet<Site>, BTreeSet<Cut>>,
    states: HashSet<u64>,
    states_in_recovery: usize,
}

impl Survey {
    /// Runs and records the scenario.
    pub fn new(scenario: Scenario) -> Result<Self> {
        let rig = Rig::new(scenario)?;
        let sites = Site::all_of(&rig.recording.events);
        Ok(Self { rig, sites, recoveries: BTreeMap::new(), states: HashSet::new(), states_in_recovery: 0 })
    }

    pub fn sweep(&mut self, effort: Effort) -> Result<(), Failure> {
        let Self { rig, recoveries, states, states_in_recovery, .. } = self;
        let random = Rng::with_seed(mix(effort.seed, Seed::of(rig.scenario.name).number()));
        let has_kills = rig.scenario.has_kills;
        let mut sweep = Sweep { effort, random, has_kills, odds: 1, recoveries, states, states_in_recovery };
        explore(rig, &mut sweep, None)
    }

    pub fn name(&self) -> &'static str {
        self.rig.scenario.name
    }

    /// How many points the scenario's run can be cut at.
    pub fn points(&self) -> usize {
        self.rig.recording.points.iter().filter(|point| point.can_cut).count()
    }

    /// How many different contents of the medium have been booted.
    pub fn states(&self) -> usize {
        self.states.len()
    }

    /// How many of those came from a crash of a recovery.
    pub fn states_in_recovery(&self) -> usize {
        self.states_in_recovery
    }

    /// The sites that the scenario and its recoveries have reached.
    pub fn reached(&self) -> impl Iterator<Item = Site> {
        self.recoveries.keys().chain([&self.sites]).flatten().copied()
    }
}

struct Sweep<'a> {
    effort: Effort,
    random: Rng,
    has_kills: bool,
    /// One in this many recoveries is crashed, besides the first of each kind.
    odds: usize,
    recoveries: &'a mut BTreeMap<BTreeSet<Site>, BTreeSet<Cut>>,
    states: &'a mut HashSet<u64>,
    states_in_recovery: &'a mut usize,
}

impl Sweep<'_> {
    /// At most `count` of the points that `fits` accepts. Up to half are acknowledgements, however rare those are.
    fn pick(&mut self, recording: &Recording, count: usize, fits: fn(&Point) -> bool) -> Vec<usize> {
        let mut points: Vec<_> =
            (0..recording.points.len()).filter(|&at| fits(&recording.points[at])).collect();
        self.random.shuffle(&mut points);
        let mut ends = 0;
        points.sort_by_cached_key(|&at| {
            ends += usize::from(recording.points[at].is_end);
            !recording.points[at].is_end || ends > count / 2
        });
        points.truncate(count);
        points
    }
}

impl Plan for Sweep<'_> {
    fn cuts(&mut self, seed: &Seed, recording: &Recording, _: &Model<'_>) -> Vec<Cut> {
        let is_first = seed.cuts.is_empty();
        let states = if is_first { self.effort.states / 2 } else { RECOVERY_STATES };
        let count = if self.effort.every_fence { usize::MAX } else { states.div_ceil(4) };
        let points = self.pick(recording, count, |point| point.can_cut);
        let seeded = (states / points.len()).max(4) - 2;
        let mut cuts = Vec::new();
        for point in points {
            let seeded = std::iter::repeat_with(|| Landing::Seeded(self.random.u32(..))).take(seeded);
            cuts.extend(seeded.chain([Landing::None, Landing::All]).map(|landing| Cut { point, landing }));
        }
        if is_first {
            let recoveries = (states / RECOVERY_STATES).div_ceil(2).max(1);
            self.odds = cuts.len().div_ceil(recoveries);
            let kills =
                self.pick(recording, recoveries * usize::from(self.has_kills), |point| point.can_kill);
            cuts.extend(kills.into_iter().map(|point| Cut { point, landing: Landing::Kill }));
        }
        cuts
    }

    fn passed(&mut self, seed: &Seed, fingerprint: u64, sites: BTreeSet<Site>) -> bool {
        let is_new = self.states.insert(fingerprint);
        let [cut] = seed.cuts[..] else {
            *self.states_in_recovery += usize::from(is_new);
            return false;
        };
        if sites.is_empty() {
            return false;
        }
        let alike = self.recoveries.entry(sites).or_default();
        alike.insert(cut);
        alike.len() == 1 || cut.landing == Landing::Kill || self.random.usize(..self.odds) == 0
    }
}
