//! The name of one crash state, from which it can be replayed: `store/create@41:none@7:s3fa2`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result};

use crate::landing::Landing;

/// One crash of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cut {
    /// Which of the run's points it is at.
    pub point: usize,
    pub landing: Landing,
}

/// A scenario, a crash of it, and perhaps a crash of the recovery from that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seed {
    pub scenario: String,
    pub cuts: Vec<Cut>,
}

/// Hashes two numbers, with SplitMix64's finaliser.
pub fn mix(first: u64, second: u64) -> u64 {
    let scramble = |mut bits: u64| {
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    };
    scramble(scramble(first.wrapping_add(0x9e37_79b9_7f4a_7c15)) ^ second)
}

impl Seed {
    /// The scenario's own run, which has not crashed.
    pub fn of(scenario: &str) -> Self {
        Self { scenario: scenario.into(), cuts: Vec::new() }
    }

    pub fn then(&self, cut: Cut) -> Self {
        Self { scenario: self.scenario.clone(), cuts: [&self.cuts[..], &[cut]].concat() }
    }

    /// The source of all that is random in the run that starts from this state.
    pub fn number(&self) -> u64 {
        self.to_string().bytes().map(u64::from).fold(0, mix)
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.scenario)?;
        self.cuts.iter().try_for_each(|Cut { point, landing }| match landing {
            Landing::None => write!(formatter, "@{point}:none"),
            Landing::All => write!(formatter, "@{point}:all"),
            Landing::Kill => write!(formatter, "@{point}:kill"),
            Landing::Seeded(seed) => write!(formatter, "@{point}:s{seed:x}"),
            Landing::Stale(seed) => write!(formatter, "@{point}:t{seed:x}"),
        })
    }
}

fn parse_cut(text: &str) -> Option<Cut> {
    let (point, landing) = text.split_once(':')?;
    let landing = match (landing, landing.split_at_checked(1)?) {
        ("none", _) => Landing::None,
        ("all", _) => Landing::All,
        ("kill", _) => Landing::Kill,
        (_, ("s", seed)) => Landing::Seeded(u32::from_str_radix(seed, 16).ok()?),
        (_, ("t", seed)) => Landing::Stale(u32::from_str_radix(seed, 16).ok()?),
        _ => return None,
    };
    Some(Cut { point: point.parse().ok()?, landing })
}

impl FromStr for Seed {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split('@');
        let scenario = parts.next().unwrap_or_default().into();
        let cuts = parts.map(parse_cut).collect::<Option<Vec<_>>>().filter(|cuts| !cuts.is_empty());
        Ok(Self { scenario, cuts: cuts.context("a seed looks like store/create@41:none")? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_survives_its_text_form() {
        for text in ["a/b@0:none", "a@12:kill@3:s3fa2", "a@1:all@2:t0"] {
            assert_eq!(text.parse::<Seed>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn other_text_is_not_a_seed() {
        for text in ["a", "a@", "a@1", "a@1:", "a@x:all", "a@1:some", "a@1:s", "a@1:é"] {
            assert!(text.parse::<Seed>().is_err(), "{text}");
        }
    }
}
