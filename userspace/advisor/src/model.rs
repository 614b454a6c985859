//! Each configuration's run time, cost and packing penalty, and the choice among them.

use crate::curve::Curve;
use crate::prices::Prices;
use crate::profile::Profile;

/// How much dearer than the cheapest a configuration may be, unless the user says.
pub const THRESHOLD: f64 = 0.01;
const NANOSECONDS_IN_AN_HOUR: f64 = 3.6e12;

/// Its arrays go by [`crate::prices::NAMES`]. They count where the price file is silent.
pub struct Machine {
    /// Of fast and of slow memory, in nanoseconds.
    pub latencies: [f64; 2],
    pub capacities: [f64; 4],
    pub utilisations: [f64; 4],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    /// The percentage of the pages that are in slow memory.
    pub slow: u32,
    /// In bytes.
    pub cache: f64,
    /// In nanoseconds.
    pub time: f64,
    pub cost: f64,
    pub penalty: f64,
    /// Whether a machine has as much as it needs.
    pub fits: bool,
}

fn all_misses(profile: &Profile) -> f64 {
    profile.objects.iter().map(|object| object.misses).sum()
}

/// Whether the slow run took so little longer that the tiers must be equally fast, as an emulator's are.
pub fn is_modelled(profile: &Profile, machine: &Machine) -> bool {
    let slowdown = profile.times[1] - profile.times[0];
    slowdown
        < (all_misses(profile) * (machine.latencies[1] - machine.latencies[0]) / 20.0)
            .max(profile.times[0] / 10.0)
}

/// Every tenth of slow memory, with each of the curve's sizes of cache.
pub fn candidates(
    profile: &Profile,
    machine: &Machine,
    prices: &Prices,
    curve: Option<&Curve>,
) -> Vec<Candidate> {
    let ([fast_latency, slow_latency], misses) = (machine.latencies, all_misses(profile));
    // The time with no misses, and the share of a miss's latency that the program feels, since misses overlap.
    let (base, felt) = if is_modelled(profile, machine) {
        (profile.times[0], 1.0)
    } else {
        let felt = (profile.times[1] - profile.times[0]) / (misses * (slow_latency - fast_latency));
        (profile.times[0] - misses * fast_latency * felt, felt)
    };
    let sizes: Vec<f64> = curve.map_or(vec![profile.cache], |curve| curve.sizes().collect());
    let candidate = |cache: f64, slow: u32| {
        let scale = curve.map_or(1.0, |curve| curve.at(cache) / curve.at(profile.cache));
        let slow_misses: f64 =
            profile.shares(slow).map(|(object, share)| object.misses * (1.0 - share)).sum();
        let time = (base
            + scale * felt * (misses * fast_latency + slow_misses * (slow_latency - fast_latency)))
            .max(1.0);
        let slow_bytes = profile.bytes() * f64::from(slow) / 100.0;
        let mut it = Candidate { slow, cache, time, cost: 0.0, penalty: 0.0, fits: true };
        for (index, demand) in [1.0, profile.bytes() - slow_bytes, slow_bytes, cache].into_iter().enumerate()
        {
            let resource = prices.resources[index];
            let share = demand / resource.capacity.unwrap_or(machine.capacities[index]);
            it.cost += demand * resource.price.unwrap_or(0.0) * time / NANOSECONDS_IN_AN_HOUR;
            it.penalty += share * resource.utilisation.unwrap_or(machine.utilisations[index]);
            it.fits &= share <= 1.0;
        }
        it
    };
    sizes
        .into_iter()
        .flat_map(|cache| (0..=100).step_by(10).map(move |slow| candidate(cache, slow)))
        .collect()
}

/// Of those that fit and cost no more than `threshold` above the cheapest, the one that packs best.
pub fn choose(candidates: &[Candidate], threshold: f64) -> Option<Candidate> {
    let fitting = candidates.iter().filter(|it| it.fits);
    let most = fitting.clone().map(|it| it.cost).min_by(f64::total_cmp)? * (1.0 + threshold);
    fitting
        .filter(|it| it.cost <= most)
        .min_by(|one, other| one.penalty.total_cmp(&other.penalty).then(one.cost.total_cmp(&other.cost)))
        .copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Name, Object};
    use crate::{GIB, MIB};

    const MACHINE: Machine = Machine {
        latencies: [100.0, 300.0],
        capacities: [4.0, GIB, GIB, 64.0 * MIB],
        utilisations: [0.5; 4],
    };

    /// A fifth of it has all but a few of its million misses.
    fn all(slow_time: f64, prices: &str, curve: Option<&Curve>) -> Vec<Candidate> {
        let object = |number, pages, misses| Object {
            name: Name::Made(number),
            pages,
            misses,
            marks: vec![0, 1],
            label: String::new(),
        };
        let profile =
            Profile::new([2e8, slow_time], MIB, vec![object(1, 8000, 1000.0), object(2, 2000, 999_000.0)]);
        let prices = Prices::parse(format!("cpu 0.01\nfast 1\nslow 0.4\n{prices}").as_bytes()).unwrap();
        candidates(&profile, &MACHINE, &prices, curve)
    }

    #[test]
    fn the_ends_of_the_curve_are_the_measured_times_or_else_modelled() {
        let ends = |candidates: Vec<Candidate>| [0, 10].map(|index| candidates[index].time.round());
        assert_eq!(ends(all(3e8, "", None)), [2e8, 3e8]);
        assert_eq!(ends(all(2.01e8, "", None)), [3e8, 5e8]);
    }

    #[test]
    fn cold_pages_go_to_slow_memory_unless_the_threshold_leaves_the_choice_to_packing() {
        let slow = |prices: &str, threshold| choose(&all(2e8, prices, None), threshold).map(|it| it.slow);
        assert_eq!(slow("", 0.0), Some(80));
        assert_eq!(slow("fast used 90%\nslow used 10%", 0.0), Some(80));
        assert_eq!(slow("fast used 90%\nslow used 10%", 0.25), Some(90));
        assert_eq!(slow("fast used 10%\nslow used 90%", 0.1), Some(70));
        assert_eq!(slow("fast capacity 5 MiB", 0.0), Some(90));
        assert_eq!(slow("fast capacity 5 MiB\nslow capacity 5 MiB", 0.0), None);
    }

    #[test]
    fn a_larger_cache_is_chosen_where_it_saves_more_than_it_costs() {
        let curve = Curve::parse(b"1 100\n8 5\n32 4").unwrap();
        let chosen = |price| choose(&all(2e8, price, Some(&curve)), 0.0).map(|it| (it.cache / MIB, it.slow));
        assert_eq!([chosen("cache 0.0001"), chosen("cache 1")].map(|it| it.unwrap().0), [8.0, 1.0]);
        assert_eq!(chosen("cache 0.0001"), Some((8.0, 100)));
    }
}
