//! A drive with a volatile cache, which does the worst that [`Drive`] allows.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use licorice_disk::{Block, Drive, Failed, Map};

const SECTOR: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// One write or flush fails.
    Error,
    /// That one and all later ones do nothing, as when the power or the pager has gone.
    Stop,
}

#[derive(Clone)]
pub struct Simulated {
    pub blocks: u64,
    pub medium: BTreeMap<u32, Rc<Block>>,
    /// The writes since the last flush, in order, and what they make a read give.
    unflushed: Vec<(u32, Rc<Block>)>,
    cache: BTreeMap<u32, Rc<Block>>,
    /// What happens after so many more writes and flushes.
    pub fault: Option<(u32, Fault)>,
    /// Whether the next flush must report a write's failure.
    owes_failure: bool,
    /// If set, each flush is ignored with this chance, which no disk can survive.
    pub lies: Option<f32>,
    random: Rng,
}

impl Simulated {
    pub fn new(blocks: u64, random: &mut Rng) -> Self {
        let (medium, unflushed, cache, fault, owes_failure, lies) = Default::default();
        Self { blocks, medium, unflushed, cache, fault, owes_failure, lies, random: random.fork() }
    }

    /// The pager has started again, and the drive has kept its cache.
    pub fn reset(&mut self) {
        (self.fault, self.owes_failure) = (None, false);
    }

    /// Each unflushed write is kept, lost or torn, and they land in any order.
    pub fn cut_power(&mut self) {
        let mut writes = std::mem::take(&mut self.unflushed);
        self.random.shuffle(&mut writes);
        let harm = [0.0, 1.0 / writes.len() as f32, 0.5, 1.0][self.random.usize(..4)];
        for (block, bytes) in writes {
            let bytes = if self.random.f32() < harm { self.spoil(block, &bytes) } else { bytes };
            self.medium.insert(block, bytes);
        }
        self.cache.clear();
        self.reset();
    }

    /// What the medium has of `block`, perhaps with some sectors of `bytes`, or of rubbish.
    fn spoil(&mut self, block: u32, bytes: &Block) -> Rc<Block> {
        let mut result = self.medium.get(&block).map_or([0; _], |old| **old);
        let manner = self.random.u8(..4);
        for (old, new) in result.chunks_mut(SECTOR).zip(bytes.chunks(SECTOR)) {
            match (manner, self.random.bool()) {
                (0, true) => old.copy_from_slice(new),
                (1, true) => self.random.fill(old),
                _ => {}
            }
        }
        Rc::new(result)
    }

    fn next_fault(&mut self) -> Option<Fault> {
        match self.fault.as_mut()? {
            (0, Fault::Stop) => Some(Fault::Stop),
            (0, Fault::Error) => self.fault.take().map(|(_, fault)| fault),
            (left, _) => {
                *left -= 1;
                None
            }
        }
    }
}

impl Drive for Simulated {
    fn blocks(&self) -> u64 {
        self.blocks
    }

    fn read(&mut self, block: u32, into: &mut Block) -> Result<(), Failed> {
        assert!(u64::from(block) < self.blocks, "a read past the end");
        *into = self.cache.get(&block).or(self.medium.get(&block)).map_or([0; _], |bytes| **bytes);
        Ok(())
    }

    fn write(&mut self, block: u32, bytes: &Block) -> Result<(), Failed> {
        assert!(u64::from(block) < self.blocks, "a write past the end");
        let fault = self.next_fault();
        let bytes = match fault {
            Some(Fault::Stop) => return Err(Failed),
            Some(Fault::Error) if self.random.bool() => self.spoil(block, bytes),
            _ => Rc::new(*bytes),
        };
        self.cache.insert(block, bytes.clone());
        self.unflushed.push((block, bytes));
        self.owes_failure |= fault.is_some();
        if fault.is_some() && self.random.bool() { Err(Failed) } else { Ok(()) }
    }

    fn flush(&mut self, _: &Map) -> Result<(), Failed> {
        if self.next_fault().is_some() | std::mem::take(&mut self.owes_failure) {
            return Err(Failed);
        }
        if self.lies.is_none_or(|chance| self.random.f32() >= chance) {
            self.medium.extend(std::mem::take(&mut self.cache));
            self.unflushed.clear();
        }
        Ok(())
    }
}
