//! Objects against a model, while pages are evicted and batches go out in parts between the operations.
//!
//! After a cut the store must be as it was at one instant, no earlier than the last commit. Then each page had its last
//! synced version or a later one, so no write overtakes a sync that came before it.

use std::collections::BTreeMap;

use fastrand::Rng;
use licorice_abi::{CopyRange, CreateSpec, ObjectFlags, ObjectId, PAGE_SIZE};
use licorice_disk::{Failed, MIN_BLOCKS, file};
use licorice_store::{Draft, Record};

use crate::drive::{Fault, Simulated};
use crate::machine::Machine;
use crate::{for_seeds, stamped};

const PAGES: u32 = 6;
/// More than one shelf holds.
const OBJECTS: u64 = 70;

/// For each page of each object, the stamps that it has had from its last sync on.
type Instant = BTreeMap<ObjectId, [Vec<u64>; PAGES as usize]>;

fn bytes(page: u32) -> u64 {
    u64::from(page) * PAGE_SIZE
}

struct Run {
    machine: Machine,
    now: Instant,
    /// The instants that the disk may have, and the first that it may if the batch under way is committed.
    instants: Vec<Instant>,
    closed_at: usize,
    evictions: u32,
}

impl Run {
    fn operate(&mut self, random: &mut Rng) {
        let Self { machine, now, .. } = self;
        let most = if random.bool() { 3 } else { OBJECTS };
        let id = ObjectId { low: random.u64(..most), high: 7 };
        let (page, stamp) = (random.u32(..PAGES), random.u64(1..));
        let source = random.choice(now.iter()).map(|(&id, pages)| (id, *pages[0].last().unwrap()));
        let Some(pages) = now.get_mut(&id) else {
            let (mut draft, record) = (Draft::default(), Record::new(&CreateSpec::default(), id).unwrap());
            machine.store.stage(&mut draft, bytes(page), &stamped(stamp)).unwrap();
            machine.store.create(id, record, None, draft).unwrap();
            now.insert(id, std::array::from_fn(|index| vec![if index as u32 == page { stamp } else { 0 }]));
            return;
        };
        let versions = &mut pages[page as usize];
        match random.u8(..16) {
            0 => {
                machine.unmap(id, 0..PAGES);
                machine.store.delete(id, ObjectFlags::empty()).unwrap();
                machine.store.collect(id, |_, _| false);
                now.remove(&id);
            }
            1 => {
                machine.unmap(id, page..page + 1);
                machine.store.discard(id, page..page + 1).unwrap();
                *versions = vec![0];
            }
            2 => {
                let (source, stamp) = source.unwrap();
                machine.bring_in(source, 0);
                machine.unmap(id, page..page + 1);
                let range =
                    CopyRange { source, source_offset: 0, target_offset: bytes(page), length: PAGE_SIZE };
                machine.store.copy(id, &[range]).unwrap();
                *versions = vec![stamp];
            }
            3 => machine.store.allocate(id, 0..PAGES).unwrap(),
            4..7 => {
                machine.store.sync(id, bytes(page)..bytes(page + 1)).unwrap();
                versions.drain(..versions.len() - 1);
            }
            7..9 => assert_eq!(Some(&machine.read(id, page)), versions.last(), "a write is lost"),
            _ => {
                machine.write(id, page, stamp);
                versions.push(stamp);
            }
        }
    }

    fn step(&mut self, random: &mut Rng) -> Result<(), Failed> {
        match random.u8(..6) {
            0 => self.operate(random),
            1 => (0..random.u8(..30)).for_each(|_| self.evictions += u32::from(self.machine.step_eviction())),
            2..4 if self.machine.send() => {
                self.closed_at = self.instants.len();
                self.instants.push(self.now.clone());
            }
            4.. if self.machine.serve()? => _ = self.instants.drain(..self.closed_at),
            _ => {}
        }
        Ok(())
    }

    fn reboot(&mut self) {
        self.machine.drive.cut_power();
        self.machine = Machine::boot(self.machine.drive.clone());
        let Self { machine, .. } = self;
        machine.store.check().unwrap();
        let ids: Vec<_> = machine.store.objects_after(ObjectId::NONE).map(|(id, _)| id).collect();
        let read = |id| (id, std::array::from_fn(|page| vec![machine.read(id, page as u32)]));
        let found: Instant = ids.into_iter().filter(|id| id.high == 7).map(read).collect();
        let allows = |instant: &Instant| {
            let mut pages = instant.values().flatten().zip(found.values().flatten());
            instant.keys().eq(found.keys()) && pages.all(|(versions, found)| versions.contains(&found[0]))
        };
        assert!(self.instants.iter().any(allows), "the store is lost: it never was {found:x?}");
        (self.now, self.instants) = (found.clone(), vec![found]);
    }
}

fn suffer(random: &mut Rng, lies: Option<f32>) {
    let mut drive = Simulated::new(MIN_BLOCKS, random);
    file::format(&mut drive).unwrap();
    drive.lies = lies;
    let (machine, instants) = (Machine::boot(drive), vec![Instant::new()]);
    let mut run = Run { machine, now: Instant::new(), instants, closed_at: 0, evictions: 0 };
    for _ in 0..60 {
        let most = [5, 30, 200][random.usize(..3)];
        run.machine.drive.fault =
            Some((random.u32(..most), if random.bool() { Fault::Error } else { Fault::Stop }));
        while run.step(random).is_ok() {}
        if random.bool() { run.reboot() } else { run.machine.restart_pager() }
    }
    assert!(run.evictions > 0);
}

#[test]
fn a_cut_leaves_one_instant_with_all_that_was_synced_before_it() {
    for_seeds(12, |random| suffer(random, None));
}

#[test]
#[should_panic = "is lost"]
fn the_simulation_notices_a_missing_flush() {
    (0..100).for_each(|seed| suffer(&mut Rng::with_seed(seed), Some(0.1)));
}
