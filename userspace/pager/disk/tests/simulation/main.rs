//! The disk on a simulated drive, which loses, reorders and tears what has not been flushed.

mod damage;
mod drive;
mod machine;
mod store;
mod volume;

use std::env;

use fastrand::Rng;
use licorice_disk::Block;

/// Runs `round` with `count` seeds, or with 20 times as many in a long run. `LICORICE_SEED` picks one.
fn for_seeds(count: u64, mut round: impl FnMut(&mut Rng)) {
    struct Seed(u64);

    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("LICORICE_SEED={}", self.0);
            }
        }
    }
    let count = if env::var("LICORICE_LONG").is_ok_and(|it| it == "1") { 20 * count } else { count };
    let chosen = env::var("LICORICE_SEED").ok().map(|seed| seed.parse().expect("a seed is a number"));
    for seed in chosen.map_or(0..count, |seed: u64| seed..seed + 1).map(Seed) {
        round(&mut Rng::with_seed(seed.0));
    }
}

/// A block in which every word is `stamp`.
fn stamped(stamp: u64) -> Block {
    zerocopy::transmute!([stamp; 512])
}

#[track_caller]
fn stamp_of(block: &Block) -> u64 {
    let stamp = u64::from_le_bytes(*block.first_chunk().unwrap());
    assert!(*block == stamped(stamp), "a frame has bytes that were never written together");
    stamp
}
