//! An object's pages: giving them frames on demand, and copying them on a write.
//!
//! The kernel touches a page only under its object's memory lock, so the frame cannot change meanwhile.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::Ordering::Acquire;

use licorice_abi::{Cause, Error, PAGE_SIZE, Protection};
use licorice_logic::page_map::{LEAF_PAGES, LeafRef, PageMap, leaf_around, overlap};
use licorice_logic::range_map::RangeMap;

use super::alias::Alias;
use super::{Key, Object, PAGES};
use crate::account;
use crate::lock::Guard;
use crate::memory::{Frame, PAGE_BYTES};

/// What a run of pages allows, and whose pages it shows.
#[derive(Clone, PartialEq)]
pub(super) struct Span {
    pub protection: Protection,
    pub alias: Option<Arc<Alias>>,
}

pub(super) struct Memory {
    /// Under a private alias, the pages that have been written. Under a shared one, nothing.
    pub pages: PageMap<Frame>,
    pub spans: RangeMap<Span>,
    /// The ranges that must keep their frames. See [`super::Pin`].
    pub pins: BTreeMap<Key, Range<u32>>,
    /// Counts the times that the store may have given it other frames.
    pub forgettings: u64,
    ended: bool,
}

impl Memory {
    pub fn new(null_page: bool) -> Self {
        let mut spans = RangeMap::new(PAGES, Span { protection: Protection::all(), alias: None });
        spans.set(0..null_page.into(), Span { protection: Protection::empty(), alias: None });
        Self { pages: PageMap::default(), spans, pins: BTreeMap::new(), forgettings: 0, ended: false }
    }

    pub fn is_pinned(&self, pages: &Range<u32>) -> bool {
        self.pins.values().any(|pinned| !overlap(pinned, pages).is_empty())
    }

    /// Whether no range has been given a protection or an alias since [`Self::new`].
    pub fn has_initial_spans(&self, null_page: bool) -> bool {
        let initial = Self::new(null_page).spans;
        self.spans.runs(0..PAGES).eq(initial.runs(0..PAGES))
    }

    /// How many of the pages just before `page`, up to `most`, have a frame that passes `wanted`.
    pub fn run_before(&self, page: u32, most: u32, wanted: impl Fn(&Frame) -> bool) -> u32 {
        let mut cursor = Cursor::new(&self.pages, page);
        (0..page)
            .rev()
            .take(most as usize)
            .take_while(|&page| cursor.frame(page).is_some_and(&wanted))
            .count() as u32
    }

    /// Makes an open frame an ordinary one.
    pub fn close(&mut self, page: u32) {
        if let Some(plain) = self.pages.get(page).filter(|frame| frame.is_open()).cloned() {
            *self.pages.place(page) = Some(plain);
        }
    }

    pub fn end(&mut self) {
        *self = Self { ended: true, ..Self::new(false) };
    }
}

/// How the kernel uses a page.
#[derive(Clone, Copy)]
pub struct Access {
    writes: bool,
    /// What the page's range must allow.
    needs: Protection,
}

impl Access {
    pub const KERNEL_READ: Self = Self { writes: false, needs: Protection::empty() };
    pub const KERNEL_WRITE: Self = Self { writes: true, needs: Protection::empty() };

    /// As a program's own access would.
    pub fn like(access: Protection) -> Self {
        Self { writes: access.contains(Protection::WRITE), needs: access | Protection::READ }
    }
}

/// A page while its object is locked.
pub struct Page<'a> {
    pub frame: &'a Frame,
    /// The object and the offset that name the page in `thread_sync`: for a shared alias, the target's.
    pub object: Key,
    pub offset: u64,
}

impl Page<'_> {
    /// Whether the page has no frame of its own, and so reads as zeros.
    pub fn is_hole(&self) -> bool {
        self.frame.address() == Frame::zeros().address()
    }

    pub fn word(&self, index: usize) -> u64 {
        self.frame.words()[index].load(Acquire)
    }
}

/// What a call fails with where an access would fault.
pub(super) fn error_for(cause: Cause) -> Error {
    match cause {
        Cause::OutOfMemory => Error::OutOfMemory,
        Cause::NoSpace => Error::NoSpace,
        Cause::NoSuchObject => Error::NoSuchObject,
        Cause::Io => Error::Io,
        _ => Error::Denied,
    }
}

