//! Frames and logical slots: taken on demand, given back, and running out.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::{Cause, Error, OBJECT_SIZE, Protection, UpcallFrame};

use crate::support::*;

tests![
    frames_come_on_demand_and_go_with_their_object,
    the_nodes_have_all_the_frames,
    five_thousand_mapped_objects_all_work_and_leave_nothing_behind,
    running_out_of_memory_gives_errors_and_passes,
];

const OBJECT_PAGES: u64 = OBJECT_SIZE / PAGE;

fn frames_come_on_demand_and_go_with_their_object() {
    let object = Raw::new();
    assert_eq!(object.stat().resident_pages, 0);
    // Far enough apart that no fault looks sequential.
    let ((), taken) =
        frames_taken(|| (1..=500).for_each(|step| object.set(step * 64 * PAGE + 3 * PAGE, step)));
    assert_eq!(object.stat().resident_pages, 500);
    assert!((450..800).contains(&taken), "{taken}");
    let ((), taken) = frames_taken(|| drop(object));
    assert!(taken <= -500, "{taken}");
}

fn the_nodes_have_all_the_frames() {
    let system = system();
    assert_eq!(system.node_frames.iter().sum::<u64>(), system.total_frames);
    assert!(system.free_frames < system.total_frames);
}

fn five_thousand_mapped_objects_all_work_and_leave_nothing_behind() {
    const COUNT: u64 = 5000;
    let mut objects = Vec::with_capacity(COUNT as usize);
    let mut round = || {
        let evictions = system().evictions;
        // Held and plain mappings take different routes through the second level.
        objects.extend((0..COUNT).map(|index| if index % 2 == 0 { Raw::new() } else { Raw::plain() }));
        objects.iter().zip(1..).for_each(|(object, value)| object.set(PAGE, value));
        assert!(objects.iter().zip(1..).all(|(object, value)| object.get(PAGE) == value));
        objects.clear();
        let after = trimmed();
        assert!(after.evictions > evictions || !(1..=1024).contains(&after.logical_slots));
        (after.free_frames, after.objects)
    };
    // The first round gives this program's heap and its view their frames.
    let start = round();
    assert_eq!(round(), start);
}

/// Writes page after page of `hogs` until a fault. The handler then tries a call that needs frames, and frees all.
/// Returns the fault's cause and the call's error, as numbers.
fn exhaust(hogs: &[Raw]) -> [u64; 2] {
    let (spare, outcome) = (Raw::new(), [0, 0].map(AtomicU64::new));
    let relieve = |frame: &mut UpcallFrame| {
        // An unaligned copy cannot share frames.
        let copy = spare.copy_from(&[hogs[0].range(0, 1, 256 * PAGE)]);
        outcome[0].store(frame.cause.into(), SeqCst);
        outcome[1].store(copy.err().map_or(0, |error| error as u64), SeqCst);
        hogs.iter().all(|hog| {
            hog.discard(0..OBJECT_PAGES).is_ok()
                && hog.protect(0..OBJECT_PAGES, Protection::READ_WRITE).is_ok()
        })
    };
    let writer = Thread::handling(&relieve, || {
        let pages = hogs.iter().flat_map(|hog| (0..OBJECT_PAGES).map(|page| hog.address(page * PAGE)));
        pages.take_while(|_| outcome[0].load(SeqCst) == 0).map(|address| poke(address, 1)).sum()
    });
    assert!(writer.join().unwrap() > 256);
    outcome.each_ref().map(|word| word.load(SeqCst))
}

fn running_out_of_memory_gives_errors_and_passes() {
    let before = trimmed();
    let hogs: Vec<_> = (0..=before.total_frames / OBJECT_PAGES).map(|_| Raw::new()).collect();
    // A rehearsal maps all the code that must run while there is no frame left for a page table.
    hogs[0].protect(512..513, Protection::empty()).unwrap();
    assert_eq!(exhaust(&hogs), [Cause::RangeProtected as u64, 0]);
    assert_eq!(exhaust(&hogs), [Cause::OutOfMemory as u64, Error::OutOfMemory as u64]);
    drop(hogs);
    assert!(trimmed().free_frames + 1024 > before.free_frames);
    assert_eq!(Raw::numbered(1024).get(1023 * PAGE), 1024);
}
