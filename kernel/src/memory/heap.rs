//! The kernel's heap: one-page slabs for small sizes, and runs of frames for the rest.
//!
//! It grows and shrinks with use, but keeps [`FLOOR`] pages. So a system that is back where it began has exactly
//! as many free frames as it had, wherever its small allocations have come to lie. Each slower tier has slabs of its own,
//! whose pages are traded for spare ones.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::null_mut;

use licorice_abi::{MAX_TIERS, PAGE_SIZE};

use super::{PAGE_BYTES, Physical, pools, tiers};
use crate::lock::Lock;

const FLOOR: usize = 1024;
const HEADER: usize = 64;
const ALIGNMENT: usize = 16;
/// Each divides the rest of a page with little waste.
const SIZES: [usize; 9] = [32, 64, 112, 160, 224, 288, 448, 672, 1344];

struct FreeBlock(*mut FreeBlock);

/// The start of a page of blocks of one size. A slab with a free block is on its size's list.
struct Slab {
    free: *mut FreeBlock,
    used: usize,
    tier: usize,
    previous: *mut Slab,
    next: *mut Slab,
}

struct Heap {
    slabs: [[*mut Slab; SIZES.len()]; MAX_TIERS],
    spare_pages: *mut FreeBlock,
    /// The single pages that the heap has, spare or not.
    pages: usize,
    bytes: usize,
}

// SAFETY: the pointers lead only to memory that the heap owns.
unsafe impl Send for Heap {}

struct Allocator(Lock<Heap>);

#[global_allocator]
static HEAP: Allocator = Allocator(Lock::new(Heap {
    slabs: [[null_mut(); SIZES.len()]; MAX_TIERS],
    spare_pages: null_mut(),
    pages: 0,
    bytes: 0,
}));

fn pointer_to(frame: u32) -> *mut u8 {
    Physical(u64::from(frame) * PAGE_SIZE).pointer()
}

fn take_frames(tier: u8, count: usize) -> *mut u8 {
    crate::account::note_heap_growth(count);
    pools::take_on(tier, count).map_or(null_mut(), pointer_to)
}

/// Gives an unused page away for one on `tier`, if there is any.
fn trade(page: *mut u8, tier: u8) -> *mut u8 {
    pools::take_on(tier, 1).inspect(|_| give_frames(page, 1)).map_or(page, pointer_to)
}

fn give_frames(start: *mut u8, count: usize) {
    pools::give((Physical::of(start).0 / PAGE_SIZE) as u32, count);
}

fn size_class(layout: Layout) -> Option<usize> {
    /// The least class for each size, in units of the alignment.
    static CLASSES: [u8; SIZES[SIZES.len() - 1] / ALIGNMENT + 1] = {
        let (mut classes, mut units) = ([0; _], 1);
        while units < classes.len() {
            let before = classes[units - 1];
            classes[units] = before + (units * ALIGNMENT > SIZES[before as usize]) as u8;
            units += 1;
        }
        classes
    };
    let class = CLASSES.get(layout.size().div_ceil(ALIGNMENT)).filter(|_| layout.align() <= ALIGNMENT);
    class.map(|&class| class.into())
}

/// # Safety
///
/// `block` must be unused heap memory.
unsafe fn push(list: &mut *mut FreeBlock, block: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { block.cast::<FreeBlock>().write(FreeBlock(*list)) };
    *list = block.cast();
}

/// # Safety
///
/// `list` must have been made by `push`, and not be empty.
unsafe fn pop(list: &mut *mut FreeBlock) -> *mut u8 {
    // SAFETY: the caller's promise.
    core::mem::replace(list, unsafe { (**list).0 }).cast()
}

impl Heap {
    fn take_page(&mut self) -> *mut u8 {
        if !self.spare_pages.is_null() {
            // SAFETY: the list is not empty.
            return unsafe { pop(&mut self.spare_pages) };
        }
        let page = take_frames(0, 1);
        self.pages += usize::from(!page.is_null());
        page
    }

    /// # Safety
    ///
    /// `page` must come from `take_page` and be unused.
    unsafe fn give_page(&mut self, page: *mut u8) {
        if self.pages > FLOOR {
            self.pages -= 1;
            give_frames(page, 1);
        } else {
            // SAFETY: the caller's promise.
            unsafe { push(&mut self.spare_pages, page) };
        }
    }

