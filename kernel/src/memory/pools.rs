//! The free frames, in one pool for each stretch of each memory node.
//!
//! Running out of memory is an error, never a panic. Frames for programs are refused while fewer than [`RESERVE`]
//! are free, and a call asks [`admit`] before each step that allocates from the heap. One step allocates little
//! and in pieces of at most a page, so the reserve covers it.

use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use licorice_abi::{Cause, Error, MAX_NODES, NodeInfo, OBJECT_SIZE, PAGE_SIZE};
use licorice_logic::bitmap::Bitmap;
use licorice_logic::page_map::overlap;
use spin::Once;

use super::{Physical, tiers};
use crate::account::{self, Payer};
use crate::arch::{acpi::Machine, boot::Handover, cpu, paging};
use crate::lock::Lock;
use crate::stop::cannot_boot;

/// The frames that only the heap may take.
pub const RESERVE: usize = 512;
const MAX_POOLS: usize = 64;
/// One entry of the root table covers this much and a spare gigabyte; memory above it is not used.
const DIRECT_MAP_LIMIT: u64 = 511 * OBJECT_SIZE;
/// What the boot table maps.
const BOOT_MAP_LIMIT: u64 = 4 * OBJECT_SIZE;

#[derive(Clone, Copy, Debug)]
pub struct OutOfMemory;

