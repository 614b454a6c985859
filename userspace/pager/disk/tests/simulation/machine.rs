//! The store on the kernel's cache on a disk, joined as the kernel and the pager join them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use licorice_abi::ObjectId;
use licorice_disk::{Block, Disk, Failed};
use licorice_store::cache::{self, Cache, Eviction, Presence};
use licorice_store::{Store, shelves_listed_in, tables};

use crate::drive::Simulated;
use crate::volume::open;
use crate::{stamp_of, stamped};

#[derive(Clone)]
pub struct Page(Rc<RefCell<Block>>);

impl cache::Page for Page {
    fn zeroed() -> Self {
        Self(Rc::new(RefCell::new([0; _])))
    }

    fn admits(_: usize) -> bool {
        true
    }

    fn read(&self, offset: usize, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.0.borrow()[offset..][..buffer.len()]);
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.0.borrow_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn is_lent(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }
}

/// A request that the pager has yet to carry out.
#[derive(Default)]
struct Request {
    blanks: Vec<Range<u32>>,
    frames: Vec<(u32, Block)>,
    commits: bool,
}

impl cache::Part<Page> for Request {
    /// So little that most batches have several parts.
    const ROOM: usize = 3;

    fn wipe(&mut self, frames: Range<u32>) {
        self.blanks.push(frames);
    }

    fn write(&mut self, frame: u32, page: &Page) {
        self.frames.push((frame, *page.0.borrow()));
    }
}

pub struct Machine {
    pub store: Store<Cache<Page>>,
    pub drive: Simulated,
    disk: Disk,
    request: Option<Request>,
    /// By frame, the pages that a program has mapped for writing.
    mapped: BTreeMap<u32, Page>,
}

fn bring_in(cache: &mut Cache<Page>, disk: &Disk, drive: &mut Simulated, frame: u32) {
    if cache.presence(frame) == Presence::Absent {
        let mut bytes = [0; _];
        disk.read(drive, frame, &mut bytes).expect("a frame is lost");
        cache.expect(frame, 0);
        assert!(cache.arrive(frame, 0, Some(Page(Rc::new(RefCell::new(bytes))))));
    }
}

impl Machine {
    pub fn boot(mut drive: Simulated) -> Self {
        let disk = open(&mut drive);
        let frames = disk.map().frames();
        let mut cache = Cache::new(frames, 1000).unwrap();
        let mut keep = |cache: &mut Cache<Page>, frame| {
            cache.wire(frame);
            bring_in(cache, &disk, &mut drive, frame);
        };
        keep(&mut cache, 0);
        for table in tables(frames) {
            keep(&mut cache, table);
            shelves_listed_in(&cache, table).for_each(|shelf| keep(&mut cache, shelf));
        }
        let store = Store::mount(cache).expect("the store is lost");
        Self { store, drive, disk, request: None, mapped: BTreeMap::new() }
    }

    /// The page's frame, which is then in memory or blank.
    pub fn bring_in(&mut self, id: ObjectId, page: u32) -> Option<u32> {
        let frame = self.store.frame_of(id, page)?;
        bring_in(self.store.device_mut(), &self.disk, &mut self.drive, frame);
        Some(frame)
    }

    pub fn read(&mut self, id: ObjectId, page: u32) -> u64 {
        let frame = self.bring_in(id, page);
        frame.and_then(|frame| self.store.device().page(frame)).map_or(0, |page| stamp_of(&page.0.borrow()))
    }

    /// The cache hears of it only if the page is not mapped.
    pub fn write(&mut self, id: ObjectId, page: u32, stamp: u64) {
        self.store.allocate(id, page..page + 1).unwrap();
        let frame = self.bring_in(id, page).unwrap();
        let page = self.mapped.entry(frame).or_insert_with(|| self.store.device_mut().open(frame).clone());
        *page.0.borrow_mut() = stamped(stamp);
    }

    pub fn unmap(&mut self, id: ObjectId, pages: Range<u32>) {
        self.store.pages(id, pages).for_each(|(_, frame)| _ = self.mapped.remove(&frame));
    }

    /// Says whether a page was freed.
    pub fn step_eviction(&mut self) -> bool {
        let step = self.store.device_mut().step_eviction();
        match step {
            Some(Eviction::TakeBack(frame)) => _ = self.mapped.remove(&frame),
            Some(Eviction::Write(frame)) => self.store.device_mut().hurry(frame),
            _ => {}
        }
        step == Some(Eviction::Freed)
    }

    /// Puts the next part of a batch in the queue, unless one is there. Says whether it did, and that ends the batch.
    pub fn send(&mut self) -> bool {
        if self.request.is_some() {
            return false;
        }
        let request = self.request.insert(Request::default());
        request.commits = self.store.device_mut().send(request);
        request.commits
    }

    /// Carries out the request in the queue, and says whether that made a batch durable.
    pub fn serve(&mut self) -> Result<bool, Failed> {
        let Some(Request { blanks, frames, commits }) = self.request.take() else { return Ok(false) };
        blanks.into_iter().for_each(|frames| self.disk.wipe(frames));
        frames.iter().try_for_each(|(frame, bytes)| self.disk.write(&mut self.drive, *frame, bytes))?;
        if commits {
            self.disk.commit(&mut self.drive)?;
            self.store.device_mut().committed();
        }
        Ok(commits)
    }

    pub fn restart_pager(&mut self) {
        self.drive.reset();
        (self.disk, self.request) = (open(&mut self.drive), None);
        self.store.device_mut().lost();
    }
}
