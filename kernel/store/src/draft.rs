//! Drafts: new bytes for an object, gathered in shadow frames and then swapped in at once.
//!
//! A draft's frames are free on the device until it is committed, so a power cut loses nothing but the draft. Other
//! operations may come between the steps of a draft.

use alloc::collections::BTreeMap;
use alloc::vec;
use core::ops::Range;

use licorice_abi::{CopyRange, Error, OBJECT_SIZE, ObjectId, PAGE_SIZE};
use licorice_logic::range_map::RangeMap;

use crate::change::Change;
use crate::device::{Device, frame_address, whole_frame};
use crate::{PAGE_BYTES, Store};

/// Bytes on their way into an object. The default is empty, and for an object that is yet to be created.
///
/// It must end in [`Store::create`], [`Store::commit`] or [`Store::abandon`], or its frames are lost until the next
/// mount.
#[must_use]
pub struct Draft {
    pub(crate) target: Option<ObjectId>,
    /// Which bytes it replaces.
    covered: RangeMap<bool>,
    /// By page. Covered bytes without a frame are zeros, and so are a frame's bytes that are not covered.
    pub(crate) frames: BTreeMap<u32, u32>,
}

impl Default for Draft {
    fn default() -> Self {
        Self { target: None, covered: RangeMap::new(OBJECT_SIZE as u32, false), frames: BTreeMap::new() }
    }
}

impl Draft {
    /// An empty draft for an object that exists.
    pub fn over(id: ObjectId) -> Self {
        Self { target: Some(id), ..Self::default() }
    }

    /// The runs of pages that lose their frames, if they have any, when the draft is committed.
    pub fn pages(&self) -> impl Iterator<Item = Range<u32>> {
        self.runs(0..OBJECT_SIZE, true).map(|bytes| pages_under(&bytes))
    }

    /// The frames that it has for `pages`.
    pub fn frames(&self, pages: Range<u32>) -> impl Iterator<Item = u32> {
        self.frames.range(pages).map(|(_, &frame)| frame)
    }

    /// The pages that it covers in part, which a commit reads. One may come more than once.
    pub fn seams(&self) -> impl Iterator<Item = u32> {
        let ends = self.runs(0..OBJECT_SIZE, true).flat_map(|run| [run.start, run.end]);
        ends.filter(|end| !end.is_multiple_of(PAGE_SIZE)).map(|end| (end / PAGE_SIZE) as u32)
    }

    pub(crate) fn cover(&mut self, bytes: Range<u64>) {
        self.covered.set(bytes.start as u32..bytes.end as u32, true);
    }

    /// The runs in `bytes` that are covered, or those that are not.
    fn runs(&self, bytes: Range<u64>, is_covered: bool) -> impl Iterator<Item = Range<u64>> {
        let runs = self.covered.runs(bytes.start as u32..bytes.end as u32);
        runs.filter(move |(_, value)| **value == is_covered).map(|(run, _)| run.start.into()..run.end.into())
    }
}

pub(crate) fn pages_under(bytes: &Range<u64>) -> Range<u32> {
    if bytes.is_empty() {
        0..0
    } else {
        (bytes.start / PAGE_SIZE) as u32..bytes.end.div_ceil(PAGE_SIZE) as u32
    }
}

/// The offsets in `page` of those of `bytes` that lie there.
pub(crate) fn within(page: u32, bytes: &Range<u64>) -> Range<u64> {
    let offset = |byte: u64| byte.saturating_sub(u64::from(page) * PAGE_SIZE).min(PAGE_SIZE);
    offset(bytes.start)..offset(bytes.end)
}

fn bytes_from(offset: u64, length: u64) -> Result<Range<u64>, Error> {
    let end = offset.checked_add(length).filter(|&end| end <= OBJECT_SIZE);
    Ok(offset..end.ok_or(Error::InvalidArgument)?)
}

/// Cuts a copy wherever its source passes a multiple of `size`. Copying the pieces in order has the effect of the
/// whole, even if it overlaps itself. The range must lie inside its objects.
pub fn pieces(range: &CopyRange, size: u64) -> impl Iterator<Item = CopyRange> + use<> {
    let CopyRange { source, source_offset: from, target_offset: to, length } = *range;
    let mut numbers = if length == 0 { 0..0 } else { from / size..(from + length).div_ceil(size) };
    core::iter::from_fn(move || {
        let number = if to > from { numbers.next_back() } else { numbers.next() }?;
        let (start, end) = (from.max(number * size), (from + length).min((number + 1) * size));
        Some(CopyRange {
            source,
            source_offset: start,
            target_offset: start - from + to,
            length: end - start,
        })
    })
}

impl<D: Device> Store<D> {
    /// The draft's frame for `page`. A new one is zeroed if `needs_zeros`.
    fn shadow(&mut self, draft: &mut Draft, page: u32, needs_zeros: bool) -> Result<u64, Error> {
        if let Some(&frame) = draft.frames.get(&page) {
            return Ok(frame_address(frame));
        }
        self.admit(0)?;
        let frame = self.take_frame(false)?;
        draft.frames.insert(page, frame);
        if needs_zeros {
            self.device.zero(whole_frame(frame));
        }
        Ok(frame_address(frame))
    }

