//! Alice leaves a list of raw pointers. Bob reads it, although he has memory of his own at its address.

use std::ptr::{null, with_exposed_provenance_mut};

use libtwz::abi::Protection;
use spacejmp::{ADDRESSES, Attachment, Segment, Space, Terms};

use crate::Result;

const BASE: u64 = ADDRESSES.start;
const SIZE: u64 = 16 << 20;

#[repr(C)]
struct Node {
    word: [u8; 24],
    next: *const Node,
}

/// The first node has no word.
fn node(index: usize) -> *mut Node {
    with_exposed_provenance_mut::<Node>(BASE as usize).wrapping_add(index)
}

pub fn alice(path: &str, words: &[&str]) -> Result {
    let segment = Segment::alloc(
        format!("{path}.data"),
        BASE,
        SIZE,
        Terms { others: Protection::READ, ..Terms::default() },
    )?;
    Attachment::primary().add(&segment, Protection::READ_WRITE)?;
    for (index, text) in [""].iter().chain(words).enumerate() {
        let word = std::array::from_fn(|place| text.as_bytes().get(place).copied().unwrap_or(0));
        // SAFETY: the segment has room for more nodes than a command has words.
        unsafe {
            node(index).write(Node { word, next: if index < words.len() { node(index + 1) } else { null() } })
        };
    }
    segment.sync(segment.addresses())?;
    // SAFETY: no reference into it is left.
    unsafe { Attachment::primary().remove(&segment) }?;
    Ok(Space::create(path, Protection::READ)?.add(&segment, Protection::READ)?)
}

pub fn bob(path: &str) -> Result {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the flags replace nothing.
    let own = unsafe { libc::mmap(node(0).cast(), 4096, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) }
        .cast::<u64>();
    if own.addr() as u64 != BASE {
        return Err(std::io::Error::last_os_error().into());
    }
    let attached = Space::find(path)?.attach()?;
    // SAFETY: Bob uses his own word only in the primary space and the list only in Alice's, and he trusts her pointers.
    unsafe {
        own.write_volatile(42);
        attached.switch()?;
        for node in std::iter::successors((*node(0)).next.as_ref(), |node| node.next.as_ref()) {
            println!("{node:p}: {}", String::from_utf8_lossy(&node.word).trim_end_matches('\0'));
        }
        Attachment::primary().switch()?;
        println!("{own:p}: Bob's own {}", own.read_volatile());
    }
    Ok(())
}
