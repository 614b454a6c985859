//! Importing a bundle.

use anyhow::Result;
use libtwz::{BaseType, Cell, IPtr, Invariant, Object, sys};
use licorice_abi::{Error, ObjectId};

use super::transactions::open;
use crate::{Scenario, Script};

pub const SCENARIOS: &[Scenario] = &[Scenario::new("bundle/import", import).frames(64)];

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Link {
    value: Cell<u64>,
    next: IPtr<Link>,
}

/// A chain of three objects, of which only the second is tied to the first.
fn bundle() -> Result<(ObjectId, Vec<u8>)> {
    let link = |value: u64| Object::create(Link { value: value.into(), ..Link::default() });
    let (first, second, third) = (link(1)?, link(2)?, link(3)?);
    first.tx(|tx| first.next.store(tx, &second).and(second.next.store(tx, &third)))?;
    second.tie(first.id())?;
    let mut bytes = Vec::new();
    licorice_bundle::export(first.id(), &mut bytes)?;
    Ok((first.id(), bytes))
}

/// The chain's values, and how many objects the store has.
fn observe(id: ObjectId) -> Result<(Vec<u64>, u64)> {
    let mut values = Vec::new();
    if sys::object_stat(id) != Err(Error::NoSuchObject) {
        let first = open::<Link>(id)?;
        let mut next = Some(first.base());
        while let Some(link) = next {
            values.push(link.value.get());
            next = link.next.load()?;
        }
    }
    Ok((values, sys::system_info(Default::default())?.store_objects))
}

fn import(script: Script<'_>) -> Result<()> {
    let ((id, bytes), root) = (bundle()?, sys::system_info(Default::default())?.store_root);
    let keep = |id| sys::object_tie(id, root).map_err(std::io::Error::other);
    let mut steps = script.start((vec![], 1), move || observe(id));
    steps.atomic((vec![1, 2, 3], 4), || Ok(licorice_bundle::import(&bytes[..], true, keep).map(drop)?))
}
