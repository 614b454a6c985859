//! Memory in tiers. The machine must have two, and no service for them.

mod moving;
mod policies;

use libtwz::abi::{CreateSpec, ObjectId, Placement};
use libtwz::sys;

use crate::support::*;

pub const MODULES: &[&[crate::Test]] = &[moving::TESTS, policies::TESTS];

const FAST: Placement = Placement::on(0);
const SLOW: Placement = Placement::on(1);

/// How many pages an object has on each tier.
fn pages(id: ObjectId) -> [u64; 2] {
    let [fast, slow, ..] = sys::object_locate(id).unwrap().pages;
    [fast, slow]
}

/// Whether an object has pages, and they, its tables and its records are all on `tier`.
fn is_wholly_on(id: ObjectId, tier: usize) -> bool {
    let location = sys::object_locate(id).unwrap();
    location.pages[tier] > 0
        && [location.pages, location.tables, location.record_bytes].iter().all(|it| it[1 - tier] == 0)
}

/// As [`Raw::numbered`], without the pages that a fault allocates ahead.
fn numbered_on(placement: Placement, pages: u64) -> Raw {
    let object = Raw::create(&CreateSpec { placement, ..held_spec() }, &[]);
    (0..pages).for_each(|page| object.set(page * PAGE, page + 1));
    object.discard(pages..pages + 64).map(|()| object).unwrap()
}

fn is_numbered(object: &Raw, pages: u64) -> bool {
    (0..pages).all(|page| object.get(page * PAGE) == page + 1)
}
