//! A simulated machine's trace misses nothing.

use std::arch::asm;
use std::sync::Arc;

use libtwz::durable::{self, Medium};
use libtwz::sys;
use licorice_abi::{PAGE_SIZE, RangeOperation};
use licorice_image::{Agent, Detail, Event, Image, Memory};

use crate::support::*;

fn simulate(seed: u64, detail: Detail) -> Image {
    Image::simulate(&Arc::new(Memory::new(64 * PAGE_SIZE).unwrap()), u64::MAX, seed, detail).unwrap()
}

#[test]
fn the_stores_of_a_trace_add_up_to_the_medium() {
    let image = simulate(1, Detail::Stores);
    let object = map(create(PERSISTENT));
    let (text, length) = (Vec::from_iter((0..10_000).map(|number| number as u8)), 10_000usize);
    // SAFETY: every access is inside the object or the text, and there are no references into the object.
    unsafe {
        object.pointer(PAGE_SIZE - 3).cast::<u64>().write_unaligned(u64::MAX);
        object.pointer(5000).copy_from(text.as_ptr(), 300);
        let to = |page: u64| object.pointer(page * PAGE_SIZE + 5);
        asm!("rep movsb", inout("rdi") to(2) => _, inout("rsi") text.as_ptr() => _, inout("rcx") length => _);
        asm!("rep movsb", inout("rdi") to(6) => _, inout("rsi") to(2) => _, inout("rcx") length => _);
        asm!("rep stosb", inout("rdi") to(10) => _, in("al") 7u8, inout("rcx") length => _);
        asm!("rep stosq", inout("rdi") to(14) => _, in("rax") 9u64, inout("rcx") 3 => _);
        assert_eq!(std::slice::from_raw_parts(to(6), length + 1), [&text[..], &[0]].concat());
        assert_eq!(std::slice::from_raw_parts(to(10), length + 1), [&[7; 10_000][..], &[0]].concat());
    }
    let mut words = vec![0; image.words().len()];
    for event in image.restart_trace(Detail::Nothing) {
        if let Event::Store { word, value, .. } = event {
            words[word] = value;
        }
    }
    assert!(words == image.words());
}

#[test]
fn a_trace_has_each_value_in_order_and_the_lines_that_persist() {
    let image = simulate(1, Detail::Nothing);
    let object = map(create(PERSISTENT));
    change(object.id(), RangeOperation::Allocate, 0, 1).unwrap();
    set(&object, 8, 1);
    image.restart_trace(Detail::Stores);
    [2, 3].into_iter().for_each(|value| set(std::hint::black_box(&object), 8, value));
    let (address, first) = (object.address() as usize, line!() + 1);
    durable::persist(Medium::Paged, address + 9..address + 17).unwrap();
    durable::barrier(Medium::Paged).unwrap();
    sys::object_sync(object.id(), 0..8).unwrap();

    let describe = |event| match event {
        Event::Store { word, value, .. } => format!("{} = {value}", word % 512),
        Event::Flush { by: Agent::Program, words, origin } => {
            format!("flush {} + {} at {}", words.start % 512, words.len(), origin.site.line() - first)
        }
        Event::Fence { by: Agent::Program, origin } => format!("fence at {}", origin.site.line() - first),
        Event::Flush { origin, .. } | Event::Fence { origin, .. } => {
            format!("sync at {}", origin.sync.unwrap().line() - first)
        }
    };
    let trace: Vec<_> = image.restart_trace(Detail::Nothing).into_iter().map(describe).collect();
    assert_eq!(trace, ["1 = 2", "1 = 3", "flush 1 + 2 at 0", "fence at 1", "sync at 2", "sync at 2"]);
}

#[test]
fn the_seed_decides_every_id_and_token() {
    let boot = |seed| {
        let run =
            move || (simulate(seed, Detail::Nothing), create(PERSISTENT), sys::thread_info().unwrap().token);
        std::thread::spawn(move || {
            let (image, id, token) = run();
            (image.root(), id, token)
        })
    };
    let [first, again, other] = [1, 1, 2].map(|seed| boot(seed).join().unwrap());
    assert!(first == again && first.0 != other.0 && first.1 != other.1 && first.2 != other.2);
}
