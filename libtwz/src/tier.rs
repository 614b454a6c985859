//! Memory in tiers, which are numbered from zero, the fastest first. `docs/tiers.md` is the manual.
//!
//! ```no_run
//! use libtwz::abi::Placement;
//! # let id = libtwz::abi::ObjectId::NONE;
//!
//! // Other threads go on using the object meanwhile, at the same addresses.
//! libtwz::tier::place(id, Placement::on(1) | Placement::PINNED)?;
//! # Ok::<(), libtwz::abi::Error>(())
//! ```

use licorice_abi::{MAX_NODES, NodeInfo, OBJECT_SIZE, ObjectId, PlaceFlags, PlaceSpec, Placement};

use crate::sys::{self, Result};

/// The nodes that have memory. On Linux there are none.
pub fn nodes() -> impl Iterator<Item = NodeInfo> {
    let mut nodes = [NodeInfo::default(); MAX_NODES];
    let count =
        if crate::backend::hosted().is_some() { 0 } else { sys::system_nodes(&mut nodes).unwrap_or(0) };
    nodes.into_iter().take(count)
}

/// How many tiers there are.
pub fn count() -> u8 {
    nodes().map(|node| node.tier as u8 + 1).max().unwrap_or(1)
}

/// The argument of [`sys::object_place`] for a whole object.
pub const fn whole(placement: Placement, flags: PlaceFlags) -> PlaceSpec {
    PlaceSpec { placement, flags, offset: 0, length: OBJECT_SIZE, bitmap: 0, most: u64::MAX }
}

/// Moves all of an object to a tier, where its new pages go too, and returns how many pages that took. With no tier it leaves
/// the object to the policy again. If the tier fills up it fails with `NoSpace`, and the rest stays where it was.
pub fn place(id: ObjectId, placement: Placement) -> Result<u64> {
    let moves = PlaceFlags::PAGES | PlaceFlags::RECORDS | PlaceFlags::UNSHARE;
    sys::object_place(
        id,
        &whole(placement, PlaceFlags::LATER | placement.tier().map_or(PlaceFlags::empty(), |_| moves)),
    )
}
