//! The bytes that `docs/object-format.md` describes. Objects record them, so they must never change.

use std::sync::atomic::Ordering::Relaxed;

use libtwz::object::{BASE_OFFSET, DATA_END, Target};
use libtwz::{BaseType, Object};

use crate::support::*;

pub const TOP_PAGE: u64 = 0x3fff_f000;
pub const HEADS: [u64; 2] = [0x3fff_fb80, 0x3fff_fd00];
pub const LOCK: u64 = 0x3fff_fec0;
pub const METADATA: u64 = 0x3fff_ff00;

pub fn fot_entry(index: u64) -> u64 {
    0x3fff_f200 - 32 * index
}

pub fn mix(sum: u64, word: u64) -> u64 {
    let product = u128::from(sum ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

fn sum(start: u64, words: &[u64]) -> u64 {
    words.iter().copied().fold(start, mix)
}

fn words<const N: usize>(object: &Object<Node>, offset: u64) -> [u64; N] {
    std::array::from_fn(|index| word(object, offset + 8 * index as u64).load(Relaxed))
}

fn header(at: u64, low: u64) -> u64 {
    mix(at << 32, low) << 32 | low
}

const MAGIC: u64 = u64::from_le_bytes(*b"Licorice");

#[test]
fn the_metadata_is_the_documented_one() {
    let (checksum, name) =
        (sum(MAGIC, &[1, Node::ID, Node::VERSION, 16]), u64::from_le_bytes(*b"Node\0\0\0\0"));
    assert_eq!(words(&node(1), METADATA), [MAGIC, 1, Node::ID, Node::VERSION, 16, checksum, name, 0]);
    assert_eq!((BASE_OFFSET, DATA_END), (0x1000, 0x3c00_0000));
}

#[test]
fn pointers_and_fot_entries_are_the_documented_ones() {
    let (list, other) = (node(1), node(2));
    let id = other.id();
    list.tx(|tx| list.next.store(tx, &other)).unwrap();
    assert_eq!(words(&list, 0x1008), [1 << 40 | 0x1000]);
    assert_eq!(
        words(&list, fot_entry(1)),
        [id.low, id.high, 0, sum(0, &[11, id.low, id.high, 0]) << 8 | 11, 1]
    );
    list.tx(|tx| list.next.bind(tx, Target::path("/a"))).unwrap();
    let ([base_type], name) = (words(&list, METADATA + 40), sum(2, &[0x2f, 0x61]));
    let seal = sum(0, &[27, name, 0, base_type]) << 8 | 27;
    assert_eq!(words(&list, fot_entry(2)), [2 << 30 | 0x1020, 0, base_type, seal]);
}

#[test]
fn the_heap_is_the_documented_one() {
    let list = node(1);
    let large = list.tx(|tx| tx.alloc(&*list, [0u8; 400])).unwrap();
    list.next.alloc(Node::new(2)).unwrap();
    list.tx(|tx| tx.free(large)).unwrap();
    assert_eq!(words(&list, 0x1018), [header(0x1018, 416), 0]);
    assert_eq!(words(&list, 0x11b0), [416, header(0x11b8, 32 | 3), 2]);
    assert_eq!(words(&list, TOP_PAGE + 0x208), [mix(1, 448) << 32 | 448, 1 << 15]);
    assert_eq!(words(&list, TOP_PAGE + 0x218 + 8 * 15), [0x1018]);
}

#[test]
fn the_log_and_its_head_are_the_documented_ones() {
    let (list, span) = (node(1), 8 << 30 | 0x1000);
    list.tx(|tx| list.value.set(tx, 2)).unwrap();
    let record = [1 << 60 | span, 1];
    assert_eq!(words(&list, TOP_PAGE + 0x400), [record[0], record[1], sum(mix(1, 0), &record) & !0xffff | 3]);
    assert_eq!(words(&list, HEADS[1]), [sum(0, &[1 << 8 | 2, span, 2]), 1 << 8 | 2, span, 2]);
}
