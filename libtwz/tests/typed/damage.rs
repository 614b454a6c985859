//! Objects that someone has scribbled on. The result must be an error or a wrong value, never a fault or a hang.

use std::sync::atomic::Ordering::Relaxed;

use libtwz::abi::{OBJECT_SIZE, Protection};
use libtwz::object::{BASE_OFFSET, DATA_END, Target};
use libtwz::tx::raw::Writers;
use libtwz::{Error, Object, Result, transaction};

use crate::format::{HEADS, LOCK, METADATA, TOP_PAGE, fot_entry, mix};
use crate::support::*;

fn open(object: &Object<Node>) -> Result<Object<Node>> {
    Object::open(object.id(), Protection::READ_WRITE)
}

/// What `look` gives while some bits of one word are flipped.
fn while_flipped<R>(object: &Object<Node>, offset: u64, bits: u64, look: impl FnOnce() -> R) -> R {
    word(object, offset).fetch_xor(bits, Relaxed);
    let found = look();
    word(object, offset).fetch_xor(bits, Relaxed);
    found
}

#[test]
fn damaged_metadata_is_named() {
    let list = node(1);
    let cases = [Error::NotTyped, Error::UnknownFormat(3)].into_iter().chain([Error::CorruptMetadata; 4]);
    for (offset, error) in (METADATA..).step_by(8).zip(cases) {
        assert_eq!(while_flipped(&list, offset, 2, || open(&list).err()), Some(error));
    }
    for (bytes, name) in [(b"ab\x1b[2Jcd", "ab"), (b"abc\xffdefg", "abc"), (b"\xffbcdefgh", "")] {
        word(&list, METADATA + 48).store(u64::from_le_bytes(*bytes), Relaxed);
        assert_eq!(open(&list).unwrap().description().unwrap().type_name(), name);
    }
}

#[test]
fn a_corrupt_pointer_gives_an_error() {
    let (list, other) = (node(1), node(2));
    list.tx(|tx| list.next.store(tx, &other)).unwrap();
    let error = |bits: u64| {
        word(&list, offset_of(&list.next)).store(bits, Relaxed);
        list.next.load().err()
    };
    for index in [0, 1 << 40] {
        for offset in [8, BASE_OFFSET - 8, BASE_OFFSET + 4, DATA_END - 8, METADATA, OBJECT_SIZE + 4096] {
            assert_eq!(error(index | offset), Some(Error::BadOffset), "{index}:{offset:#x}");
        }
        assert_eq!(error(index | (DATA_END - 16)), None);
    }
    for index in [2, 65_535, 65_536, 65_537, 1_048_464, 1_048_465, (1 << 24) - 1] {
        assert_eq!(error(u64::from(index) << 40 | BASE_OFFSET), Some(Error::BadFotEntry(index)));
    }
}

#[test]
fn every_bit_of_an_fot_entry_is_checked() {
    let (list, other) = (volatile(1), volatile(2));
    list.tx(|tx| list.next.store(tx, &other)).unwrap();
    for (offset, bit) in (0..256).map(|bit| (fot_entry(1) + bit / 64 * 8, 1 << (bit % 64))) {
        let errors = while_flipped(&list, offset, bit, || (list.next.load().err(), list.check().err()));
        assert_eq!(errors, (Some(Error::BadFotEntry(1)), Some(Error::BadFotEntry(1))));
    }
    assert_eq!(list.values(), [1, 2]);
}

#[test]
fn a_damaged_heap_is_refused_and_not_made_worse() {
    let list = volatile(0);
    let nodes: Vec<&Node> =
        list.tx(|tx| (0..3).map(|value| tx.alloc(&*list, Node::new(value))).collect()).unwrap();
    list.tx(|tx| tx.free(nodes[1])).unwrap();
    let (gap, sound) = (offset_of(nodes[1]), list.check());
    // The gap's header, its links and its size, and the first free block of its class.
    for offset in [gap - 8, gap, gap + 16, TOP_PAGE + 0x218] {
        let errors = while_flipped(&list, offset, 64, || {
            [list.check().err(), list.tx(|tx| list.push(tx, 1)).err(), list.tx(|tx| tx.free(nodes[0])).err()]
        });
        assert_eq!((errors, list.check()), ([Some(Error::CorruptHeap); 3], sound), "{offset:#x}");
    }
}

#[test]
fn a_heap_whose_length_was_wiped_does_not_pass_for_an_empty_one() {
    let list = node(1);
    list.next.alloc(Node::new(2)).unwrap();
    word(&list, TOP_PAGE + 0x208).store(0, Relaxed);
    assert_eq!([list.check().err(), list.tx(|tx| list.push(tx, 3)).err()], [Some(Error::CorruptHeap); 2]);
}

#[test]
fn an_object_opens_with_one_damaged_head_but_not_with_two() {
    let list = node(1);
    word(&list, HEADS[1]).store(1, Relaxed);
    assert_eq!(open(&list).map(|list| list.values()), Ok(vec![1]));
    HEADS.iter().for_each(|&head| word(&list, head).store(1, Relaxed));
    assert_eq!([open(&list).err(), list.tx(|_| Ok(())).err()], [Some(Error::CorruptLog); 2]);
}

/// A list with gaps in its heap, and with an FOT entry of each kind.
fn sample(other: &Object<Node>) -> Object<Node> {
    let list = volatile(0);
    list.tx(|tx| list.next.bind(tx, Target::path("/no/such/path")).and(list.next.store(tx, other))).unwrap();
    list.tx(|tx| (0..12).try_for_each(|value| list.push(tx, value))).unwrap();
    let mut node = &*list;
    for _ in 0..4 {
        list.tx(|tx| node.pop(tx)).unwrap();
        node = node.next.load().unwrap().unwrap();
    }
    list
}

