//! Crashes in the way that its argument names. `crash.c` is its counterpart in C.

use std::hint::black_box;
use std::{env, process, thread};

use libtwz::abi::{CreateSpec, Hold, ObjectFlags, Protection, Settings};
use libtwz::mapping::Mapping;

fn main() {
    match env::args().nth(1).as_deref() {
        Some("object") => write_to_a_read_only_object(),
        Some("stack") => println!("{}", descend(0)),
        Some("thread") => println!("{:?}", thread::spawn(|| descend(0)).join()),
        _ => eprintln!("usage: crash object|stack|thread"),
    }
    process::exit(2)
}

#[inline(never)]
fn write_to_a_read_only_object() {
    let settings = Settings { owner_rights: Protection::READ, ..Settings::default() };
    let hold = Hold::keeping(Protection::READ);
    let spec = CreateSpec { flags: ObjectFlags::DELETED, settings, hold, ..CreateSpec::default() };
    let object = Mapping::create(&spec, &[]).expect("an object can be made");
    println!("{}", object.id());
    store(object.pointer(0x1234));
}

#[inline(never)]
fn store(place: *mut u8) {
    // SAFETY: the address is in a mapped object that nothing refers to. The write faults, which ends the program.
    unsafe { place.write_volatile(1) }
}

#[inline(never)]
fn descend(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(descend(depth + 1)) }
}
