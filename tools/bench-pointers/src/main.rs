//! libtwz's side of `cargo xtask bench pointers`; `pmdk.c` is the peer's. Each line of output is a row, a column and a
//! figure. With arguments, only those parts run.

mod chase;
mod durable;
mod primitives;
mod space;

use std::env;
use std::time::Instant;

use libtwz::object::Builder;
use libtwz::{BaseType, Object, Result};

/// How many objects a chase across objects goes through.
const SPREAD: usize = 8;
const NEAR_NODES: usize = 256;
const FAR_NODES: usize = 1 << 24;
const NEAR_STEPS: usize = 1 << 24;
const FAR_STEPS: usize = 1 << 20;
const CHEAP_ROUNDS: usize = 1 << 24;
const DURABLE_ROUNDS: usize = 1 << 16;
const MAPPING_ROUNDS: usize = 1 << 8;

const OURS: &str = "libtwz";

fn main() -> Result<()> {
    let named = |part: &str| env::args().any(|argument| argument == part);
    let wanted = |part: &str| env::args().len() == 1 || named(part);
    if wanted("primitives") {
        primitives::run()?;
    }
    if wanted("near") {
        chase::run::<NEAR_NODES>("chase in L1, inside an object", NEAR_NODES, 1, NEAR_STEPS)?;
        chase::run::<NEAR_NODES>("chase in L1, across objects", NEAR_NODES, SPREAD, NEAR_STEPS)?;
    }
    if wanted("far") {
        chase::run::<FAR_NODES>("chase in 512 MiB, inside an object", FAR_NODES, 1, FAR_STEPS)?;
        chase::run::<{ FAR_NODES / SPREAD }>(
            "chase in 512 MiB, across objects",
            FAR_NODES,
            SPREAD,
            FAR_STEPS,
        )?;
    }
    if wanted("durable") {
        durable::run()?;
    }
    if named("space") {
        space::run()?;
    }
    Ok(())
}

/// Prints the mean time of `round`.
#[inline]
fn measure(row: &str, column: &str, rounds: usize, round: impl FnMut(usize) -> Result<()>) -> Result<()> {
    let start = Instant::now();
    (0..rounds).try_for_each(round)?;
    report(row, column, start, rounds);
    Ok(())
}

fn report(row: &str, column: &str, start: Instant, rounds: usize) {
    println!("{row}\t{column}\t{}", start.elapsed().as_secs_f64() * 1e9 / rounds as f64);
}

fn persistent<T: BaseType>() -> Result<Object<T>> {
    Builder::new().persistent().create_zeroed()
}

/// A generator that `pmdk.c` has too.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 32) as usize % bound
    }
}
