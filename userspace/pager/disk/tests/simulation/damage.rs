//! Disks that have been damaged at rest.

use std::rc::Rc;

use fastrand::Rng;
use licorice_disk::{Block, Disk, Failed, MIN_BLOCKS, Refusal, VERSION};
use xxhash_rust::xxh64::xxh64;

use crate::drive::Simulated;
use crate::volume::{Step, Volume, after, commit, formatted, some_batch};
use crate::{for_seeds, stamped};

/// The label, the anchors and the journal lie below this block.
const HEAP: u32 = 512;

/// A disk whose last commit is an empty one, and what it holds.
fn used_disk(random: &mut Rng) -> (Simulated, Volume) {
    let ((mut drive, mut disk), mut volume) = (formatted(MIN_BLOCKS, random), Volume::new());
    for _ in 0..random.u8(1..40) {
        let batch = some_batch(random, disk.map().frames());
        commit(&mut disk, &mut drive, &batch).unwrap();
        volume = after(&volume, &batch);
    }
    disk.commit(&mut drive).unwrap();
    (drive, volume)
}

fn edit(drive: &mut Simulated, block: u32, change: impl FnOnce(&mut Block)) {
    change(Rc::make_mut(drive.medium.entry(block).or_insert(Rc::new([0; _]))));
}

/// Whether the damage was noticed. Fails if a frame reads as anything but what `volume` has.
fn is_noticed(drive: &mut Simulated, volume: &Volume) -> bool {
    let Ok(disk) = Disk::open(drive, u64::MAX) else { return true };
    let (mut bytes, mut is_noticed) = ([0; _], false);
    for frame in disk.map().stored().chain(volume.keys().copied()) {
        match disk.read(drive, frame, &mut bytes) {
            Ok(()) => assert!(bytes == stamped(*volume.get(&frame).unwrap_or(&0)), "frame {frame} is wrong"),
            Err(Failed) => is_noticed = true,
        }
    }
    is_noticed
}

#[test]
fn damage_to_any_block_never_gives_wrong_bytes() {
    let mut counts = [0; 2];
    for_seeds(12, |random| {
        let (good, volume) = used_disk(random);
        let blocks: Vec<u32> = good.medium.keys().copied().take(120).collect();
        for &block in &blocks {
            let (mut drive, other) = (good.clone(), &good.medium[random.choice(&blocks).unwrap()]);
            edit(&mut drive, block, |bytes| match random.u8(..4) {
                0 => bytes.fill(0),
                1 => bytes.copy_from_slice(&**other),
                2 => bytes[random.usize(..32)] ^= 1 << random.u8(..8),
                _ => bytes[random.usize(..4096)] ^= 1 << random.u8(..8),
            });
            counts[usize::from(is_noticed(&mut drive, &volume))] += 1;
        }
    });
    assert!(counts.iter().all(|&count| count > 0), "harmless and noticed: {counts:?}");
}

#[test]
fn a_gap_in_the_journal_is_no_power_cut() {
    let (mut good, mut disk) = formatted(MIN_BLOCKS, &mut Rng::with_seed(1));
    (0..100).for_each(|frame| commit(&mut disk, &mut good, &[Step::Write(frame, 1)]).unwrap());
    for gap in [3..4, 3..5, 10..12, 10..102] {
        let mut drive = good.clone();
        drive.medium.retain(|block, _| !gap.contains(block));
        let refusal = Refusal::Damaged { what: "a record", block: gap.start };
        assert_eq!(Disk::open(&mut drive, u64::MAX).err(), Some(refusal));
    }
}

#[test]
fn forged_anchors_and_records_are_refused_or_make_a_disk_that_works() {
    let mut counts = [0; 2];
    for_seeds(200, |random| {
        let (mut drive, _) = used_disk(random);
        let salt = u64::from_le_bytes(drive.medium[&0][16..24].try_into().unwrap());
        let blocks: Vec<u32> = drive.medium.range(1..HEAP).map(|(&block, _)| block).collect();
        let block = if random.u8(..4) == 0 { blocks[0] } else { random.choice(blocks).unwrap() };
        let (fields, end) = if block < 3 { (6, 24) } else { (9, 4088) };
        let numbers = [0, 1, 339, 340, HEAP - 1, HEAP, 12_159, 12_160, 16_383, 16_384, 1 << 31, u32::MAX];
        edit(&mut drive, block, |bytes| {
            let number = random.choice(numbers).unwrap();
            bytes[4 * random.usize(..fields)..][..4].copy_from_slice(&number.to_le_bytes());
            let sum = xxh64(&bytes[..end], !(salt ^ u64::from(block)));
            bytes[end..][..8].copy_from_slice(&sum.to_le_bytes());
        });
        let opened = Disk::open(&mut drive, u64::MAX);
        counts[usize::from(opened.is_ok())] += 1;
        if let Ok(mut disk) = opened {
            commit(&mut disk, &mut drive, &[Step::Wipe(0..u32::MAX), Step::Write(3, 9)]).unwrap();
            assert!(!is_noticed(&mut drive, &[(3, 9)].into()));
        }
    });
    assert!(counts.iter().all(|&count| count > 0), "refused and opened: {counts:?}");
}

#[test]
fn a_refusal_names_its_cause() {
    let (good, _) = used_disk(&mut Rng::with_seed(1));
    let refusal = |change: &dyn Fn(&mut Simulated), most_frames| {
        let mut drive = good.clone();
        change(&mut drive);
        Disk::open(&mut drive, most_frames).err()
    };
    let flip = |place: usize| move |drive: &mut Simulated| edit(drive, 0, |bytes| bytes[place] ^= 2);
    assert_eq!(refusal(&flip(0), u64::MAX), Some(Refusal::Foreign));
    assert_eq!(refusal(&flip(8), u64::MAX), Some(Refusal::Newer { version: VERSION ^ 2 }));
    assert_eq!(refusal(&flip(16), u64::MAX), Some(Refusal::Damaged { what: "the label", block: 0 }));
    for blocks in [3, 600, MIN_BLOCKS - 1] {
        let truncated = Refusal::Truncated { needed: MIN_BLOCKS, blocks };
        assert_eq!(refusal(&|drive| drive.blocks = blocks, u64::MAX), Some(truncated));
    }
    assert_eq!(refusal(&|drive| drive.blocks = 0, u64::MAX), Some(Refusal::TooSmall));
    assert_eq!(refusal(&|_| (), 1000), Some(Refusal::TooLarge));
}
