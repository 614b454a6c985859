//! Formatting a disk, and finding its last commit. Opening writes nothing.

use alloc::boxed::Box;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::layout::{
    ANCHORS, Anchor, Block, Checksum, HEAP, Item, JOURNAL, JOURNAL_BLOCKS, LABEL, Label, MAGIC, MAX_BLOCKS,
    MIN_BLOCKS, Pointer, Record, VERSION, block_of, frames_for,
};
use crate::map::{Map, TOP, node};
use crate::space::Space;
use crate::{Disk, Drive, Failed, Refusal};

fn read<T: FromBytes>(drive: &mut impl Drive, block: u32) -> Result<T, Refusal> {
    let mut bytes = Block::new_zeroed();
    drive.read(block, &mut bytes).map_err(|Failed| Refusal::Unreadable { block })?;
    Ok(T::read_from_prefix(&bytes).expect("a structure fits its block").0)
}

fn check(is_sound: bool, what: &'static str, block: u32) -> Result<(), Refusal> {
    if is_sound { Ok(()) } else { Err(Refusal::Damaged { what, block }) }
}

impl Disk {
    fn new(checksum: Checksum, blocks: u32) -> Result<Self, Refusal> {
        let (mut map, mut space) = (Map::empty(checksum), Space::default());
        map.grow(frames_for(blocks)).and_then(|()| space.grow(blocks)).ok_or(Refusal::TooLarge)?;
        Ok(Self {
            map,
            space,
            sequence: 0,
            anchor: 0,
            records: JOURNAL_BLOCKS,
            record: Box::new(Record::new_zeroed()),
            needs_checkpoint: false,
            is_settled: false,
            cut_record: None,
            is_sealed: true,
        })
    }

    /// Starts an empty volume, whatever the drive holds. `salt` must be new. It is no disk until [`Self::label`].
    pub fn format(drive: &impl Drive, salt: u64) -> Result<Self, Refusal> {
        if drive.blocks() < MIN_BLOCKS {
            return Err(Refusal::TooSmall);
        }
        let disk = Self::new(Checksum(salt), drive.blocks().min(MAX_BLOCKS) as u32)?;
        Ok(Self { needs_checkpoint: true, ..disk })
    }

    /// Ends formatting, after the first commit.
    pub fn label(&self, drive: &mut impl Drive) -> Result<(), Failed> {
        let mut label = Label { magic: MAGIC, version: VERSION, salt: self.map.checksum().0, sum: 0 };
        label.sum = self.map.checksum().of_sealed(LABEL, &label);
        drive.write(LABEL, &block_of(&label)).and_then(|()| drive.flush(&self.map))
    }

    /// Checks all but the frames' own bytes. It refuses a volume of more than `most_frames`.
    pub fn open(drive: &mut impl Drive, most_frames: u64) -> Result<Self, Refusal> {
        let checksum = read_label(drive)?;
        let mut newest: Option<(u32, Anchor)> = None;
        for (index, block) in (0..).zip(ANCHORS) {
            let anchor: Anchor = read(drive, block)?;
            let is_newer = newest.is_none_or(|(_, other)| other.sequence < anchor.sequence);
            if anchor.sum == checksum.of_sealed(block, &anchor) && is_newer {
                newest = Some((index, anchor));
            }
        }
        let (index, anchor) = newest.ok_or(Refusal::Damaged { what: "an anchor", block: ANCHORS[0] })?;
        let is_sound = (MIN_BLOCKS..=MAX_BLOCKS).contains(&anchor.blocks) && anchor.sequence < 1 << 63;
        check(is_sound, "an anchor", ANCHORS[index as usize])?;
        if anchor.blocks > drive.blocks() {
            return Err(Refusal::Truncated { needed: anchor.blocks, blocks: drive.blocks() });
        } else if u64::from(frames_for(anchor.blocks as u32)) > most_frames {
            return Err(Refusal::TooLarge);
        }
        let mut disk =
            Self { sequence: anchor.sequence, anchor: index, ..Self::new(checksum, anchor.blocks as u32)? };
        disk.map.levels[TOP][0] = anchor.root;
        disk.read_tree(drive)?;
        disk.replay(drive)?;
        let Self { map, space, .. } = &mut disk;
        for block in map.stored().filter_map(|frame| Some(map.find(frame)?.block)) {
            check(space.claim(block), "the map's claim on a block", block)?;
        }
        // The journal counts as full, and its next number as used: a record that was cut may have it.
        disk.sequence += 1;
        Ok(disk)
    }

