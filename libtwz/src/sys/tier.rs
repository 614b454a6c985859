//! The calls on tiers.

use licorice_abi::{Call, Location, NodeInfo, ObjectId, PlaceSpec, Policy, Sample, SampleFlags};

use super::{Result, harmless, input, output};

/// Fills `nodes` with the memory nodes, and returns how many.
pub fn system_nodes(nodes: &mut [NodeInfo]) -> Result<usize> {
    harmless(Call::SystemNodes, [output(nodes), nodes.len() as u64]).map(|reply| reply.0 as usize)
}

/// Sets where an object's frames come from, or moves them, and returns how many pages it has moved.
pub fn object_place(id: ObjectId, spec: &PlaceSpec) -> Result<u64> {
    harmless(Call::ObjectPlace, [id.low, id.high, input(spec)]).map(|reply| reply.0)
}

/// What an object has on each tier.
pub fn object_locate(id: ObjectId) -> Result<Location> {
    let mut location = Location::default();
    harmless(Call::ObjectLocate, [id.low, id.high, output(&mut location), size_of::<Location>() as u64])
        .map(|_| location)
}

/// Reads and clears the accessed bits of the pages that `bitmap` has room for, or with an empty one counts them all.
pub fn object_sample(id: ObjectId, flags: SampleFlags, bitmap: &mut [u64]) -> Result<Sample> {
    let mut sample = Sample::default();
    let arguments =
        [id.low, id.high, flags.bits().into(), output(bitmap), bitmap.len() as u64, output(&mut sample)];
    harmless(Call::ObjectSample, arguments).map(|_| sample)
}

/// Makes an object persistent or volatile. Its ID, its bytes and its mappings stay.
pub fn object_convert(id: ObjectId, is_persistent: bool) -> Result<()> {
    harmless(Call::ObjectConvert, [id.low, id.high, is_persistent.into()]).map(drop)
}

/// Makes `policy` the machine's until the caller's view ends, or another program does the same.
pub fn tier_govern(policy: &Policy) -> Result<()> {
    harmless(Call::TierGovern, [input(policy)]).map(drop)
}

/// The machine's policy.
pub fn tier_policy() -> Result<Policy> {
    let mut policy = Policy::default();
    harmless(Call::TierPolicy, [output(&mut policy), size_of::<Policy>() as u64]).map(|_| policy)
}

/// For the program that governs: takes files that have got their first user or lost their last, and returns how many. The
/// ID zero says that some were lost.
pub fn tier_changes(ids: &mut [ObjectId]) -> Result<usize> {
    harmless(Call::TierChanges, [output(ids), ids.len() as u64]).map(|reply| reply.0 as usize)
}