/// Uses every part of the library on `list`, and counts the errors.
fn exercise(list: &Object<Node>, other: &Object<Node>) -> usize {
    let walk =
        |list: &Node| (0..20).try_fold(list, |node, _| Ok(node.next.load()?.unwrap_or(node))).map(drop);
    let work = |list: &Object<Node>| {
        [
            walk(list),
            list.check().map(drop),
            list.tx(|tx| list.pop(tx).and(list.pop(tx)).and(list.push(tx, 1))),
            list.tx(|tx| tx.alloc(&**list, [7u64; 9]).and(other.value.set(tx, 1))),
            list.tx(|tx| tx.retarget(&**list, 1, Target::id(other.id()))),
            list.tx(|tx| tx.nested(|tx| list.push(tx, 2).and(ABORT)).or(Ok(()))),
        ]
    };
    let outcomes = open(list).map_or_else(|error| [Err(error); 6], |opened| work(&opened));
    outcomes.into_iter().chain(work(list)).filter(Result::is_err).count()
}

#[test]
fn random_scribbles_never_cause_a_fault_or_a_hang() {
    let (other, mut random, mut errors) = (volatile(0), fastrand::Rng::with_seed(2), 0);
    assert_eq!(exercise(&sample(&other), &other), 0);
    for round in 0..rounds(600) {
        let list = sample(&other);
        let offsets = (BASE_OFFSET..BASE_OFFSET + 600).chain(TOP_PAGE..OBJECT_SIZE).step_by(8);
        let used: Vec<u64> = offsets.filter(|&offset| word(&list, offset).load(Relaxed) != 0).collect();
        let mut scribble = || {
            for _ in 0..random.u8(1..4) {
                let [place, model] = [(); 2].map(|()| word(&list, used[random.usize(..used.len())]));
                let flipped = place.load(Relaxed) ^ 1 << random.u32(..64);
                let values =
                    [0, u64::MAX, random.u64(..), flipped, model.load(Relaxed), random.u64(512..600) * 8];
                place.store(values[random.usize(..values.len())], Relaxed);
            }
        };
        // Half of the damage comes in the middle of a transaction.
        let _ = match round % 2 {
            0 => list.tx(|tx| list.pop(tx).and(list.push(tx, 1)).map(|()| scribble()).and(list.pop(tx))),
            _ => {
                scribble();
                Ok(())
            }
        };
        errors += usize::from(exercise(&list, &other) > 0);
    }
    assert!(errors as u64 > rounds(100), "only {errors} scribbles were noticed");
}

#[test]
fn random_logs_with_right_checksums_never_cause_a_fault_or_a_hang() {
    let (other, mut random) = (volatile(0), fastrand::Rng::with_seed(3));
    for _ in 0..rounds(400) {
        let list = sample(&other);
        let generation =
            HEADS.map(|head| word(&list, head + 8).load(Relaxed) >> 8).into_iter().max().unwrap();
        let (mut offset, mut sum) = (TOP_PAGE + 0x400, mix(1, generation << 8));
        for _ in 0..random.u8(1..6) {
            let starts =
                [0, BASE_OFFSET, DATA_END - 16, TOP_PAGE + 0x200, TOP_PAGE + 0x3f0, OBJECT_SIZE - 64];
            let (kind, start, length) =
                (random.u64(1..9), starts[random.usize(..6)] + random.u64(..32), random.u64(..48));
            let count = if kind == 2 { 0 } else { (start + length).div_ceil(8) - start / 8 };
            let payload = (0..count).map(|_| random.u64(..) >> random.u32(..64));
            for value in [kind << 60 | length << 30 | start].into_iter().chain(payload) {
                word(&list, offset).store(value, Relaxed);
                (offset, sum) = (offset + 8, mix(sum, value));
            }
            sum = sum & !0xffff | (count + 2);
            word(&list, offset).store(sum, Relaxed);
            offset += 8;
        }
        exercise(&list, &other);
        assert_eq!(list.description().map(|base| base.base_size), Ok(16), "a log changed the metadata");
    }
}

#[test]
fn nothing_outside_the_data_can_be_added_to_a_transaction() {
    let list = node(1);
    let object = list.as_ptr().addr() - BASE_OFFSET as usize;
    for (start, end) in
        [(0, 8), (DATA_END - 4, DATA_END + 4), (METADATA, METADATA + 8), (BASE_OFFSET, 1 << 40)]
    {
        // SAFETY: the handle keeps the object mapped.
        let outcome = transaction(|tx| unsafe {
            tx.add(object + start as usize..object + end as usize, Writers::Anyone)
        });
        assert_eq!(outcome, Err(Error::BadOffset));
    }
}

#[test]
fn rubbish_in_the_lock_word_blocks_nobody() {
    let list = node(0);
    for rubbish in [1, 1 << 62, 1 << 63, 3 << 62, u64::MAX] {
        word(&list, LOCK).store(rubbish, Relaxed);
        list.tx(|tx| list.value.update(tx, |value| value + 1)).unwrap();
        word(&list, LOCK).store(rubbish, Relaxed);
        assert_eq!(list.read(|| Ok(list.value.get())), Ok(open(&list).unwrap().value.get()));
    }
    assert_eq!(list.value.get(), 5);
}
