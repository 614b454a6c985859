//! Persistent objects on a disk. The machine must have one, and much less memory than that holds.

mod hints;
mod outages;
mod pressure;

use std::ops::Range;

use libtwz::abi::{Advice, CreateSpec, ObjectFlags};
use libtwz::sys;

use crate::support::*;

pub const MODULES: &[&[crate::Test]] = &[hints::TESTS, pressure::TESTS, outages::TESTS];

fn stored() -> Raw {
    Raw::create(&CreateSpec { flags: held_spec().flags | ObjectFlags::PERSISTENT, ..held_spec() }, &[])
}

/// A persistent object in which each of the first `pages` pages starts with its own number plus one.
fn numbered(pages: u64) -> Raw {
    let object = stored();
    (0..pages).for_each(|page| object.set(page * PAGE, page + 1));
    object
}

fn is_numbered(object: &Raw, mut pages: Range<u64>) -> bool {
    pages.all(|page| object.get(page * PAGE) == page + 1)
}

fn advise(object: &Raw, pages: Range<u64>, advice: Advice) {
    sys::object_advise(object.id, pages.start * PAGE..pages.end * PAGE, advice).unwrap();
}

/// Leaves `pages` on the disk alone.
fn cool(object: &Raw, pages: Range<u64>) {
    sys::object_sync(object.id, pages.start * PAGE..pages.end * PAGE).unwrap();
    advise(object, pages, Advice::Evict);
}

/// Like [`numbered`], with no page in memory.
fn cold(pages: u64) -> Raw {
    let object = numbered(pages);
    cool(&object, 0..pages);
    object
}

/// How many pages come from the disk during `action`.
fn reads_in(action: impl FnOnce()) -> u64 {
    let before = system().disk_reads;
    action();
    system().disk_reads - before
}
