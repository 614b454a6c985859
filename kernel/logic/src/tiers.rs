//! Sorting memory nodes into tiers.

use licorice_abi::{MAX_NODES, NodeFlags, NodeInfo};

/// Gives each node that has frames its tier, and returns how many tiers there are.
///
/// Nodes go by their latencies if all have one, and otherwise by their distances. Those within a quarter of a tier's first
/// belong to it, but persistent memory shares no tier with other memory.
pub fn rank(nodes: &mut [NodeInfo; MAX_NODES]) -> u8 {
    let by_latency = nodes.iter().all(|node| node.frames == 0 || node.latency[0] != 0);
    let key = |node: &NodeInfo| {
        let is_nvm = node.flags.contains(NodeFlags::NVM);
        if by_latency { (false, node.latency[0], is_nvm) } else { (is_nvm, node.distance.into(), is_nvm) }
    };
    let mut order: [usize; MAX_NODES] = core::array::from_fn(|index| index);
    order.sort_unstable_by_key(|&index| key(&nodes[index]));
    let (mut count, mut first): (u8, Option<(u64, bool)>) = (0, None);
    for index in order {
        let (_, cost, is_nvm) = key(&nodes[index]);
        if nodes[index].frames > 0 {
            if first.is_none_or(|(least, kind)| kind != is_nvm || cost > least.saturating_add(least / 4)) {
                (count, first) = (count + 1, Some((cost, is_nvm)));
            }
            nodes[index].tier = u32::from(count - 1);
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node has its latency, its distance, and whether it is persistent memory.
    fn tiers<const N: usize>(given: [(u64, u32, bool); N]) -> ([u32; N], u8) {
        let mut nodes = [NodeInfo::default(); MAX_NODES];
        for (node, (latency, distance, is_nvm)) in nodes.iter_mut().zip(given) {
            let flags = if is_nvm { NodeFlags::NVM } else { NodeFlags::empty() };
            *node = NodeInfo { frames: 1, latency: [latency; 2], distance, flags, ..NodeInfo::default() };
        }
        let count = rank(&mut nodes);
        (core::array::from_fn(|index| nodes[index].tier), count)
    }

    #[test]
    fn latencies_decide_and_close_ones_share_a_tier() {
        assert_eq!(
            tiers([(300, 10, false), (100, 10, false), (110, 30, false), (60, 40, false)]),
            ([2, 1, 1, 0], 3)
        );
    }

    #[test]
    fn without_every_latency_distances_decide_and_persistent_memory_is_last() {
        assert_eq!(tiers([(0, 10, false), (0, 10, false)]), ([0, 0], 1));
        assert_eq!(tiers([(0, 10, true), (50, 20, false), (0, 10, false)]), ([2, 1, 0], 3));
    }
}
