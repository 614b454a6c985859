//! Nibble under the kernel: its calls, its frames and its objects. The runner's leak check is half of each test.

use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::Medium;
use libtwz::name;
use nibble::{Error, Options, Store};

use crate::support::*;

tests![
    gets_and_puts_hardly_enter_the_kernel,
    a_store_takes_frames_as_it_fills_and_gives_them_back,
    a_store_goes_with_its_name_whatever_its_killed_clients_held,
    a_store_outlives_its_name_while_it_is_open,
];

const VALUE: [u8; 1000] = [7; _];

fn options(size: u64) -> Options {
    Options::new(size).background(false)
}

/// A volatile path and a persistent one.
fn paths() -> [String; 2] {
    ["/tmp", "/home"].map(|folder| format!("{folder}/native-{}", std::process::id()))
}

fn gets_and_puts_hardly_enter_the_kernel() {
    for path in paths() {
        let store = options(16 << 20).in_place(true).create(&path).unwrap();
        let mut value = Vec::with_capacity(8);
        store.put(1, [0; 8]).unwrap();
        let is_on_disk = path.starts_with("/home") && store_medium() == Medium::Paged;
        let (puts, expected) = if is_on_disk { (100, entries_for(100, 8, 99)) } else { (5000, 0..=99) };
        let (calls, faults) = kernel_entries(|| {
            for _ in 0..puts {
                store.put(1, [1; 8]).unwrap();
                assert!(store.get_into(1, &mut value).unwrap() && !store.contains(2).unwrap());
            }
        });
        // A thread that moves to another CPU takes a segment for that CPU's head, once.
        assert!(expected.contains(&(calls + faults)), "{calls} calls and {faults} faults");
        name::unlink(&path).unwrap();
    }
}

fn a_store_takes_frames_as_it_fills_and_gives_them_back() {
    const KEYS: u64 = 16 << 10;
    let (store, empty) = frames_taken(|| options(64 << 20).create_volatile().unwrap());
    let ((), filled) = frames_taken(|| (0..KEYS).for_each(|key| store.put(key, VALUE).unwrap()));
    let ((), emptied) = frames_taken(|| {
        (0..KEYS).filter(|key| key % 16 != 0).for_each(|key| assert!(store.delete(key).unwrap()));
        store.compact().unwrap();
    });
    assert!(
        empty < 256 && (4048..5000).contains(&filled) && filled + emptied < 1200,
        "{empty} {filled} {emptied}"
    );
    assert_eq!(store.check(), Ok(KEYS / 16));
}

fn a_store_goes_with_its_name_whatever_its_killed_clients_held() {
    for path in paths() {
        let (id, ready) = (options(256 << 10).create(&path).unwrap().id(), Raw::new());
        let child = Child::fork(|| {
            let store = Store::open(&path).unwrap();
            store.put("large", vec![1; 100 << 10]).unwrap();
            let _guard = store.guard().unwrap();
            ready.set(0, 1);
            until(|| false);
        });
        until(|| ready.word(0).load(SeqCst) == 1);
        let store = options(0).open_id(id).unwrap();
        child.kill();
        child.wait();
        // They write the log over four times, which the guard would not allow.
        (0..1000).for_each(|step| store.put(step % 10, VALUE).unwrap());
        assert_eq!((store.put("more", vec![1; 200 << 10]), store.check()), (Err(Error::Full), Ok(11)));
        drop(store);
        assert_eq!(run_program("/bin/rm", &[&path]), Ok(String::new()));
        assert!(!exists(id));
    }
}

fn a_store_outlives_its_name_while_it_is_open() {
    for path in paths() {
        let store = Options::new(8 << 20).create(&path).unwrap();
        name::unlink(&path).unwrap();
        (0..4000).for_each(|key| store.put(key, VALUE).unwrap());
        assert_eq!(store.check(), Ok(4000));
        let id = store.id();
        drop(store);
        assert!(!exists(id));
    }
}
