//! Batches against a model, while the power, the pager and the drive fail.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;
use licorice_disk::{Disk, Failed, MIN_BLOCKS, Refusal};

use crate::drive::{Fault, Simulated};
use crate::{for_seeds, stamp_of, stamped};

/// The stamp of each frame that is not zeros.
pub type Volume = BTreeMap<u32, u64>;

#[derive(Clone)]
pub enum Step {
    Write(u32, u64),
    Wipe(Range<u32>),
}

pub fn formatted(blocks: u64, random: &mut Rng) -> (Simulated, Disk) {
    let mut drive = Simulated::new(blocks, random);
    let mut disk = Disk::format(&drive, random.u64(..)).unwrap();
    disk.commit(&mut drive).and_then(|()| disk.label(&mut drive)).unwrap();
    (drive, disk)
}

pub fn open(drive: &mut Simulated) -> Disk {
    Disk::open(drive, u64::MAX).expect("the disk is lost")
}

pub fn contents(disk: &Disk, drive: &mut Simulated) -> Volume {
    let mut bytes = [0; _];
    let mut read = |frame| disk.read(drive, frame, &mut bytes).map(|()| stamp_of(&bytes));
    disk.map().stored().map(|frame| (frame, read(frame).expect("a frame is lost"))).collect()
}

/// Frames and stamps are few, so that a batch often has a frame twice, and a block often gets the same bytes again.
pub fn some_batch(random: &mut Rng, frames: u32) -> Vec<Step> {
    let length = match random.u8(..40) {
        0 => 0,
        1 => random.usize(330..350),
        _ => random.usize(1..6),
    };
    let step = |_| {
        let frame = [0, 508, frames - 8][random.usize(..3)] + random.u32(..8);
        match random.u8(..6) {
            0 => Step::Wipe(frame..frame + random.u32(1..600)),
            _ => Step::Write(frame, random.u64(1..4)),
        }
    };
    (0..length).map(step).collect()
}

pub fn after(volume: &Volume, batch: &[Step]) -> Volume {
    let mut volume = volume.clone();
    for step in batch {
        match step {
            Step::Write(frame, stamp) => _ = volume.insert(*frame, *stamp),
            Step::Wipe(frames) => volume.retain(|frame, _| !frames.contains(frame)),
        }
    }
    volume
}

pub fn commit(disk: &mut Disk, drive: &mut Simulated, batch: &[Step]) -> Result<(), Failed> {
    for step in batch {
        match step {
            Step::Write(frame, stamp) => disk.write(drive, *frame, &stamped(*stamp))?,
            Step::Wipe(frames) => disk.wipe(frames.clone()),
        }
    }
    disk.commit(drive)
}

/// A batch that has failed may or may not be there. Once a power cut has decided that, it stays decided.
fn suffer(random: &mut Rng, lies: Option<f32>) {
    let (mut drive, mut disk) = formatted(MIN_BLOCKS, random);
    drive.lies = lies;
    let (mut current, mut possible, mut batch) = (Volume::new(), vec![Volume::new()], Vec::new());
    for _ in 0..60 {
        let fault = if random.u8(..3) == 0 { Fault::Error } else { Fault::Stop };
        let most = [3, 10, 40, 400][random.usize(..4)];
        drive.fault = Some((random.u32(..most), fault));
        // The kernel repeats a batch that has failed, and a program may repeat part of one.
        match random.u8(..3) {
            0 => batch = some_batch(random, disk.map().frames()),
            1 => batch.truncate(random.usize(..=batch.len())),
            _ => {}
        }
        loop {
            current = after(&current, &batch);
            possible.push(current.clone());
            if commit(&mut disk, &mut drive, &batch).is_err() {
                break;
            }
            (possible, batch) = (vec![current.clone()], some_batch(random, disk.map().frames()));
        }
        let is_cut = random.bool();
        if is_cut {
            drive.cut_power()
        } else {
            drive.reset()
        }
        disk = open(&mut drive);
        current = contents(&disk, &mut drive);
        assert!(possible.contains(&current), "the volume is lost: {current:?} is not among {possible:?}");
        if is_cut {
            possible = vec![current.clone()];
        }
    }
}

#[test]
fn a_batch_is_all_or_nothing_and_a_commit_is_never_lost() {
    for_seeds(60, |random| suffer(random, None));
}

#[test]
#[should_panic = "is lost"]
fn the_simulation_notices_a_missing_flush() {
    (0..100).for_each(|seed| suffer(&mut Rng::with_seed(seed), Some(0.02)));
}

