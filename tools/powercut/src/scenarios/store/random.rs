//! Calls in an order that nobody thought of, on a store that is often full.

use anyhow::Result;
use fastrand::Rng;
use libtwz::sys;
use licorice_abi::{CreateSpec, Error, ObjectFlags, ObjectId, PAGE_SIZE, RangeOperation, Settings};

use super::{DELETED, KEPT, NONE, change_pages, copy, observe, patterned, range, start};
use crate::Script;

const CALLS: usize = 200;
/// Beyond so many objects, no more are made.
const OBJECTS: usize = 20;
/// How much of each object is used.
const PAGES: u64 = 4;

pub fn calls(script: Script<'_>) -> Result<()> {
    let source = patterned(PAGES)?;
    let (mut steps, mut random) = (start(script)?, Rng::with_seed(1));
    for _ in 0..CALLS {
        let ids: Vec<_> =
            observe()?.objects.iter().map(|object| object.id).filter(|&id| id != source).collect();
        steps.observed(|| match call(&mut random, &ids, source) {
            // A refused call is a step that changes nothing.
            Ok(()) | Err(Error::NoSpace | Error::NotFound | Error::Denied | Error::InvalidArgument) => Ok(()),
            Err(error) => Err(error.into()),
        })?;
    }
    Ok(())
}

fn call(random: &mut Rng, ids: &[ObjectId], source: ObjectId) -> sys::Result<()> {
    let [id, other] = [(); 2].map(|()| ids[random.usize(..ids.len())]);
    let sources = [source, other].map(|source| {
        let unit = if random.bool() { PAGE_SIZE } else { 1 };
        let [from, to, length] = [(); 3].map(|()| random.u64(..=PAGES / 2 * PAGE_SIZE / unit) * unit);
        range(source, from, to, length)
    });
    let (sources, page) = (&sources[..random.usize(..=2)], random.u64(..PAGES));
    match random.u8(..10) {
        0..=2 if ids.len() < OBJECTS => {
            let (flags, anchor) = if random.bool() { (DELETED, other) } else { (KEPT, NONE) };
            sys::object_create(&CreateSpec { flags, anchor, ..CreateSpec::default() }, sources).map(drop)
        }
        0..=3 => sys::object_delete(id, ObjectFlags::empty()),
        4 => sys::object_tie(id, other),
        5 => {
            let mut ties = [Default::default()];
            let count = sys::object_tied(other, NONE, &mut ties)?;
            sys::object_untie(if count == 0 { id } else { ties[0].id }, other)
        }
        6 => sys::object_update(id, &Settings { attributes: [random.u64(..); 4], ..Settings::default() }),
        7 => copy(id, sources),
        8 => change_pages(id, RangeOperation::Allocate, page, 1),
        _ => change_pages(id, RangeOperation::Discard, page, PAGES),
    }
}
