//! Threads that keep writing to an object while a test does something to it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use super::{PAGE, Raw, until};

/// Runs `step` so many times while two threads count up in each of the first `pages` pages, and checks every count. Both
/// go through all the pages between two steps.
pub fn loses_no_write(object: &Raw, pages: u64, steps: u64, mut step: impl FnMut(u64)) {
    let (is_over, passes) = (AtomicBool::new(false), [AtomicU64::new(0), AtomicU64::new(0)]);
    thread::scope(|scope| {
        let writers = [0, 1].map(|index| {
            let (is_over, passes) = (&is_over, &passes[index]);
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    for word in (0..pages).map(|page| object.word(page * PAGE + 8 + 8 * index as u64)) {
                        assert_eq!(word.fetch_add(1, SeqCst), passes.load(SeqCst));
                    }
                    passes.fetch_add(1, SeqCst);
                    thread::yield_now();
                }
            })
        });
        let stepped = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for number in 0..steps {
                for (passes, writer) in passes.iter().zip(&writers) {
                    let before = passes.load(SeqCst);
                    until(|| passes.load(SeqCst) > before || writer.is_finished());
                }
                step(number);
            }
        }));
        is_over.store(true, SeqCst);
        stepped.unwrap();
    });
    let passes = passes.map(AtomicU64::into_inner);
    assert!((0..pages).all(|page| [8, 16].map(|offset| object.get(page * PAGE + offset)) == passes));
}