/// Cuts the power at each write and flush of `change` in turn, and returns the sizes and volumes that were left.
fn outcomes_of_cuts(
    drive: &Simulated,
    random: &mut Rng,
    prepare: impl Fn(&mut Simulated) -> Disk,
    change: impl Fn(&mut Disk, &mut Simulated) -> Result<(), Failed>,
) -> Vec<Result<(u32, Volume), Refusal>> {
    let mut outcomes = Vec::new();
    for point in 0.. {
        let mut copy = Simulated::new(drive.blocks, random);
        copy.medium = drive.medium.clone();
        let mut disk = prepare(&mut copy);
        copy.fault = Some((point, Fault::Stop));
        let is_done = change(&mut disk, &mut copy).is_ok();
        copy.cut_power();
        let opened = Disk::open(&mut copy, u64::MAX);
        outcomes.push(opened.map(|disk| (disk.map().frames(), contents(&disk, &mut copy))));
        if is_done {
            break;
        }
    }
    outcomes.dedup();
    outcomes
}

#[test]
fn a_cut_at_the_end_of_the_journal_loses_nothing() {
    let batch = |number: u32| [Step::Write(number % 9, u64::from(number) + 1)];
    for_seeds(2, |random| {
        let (drive, disk) = formatted(MIN_BLOCKS, random);
        for count in 508..513 {
            let fill = |drive: &mut Simulated| {
                let mut disk = open(drive);
                (0..count).for_each(|number| commit(&mut disk, drive, &batch(number)).unwrap());
                disk
            };
            let volume = |count| (0..count).fold(Volume::new(), |volume, it| after(&volume, &batch(it)));
            let outcomes =
                outcomes_of_cuts(&drive, random, fill, |disk, drive| commit(disk, drive, &batch(count)));
            assert_eq!(outcomes, [count, count + 1].map(|count| Ok((disk.map().frames(), volume(count)))));
        }
    });
}

#[test]
fn growing_is_all_or_nothing() {
    for_seeds(10, |random| {
        let (mut drive, mut disk) = formatted(MIN_BLOCKS, random);
        commit(&mut disk, &mut drive, &[Step::Write(7, 1)]).unwrap();
        // The map gets a second node on its middle level.
        drive.blocks = 300_000;
        let grow = |disk: &mut Disk, drive: &mut Simulated| {
            disk.grow(drive).and_then(|()| commit(disk, drive, &[Step::Write(290_000, 2)]))
        };
        let outcomes = outcomes_of_cuts(&drive, random, open, grow);
        let (old, new) = ((disk.map().frames(), [(7, 1)].into()), (293_561, [(7, 1), (290_000, 2)].into()));
        assert_eq!(outcomes, [Ok(old), Ok(new)]);
    });
}

#[test]
fn a_drive_is_no_disk_until_its_formatting_has_ended() {
    for_seeds(10, |random| {
        let start = |drive: &mut Simulated| Disk::format(drive, 1).unwrap();
        let format = |disk: &mut Disk, drive: &mut Simulated| {
            commit(disk, drive, &[Step::Write(0, 1)]).and_then(|()| disk.label(drive))
        };
        let outcomes = outcomes_of_cuts(&Simulated::new(MIN_BLOCKS, random), random, start, format);
        assert_eq!(outcomes, [Err(Refusal::Foreign), Ok((12_160, [(0, 1)].into()))]);
    });
}

#[test]
fn a_full_volume_can_be_rewritten_again_and_again() {
    let random = &mut Rng::with_seed(1);
    let (mut drive, mut disk) = formatted(MIN_BLOCKS, random);
    let mut frames: Vec<u32> = (0..disk.map().frames()).collect();
    for (stamp, length) in [(1, frames.len()), (2, 3500), (3, 200), (4, 3500)] {
        random.shuffle(&mut frames);
        for some in frames.chunks(length) {
            let batch: Vec<_> = some.iter().map(|&frame| Step::Write(frame, stamp)).collect();
            commit(&mut disk, &mut drive, &batch).unwrap();
        }
    }
    let all: Vec<_> = frames.iter().map(|&frame| Step::Write(frame, 5)).collect();
    assert_eq!(commit(&mut disk, &mut drive, &all), Err(Failed), "there is no room for two of each");
    drive.cut_power();
    assert!(contents(&open(&mut drive), &mut drive) == frames.iter().map(|&frame| (frame, 4)).collect());
}
