//! Bringing frames in. A read gets its memory when it starts, so an answer never needs any.

use alloc::vec::Vec;

use licorice_abi::Cause;
use licorice_abi::pager::READ_FRAMES;
use licorice_store::cache::Presence;

use super::Disk;
use super::waiting::{Need, miss};
use crate::memory::{Frame, pools, tiers};

/// So many tags are not for guesses, so that a thread that must wait seldom waits for those too.
const KEPT_TAGS: usize = 4;

/// The frames of one request, each with the memory that it will have. It is empty while its tag is free.
pub(super) type Read = Vec<(u32, Frame)>;

enum Shortage {
    Tags,
    Memory,
}

impl From<Shortage> for Cause {
    fn from(shortage: Shortage) -> Self {
        match shortage {
            Shortage::Tags => miss(Need::Tag).into(),
            Shortage::Memory => Self::OutOfMemory,
        }
    }
}

fn memory_for(is_ahead: bool) -> Option<Frame> {
    let _tier = is_ahead.then(tiers::prefer_for_read_ahead);
    (pools::spare_frames() > 0).then(Frame::unpaid)?.ok()
}

impl Disk {
    pub(super) fn free_tags(&self) -> usize {
        self.reads.iter().filter(|read| read.is_empty()).count()
    }

    pub(super) fn frames_coming(&self) -> usize {
        self.reads.iter().map(Vec::len).sum()
    }

    /// Starts to read `needed` and then those of `others` that are absent, while more than `kept` tags are free.
    fn fetch(
        &mut self,
        mut needed: Option<u32>,
        mut others: impl Iterator<Item = u32>,
        kept: usize,
    ) -> Result<(), Shortage> {
        let demanded = needed;
        loop {
            let kept = if needed.is_some() { 0 } else { kept };
            let mut next = |disk: &Self| {
                needed.take().or_else(|| others.find(|&frame| disk.cache.presence(frame) == Presence::Absent))
            };
            let Some(first) = next(self) else { return Ok(()) };
            let tag = self.reads.iter().position(Vec::is_empty).filter(|_| self.free_tags() > kept);
            let (tag, mut frame) = (tag.ok_or(Shortage::Tags)?, Some(first));
            while let Some(wanted) = frame
                && let Some(page) = memory_for(Some(wanted) != demanded)
            {
                self.cache.expect(wanted, tag as u8);
                self.reads[tag].push((wanted, page));
                frame = (self.reads[tag].len() < READ_FRAMES).then(|| next(self)).flatten();
            }
            self.post_read(tag);
            if frame.is_some() {
                return Err(Shortage::Memory);
            }
        }
    }

    pub(super) fn post_read(&mut self, tag: usize) {
        if let Some(queue) = self.queue.as_mut().filter(|_| !self.reads[tag].is_empty()) {
            let mut request = queue.draft(tag as u32);
            self.reads[tag].iter().for_each(|&(frame, _)| _ = request.add(frame));
            request.post(false);
        }
    }

    pub(super) fn end_read(&mut self, tag: u32, failures: u32) {
        let (Some(queue), Some(read)) = (&self.queue, self.reads.get_mut(tag as usize)) else { return };
        for (index, (frame, page)) in core::mem::take(read).into_iter().enumerate() {
            let is_read = failures >> index & 1 == 0;
            *(if is_read { &mut self.counts.reads } else { &mut self.counts.errors }) += 1;
            let page = is_read.then_some(page).inspect(|page| page.fill_from(queue.window(tag, index)));
            self.cache.arrive(frame, tag as u8, page);
        }
    }

    /// Fails unless `frame` is here or blank. If it has to be read, the frames in `guess` are too.
    pub fn need(&mut self, frame: u32, guess: impl Iterator<Item = u32>) -> Result<(), Cause> {
        let started = match self.cache.presence(frame) {
            Presence::Here | Presence::Blank => return Ok(()),
            Presence::Coming => Ok(()),
            Presence::Absent | Presence::Failed => self.fetch(Some(frame), guess, KEPT_TAGS),
        };
        match started {
            Err(shortage) if self.cache.presence(frame) != Presence::Coming => Err(shortage.into()),
            _ => Err(miss(Need::Frame(frame)).into()),
        }
    }

    /// Fails unless all of `frames` are here or blank.
    pub fn need_all(&mut self, mut frames: impl Iterator<Item = u32>) -> Result<(), Cause> {
        while let Some(frame) = frames.next() {
            self.need(frame, &mut frames)?;
        }
        Ok(())
    }

    /// Starts to read as many of `frames` as is cheap.
    pub fn guess(&mut self, frames: impl Iterator<Item = u32>) {
        let _ = self.fetch(None, frames, KEPT_TAGS);
    }

    /// Fails unless it could start to read all of `frames`.
    pub fn prefetch(&mut self, frames: impl Iterator<Item = u32>) -> Result<(), Cause> {
        Ok(self.fetch(None, frames, 0)?)
    }
}
