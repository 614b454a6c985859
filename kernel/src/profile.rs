//! The profile that `profile=HERTZ` asks for: how often each stack was sampled. `xtask/src/profile` reads it.
//!
//! It is written at power-off to a port of the emulator's, as little-endian words. Each stack is its count, its length,
//! and then two words for each frame from the innermost out: a return address, and in a program the eight bytes of code
//! at it, which tell programs apart. A stack of no length counts the samples for which there was no room.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::{ports, sampler};
use crate::caller::Caller;
use crate::lock::Lock;
use crate::memory::admit;
use crate::thread::Thread;

const MAX_STACKS: usize = 50_000;
const PROGRAM_DEPTH: usize = 32;

static COUNTS: Lock<BTreeMap<Vec<[u64; 2]>, u64>> = Lock::new(BTreeMap::new());

/// Adds this CPU's samples to the profile, under the place from which `thread` entered the kernel. With no thread they
/// are of an idle CPU, and are dropped. No lock may be held.
#[inline]
pub fn collect(thread: Option<&Thread>) {
    if sampler::is_on() {
        collect_samples(thread);
    }
}

#[cold]
fn collect_samples(thread: Option<&Thread>) {
    // Those that come meanwhile are of this function.
    let samples: Vec<_> = core::iter::from_fn(sampler::take).collect();
    let Some(thread) = thread.filter(|_| !samples.is_empty()) else { return };
    let program = program_stack(thread);
    for kernel in samples {
        let stack: Vec<[u64; 2]> =
            kernel.map(|address| [address, 0]).chain(program.iter().copied()).collect();
        let mut counts = COUNTS.lock();
        let has_room = counts.len() < MAX_STACKS && admit().is_ok() || counts.contains_key(&stack);
        *counts.entry(if has_room { stack } else { Vec::new() }).or_default() += 1;
    }
    while sampler::take().is_some() {}
}

fn program_stack(thread: &Thread) -> Vec<[u64; 2]> {
    let (caller, [rip, frame]) =
        (Caller::hurried(thread), thread.entered_from.each_ref().map(|word| word.load(Relaxed)));
    let frames = core::iter::successors(Some([frame, rip]), |&[frame, _]| caller.read(frame).ok());
    let with_code = |[_, address]: [u64; 2]| Some([address, caller.read(address).ok()?]);
    let mut stack: Vec<[u64; 2]> = frames.map_while(with_code).take(PROGRAM_DEPTH).collect();
    stack.extend(stack.is_empty().then_some([rip, 0]));
    stack
}

pub fn write_out() {
    for (stack, &count) in COUNTS.lock().iter() {
        [count, stack.len() as u64]
            .iter()
            .chain(stack.as_flattened())
            .copied()
            .for_each(ports::write_profile);
    }
}
