//! The random tester: threads that make every kernel call with good and bad arguments, and rewrite their view while
//! the others fault on it.
//!
//! It goes in rounds. Each has a fresh view, in which the workers have only this program's code, their stacks and what
//! they make. They may kill each other or wreck the view, which just ends the round. Then all that they made must go.
//! `LICORICE_CALLS` sets how many calls to make and `LICORICE_SEED` the seed, though scheduling is not repeated.

mod arguments;
mod calls;
mod worker;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::{
    Call, Hold, Inclusion, ObjectFlags, ObjectId, Protection, Resources, SpawnSpec, SystemInfo, Tie,
    slot_address,
};
use libtwz::sys;
use libtwz::view::{self, View};

use self::worker::{Board, LANE, SECRET, WORK_SLOT};
use crate::support::*;

tests![random_calls_neither_harm_the_kernel_nor_leak_nor_reach_a_closed_object];

const WORKERS: u64 = 4;
/// How many steps each worker takes in a round, at most.
const STEPS: u64 = 600;
/// A round ends when no worker has made a call for so many nanoseconds, since they may all be dead or asleep.
const PATIENCE: u64 = 5_000_000;
/// The one well-known context that the workers know. All their contexts are on its account.
const USER: ObjectId = ObjectId::of_user(5000);
const CLOSED_PAGES: u64 = 8;
/// With this many calls, each kind must have both succeeded and failed.
const THOROUGH: u64 = 100_000;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

fn all_objects() -> BTreeSet<ObjectId> {
    let (mut ids, mut batch) = (BTreeSet::new(), [ObjectId::NONE; 256]);
    while let count @ 1.. = sys::object_list(ids.last().copied().unwrap_or_default(), &mut batch).unwrap() {
        ids.extend(&batch[..count]);
    }
    ids
}

fn play_round(work: &Raw, closed: &Raw, device: ObjectId, random: &mut Random) {
    let (board, context, world) = (work.mapping.at::<Board>(0), Context::new(), View::create(None).unwrap());
    let is_root = random.below(2) == 0;
    let uses_store = random.below(3) < if system().pagers > 0 { 2 } else { 1 };
    sys::context_include(context.0, USER, Inclusion::PRINCIPAL).unwrap();
    if is_root {
        sys::context_include(context.0, ObjectId::ROOT_CONTEXT, Inclusion::MEMBER).unwrap();
    }
    if device != MISSING && random.below(2) == 0 {
        sys::device_attach(device, context.0).unwrap();
    }
    let frames = if random.below(4) == 0 { 150 + random.below(200) } else { 4000 };
    sys::context_limit(USER, &Resources { frames, objects: 300, threads: 24 }).unwrap();
    let (view, code) = (world.id().unwrap(), View::own().entry(0).unwrap().id);
    for (slot, id, rights) in
        [(0, code, Protection::READ | Protection::EXECUTE), (WORK_SLOT, work.id, Protection::READ_WRITE)]
    {
        sys::view_hold(view, id, Hold::keeping(rights)).unwrap();
        world.map_at(slot, view::entry(id, rights)).unwrap();
    }
    board.reset(is_root, uses_store, view, context.0, if is_root { MISSING } else { closed.id });
    for index in 1..=WORKERS {
        work.set(index * LANE, random.below(u64::MAX));
        work.set(index * LANE + 8, STEPS);
        let spec = worker::spec(slot_address(WORK_SLOT) + index * LANE);
        // SAFETY: the worker writes nothing of this program's but the work object. An earlier one may have made this
        // fail, by hiding the view for one.
        let _ = unsafe { sys::thread_spawn(&SpawnSpec { view, context: context.0, ..spec }) };
    }
    let mut seen = u64::MAX;
    while board.finished.load(SeqCst) < WORKERS
        && std::mem::replace(&mut seen, board.calls.load(SeqCst)) != board.calls.load(SeqCst)
    {
        let _ = sys::thread_sync(&[], now() + PATIENCE);
    }
    // The workers may have deleted it.
    let _ = sys::object_delete(std::mem::ManuallyDrop::new(context).0, ObjectFlags::empty());
}

/// Ends every thread and object of a round.
fn clear_away(before: &BTreeSet<ObjectId>, threads: u64, device: ObjectId) {
    // SAFETY: nothing borrows from the workers' stacks.
    unsafe { sys::context_kill(USER) }.unwrap();
    until(|| system().threads <= threads);
    if device != MISSING {
        sys::device_detach(device).unwrap();
    }
    // This also waits for any CPU that is still freeing the last thread.
    sys::system_collect().unwrap();
    for &id in all_objects().difference(before) {
        // Each of these fails if an earlier one has ended the object.
        let _ = sys::object_delete(id, ObjectFlags::empty());
        // Collecting leaves the store's ties alone.
        let (mut tie, is_stored) = ([Tie::default()], sys::object_stat(id).is_ok_and(|it| it.medium != 0));
        while is_stored && sys::object_tied(id, ObjectId::NONE, &mut tie) == Ok(1) {
            let _ = sys::object_untie(tie[0].id, id);
        }
    }
    sys::system_collect().unwrap();
}

fn random_calls_neither_harm_the_kernel_nor_leak_nor_reach_a_closed_object() {
    let (wanted, seed) = (setting("LICORICE_CALLS", 2000), setting("LICORICE_SEED", 1));
    let (work, closed, mut random) = (Raw::new(), Raw::plain(), Random(seed));
    let contents = SECRET.to_le_bytes().repeat((CLOSED_PAGES * PAGE / 8) as usize);
    closed.write(0, &contents);
    let (board, record, before, start) =
        (work.mapping.at::<Board>(0), closed.stat(), all_objects(), system());
    let counts = |system: SystemInfo| (system.store_objects, system.store_free_frames);
    let device = libtwz::device::list().find(|device| device.bars == [0; 6]).map_or(MISSING, |it| it.id);
    board.device.iter().zip([device.low, device.high]).for_each(|(word, half)| word.store(half, SeqCst));
    while board.calls.load(SeqCst) < wanted {
        play_round(&work, &closed, device, &mut random);
        clear_away(&before, start.threads, device);
        // The runner may have closed something of its own since the start. Its leak check is exact.
        assert!(
            system().objects <= start.objects && counts(system()) == counts(start),
            "seed {seed}: a leak"
        );
        assert_eq!(board.broken.load(SeqCst), 0, "seed {seed}: a worker saw the secret, or an unknown error");
        assert!(closed.stat() == record && closed.read(0, contents.len()) == contents, "seed {seed}");
    }
    for &(call, _) in calls::WEIGHTS.iter().filter(|_| wanted >= THOROUGH) {
        let [failed, succeeded] = board.outcomes[call as usize].each_ref().map(|count| count.load(SeqCst));
        println!("{call:?}: {succeeded} succeeded, {failed} failed");
        // These do not come back to a worker when they succeed, and the first cannot fail.
        let ends_caller = matches!(call, Call::ThreadExit | Call::GateReturn | Call::ContextKill);
        // No worker is the pager, and the store is mounted already.
        let is_for_the_pager = matches!(call, Call::PagerAppoint | Call::PagerMount | Call::PagerServe);
        assert!(succeeded > 0 || ends_caller || is_for_the_pager, "{call:?} never succeeded");
        assert!(succeeded == 0 || !is_for_the_pager, "{call:?} succeeded");
        // A barrier fails only with the disk.
        assert!(failed > 0 || matches!(call, Call::ThreadExit | Call::StoreBarrier), "{call:?} never failed");
    }
}
