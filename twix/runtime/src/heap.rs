//! twix's own heap, which the process's lock guards. Allocating takes that lock if the thread does not have it.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

use libtwz::sys;
use licorice_abi::{OBJECT_SIZE, PAGE_SIZE, RangeOperation, RangeSpec};

use crate::state::{Process, Thread};

/// A freed block of this size gives its pages back.
const LARGE: usize = 32 << 10;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: the blocks come from one `Heap`, which only the holder of the lock uses.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the lock is held, and no other reference to the heap is live.
        let heap = unsafe { &mut *Thread::current().heap() };
        heap.allocate_first_fit(layout).map_or(null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.size() >= LARGE {
            let start = block.addr() as u64 % OBJECT_SIZE;
            let offset = start.next_multiple_of(PAGE_SIZE);
            let length = (start + layout.size() as u64 - offset) / PAGE_SIZE * PAGE_SIZE;
            let operation = RangeOperation::Discard as u32;
            let spec = RangeSpec { operation, offset, length, ..RangeSpec::default() };
            // SAFETY: the pages lie inside the block, which is dead. If this fails they only stay resident.
            let _ = unsafe { sys::object_range(Process::current().block.view.get(), &spec) };
        }
        // SAFETY: as in `alloc`; the caller promises that the block came from there.
        unsafe { (*Thread::current().heap()).deallocate(NonNull::new_unchecked(block), layout) }
    }
}
