extern crate std;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::vec::Vec;
use std::{format, thread, vec};

use super::*;

/// Stands in for an object. Its pages are given out when they are first touched.
struct Memory(Vec<AtomicU64>);

impl Memory {
    fn new() -> Self {
        let mut words = core::mem::ManuallyDrop::new(vec![0u64; OBJECT_SIZE as usize / 8]);
        // SAFETY: the two types have the same layout here, and the old vector is never dropped.
        Self(unsafe { Vec::from_raw_parts(words.as_mut_ptr().cast(), words.len(), words.capacity()) })
    }

    fn entries(&self) -> Entries<'_> {
        Entries { base: self.0.as_ptr().cast(), object: PhantomData }
    }

    /// Discards the start of each area, which is all that these tests reach.
    fn discard(&self, idle: Idle) {
        let Some(idle) = idle else { return };
        let words = &self.0[idle.start as usize / 8..idle.end as usize / 8];
        words.iter().take(1 << 16).for_each(|word| word.store(0, Relaxed));
    }

    fn put(&self, number: u64, value: u64) {
        self.discard(self.entries().put(&name(number), entry(value)).unwrap());
    }

    fn remove(&self, number: u64) {
        self.discard(self.entries().remove(&name(number)));
    }

    fn listing(&self) -> Vec<(Vec<u8>, Entry)> {
        let mut cookie = 0;
        let listed = core::iter::from_fn(|| self.entries().next(&mut cookie));
        let mut listing: Vec<_> = listed.map(|(name, entry)| (name.to_vec(), entry)).collect();
        listing.sort_by(|left, right| left.0.cmp(&right.0));
        listing
    }
}

struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }
}

/// Names of every size class, most of them short.
fn name(number: u64) -> Name {
    let width = if number.is_multiple_of(7) { number as usize % 256 } else { 0 };
    Name::new(format!("{number:-<width$}").as_bytes()).unwrap()
}

fn entry(value: u64) -> Entry {
    Entry { id: ObjectId { low: value, high: !value }, kind: Kind::Regular }
}

#[test]
fn entries_behave_like_a_map() {
    let (memory, mut model, mut random) = (Memory::new(), BTreeMap::new(), Random(1));
    for (names, puts_in_ten) in [(20, 5), (3000, 8), (3000, 0), (100, 5), (500, 3)] {
        for _ in 0..30_000 {
            let (number, value) = (random.next() % names, random.next());
            if random.next() % 10 < puts_in_ten {
                memory.put(number, value);
                model.insert(name(number).to_vec(), entry(value));
            } else {
                memory.remove(number);
                model.remove(&*name(number));
            }
            let probe = name(random.next() % names);
            assert_eq!(memory.entries().get(&probe), model.get(&*probe).copied());
        }
        assert_eq!(memory.listing(), model.clone().into_iter().collect::<Vec<_>>());
        assert_eq!(memory.entries().is_empty(), model.is_empty());
    }
}

#[test]
fn a_small_or_emptied_directory_keeps_to_one_page() {
    let memory = Memory::new();
    let is_one_page = || memory.entries().table().is_small() && memory.entries().records_end() <= PAGE_SIZE;
    for number in (1..20_000).filter(|number| number % 7 != 0) {
        memory.put(number, 0);
        memory.remove(number.wrapping_sub(21));
        assert!(is_one_page());
    }
    (0..20_000).for_each(|number| memory.put(number, 0));
    (0..20_000).for_each(|number| memory.remove(number));
    assert!(is_one_page());
}

#[test]
fn a_reader_always_finds_a_name_that_stays() {
    let (memory, done) = (Memory::new(), AtomicBool::new(false));
    memory.put(1, 0);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                let found = memory.entries().get(&name(1)).expect("the name vanished");
                assert_eq!(found, entry(found.id.low));
            }
        });
        for round in 0..100 {
            (2..300).for_each(|number| memory.put(round * 300 + number, number));
            for number in 2..300 {
                memory.remove(round * 300 + number);
                memory.put(1, number);
            }
        }
        done.store(true, Relaxed);
    });
}

#[test]
fn scribbles_cause_no_panic_and_no_endless_loop() {
    let mut random = Random(7);
    for _ in 0..200 {
        let memory = Memory::new();
        for _ in 0..100 {
            // A large table or record area only makes the bounded loops slow, so that word gets small numbers.
            let word = CONTROL_OFFSET / 8 + random.next() % 400;
            let mask = if word == CONTROL_OFFSET / 8 + 1 { 0xffff_0000_000f } else { u64::MAX };
            memory.0[word as usize].store(random.next() & mask, Relaxed);
            let _ = memory.entries().put(&name(random.next() % 50), entry(1));
            let _ = memory.entries().remove(&name(random.next() % 50));
        }
        memory.entries().recover();
        memory.listing();
    }
}
