//! Tests of the store as a whole. The power-cut simulator adds cuts that lose or reorder writes.

mod model;
mod operations;
mod refusals;

use core::cell::Cell;
use core::ops::Range;

use licorice_abi::{CreateSpec, ObjectFlags, ObjectId};

use crate::{Catalog, Device, Draft, PAGE_BYTES, Record, Store, frame_address};

const ROOT: ObjectId = id(1000);

const fn id(low: u64) -> ObjectId {
    ObjectId { low, high: 1 }
}

/// A device that holds the store to its side of the contract, and notes every write.
#[derive(Clone, Default)]
struct Memory {
    bytes: Vec<u8>,
    writes: Vec<(u64, Vec<u8>)>,
    /// How many more times `admits` says yes, if that is limited.
    patience: Cell<Option<u32>>,
}

impl Memory {
    fn blank(frames: u32) -> Self {
        Self::with(vec![0; frame_address(frames) as usize])
    }

    fn with(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }

    fn place(&self, address: u64, length: usize) -> Range<usize> {
        assert!(address as usize % PAGE_BYTES + length <= PAGE_BYTES && address < self.bytes.len() as u64);
        address as usize..address as usize + length
    }
}

impl Device for &mut Memory {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read(&self, address: u64, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.bytes[self.place(address, buffer.len())]);
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        let place = self.place(address, bytes.len());
        self.bytes[place].copy_from_slice(bytes);
        self.writes.push((address, bytes.to_vec()));
    }

    fn store(&mut self, address: u64, word: u64) {
        assert!(address.is_multiple_of(8));
        self.write(address, &word.to_le_bytes());
    }

    fn flush(&mut self, addresses: Range<u64>) {
        self.place(addresses.start, (addresses.end - addresses.start) as usize);
    }

    fn fence(&mut self) {}

    fn admits(&self, _: usize) -> bool {
        self.patience.replace(self.patience.get().map(|left| left.saturating_sub(1))) != Some(0)
    }
}

type Mounted<'a> = Store<&'a mut Memory>;

fn mount(memory: &mut Memory) -> Mounted<'_> {
    Store::mount_or_format(memory, ROOT).unwrap()
}

fn record(flags: ObjectFlags) -> Record {
    Record::new(&CreateSpec { flags, ..CreateSpec::default() }, ObjectId::ROOT_CONTEXT).unwrap()
}

/// Creates an object with `pages` pages that only its tie to `anchor` keeps.
fn create(store: &mut Mounted<'_>, id: ObjectId, anchor: ObjectId, pages: usize) {
    let mut draft = Draft::default();
    store.stage(&mut draft, 0, &vec![id.low as u8; pages * PAGE_BYTES]).unwrap();
    store.create(id, record(ObjectFlags::DELETED), Some(anchor), draft).unwrap();
}

/// The bytes of an object's first pages.
fn contents(store: &Mounted<'_>, id: ObjectId, pages: u32) -> Vec<u8> {
    let mut bytes = vec![0; pages as usize * PAGE_BYTES];
    for (page, frame) in Catalog::pages(store, id, 0..pages) {
        store.device().read(frame_address(frame), &mut bytes[page as usize * PAGE_BYTES..][..PAGE_BYTES]);
    }
    bytes
}
