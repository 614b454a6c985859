//! The store's device on the host: memory, perhaps under an overlay that takes the writes, and a trace of its use.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use licorice_abi::PAGE_SIZE;
use licorice_store::{Device, frame_address};

use crate::memory::Memory;
use crate::trace::{Agent, Detail, Event, Origin, Trace};
use crate::traffic::{Class, Counter};

pub type Page = [u8; PAGE_SIZE as usize];

pub struct Medium {
    memory: Arc<Memory>,
    /// How much of it the store sees.
    size: u64,
    overlay: Option<Overlay>,
    pub trace: Trace,
    pub counter: Option<Counter>,
    pub is_written: bool,
    /// The frames whose bytes have been lost.
    pub damaged: BTreeSet<u32>,
}

/// Copies of the frames that have been written. A private mapping would not do, as a frame has many mappings.
struct Overlay {
    memory: Memory,
    is_copied: Vec<bool>,
}

/// The numbers of the words that some bytes touch.
pub fn words_under(bytes: Range<u64>) -> Range<usize> {
    if bytes.is_empty() { 0..0 } else { (bytes.start / 8) as usize..bytes.end.div_ceil(8) as usize }
}

impl Medium {
    pub fn new(memory: Arc<Memory>, size: u64, detail: Detail) -> Self {
        Self {
            size: size.min(memory.size()),
            memory,
            overlay: None,
            trace: Trace::new(detail),
            counter: None,
            is_written: false,
            damaged: BTreeSet::new(),
        }
    }

    /// A medium whose writes never reach `memory`.
    pub fn over(memory: Memory) -> io::Result<Self> {
        let size = memory.size();
        let is_copied = vec![false; size.div_ceil(PAGE_SIZE) as usize];
        let overlay = Some(Overlay { memory: Memory::new(size)?, is_copied });
        Ok(Self { overlay, ..Self::new(Arc::new(memory), size, Detail::Nothing) })
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn has_overlay(&self) -> bool {
        self.overlay.is_some()
    }

    /// Lets the store see `size` bytes, and lengthens the file if it has fewer.
    pub fn extend(&mut self, size: u64) -> io::Result<()> {
        if size > self.memory.size() {
            self.memory.file().set_len(size)?;
            self.memory = Arc::new(Memory::of(self.memory.file().try_clone()?, true)?);
        }
        self.size = size;
        Ok(())
    }

    #[inline]
    fn holder(&self, address: u64) -> &Memory {
        match &self.overlay {
            Some(overlay) if overlay.is_copied[(address / PAGE_SIZE) as usize] => &overlay.memory,
            _ => &self.memory,
        }
    }

    /// The file that has a frame's bytes now, at the frame's address.
    pub fn file_of(&self, frame: u32) -> &File {
        self.holder(frame_address(frame)).file()
    }

    /// Whether a frame must move to the overlay before it is written.
    pub fn is_borrowed(&self, frame: u32) -> bool {
        self.overlay.as_ref().is_some_and(|overlay| !overlay.is_copied[frame as usize])
    }

    /// Makes a frame writable, which may change its file.
    pub fn own(&mut self, frame: u32) {
        self.is_written = true;
        if let Some(overlay) = self.overlay.as_mut().filter(|overlay| !overlay.is_copied[frame as usize]) {
            let mut page: Page = [0; _];
            self.memory.read(frame_address(frame), &mut page);
            overlay.memory.write(frame_address(frame), &page);
            overlay.is_copied[frame as usize] = true;
        }
    }

    pub fn page(&self, frame: u32) -> Page {
        let mut page = [0; _];
        self.read(frame_address(frame), &mut page);
        page
    }

    /// Traces each word from `address` on that differs from `before`.
    pub fn note_changes(&mut self, by: Agent, address: u64, before: &[u8]) {
        for (word, old) in ((address / 8) as usize..).zip(before.as_chunks::<8>().0) {
            let value = self.load(8 * word as u64);
            if value != u64::from_le_bytes(*old) {
                self.trace.note(Event::Store { by, word, value });
            }
        }
    }

    pub fn note_flush(&mut self, by: Agent, words: Range<usize>, origin: Origin, class: Class) {
        if let Some(counter) = &mut self.counter {
            counter.flush(&self.memory, words.clone(), class);
        }
        self.trace.note(Event::Flush { by, words, origin });
    }

    pub fn note_fence(&mut self, by: Agent, origin: Origin) {
        self.counter.iter_mut().for_each(Counter::fence);
        self.trace.note(Event::Fence { by, origin });
    }

    fn change(&mut self, bytes: Range<u64>, write: impl FnOnce(&Memory)) {
        self.own((bytes.start / PAGE_SIZE) as u32);
        if !self.trace.has_stores() {
            return write(self.holder(bytes.start));
        }
        let words = words_under(bytes.clone());
        let (address, mut before) = (8 * words.start as u64, vec![0; 8 * words.len()]);
        self.read(address, &mut before);
        write(self.holder(bytes.start));
        self.note_changes(Agent::Kernel, address, &before);
    }
}

impl Device for Medium {
    fn size(&self) -> u64 {
        self.size
    }

    #[inline]
    fn read(&self, address: u64, buffer: &mut [u8]) {
        self.holder(address).read(address, buffer);
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.change(address..address + bytes.len() as u64, |memory| memory.write(address, bytes));
    }

    fn store(&mut self, address: u64, word: u64) {
        self.change(address..address + 8, |memory| memory.store(address, word));
    }

    fn flush(&mut self, addresses: Range<u64>) {
        let origin = Origin { site: Location::caller(), sync: self.trace.sync };
        let class: Class =
            if origin.sync.is_some() { |traffic| &mut traffic.data } else { |traffic| &mut traffic.kernel };
        self.note_flush(Agent::Kernel, words_under(addresses), origin, class);
    }

    fn release(&mut self, frame: u32) {
        self.damaged.remove(&frame);
    }

    fn fence(&mut self) {
        compiler_fence(SeqCst);
        let origin = Origin { site: Location::caller(), sync: self.trace.sync };
        self.note_fence(Agent::Kernel, origin);
    }

    /// Does not read the holes of a sparse file, which would take time and memory.
    fn is_blank(&self) -> bool {
        let mut runs = std::iter::successors(self.memory.data_from(0), |run| self.memory.data_from(run.end));
        runs.all(|run| {
            let mut frames = run.start / PAGE_SIZE..run.end.div_ceil(PAGE_SIZE).min(self.size / PAGE_SIZE);
            frames.all(|frame| self.page(frame as u32) == [0; PAGE_SIZE as usize])
        })
    }
}
