//! A key-value store with no server. A client enters it by switching, and the segment's lock keeps writers apart.
//!
//! One space has the segment for writing, and another for reading. A put adds an entry and then links it with one store, so a
//! client that is killed leaves the store whole. Nothing is freed.

use std::ptr::with_exposed_provenance_mut;
use std::slice;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use libtwz::abi::{OBJECT_SIZE, Protection};
use spacejmp::{ADDRESSES, Attachment, Segment, Space, Terms};

use crate::Result;

const BASE: u64 = ADDRESSES.start + OBJECT_SIZE;
const BUCKETS: usize = 4096;

/// The entries follow it.
#[repr(C)]
struct Table {
    used: usize,
    buckets: [*const Entry; BUCKETS],
}

/// Its key and its value follow it.
#[repr(C)]
struct Entry {
    next: *const Entry,
    lengths: [usize; 2],
}

fn bucket(key: &[u8]) -> usize {
    key.iter().fold(0, |hash: usize, &byte| hash.wrapping_mul(31).wrapping_add(byte.into())) % BUCKETS
}

/// Proves that the thread is inside the store.
struct Visit(*mut Table);

impl Visit {
    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        // SAFETY: the lock keeps writers out, and those are trusted to leave sound pointers.
        unsafe {
            let mut entry = (*self.0).buckets[bucket(key)];
            while let Some(&Entry { next, lengths: [key_length, length] }) = entry.as_ref() {
                let (found, value) = slice::from_raw_parts(entry.add(1).cast::<u8>(), key_length + length)
                    .split_at(key_length);
                if found == key {
                    return Some(value.to_vec());
                }
                entry = next;
            }
        }
        None
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result {
        let (bytes, table) = ([key, value].concat(), self.0);
        // SAFETY: the lock keeps all others out, and the entry lies in the segment.
        unsafe {
            let (start, head) = (size_of::<Table>() + (*table).used, &raw mut (*table).buckets[bucket(key)]);
            let size = (size_of::<Entry>() + bytes.len()).next_multiple_of(8);
            let entry = Some(table.wrapping_byte_add(start).cast::<Entry>())
                .filter(|_| start + size <= OBJECT_SIZE as usize);
            let entry = entry.ok_or("the store is full")?;
            (*table).used += size;
            entry.write(Entry { next: *head, lengths: [key.len(), value.len()] });
            entry.add(1).cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
            compiler_fence(SeqCst);
            *head = entry;
        }
        Ok(())
    }
}

fn visit<T>(attached: &Attachment, work: impl FnOnce(&Visit) -> T) -> Result<T> {
    // SAFETY: the program has nothing at the store's address, and nothing that `work` returns points there.
    unsafe {
        attached.switch()?;
        let outcome = work(&Visit(with_exposed_provenance_mut(BASE as usize)));
        Attachment::primary().switch()?;
        Ok(outcome)
    }
}

fn attach(path: &str, door: &str) -> Result<Attachment> {
    Ok(Space::find(format!("{path}/{door}"))?.attach()?)
}

/// Anyone may read the store, and only its owner write it.
pub fn create(path: &str) -> Result {
    std::fs::create_dir(path)?;
    let segment = Segment::alloc(
        format!("{path}/data"),
        BASE,
        OBJECT_SIZE,
        Terms { others: Protection::READ, is_lockable: true },
    )?;
    for (door, rights) in [("reading", Protection::READ), ("writing", Protection::READ_WRITE)] {
        Space::create(format!("{path}/{door}"), Protection::READ)?.add(&segment, rights)?;
    }
    Ok(())
}

pub fn put(path: &str, key: &str, value: &str) -> Result {
    visit(&attach(path, "writing")?, |store| store.put(key.as_bytes(), value.as_bytes()))?
}

pub fn get(path: &str, key: &str) -> Result {
    let value = visit(&attach(path, "reading")?, |store| store.get(key.as_bytes()))?.ok_or("no such key")?;
    println!("{}", String::from_utf8_lossy(&value));
    Ok(())
}

/// Adds one to a number, so many times.
pub fn count(path: &str, key: &str, times: &str) -> Result {
    let add_one = |store: &Visit| {
        let old: u64 = String::from_utf8(store.get(key.as_bytes()).unwrap_or("0".into()))?.parse()?;
        store.put(key.as_bytes(), old.wrapping_add(1).to_string().as_bytes())
    };
    let attached = attach(path, "writing")?;
    (0..times.parse::<u64>()?).try_for_each(|_| visit(&attached, add_one)?)
}
