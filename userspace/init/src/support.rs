//! What a program on the bare kernel must bring along: a heap, a fault handler and a way to give up.
//!
//! The service touches one page of each process's view, and that can fault: memory may have run out, or the
//! process may have protected the page or aliased it to one that cannot be had. The handler then kills that
//! process and maps a spare page in its place. A terminal that faults is replaced in the same way.

use core::alloc::{GlobalAlloc, Layout};
use core::arch::naked_asm;
use core::cell::UnsafeCell;
use core::fmt::{self, Display, Write};
use core::ops::Range;
use core::ptr::{NonNull, null_mut, with_exposed_provenance_mut};

use libtwz::sys;
use libtwz::view::{self, View};
use licorice_abi::{
    Cause, Channel, CopyRange, Hold, OBJECT_SIZE, ObjectFlags, ObjectId, PAGE_SIZE, Protection,
    RangeOperation, RangeSpec, UpcallFrame, UpcallSpec, VIEW_SLOT, ViewEntry,
};
use linked_list_allocator::Heap;
use twix_shared::line::Line;
use twix_shared::protocol::{BLOCK_OFFSET, MAX_PROCESSES, MAX_USERS, Record};

use crate::system_object;

/// Slot 0 is zeros between the image and the stack.
const HEAP_START: usize = 256 << 20;
const HEAP_SIZE: usize = 256 << 20;
/// More than the service's loop and the fault handler together ever use.
const STACK_IN_USE: u64 = 32 << 10;

struct Allocator(UnsafeCell<Heap>);

// SAFETY: only the first thread allocates, and its fault handler does not.
unsafe impl Sync for Allocator {}

#[global_allocator]
static ALLOCATOR: Allocator = Allocator(UnsafeCell::new(Heap::empty()));
static SPARE: Record<ObjectId> = Record::new(ObjectId::NONE);
/// Where the fault handler is about to go back to.
static RESUME_AT: Record<u64> = Record::new(0);