    fn link(&mut self, class: usize, slab: &mut Slab) {
        (slab.previous, slab.next) = (null_mut(), self.slabs[slab.tier][class]);
        // SAFETY: the list holds live slabs, and this one is not on it.
        if let Some(next) = unsafe { slab.next.as_mut() } {
            next.previous = slab;
        }
        self.slabs[slab.tier][class] = slab;
    }

    fn unlink(&mut self, class: usize, slab: &Slab) {
        // SAFETY: a listed slab's neighbours are other live slabs.
        let (previous, next) = unsafe { (slab.previous.as_mut(), slab.next.as_mut()) };
        *previous.map_or(&mut self.slabs[slab.tier][class], |previous| &mut previous.next) = slab.next;
        if let Some(next) = next {
            next.previous = slab.previous;
        }
    }

    fn take_block(&mut self, class: usize) -> *mut u8 {
        let tier = usize::from(tiers::for_records()) % MAX_TIERS;
        if self.slabs[tier][class].is_null() {
            let page = self.take_page();
            if page.is_null() {
                return page;
            }
            let page = if tier == 0 { page } else { trade(page, tier as u8) };
            let mut slab = Slab { free: null_mut(), used: 0, tier, previous: null_mut(), next: null_mut() };
            // SAFETY: the page is unused, and every block lies in it, after the header.
            unsafe {
                for offset in (HEADER..=PAGE_BYTES - SIZES[class]).step_by(SIZES[class]) {
                    push(&mut slab.free, page.add(offset));
                }
                page.cast::<Slab>().write(slab);
            }
            self.slabs[tier][class] = page.cast();
        }
        // SAFETY: a listed slab is live and has a free block.
        let (block, slab) =
            unsafe { (pop(&mut (*self.slabs[tier][class]).free), &mut *self.slabs[tier][class]) };
        slab.used += 1;
        if slab.free.is_null() {
            self.unlink(class, slab);
        }
        block
    }

    /// # Safety
    ///
    /// `block` must come from `take_block(class)` and be unused.
    unsafe fn give_block(&mut self, class: usize, block: *mut u8) {
        let page = block.map_addr(|address| address - address % PAGE_BYTES);
        // SAFETY: a block's page starts with its slab, which is unused once its count is zero.
        unsafe {
            let slab = &mut *page.cast::<Slab>();
            if slab.free.is_null() {
                self.link(class, slab);
            }
            push(&mut slab.free, block);
            slab.used -= 1;
            // The last slab of a size stays while pages are spare, or one block would build it again and again.
            let is_last = slab.previous.is_null() && slab.next.is_null();
            if slab.used == 0 && (!is_last || self.pages > FLOOR) {
                self.unlink(class, slab);
                self.give_page(if slab.tier == 0 { page } else { trade(page, 0) });
            }
        }
    }
}

// SAFETY: blocks and runs are disjoint and large enough; a size that is not aligned enough gets a whole page.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut heap = self.0.lock();
        let block = match (size_class(layout), layout.size().div_ceil(PAGE_BYTES)) {
            _ if layout.align() > PAGE_BYTES => null_mut(),
            (Some(class), _) => heap.take_block(class),
            (None, 1) => heap.take_page(),
            (None, count) => take_frames(tiers::for_records(), count),
        };
        heap.bytes += if block.is_null() { 0 } else { layout.size() };
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut heap = self.0.lock();
        heap.bytes -= layout.size();
        // SAFETY: the same layout led `alloc` to the same source.
        unsafe {
            match (size_class(layout), layout.size().div_ceil(PAGE_BYTES)) {
                (Some(class), _) => heap.give_block(class, block),
                (None, 1) => heap.give_page(block),
                (None, count) => give_frames(block, count),
            }
        }
    }
}

/// Takes the heap's first pages.
pub fn init() {
    let mut heap = HEAP.0.lock();
    for _ in heap.pages..FLOOR {
        let page = take_frames(0, 1);
        assert!(!page.is_null(), "there is memory at boot");
        // SAFETY: the page is new.
        unsafe { push(&mut heap.spare_pages, page) };
        heap.pages += 1;
    }
}

pub fn bytes_in_use() -> usize {
    HEAP.0.lock().bytes
}