impl From<OutOfMemory> for Error {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

impl From<OutOfMemory> for Cause {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

struct Pool {
    frames: Range<u32>,
    node: u8,
    tier: u8,
    free_count: usize,
    free: Bitmap<&'static mut [u64]>,
}

static POOLS: Lock<[Option<Pool>; MAX_POOLS]> = Lock::new([const { None }; MAX_POOLS]);
/// Each pool's frames and node again, for those who need no lock.
static STRETCHES: Once<[(Range<u32>, u8); MAX_POOLS]> = Once::new();
/// All but their free frames and arrivals.
static NODES: Once<[NodeInfo; MAX_NODES]> = Once::new();
static ARRIVALS: [AtomicU64; MAX_NODES] = [const { AtomicU64::new(0) }; MAX_NODES];
static FREE: AtomicUsize = AtomicUsize::new(0);
static TOTAL: AtomicUsize = AtomicUsize::new(0);
/// Who pays for each frame, from `Arc::into_raw`, or null.
pub(super) static PAYERS: Once<&'static [AtomicPtr<Payer>]> = Once::new();
/// How many references each frame has.
pub(super) static COUNTS: Once<&'static [AtomicU32]> = Once::new();
/// What [`super::Frame::set_label`] has left with each frame. The others have any value.
pub(super) static LABELS: Once<&'static [AtomicU64]> = Once::new();

/// The frames that lie wholly in `addresses`.
pub(super) fn frames_in(addresses: Range<u64>) -> Range<u32> {
    let frame = |address: u64| (address.min(DIRECT_MAP_LIMIT) / PAGE_SIZE) as u32;
    frame(addresses.start.saturating_add(PAGE_SIZE - 1))..frame(addresses.end)
}

/// The stretches of persistent memory. They are in no pool.
pub(super) fn persistent_frames(machine: &Machine) -> impl Iterator<Item = Range<u32>> {
    machine.persistent_ranges.iter().cloned().map(frames_in).filter(|frames| !frames.is_empty())
}

/// The frames that `addresses` touches.
pub fn frames_under(addresses: &Range<u64>) -> Range<u32> {
    (addresses.start / PAGE_SIZE) as u32..addresses.end.div_ceil(PAGE_SIZE) as u32
}

/// The parts of `range` on either side of `hole`; either may be empty.
fn around(range: Range<u32>, hole: &Range<u32>) -> [Range<u32>; 2] {
    [overlap(&range, &(0..hole.start)), overlap(&range, &(hole.end..u32::MAX))]
}

/// Cuts `frames` where the memory node changes.
fn by_node(mut frames: Range<u32>, machine: &Machine) -> impl Iterator<Item = (Range<u32>, u8)> {
    core::iter::from_fn(move || {
        let start = frames.clone().next()?;
        let nodes = machine.node_ranges.iter().map(|(addresses, node)| (frames_in(addresses.clone()), *node));
        let (range, node) = nodes.clone().find(|(range, _)| range.contains(&start)).unwrap_or_else(|| {
            (
                start
                    ..nodes
                        .map(|(range, _)| range.start)
                        .filter(|&next| next > start)
                        .min()
                        .unwrap_or(u32::MAX),
                0,
            )
        });
        frames.start = range.end.min(frames.end);
        Some((start..frames.start, node))
    })
}

/// Frees all memory above the kernel's image but the initrd. Returns how many gigabytes the kernel must map.
pub fn init(handover: &Handover, machine: &Machine) -> u32 {
    let ram = handover.ram().map(|range| frames_in(range.start.max(paging::image_end())..range.end));
    let ram =
        ram.chain(machine.borrowed_ranges.iter().cloned().map(frames_in).filter(|frames| !frames.is_empty()));
    let initrd = frames_under(&handover.initrd);
    let top = ram.clone().map(|frames| frames.end).fold(initrd.end, u32::max) as usize;

    // The payers, the counts, the bitmaps and the labels go in the first place that the boot table maps.
    let (count_words, bitmap_words) = (top + top.div_ceil(2), top / 64 + MAX_POOLS + 1);
    let needed = (count_words + bitmap_words + top).div_ceil(512);
    let low = frames_in(0..BOOT_MAP_LIMIT);
    let place = ram
        .clone()
        .flat_map(|frames| around(overlap(&frames, &low), &initrd))
        .find(|free| free.len() >= needed);
    let start = place.unwrap_or_else(|| cannot_boot!("there is too little memory")).start;
    let own = start..start + needed as u32;
    let words = Physical(u64::from(start) * PAGE_SIZE).pointer::<u64>();
    // SAFETY: these frames are RAM that nothing uses, and they are never given to a pool.
    let mut bitmaps = unsafe {
        words.write_bytes(0, count_words);
        PAYERS.call_once(|| core::slice::from_raw_parts(words.cast(), top));
        COUNTS.call_once(|| core::slice::from_raw_parts(words.add(top).cast(), top));
        LABELS.call_once(|| core::slice::from_raw_parts(words.add(count_words + bitmap_words).cast(), top));
        core::slice::from_raw_parts_mut(words.add(count_words), bitmap_words)
    };

    for (pool, (frames, node)) in POOLS.lock().iter_mut().zip(ram.flat_map(|frames| by_node(frames, machine)))
    {
        let words = bitmaps.split_off_mut(..frames.len().div_ceil(64));
        let mut free = Bitmap::new(words.unwrap_or_else(|| cannot_boot!("the memory map overlaps itself")));
        let mut free_count = 0;
        for part in around(frames.clone(), &initrd).into_iter().flat_map(|part| around(part, &own)) {
            if !part.is_empty() {
                free.give((part.start - frames.start) as usize, part.len());
                free_count += part.len();
            }
        }
        TOTAL.fetch_add(frames.len(), Relaxed);
        FREE.fetch_add(free_count, Relaxed);
        *pool = Some(Pool { frames, node, tier: 0, free_count, free });
    }
    sort_into_tiers(machine);
    if free_frames() < 8 * RESERVE {
        cannot_boot!("there is too little memory");
    }
    let top = persistent_frames(machine).map(|frames| frames.end as usize).fold(top, usize::max);
    (top as u64 * PAGE_SIZE).max(BOOT_MAP_LIMIT).div_ceil(OBJECT_SIZE) as u32
}

fn sort_into_tiers(machine: &Machine) {
    let (mut nodes, mut pools) = (machine.nodes, POOLS.lock());
    pools.iter().flatten().for_each(|pool| nodes[usize::from(pool.node)].frames += pool.frames.len() as u64);
    tiers::set_count(licorice_logic::tiers::rank(&mut nodes));
    pools.iter_mut().flatten().for_each(|pool| pool.tier = nodes[usize::from(pool.node)].tier as u8);
    STRETCHES.call_once(|| {
        pools.each_ref().map(|pool| pool.as_ref().map_or((0..0, 0), |it| (it.frames.clone(), it.node)))
    });
    NODES.call_once(|| nodes);
}

/// Fails if memory is so short that nothing more should be allocated for a program.
pub fn admit() -> Result<(), OutOfMemory> {
    admit_with(0)
}

/// How many frames are left for programs.
pub fn spare_frames() -> usize {
    // Any thread may still go to sleep, which takes less than a quarter of a frame.
    free_frames().saturating_sub(RESERVE + crate::thread::count() / 4)
}

/// Like [`admit`], before a step that takes so many frames more than a small one.
pub fn admit_with(frames: usize) -> Result<(), OutOfMemory> {
    if spare_frames() > frames && !account::is_refused() { Ok(()) } else { Err(OutOfMemory) }
}

/// Takes `count` frames in a row from the tier that is preferred, and returns the first one's number.
#[inline]
pub(super) fn take(count: usize) -> Result<u32, OutOfMemory> {
    take_on(tiers::for_pages(), count)
}

/// It tries `tier`, then the slower ones, then the faster ones, and in each this CPU's node first.
pub(super) fn take_on(tier: u8, count: usize) -> Result<u32, OutOfMemory> {
    let (mut pools, node, tiers) = (POOLS.lock(), cpu::node(), tiers::count());
    for step in 0..2 * tiers {
        let (tier, is_local) =
            (if tier + step / 2 < tiers { tier + step / 2 } else { tiers - 1 - step / 2 }, step % 2 == 0);
        for pool in pools.iter_mut().map_while(Option::as_mut) {
            if (pool.tier, pool.node == node) == (tier, is_local)
                && pool.free_count >= count
                && let Some(first) = pool.free.take(count)
            {
                pool.free_count -= count;
                FREE.fetch_sub(count, Relaxed);
                return Ok(pool.frames.start + first as u32);
            }
        }
    }
    Err(OutOfMemory)
}

/// Like [`take`] after [`admit`], for frames that are paid for until [`give_paid`].
pub(super) fn take_paid(count: usize) -> Result<u32, OutOfMemory> {
    admit()?;
    let Some(payer) = account::paying() else { return take(count) };
    payer.take_frames(count).then_some(()).ok_or(OutOfMemory)?;
    let first = take(count).inspect_err(|_| payer.give_frames(count))?;
    PAYERS.wait()[first as usize].store(Arc::into_raw(payer).cast_mut(), Relaxed);
    Ok(first)
}

/// Has a frame paid for from now on, unless it is already.
pub(super) fn pay_for(frame: u32) -> Result<(), OutOfMemory> {
    let place = &PAYERS.wait()[frame as usize];
    if let Some(payer) = account::paying().filter(|_| place.load(Relaxed).is_null()) {
        payer.take_frames(1).then_some(()).ok_or(OutOfMemory)?;
        place.store(Arc::into_raw(payer).cast_mut(), Relaxed);
    }
    Ok(())
}

/// Whoever pays for frame `old` pays for `new` instead.
pub(super) fn pass_payer(old: u32, new: u32) {
    let payers = PAYERS.wait();
    payers[new as usize].store(payers[old as usize].swap(core::ptr::null_mut(), Relaxed), Relaxed);
}

pub(super) fn give_paid(first: u32, count: usize) {
    refund(first, count);
    give(first, count);
}

#[inline]
pub(super) fn refund(first: u32, count: usize) {
    let payer = PAYERS.wait()[first as usize].swap(core::ptr::null_mut(), Relaxed);
    if !payer.is_null() {
        // SAFETY: `take_paid` left this reference with the frames, and it has just been taken from there.
        unsafe { Arc::from_raw(payer) }.give_frames(count);
    }
}

/// Returns frames that nothing uses. A loader may have put the initrd where no pool is; those frames stay unused.
pub(super) fn give(first: u32, count: usize) {
    if let Some(pool) =
        POOLS.lock().iter_mut().map_while(Option::as_mut).find(|pool| pool.frames.contains(&first))
    {
        pool.free.give((first - pool.frames.start) as usize, count);
        pool.free_count += count;
        FREE.fetch_add(count, Relaxed);
    }
}

pub fn free_frames() -> usize {
    FREE.load(Relaxed)
}

pub fn total_frames() -> usize {
    TOTAL.load(Relaxed)
}

/// How many frames each node has.
pub fn node_frames() -> [u64; MAX_NODES] {
    NODES.wait().map(|node| node.frames)
}

/// The nodes that have memory.
pub fn nodes() -> impl Iterator<Item = NodeInfo> {
    NODES.wait().iter().zip(&ARRIVALS).filter(|(info, _)| info.frames > 0).map(|(info, arrivals)| NodeInfo {
        free_frames: free_where(|pool| u32::from(pool.node) == info.node) as u64,
        arrivals: arrivals.load(Relaxed),
        ..*info
    })
}

fn free_where(is_wanted: impl Fn(&Pool) -> bool) -> usize {
    POOLS
        .lock()
        .iter()
        .map_while(Option::as_ref)
        .filter(|pool| is_wanted(pool))
        .map(|pool| pool.free_count)
        .sum()
}

pub fn free_on(tier: u8) -> usize {
    free_where(|pool| pool.tier == tier)
}

/// A frame that is in no pool counts as the first node's.
fn node_of(address: Physical) -> usize {
    let frame = (address.0 / PAGE_SIZE) as u32;
    STRETCHES.wait().iter().find(|(frames, _)| frames.contains(&frame)).map_or(0, |&(_, node)| node.into())
}

pub fn tier_of(address: Physical) -> u8 {
    NODES.wait()[node_of(address)].tier as u8
}

pub(super) fn count_arrival(address: Physical) {
    ARRIVALS[node_of(address)].fetch_add(1, Relaxed);
}