/// Cuts a run of bytes at page boundaries. Each piece has its position, and its place in the run.
pub fn pieces(start: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let position = start.wrapping_add(done as u64);
        let piece = done..length.min(done + PAGE_BYTES - (position % PAGE_SIZE) as usize);
        done = piece.end;
        (!piece.is_empty()).then_some((position, piece))
    })
}

/// Looks up pages that mostly share a leaf.
pub(super) struct Cursor<'a> {
    pages: &'a PageMap<Frame>,
    number: u32,
    leaf: LeafRef<'a, Frame>,
}

impl<'a> Cursor<'a> {
    pub fn new(pages: &'a PageMap<Frame>, page: u32) -> Self {
        Self { pages, number: page / LEAF_PAGES, leaf: pages.leaf(page) }
    }

    #[inline(always)]
    pub fn frame(&mut self, page: u32) -> Option<&'a Frame> {
        if page / LEAF_PAGES != self.number {
            *self = Self::new(self.pages, page);
        }
        self.leaf.get(page)
    }

    /// Whether `frame`, which was found last, may be written in place.
    #[inline]
    fn is_sole(&self, frame: &Frame) -> bool {
        !self.leaf.is_shared() && frame.is_unique()
    }
}

/// One object's memory, locked, with that of the target if the page of interest is an alias.
pub(super) struct Locked<'a> {
    object: &'a Object,
    own: &'a mut Memory,
    pub alias: Option<(&'a Alias, &'a mut Memory)>,
}

impl Locked<'_> {
    /// The object whose page a write to `page` changes, with that page, and the frame that a private alias
    /// shows until then.
    pub fn written(&mut self, page: u32) -> (&Object, &mut Memory, u32, Option<&Frame>) {
        let Some((Alias { link, .. }, target)) = &mut self.alias else {
            return (self.object, self.own, page, None);
        };
        if link.shared {
            (&link.target, target, link.page(page), None)
        } else {
            (self.object, self.own, page, target.pages.get(link.page(page)))
        }
    }

    /// Must come before anything else is asked about `page`.
    fn load(&mut self, page: u32) -> Result<(), Cause> {
        match &mut self.alias {
            Some((Alias { link, .. }, target))
                if link.target.is_persistent() && self.own.pages.get(page).is_none() =>
            {
                link.target.load_frame(target, link.page(page))
            }
            None if self.object.is_persistent() => self.object.load_frame(self.own, page),
            _ => Ok(()),
        }
    }

    /// Lets those of `pages`, around `page`, show their frames that can without waiting.
    pub fn load_around(&mut self, page: u32, pages: Range<u32>) -> Result<(), Cause> {
        match &mut self.alias {
            Some((Alias { link, .. }, target)) if link.target.is_persistent() => {
                link.target.load_frames(target, link.page(page), link.pages(&pages))
            }
            None if self.object.is_persistent() => self.object.load_frames(self.own, page, pages),
            _ => Ok(()),
        }
    }

    /// Gives `page` a frame that nothing else has.
    pub fn make_writable(&mut self, page: u32) -> Result<(), Cause> {
        let (object, memory, page, underneath) = self.written(page);
        let _tier = object.cache.wish.prefer(page);
        let mut cursor = Cursor::new(&memory.pages, page);
        let fresh = match cursor.frame(page) {
            Some(frame) if cursor.is_sole(frame) => return Ok(()),
            _ if object.is_paged() => return object.open_page(memory, page),
            Some(shared) => shared.duplicate()?,
            None if object.is_persistent() => return object.fill_hole(memory, page),
            None if account::is_short() && object.outlasts_its_users() => return Err(Cause::OutOfMemory),
            None => underneath.map_or_else(Frame::zeroed, Frame::duplicate)?,
        };
        object.unmap_everywhere(page..page + 1);
        *memory.pages.place(page) = Some(fresh);
        Ok(())
    }

    /// The frame that `page` shows.
    #[inline]
    pub fn frame(&self, page: u32) -> Option<&Frame> {
        let underneath =
            || self.alias.as_ref().and_then(|(alias, target)| target.pages.get(alias.link.page(page)));
        self.own.pages.get(page).or_else(underneath)
    }

    /// Visits those of `pages` that show a frame, with whether it `is_writable` and may be written in place.
    #[inline]
    pub fn each_shown(&self, mut pages: Range<u32>, is_writable: bool, visit: impl Fn(u32, &Frame, bool)) {
        while !pages.is_empty() {
            // Each round stays in one leaf of each object.
            let own = self.own.pages.leaf(pages.start);
            let mut part = overlap(&leaf_around(pages.start), &pages);
            if let Some((Alias { link, .. }, target)) = &self.alias {
                let first = link.page(part.start);
                part.end = part.end.min(part.start + LEAF_PAGES - first % LEAF_PAGES);
                let leaf = target.pages.leaf(first);
                let may_write = is_writable && link.shared && !leaf.is_shared();
                let places = leaf.places(&link.pages(&part));
                if own.is_absent() && !may_write {
                    each_frame(part.start, places, |page, frame| visit(page, frame, false));
                } else {
                    each_frame(part.start, places, |page, frame| {
                        own.get(page).is_none().then(|| visit(page, frame, may_write && frame.is_unique()));
                    });
                }
            }
            let may_write = is_writable && !own.is_shared();
            each_frame(part.start, own.places(&part), |page, frame| {
                visit(page, frame, may_write && frame.is_unique())
            });
            pages.start = part.end;
        }
    }
}

