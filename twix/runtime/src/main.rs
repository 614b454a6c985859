//! twix: the runtime that answers Linux system calls inside each process.
#![no_std]
#![no_main]
#![allow(dead_code)]

extern crate alloc;

mod files;
mod task;
mod user;

struct Heap;
// SAFETY: it never gives out memory.
unsafe impl core::alloc::GlobalAlloc for Heap {
    unsafe fn alloc(&self, _: core::alloc::Layout) -> *mut u8 { core::ptr::null_mut() }
    unsafe fn dealloc(&self, _: *mut u8, _: core::alloc::Layout) {}
}
#[global_allocator]
static HEAP: Heap = Heap;

#[unsafe(no_mangle)]
extern "C" fn twix_first_thread() {}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! { unreachable!() }
