//! Threads that run at once: preemption, the vector registers, and shootdowns.

use std::arch::asm;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::{Cause, Protection, RangeOperation, UpcallFrame};
use libtwz::mapping::Mapping;
use libtwz::view::{self, View};

use crate::support::*;

tests![
    threads_that_never_yield_all_get_to_run,
    avx_registers_survive_preemption,
    no_cpu_reads_the_old_frame_after_a_copy,
    no_cpu_reads_the_old_frame_through_an_alias_after_a_copy,
    no_cpu_reads_the_old_object_after_an_invalidate,
    no_cpu_writes_after_a_protect,
    no_cpu_writes_into_a_copy_after_it_is_made,
    threads_that_fault_on_one_page_at_once_get_one_frame,
];

const ROUNDS: u64 = 40;

/// More threads than can run at once.
fn crowd() -> u64 {
    u64::from(system().cpus) + 2
}

fn threads_that_never_yield_all_get_to_run() {
    let (count, arrived) = (crowd(), AtomicU64::new(0));
    let meet = || {
        arrived.fetch_add(1, SeqCst);
        while arrived.load(SeqCst) < count {}
        1
    };
    let threads: Vec<_> = (0..count).map(|_| Thread::spawn(meet)).collect();
    assert!(threads.iter().all(|thread| thread.join() == Ok(1)));
}

/// Puts `pattern` in all sixteen registers, spins until `count` threads have done so, and returns the registers.
#[target_feature(enable = "avx")]
fn hold_in_registers(pattern: &[u64; 64], arrived: &AtomicU64, count: u64) -> [u64; 64] {
    let mut found = [0; 64];
    // SAFETY: it reads `pattern`, writes `found`, changes `arrived` atomically, and declares the registers.
    unsafe {
        asm!(
            ".irp i, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "vmovdqu ymm\\i, [rdi + 32 * \\i]",
            ".endr",
            "lock inc qword ptr [rdx]",
            "2: cmp [rdx], rcx",
            "jb 2b",
            ".irp i, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "vmovdqu [rsi + 32 * \\i], ymm\\i",
            ".endr",
            in("rdi") pattern,
            in("rsi") &raw mut found,
            in("rdx") arrived,
            in("rcx") count,
            clobber_abi("C"),
        );
    }
    found
}

fn avx_registers_survive_preemption() {
    if std::arch::x86_64::__cpuid(1).ecx & 1 << 28 == 0 {
        return println!("this CPU has no AVX");
    }
    assert!(is_x86_feature_detected!("avx"), "the CPU has AVX, but the kernel has not turned it on");
    let (count, arrived) = (crowd(), &AtomicU64::new(0));
    let check = |thread: u64| {
        let pattern = std::array::from_fn(|word| thread << 32 | word as u64);
        // SAFETY: AVX was detected above.
        (unsafe { hold_in_registers(&pattern, arrived, count) } == pattern).into()
    };
    let threads: Vec<_> = (1..=count).map(|thread| Thread::spawn(move || check(thread))).collect();
    assert!(threads.iter().all(|thread| thread.join() == Ok(1)));
}

/// While a thread reads `address` without pause, calls `change` to make it hold 1, 2 and so on. Once `change` has
/// returned, the thread must never see an earlier value.
fn never_stale(address: u64, change: impl Fn(u64)) {
    let (promised, seen) = (AtomicU64::new(0), AtomicU64::new(0));
    // A slot is empty for a moment while its entry is replaced.
    let retry = |frame: &mut UpcallFrame| frame.cause == Cause::EmptySlot as u32;
    let reader = Thread::handling(&retry, || {
        loop {
            let least = promised.load(SeqCst);
            if peek(address) < least || least > ROUNDS {
                return least;
            }
            seen.store(least, SeqCst);
        }
    });
    for round in 1..=ROUNDS {
        change(round);
        promised.store(round, SeqCst);
        until(|| seen.load(SeqCst) == round || reader.running.exited().load(SeqCst) == 1);
        assert_eq!(seen.load(SeqCst), round, "the reader ended with {:?}", reader.join());
    }
    promised.store(ROUNDS + 1, SeqCst);
    assert_eq!(reader.join(), Ok(ROUNDS + 1));
}

fn no_cpu_reads_the_old_frame_after_a_copy() {
    let (source, object) = (Raw::numbered(ROUNDS), Raw::new());
    never_stale(object.address(0), |round| {
        object.copy_from(&[source.range((round - 1) * PAGE, 0, PAGE)]).unwrap()
    });
}

fn no_cpu_reads_the_old_frame_through_an_alias_after_a_copy() {
    let (source, object, window) = (Raw::numbered(ROUNDS), Raw::new(), Raw::new());
    window.alias(RangeOperation::AliasShared, 0..1, &object, 0).unwrap();
    never_stale(window.address(0), |round| {
        object.copy_from(&[source.range((round - 1) * PAGE, 0, PAGE)]).unwrap()
    });
}

fn no_cpu_reads_the_old_object_after_an_invalidate() {
    let objects: Vec<_> = (0..=ROUNDS).map(|_| Raw::plain()).collect();
    objects.iter().zip(0..).for_each(|(object, round)| object.set(0, round));
    let mapping = Mapping::new(objects[0].id, Protection::READ).unwrap();
    never_stale(mapping.address(), |round| {
        let entry = view::entry(objects[round as usize].id, Protection::READ);
        // SAFETY: nothing refers into the slot.
        unsafe { View::own().replace(mapping.slot(), entry) }.unwrap();
    });
}

/// A thread that counts in the first word of `object` for ever. It has begun when this returns.
fn counter(object: &Raw) -> Thread<'_> {
    let start = object.get(0);
    let thread = Thread::spawn(|| {
        loop {
            object.word(0).fetch_add(1, SeqCst);
        }
    });
    until(|| object.get(0) != start);
    thread
}

fn no_cpu_writes_after_a_protect() {
    let object = Raw::new();
    for _ in 0..ROUNDS {
        let writer = counter(&object);
        object.protect(0..1, Protection::READ).unwrap();
        let last = object.get(0);
        assert_eq!((writer.join().unwrap_err().cause, object.get(0)), (Cause::RangeProtected, last));
        object.protect(0..1, Protection::READ_WRITE).unwrap();
    }
}

fn no_cpu_writes_into_a_copy_after_it_is_made() {
    let object = Raw::new();
    let _writer = counter(&object);
    for _ in 0..ROUNDS {
        let copy = Raw::create(&held_spec(), &[object.range(0, 0, PAGE)]);
        let copied = copy.get(0);
        until(|| object.get(0) > copied + 1000);
        assert_eq!(copy.get(0), copied);
    }
}

fn threads_that_fault_on_one_page_at_once_get_one_frame() {
    const PAGES: u64 = 2048;
    // The first half is copied on write, and the second is untouched.
    let (source, count) = (Raw::numbered(PAGES / 2), crowd());
    let object = Raw::create(&held_spec(), &[source.range(0, 0, PAGES / 2 * PAGE)]);
    let add = || (0..PAGES).rev().map(|page| object.word(page * PAGE + 8).fetch_add(1, SeqCst)).sum();
    let threads: Vec<_> = (0..count).map(|_| Thread::spawn(add)).collect();
    assert!(threads.iter().all(|thread| thread.join().is_ok()));
    assert!((0..PAGES).all(|page| object.get(page * PAGE + 8) == count));
    assert!((0..PAGES / 2).all(|page| source.get(page * PAGE + 8) == 0));
}