// SAFETY: the blocks come from one `Heap`, which is never entered twice.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: no other reference to the heap is live.
        unsafe { &mut *self.0.get() }.allocate_first_fit(layout).map_or(null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`; the caller promises that the block came from there.
        unsafe { (*self.0.get()).deallocate(NonNull::new_unchecked(block), layout) }
    }
}

/// # Safety
///
/// It must be called once, before anything is allocated.
pub unsafe fn set_up() -> sys::Result<()> {
    // Any stack in slot 0 counts as the handler's, so its frame goes just below the faulting code's.
    let upcall = UpcallSpec {
        entry: upcall as *const () as u64,
        stack_bottom: (HEAP_START + HEAP_SIZE) as u64,
        stack_top: OBJECT_SIZE,
        ..UpcallSpec::default()
    };
    // SAFETY: nothing else uses the heap's range, and this code keeps nothing below its stack pointer.
    unsafe {
        (*ALLOCATOR.0.get()).init(with_exposed_provenance_mut(HEAP_START), HEAP_SIZE);
        sys::thread_set_upcall(&upcall)?;
    }
    SPARE.set(sys::object_create(&system_object(), &[])?);
    // It stands in for a block, a doorbell or a terminal.
    [0, BLOCK_OFFSET].into_iter().try_for_each(|page| allocate(SPARE.get(), page..page + PAGE_SIZE))?;

    // The service must go on when memory runs out, so it takes now all that it will ever need.
    touch(OBJECT_SIZE - STACK_IN_USE, STACK_IN_USE);
    touch(
        View::own().address() + ViewEntry::offset(0),
        ((MAX_PROCESSES + MAX_USERS) as u64 + 2 * u64::from(VIEW_SLOT)) * 32,
    );
    Ok(())
}

/// Gives pages of an object their frames, so that a lack of memory is an error now and not a fault later.
pub fn allocate(id: ObjectId, offsets: Range<u64>) -> sys::Result<()> {
    let (operation, length) = (RangeOperation::Allocate as u32, offsets.end - offsets.start);
    // SAFETY: this changes neither contents nor protection.
    unsafe {
        sys::object_range(id, &RangeSpec { operation, offset: offsets.start, length, ..RangeSpec::default() })
    }
}

/// Fills `bytes`, which must be on the stack, from an object. The kernel reads it, because a mapping could be made to fault.
pub fn read(source: ObjectId, source_offset: u64, bytes: &mut [u8]) -> sys::Result<()> {
    let own = View::own().entry(0).ok_or(licorice_abi::Error::BadAddress)?.id;
    let (target_offset, length) = (bytes.as_mut_ptr().expose_provenance() as u64, bytes.len() as u64);
    // SAFETY: the stack is in slot 0, so the copy goes to `bytes`.
    unsafe { sys::object_copy(own, &[CopyRange { source, source_offset, target_offset, length }]) }
}

/// Uses up a hold by which `view` shows that it has rights to `id`. One that has been revoked shows nothing.
pub fn take_proof(view: ObjectId, id: ObjectId, hold: Hold) -> sys::Result<()> {
    match sys::view_take(view, id, hold) {
        Ok(()) => sys::view_release(ObjectId::NONE, id, hold),
        Err(error) => sys::view_release(view, id, hold).and(Err(error)),
    }
}

/// Whether `id` lasts without anyone holding it. The kernel gives such an object none of the last frames.
fn is_lasting(id: ObjectId) -> bool {
    sys::object_stat(id).is_ok_and(|it| !it.flags.contains(ObjectFlags::DELETED))
}

pub fn exists(id: ObjectId) -> bool {
    sys::object_stat(id) != Err(licorice_abi::Error::NoSuchObject)
}

/// Gives the pages of a writable range frames of their own.
fn touch(address: u64, length: u64) {
    for page in (address..address + length).step_by(PAGE_SIZE as usize) {
        // SAFETY: the instruction leaves the byte as it was.
        unsafe { core::arch::asm!("or byte ptr [{}], 0", in(reg) page, options(nostack)) };
    }
}

#[unsafe(naked)]
unsafe extern "C" fn upcall() {
    naked_asm!(
        "cld",
        "mov rbx, rsp",
        "and rsp, -16",
        "call {mend}",
        "mov rsp, rbx",
        "pop r15", "pop r14", "pop r13", "pop r12", "pop r11", "pop r10", "pop r9", "pop r8",
        "pop rbp", "pop rdi", "pop rsi", "pop rdx", "pop rcx", "pop rbx", "pop rax",
        "add rsp, 16",
        "pop qword ptr [rip + {resume_at}]",
        "add rsp, 8",
        "popfq",
        "pop rsp",
        "jmp qword ptr [rip + {resume_at}]",
        mend = sym mend,
        resume_at = sym RESUME_AT,
    )
}

extern "C" fn mend(frame: &UpcallFrame) {
    let (cause, slot) = (Cause::from_number(frame.cause.into()), (frame.detail / OBJECT_SIZE) as u32);
    let in_a_block = (frame.detail % OBJECT_SIZE).wrapping_sub(BLOCK_OFFSET) < PAGE_SIZE;
    let is_hopeless = |id: ObjectId| in_a_block || cause != Some(Cause::OutOfMemory) || is_lasting(id);
    let victim = View::own().entry(slot).filter(|entry| entry.id != SPARE.get() && is_hopeless(entry.id));
    match (cause, victim) {
        (Some(Cause::Message), _) => {}
        (
            Some(
                Cause::RangeProtected
                | Cause::Denied
                | Cause::OutOfMemory
                | Cause::NoSpace
                | Cause::Io
                | Cause::NoSuchObject,
            ),
            Some(victim),
        ) if slot > VIEW_SLOT => {
            // SAFETY: the threads are another program's, and a block is valid for any bytes. If either call fails,
            // the fault comes again.
            unsafe {
                let _ = in_a_block.then(|| sys::thread_kill(victim.id));
                let _ = View::own().replace(slot, view::entry(SPARE.get(), Protection::READ_WRITE));
            }
        }
        // There was no frame for a page table. Processes that fault die, so there will be.
        (Some(Cause::OutOfMemory), _) => _ = sys::thread_yield(),
        _ => stop(format_args!("fault at {:#x}: {cause:?}, {:#x}", frame.registers.rip, frame.detail)),
    }
}

/// Logs why init cannot go on, and ends it, at which the kernel stops the machine.
pub fn stop(reason: fmt::Arguments) -> ! {
    let mut line = Line::default();
    // There is nowhere to report a failure to report.
    let _ = write!(line, "init: {reason}");
    let _ = sys::channel_write(Channel::Log, line.terminated());
    // SAFETY: nothing outside this thread borrows from its stack.
    unsafe { sys::thread_exit(1) }
}

pub trait OrStop<T> {
    fn or_stop(self, doing: &str) -> T;
}

impl<T, E: Display> OrStop<T> for Result<T, E> {
    fn or_stop(self, doing: &str) -> T {
        self.unwrap_or_else(|error| stop(format_args!("{doing}: {error}")))
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    stop(format_args!("{info}"))
}
