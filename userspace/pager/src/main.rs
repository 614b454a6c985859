//! The pager: it keeps the kernel's volume of frames on an NVMe drive. `docs/disk.md` is its manual.
//!
//! It runs on the kernel alone, in a context that reaches only the drive, the queue and its own memory. None of that is
//! on the disk, and it allocates nothing while it serves. Whatever goes wrong with it, it ends, and init starts another.

#![no_std]
#![no_main]

extern crate licorice_bytes;

mod io;
mod queue;

use core::fmt::Display;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use libtwz::device::Device;
use libtwz::event::wait_any;
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::pager::{Launch, MAX_VOLUME_RATIO, ServeFlags, WRITE_FRAMES, WRITE_TAG};
use licorice_abi::{InfoFlags, OBJECT_SIZE, Protection, SystemInfo};
use licorice_disk::{Disk, Failed};
use linked_list_allocator::LockedHeap;
use nvme::Controller;

use crate::io::{END_OF_BUFFERS, Io};
use crate::queue::Queue;

/// How often all that is dirty is written back, in nanoseconds.
const TIDY_INTERVAL: u64 = 5_000_000_000;
/// How long a pager that has no disk fails every request before it lets the next one try.
const PAUSE: u64 = 1_000_000_000;

#[global_allocator]
static HEAP: LockedHeap = LockedHeap::empty();
static LAUNCH: AtomicPtr<Launch> = AtomicPtr::new(core::ptr::null_mut());

struct Pager {
    io: Io,
    disk: Disk,
    most_frames: u64,
    /// Whether a batch has failed, so that the disk must be opened again before the next.
    is_spoilt: bool,
    /// Whether the kernel is between two parts of a batch.
    is_in_batch: bool,
}

#[unsafe(no_mangle)]
extern "C" fn _start(launch: &'static mut Launch) -> ! {
    LAUNCH.store(launch, Relaxed);
    let system = sys::system_info(InfoFlags::empty()).expect("it has no reason to fail");
    let mut io = start_drive(launch).unwrap_or_else(|error| refuse(launch, &system, &error));
    let most_frames = MAX_VOLUME_RATIO * system.total_frames;
    let disk = Disk::open(&mut io, most_frames).unwrap_or_else(|refusal| refuse(launch, &system, &refusal));
    io.queue.announce_volume(disk.map().frames());
    Pager { io, disk, most_frames, is_spoilt: false, is_in_batch: false }.serve()
}

fn start_drive(launch: &Launch) -> Result<Io, nvme::Error> {
    let memory = Mapping::new(launch.memory, Protection::READ_WRITE)?;
    // SAFETY: nothing else uses the rest of the object, which is never unmapped once the drive has started.
    unsafe { HEAP.lock().init(memory.pointer(END_OF_BUFFERS), (OBJECT_SIZE - END_OF_BUFFERS) as usize) };
    Io::new(Queue::open(launch.queue)?, Controller::start(Device::open(launch.device)?, memory)?)
}

/// Tells the kernel that there is no volume. At boot that stops the machine. Later, it fails what is asked for a while.
fn refuse(launch: &Launch, system: &SystemInfo, reason: &dyn Display) -> ! {
    if let Ok(mut queue) = Queue::open(launch.queue) {
        queue.refuse(reason);
        let deadline = system.clock.since_boot(sys::ticks()) + PAUSE;
        while system.clock.since_boot(sys::ticks()) < deadline {
            let sleep = queue.watch();
            while let Some(tag) = queue.take() {
                queue.answer(tag, u32::MAX);
            }
            queue.report(ServeFlags::empty());
            let _ = wait_any(&[sleep], deadline);
        }
    }
    // SAFETY: this is the only thread.
    unsafe { sys::thread_exit(1) }
}

impl Pager {
    fn serve(&mut self) -> ! {
        let mut next_tidy = self.io.now() + TIDY_INTERVAL;
        loop {
            self.io.run_until(Some(self.disk.map()), next_tidy, |io| io.has_write);
            if core::mem::take(&mut self.io.has_write) {
                let commits = self.io.queue.request(WRITE_TAG).commits.load(Relaxed) != 0;
                // The window is the kernel's again after the answer.
                let outcome = self.write(commits).and(self.io.wait_for_own(Some(self.disk.map())));
                (self.is_spoilt, self.is_in_batch) = (outcome.is_err(), outcome.is_ok() && !commits);
                self.io.queue.answer(WRITE_TAG, outcome.is_err().into());
            }
            if self.io.now() >= next_tidy {
                // A commit of nothing vouches for the last.
                if !self.is_spoilt && !self.is_in_batch {
                    self.io.queue.report(ServeFlags::empty());
                    self.is_spoilt = self.disk.commit(&mut self.io).is_err();
                }
                self.io.queue.report(ServeFlags::TIDY);
                next_tidy = self.io.now() + TIDY_INTERVAL;
            }
        }
    }

    fn write(&mut self, commits: bool) -> Result<(), Failed> {
        if self.is_spoilt {
            let _ = self.io.wait_for_own(None);
            self.disk = Disk::open(&mut self.io, self.most_frames).map_err(|_| Failed)?;
        }
        let request = self.io.queue.request(WRITE_TAG);
        for [first, count] in &request.blanks[..request.blank_count.load(Relaxed) as usize] {
            self.disk.wipe(first.load(Relaxed)..first.load(Relaxed) + count.load(Relaxed));
        }
        let blocks = &mut [0; WRITE_FRAMES][..request.frame_count.load(Relaxed) as usize];
        for (index, block) in blocks.iter_mut().enumerate() {
            let frame = self.io.queue.request(WRITE_TAG).frames[index].load(Relaxed);
            // SAFETY: the drive never reads into this window.
            let bytes = unsafe { self.io.queue.window(WRITE_TAG, index) };
            *block = self.disk.place(&mut self.io, frame, bytes)?;
        }
        self.io.write_window(blocks);
        if commits { self.disk.commit(&mut self.io) } else { Ok(()) }
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    // SAFETY: it is what init gave, unless it is null.
    if let Some(Ok(mut queue)) = unsafe { LAUNCH.load(Relaxed).as_ref() }.map(|it| Queue::open(it.queue)) {
        queue.refuse(&info.message());
        queue.report(ServeFlags::empty());
    }
    // SAFETY: this is the only thread.
    unsafe { sys::thread_exit(1) }
}
