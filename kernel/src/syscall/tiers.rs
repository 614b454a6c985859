//! The calls on tiers.

use alloc::sync::Arc;

use licorice_abi::{
    BITMAP_WORDS, Error, OBJECT_SIZE, ObjectId, PlaceFlags, PlaceSpec, Placement, Policy, PolicyFlags,
    Sample, SampleFlags,
};

use super::objects::{pages, write_list};
use super::{Result, flags, require};
use crate::caller::Caller;
use crate::governor;
use crate::memory::tiers;
use crate::object::{Move, Object, Role};
use crate::thread::scheduler::take_turns;

/// How many words of a bitmap are sampled in one step: those of 128 MiB.
const STEP: usize = 512;

pub fn check_placement(placement: Placement) -> Result<Placement> {
    let is_sound = placement.tier().map_or(placement.is_empty(), |tier| tier < tiers::count());
    require(is_sound && Placement::all().contains(placement)).map(|()| placement)
}

/// Its owner may move an object, and so may whoever can write it.
fn find_movable(caller: &Caller<'_>, id: ObjectId) -> Result<Arc<Object>> {
    let Some(id) = id.some() else { return caller.find_view(id) };
    let object = caller.find_owned(id).or_else(|_| caller.find_writable(id))?;
    if matches!(object.role, Role::Data | Role::View(_)) { Ok(object) } else { Err(Error::WrongKind) }
}

pub fn place(caller: &Caller<'_>, id: ObjectId, spec: u64) -> Result<u64> {
    let (object, spec): (_, PlaceSpec) = (find_movable(caller, id)?, caller.read(spec)?);
    let (flags, pages) =
        (flags!(PlaceFlags, spec.flags.bits(), PlaceFlags::all())?, pages(spec.offset, spec.length)?);
    let (tier, wish) = (check_placement(spec.placement)?.tier(), &object.cache.wish);
    require(tier.is_some() || !flags.intersects(PlaceFlags::PAGES | PlaceFlags::RECORDS))?;
    let check_pin =
        || match flags.contains(PlaceFlags::YIELDING) && wish.placement().contains(Placement::PINNED) {
            true => Err(Error::Pinned),
            false => Ok(()),
        };
    check_pin()?;
    if flags.contains(PlaceFlags::LATER) {
        wish.set(spec.placement, (spec.offset + spec.length < OBJECT_SIZE).then_some(pages.end));
    }
    let mut how =
        Move { tier: tier.unwrap_or(0), unshares: flags.contains(PlaceFlags::UNSHARE), most: spec.most };
    if flags.contains(PlaceFlags::RECORDS) {
        object.move_records(caller.thread, how.tier)?;
    }
    if flags.contains(PlaceFlags::PAGES) {
        let chosen = |leaf: u32| {
            if spec.bitmap == 0 { Ok(u64::MAX) } else { caller.read_item(spec.bitmap, leaf.into()) }
        };
        object.move_pages(caller.thread, pages, &mut how, |leaf| check_pin().and_then(|()| chosen(leaf)))?;
    }
    Ok(spec.most - how.most)
}

pub fn locate(caller: &Caller<'_>, id: ObjectId, output: u64, room: u64) -> Result<u64> {
    let object = id.some().map_or_else(|| caller.find_view(id), |id| caller.find(id))?;
    caller.write_record(output, room, &object.locate()?)
}

/// With no `words`, it looks at the whole object and writes no bitmap.
pub fn sample(
    caller: &Caller<'_>,
    id: ObjectId,
    flags: u64,
    [bitmap, words]: [u64; 2],
    output: u64,
) -> Result<()> {
    let (object, mut sample) = (find_movable(caller, id)?, Sample::default());
    let is_coarse = flags!(SampleFlags, flags, SampleFlags::all())?.contains(SampleFlags::COARSE);
    require(words <= BITMAP_WORDS as u64 && (words == 0 || !is_coarse))?;
    if is_coarse {
        sample.is_partial = object.sample(0..crate::object::PAGES, true, |_| sample.used += 1).into();
        return caller.write(output, &sample);
    }
    let end = if words == 0 { BITMAP_WORDS } else { words as usize };
    crate::memory::admit()?;
    let mut bits = alloc::vec![0_u64; STEP.min(end)];
    for first in (0..end).step_by(STEP) {
        let bits = &mut bits[..STEP.min(end - first)];
        let pages = 64 * first as u32..64 * (first + bits.len()) as u32;
        bits.fill(0);
        let note = |page: u32| {
            let (word, bit) = (&mut bits[page as usize / 64 - first], 1 << (page % 64));
            (sample.used, *word) = (sample.used + u32::from(*word & bit == 0), *word | bit);
        };
        sample.is_partial |= u32::from(object.sample(pages, false, note));
        if words != 0 {
            caller.write(bitmap.saturating_add(8 * first as u64), &*bits)?;
        }
        take_turns(caller.thread)?;
    }
    caller.write(output, &sample)
}

pub fn convert(caller: &Caller<'_>, id: ObjectId, is_persistent: u64) -> Result<()> {
    require(is_persistent <= 1)?;
    caller.find_owned(id)?.convert(caller.thread, is_persistent == 1)
}

pub fn govern(caller: &Caller<'_>, policy: u64) -> Result<()> {
    caller.check_root()?;
    let policy: Policy = caller.read(policy)?;
    let Policy { flags, files, others, kernel, read_ahead, .. } = policy;
    require(
        PolicyFlags::all().contains(flags)
            && [files, others, kernel, read_ahead].iter().all(|&it| it < tiers::count()),
    )?;
    governor::appoint(caller.view().home().object.key, policy);
    Ok(())
}

pub fn changes(caller: &Caller<'_>, output: u64, room: u64) -> Result<u64> {
    let view = caller.view().home().object.key;
    write_list(caller, output, room, core::iter::from_fn(|| governor::take_change(view).transpose()))
}