/// Visits the frames of a row of pages, which starts at `first`.
#[inline(always)]
fn each_frame(first: u32, places: &[Option<Frame>], visit: impl Fn(u32, &Frame)) {
    for (index, place) in places.iter().enumerate() {
        if let Some(frame) = place {
            visit(first + index as u32, frame);
        }
    }
}

impl Object {
    pub(super) fn lock_memory(&self) -> Result<Guard<'_, Memory>, Error> {
        Some(self.memory.lock()).filter(|memory| !memory.ended).ok_or(Error::NoSuchObject)
    }

    /// Runs `work` with the run of pages around `page` locked, if its protection has all that is needed.
    #[inline]
    pub(super) fn with_run<R>(
        &self,
        page: u32,
        Access { writes, needs }: Access,
        work: impl FnOnce(Locked<'_>, Range<u32>, Protection) -> Result<R, Cause>,
    ) -> Result<R, Cause> {
        let mut own = self.lock_memory().map_err(|_| Cause::NoSuchObject)?;
        let _tier = self.cache.wish.prefer(page);
        let (run, span) = own.spans.at(page);
        if !span.protection.contains(needs) {
            return Err(Cause::RangeProtected);
        }
        let span = span.clone();
        let mut target = span.alias.as_deref().map(|alias| (alias, alias.link.target.memory.lock()));
        let alias = target.as_mut().map(|(alias, target)| (*alias, &mut **target));
        // Not even the kernel goes through an alias further than its maker could go with the target.
        let allowed = span.alias.as_ref().map_or(Protection::all(), |alias| alias.link.allowed());
        if !allowed.contains(if writes { Protection::READ_WRITE } else { Protection::READ }) {
            return Err(Cause::Denied);
        }
        let mut locked = Locked { object: self, own: &mut own, alias };
        locked.load(page)?;
        work(locked, run, span.protection & allowed)
    }

    /// Runs `work` on the page that holds `offset`. Reading gives a page no frame.
    pub fn with_page<R>(
        &self,
        offset: u64,
        access: Access,
        work: impl FnOnce(Page<'_>) -> R,
    ) -> Result<R, Error> {
        let page = (offset / PAGE_SIZE) as u32;
        let outcome = self.with_run(page, access, |mut locked, _, _| {
            if access.writes {
                locked.make_writable(page)?;
            }
            let (object, _, named_page, _) = locked.written(page);
            let (object, offset) = (object.key, u64::from(named_page) * PAGE_SIZE);
            let frame = locked.frame(page).unwrap_or(Frame::zeros());
            Ok(work(Page { frame, object, offset }))
        });
        outcome.map_err(error_for)
    }

    /// Writes bytes for the kernel, whatever the ranges' protection. They must lie inside the object.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        pieces(offset, bytes.len()).try_for_each(|(offset, piece)| {
            let start = (offset % PAGE_SIZE) as usize;
            self.with_page(offset, Access::KERNEL_WRITE, |page| page.frame.write(start, &bytes[piece]))
        })
    }
}