    fn read_tree(&mut self, drive: &mut impl Drive) -> Result<(), Refusal> {
        for level in (1..=TOP).rev() {
            for index in 0..self.map.changed[level].len() {
                let Pointer { block, sum } = self.map.levels[level][index];
                if block != 0 {
                    check(self.space.claim(block), "the map's claim on a block", block)?;
                    let bytes: Block = read(drive, block)?;
                    let is_sound = sum == self.map.checksum().of_node(level, index as u32, &bytes);
                    check(is_sound, "a node of the map", block)?;
                    self.map.levels[level - 1][node(index)].as_mut_bytes().copy_from_slice(&bytes);
                }
            }
            let count =
                if level == 1 { self.map.frames() as usize } else { self.map.changed[level - 1].len() };
            let beyond = self.map.levels[level - 1][count..].iter().find(|pointer| pointer.block != 0);
            beyond.map_or(Ok(()), |pointer| check(false, "the map's claim on a block", pointer.block))?;
        }
        Ok(())
    }

    /// The record in a place of the journal, if it follows the anchor's commit, `first`, or a later one.
    fn read_record(&self, drive: &mut impl Drive, place: u32, first: u64) -> Result<Option<Record>, Refusal> {
        if place >= JOURNAL_BLOCKS {
            return Ok(None);
        }
        let (block, record): (_, Record) = (JOURNAL + place, read(drive, JOURNAL + place)?);
        if record.sum != self.map.checksum().of_sealed(block, &record) || record.sequence <= first {
            return Ok(None);
        }
        check(
            record.sequence == first + 1 + u64::from(place),
            "an anchor",
            ANCHORS[1 - self.anchor as usize],
        )?;
        let is_inside = |&Item { frame, pointer }: &Item| match pointer.block {
            0 => u64::from(frame) + u64::from(pointer.sum) <= self.map.frames().into(),
            block => frame < self.map.frames() && (HEAP..self.space.blocks()).contains(&block),
        };
        let items = record.items.get(..record.count as usize);
        check(items.is_some_and(|items| items.iter().all(is_inside)), "a record", block)?;
        Ok(Some(record))
    }

    /// A record is written only when the one before is durable, so only the last can lack some of its frames.
    fn replay(&mut self, drive: &mut impl Drive) -> Result<(), Refusal> {
        let first = self.sequence;
        let mut next = self.read_record(drive, 0, first)?;
        for place in 0.. {
            let record = core::mem::replace(&mut next, self.read_record(drive, place + 1, first)?);
            let Some(record) = record else { return self.check_end(drive, place, first) };
            let items = &record.items[..record.count as usize];
            if next.is_none() && !self.has_landed(drive, items)? {
                self.cut_record = Some(JOURNAL + place);
                return self.check_end(drive, place + 1, first);
            }
            for item in items {
                let pointer = if item.pointer.block == 0 { Pointer::default() } else { item.pointer };
                item.frames().for_each(|frame| _ = self.map.set(0, frame as usize, pointer));
            }
            self.sequence = record.sequence;
        }
        Ok(())
    }

    /// Fails if a record comes after `end`, which has none.
    fn check_end(&self, drive: &mut impl Drive, end: u32, first: u64) -> Result<(), Refusal> {
        (end + 1..JOURNAL_BLOCKS).try_for_each(|place| {
            check(self.read_record(drive, place, first)?.is_none(), "a record", JOURNAL + end)
        })
    }

    /// A block that the record itself replaces is free after it, so the next batch may have overwritten it.
    fn has_landed(&self, drive: &mut impl Drive, items: &[Item]) -> Result<bool, Refusal> {
        for (index, &Item { frame, pointer }) in items.iter().enumerate() {
            let is_needed =
                pointer.block != 0 && !items[index + 1..].iter().any(|later| later.frames().contains(&frame));
            if is_needed && pointer.sum != self.map.checksum().of_frame(frame, &read(drive, pointer.block)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn read_label(drive: &mut impl Drive) -> Result<Checksum, Refusal> {
    if drive.blocks() < JOURNAL.into() {
        return Err(Refusal::TooSmall);
    }
    let label: Label = read(drive, LABEL)?;
    match label {
        Label { magic: MAGIC, version, .. } if version > VERSION => Err(Refusal::Newer { version }),
        Label { magic: MAGIC, salt, sum, .. } => {
            check(sum == Checksum(salt).of_sealed(LABEL, &label), "the label", LABEL).map(|()| Checksum(salt))
        }
        _ => Err(Refusal::Foreign),
    }
}
