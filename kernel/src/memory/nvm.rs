//! The machine's persistent memory as the store's device: all its stretches in a row, lowest first.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::PAGE_SIZE;
use licorice_store::Device;

use super::{Frame, PAGE_BYTES, pools};
use crate::arch::acpi::Machine;
use crate::arch::write_back::WriteBack;

pub struct Nvm {
    /// Physical frame numbers.
    stretches: Vec<Range<u32>>,
    write_back: WriteBack,
}

impl Nvm {
    pub fn find(machine: &Machine) -> Option<Self> {
        let mut stretches: Vec<_> = pools::persistent_frames(machine).collect();
        stretches.sort_unstable_by_key(|frames| frames.start);
        (!stretches.is_empty()).then(|| Self { stretches, write_back: WriteBack::detect() })
    }

    /// The frame that the store knows by `number`.
    pub fn frame(&self, mut number: u32) -> Frame {
        for frames in &self.stretches {
            match number.checked_sub(frames.end - frames.start) {
                Some(rest) => number = rest,
                None => return Frame::persistent(frames.start + number),
            }
        }
        unreachable!("the store stays inside its device")
    }

    fn locate(&self, address: u64) -> (Frame, usize) {
        (self.frame((address / PAGE_SIZE) as u32), (address % PAGE_SIZE) as usize)
    }
}

/// Whole words are moved one by one, because an emulator runs `rep movsb` as a loop of one byte.
impl Device for Nvm {
    fn size(&self) -> u64 {
        self.stretches.iter().map(|frames| frames.len() as u64 * PAGE_SIZE).sum()
    }

    fn read(&self, address: u64, buffer: &mut [u8]) {
        let (frame, offset) = self.locate(address);
        match buffer.as_chunks_mut::<8>() {
            (chunks, []) if offset.is_multiple_of(8) => (chunks.iter_mut().zip(&frame.words()[offset / 8..]))
                .for_each(|(chunk, word)| *chunk = word.load(Relaxed).to_le_bytes()),
            _ => frame.read(offset, buffer),
        }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        let (frame, offset) = self.locate(address);
        match bytes.as_chunks::<8>() {
            (chunks, []) if offset.is_multiple_of(8) => (chunks.iter().zip(&frame.words()[offset / 8..]))
                .for_each(|(chunk, word)| word.store(u64::from_le_bytes(*chunk), Relaxed)),
            _ => frame.write(offset, bytes),
        }
    }

    fn load(&self, address: u64) -> u64 {
        let (frame, offset) = self.locate(address);
        frame.words()[offset / 8].load(Relaxed)
    }

    fn store(&mut self, address: u64, word: u64) {
        let (frame, offset) = self.locate(address);
        frame.words()[offset / 8].store(word, Relaxed);
    }

    fn zero(&mut self, addresses: Range<u64>) {
        match (self.locate(addresses.start), (addresses.end - addresses.start) as usize) {
            ((frame, _), PAGE_BYTES) => frame.fill(|_| 0),
            ((frame, offset), length) => frame.copy_from(offset, Frame::zeros(), 0, length),
        }
    }

    fn flush(&mut self, addresses: Range<u64>) {
        let (frame, offset) = self.locate(addresses.start);
        self.write_back.start(&frame, offset, (addresses.end - addresses.start) as usize);
    }

    fn fence(&mut self) {
        self.write_back.finish();
    }

    fn is_blank(&self) -> bool {
        self.stretches.iter().cloned().flatten().map(Frame::persistent).all(|frame| {
            let chunks = frame.words().as_chunks::<64>().0;
            chunks.iter().all(|words| words.iter().fold(0, |bits, word| bits | word.load(Relaxed)) == 0)
        })
    }

    fn admits(&self, bytes: usize) -> bool {
        pools::admit_with(bytes.div_ceil(PAGE_BYTES)).is_ok()
    }
}

/// Stops the boot if persistent memory that is to serve as ordinary memory has some of a store.
pub fn check_borrowed(machine: &Machine) {
    let all = || {
        machine
            .borrowed_ranges
            .iter()
            .chain(&machine.persistent_ranges)
            .map(|range| pools::frames_in(range.clone()))
    };
    for borrowed in machine.borrowed_ranges.iter().filter_map(|range| pools::frames_in(range.clone()).next())
    {
        // A store runs through the stretches in the order of their addresses.
        let reaches_it = |first: u32| {
            let between: usize = all()
                .filter(|frames| (first..borrowed).contains(&frames.start))
                .map(|frames| frames.len())
                .sum();
            let header = Frame::persistent(first);
            licorice_store::claimed_frames(|index| header.words()[index].load(Relaxed)) > between as u64
        };
        if all().filter_map(|mut frames| frames.next()).any(|first| first <= borrowed && reaches_it(first)) {
            crate::stop::cannot_boot!("nvm_tier: that persistent memory has a store, which would be lost");
        }
    }
}
