//! Stopping every other CPU, for the rare calls that must see the whole system at one instant.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::arch::cpu;
use crate::thread::{Thread, scheduler};
use crate::translation::shootdown;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);
static IS_WANTED: AtomicBool = AtomicBool::new(false);
static WAITING: AtomicUsize = AtomicUsize::new(0);

/// Runs `work` while the other CPUs wait in [`answer`], where they hold no lock. `thread` is the caller, and holds none either.
pub fn alone<R>(thread: &Thread, work: impl FnOnce() -> R) -> R {
    while IS_TAKEN.swap(true, SeqCst) {
        cpu::take_interrupts();
        // That may have been the timer, which only the scheduler sets again.
        scheduler::yield_now(thread);
    }
    IS_WANTED.store(true, SeqCst);
    (0..cpu::count()).filter(|&index| index != cpu::index()).for_each(cpu::interrupt);
    wait_until(|| WAITING.load(SeqCst) == cpu::count() - 1);
    let result = work();
    IS_WANTED.store(false, SeqCst);
    wait_until(|| WAITING.load(SeqCst) == 0);
    IS_TAKEN.store(false, SeqCst);
    result
}

/// Waits if another CPU wants to be alone. It is for the handler of an interrupt.
pub fn answer() {
    if IS_WANTED.load(SeqCst) {
        // Another CPU may be unable to stop before this one has left a view that is ending.
        if scheduler::is_idle() {
            shootdown::activate(None);
        }
        WAITING.fetch_add(1, SeqCst);
        wait_until(|| !IS_WANTED.load(SeqCst));
        WAITING.fetch_sub(1, SeqCst);
    }
}

fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        shootdown::relax();
    }
}