    /// Adds bytes to a draft. After an error, some of them may be in it.
    pub fn stage(&mut self, draft: &mut Draft, offset: u64, mut bytes: &[u8]) -> Result<(), Error> {
        let target = bytes_from(offset, bytes.len() as u64)?;
        for page in pages_under(&target) {
            let (place, part);
            place = within(page, &target);
            (part, bytes) = bytes.split_at((place.end - place.start) as usize);
            let address = self.shadow(draft, page, part.len() < PAGE_BYTES)?;
            self.device.write(address + place.start, part);
            draft.cover(offset..target.end - bytes.len() as u64);
        }
        Ok(())
    }

    /// Adds zeros to a draft. Whole pages of them become holes.
    pub fn stage_zeros(&mut self, draft: &mut Draft, offset: u64, length: u64) -> Result<(), Error> {
        let target = bytes_from(offset, length)?;
        let emptied = draft.frames.extract_if(pages_under(&target), |&page, &mut frame| {
            let (place, address) = (within(page, &target), frame_address(frame));
            let is_whole = place == (0..PAGE_SIZE);
            if is_whole {
                self.device.release(frame);
            } else {
                self.device.zero(address + place.start..address + place.end);
            }
            is_whole
        });
        emptied.for_each(|(_, frame)| self.catalog.free.give(frame));
        draft.cover(target);
        Ok(())
    }

    /// Adds a range of one of this store's objects to a draft. Its own target is read as the draft has left it.
    pub fn stage_copy(&mut self, draft: &mut Draft, range: &CopyRange) -> Result<(), Error> {
        self.object(range.source)?;
        bytes_from(range.target_offset, range.length)?;
        let pages = pages_under(&bytes_from(range.source_offset, range.length)?);
        let is_own = draft.target == Some(range.source);
        let is_drafted = is_own && draft.frames.range(pages.clone()).next().is_some();
        if !is_drafted && self.pages(range.source, pages).next().is_none() {
            return self.stage_zeros(draft, range.target_offset, range.length);
        }
        let mut buffer = vec![0; PAGE_BYTES];
        for CopyRange { source, source_offset, target_offset, length } in pieces(range, PAGE_SIZE) {
            let buffer = &mut buffer[..length as usize];
            if self.read_through(is_own.then_some(&*draft), source, source_offset, buffer) {
                self.stage(draft, target_offset, buffer)?;
            } else {
                self.stage_zeros(draft, target_offset, length)?;
            }
        }
        Ok(())
    }

    /// Reads bytes of one page as they would be with `draft` committed. Says whether any came from a frame.
    fn read_through(&self, draft: Option<&Draft>, id: ObjectId, offset: u64, buffer: &mut [u8]) -> bool {
        let (page, bytes) = ((offset / PAGE_SIZE) as u32, offset..offset + buffer.len() as u64);
        let mut has_frame = false;
        let mut read = |frame: Option<u32>, run: Range<u64>| {
            let part = &mut buffer[(run.start - offset) as usize..(run.end - offset) as usize];
            match frame {
                Some(frame) => self.device.read(frame_address(frame) + run.start % PAGE_SIZE, part),
                None => part.fill(0),
            }
            has_frame |= frame.is_some();
        };
        let old = self.frame_of(id, page);
        if let Some(draft) = draft {
            draft.runs(bytes.clone(), false).for_each(|run| read(old, run));
            draft.runs(bytes, true).for_each(|run| read(draft.frames.get(&page).copied(), run));
        } else {
            read(old, bytes);
        }
        has_frame
    }

    /// Gives each page that is covered in part the rest of its bytes.
    fn complete(&mut self, draft: &mut Draft, id: ObjectId) -> Result<(), Error> {
        let mut offset = 0;
        while offset < OBJECT_SIZE {
            offset = draft.covered.at(offset as u32).0.end.into();
            let start = offset - offset % PAGE_SIZE;
            if start != offset && self.frame_of(id, (start / PAGE_SIZE) as u32).is_some() {
                let mut buffer = vec![0; PAGE_BYTES];
                self.read_through(Some(draft), id, start, &mut buffer);
                self.stage(draft, start, &buffer)?;
            }
        }
        Ok(())
    }

    /// Makes a draft's bytes its target's. Nothing may have the draft's [`Draft::pages`] mapped.
    pub fn commit(&mut self, mut draft: Draft) -> Result<(), Error> {
        let prepared = draft.target.ok_or(Error::InvalidArgument).and_then(|id| {
            let slot = self.object(id)?.slot;
            self.complete(&mut draft, id)?;
            self.admit_frames(draft.frames.len()).map(|()| (id, slot))
        });
        let (id, slot) = match prepared {
            Ok(target) => target,
            Err(error) => return Err(self.fail(draft, error)),
        };
        let gained = draft.frames.len() as u32;
        if gained > 0 || draft.pages().any(|pages| self.pages(id, pages).next().is_some()) {
            let lost = self.commit_with_pages(Change::default(), slot, draft);
            let object = self.object_mut(id);
            object.pages = object.pages + gained - lost;
        }
        Ok(())
    }

    /// Gives a draft's frames back.
    pub fn abandon(&mut self, draft: Draft) {
        draft.frames.into_values().for_each(|frame| self.give_frame(frame));
    }

    pub(crate) fn fail(&mut self, draft: Draft, error: Error) -> Error {
        self.abandon(draft);
        error
    }
}
