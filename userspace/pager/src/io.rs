//! Moving blocks between the drive and the queue's windows. Reads go on while a commit waits.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use libtwz::event::wait_any;
use licorice_abi::pager::{PAGES, READ_FRAMES, ServeFlags, WRITE_TAG, window_page};
use licorice_abi::{PAGE_SIZE, Protection};
use licorice_disk::{Block, Checksum, Drive, Failed, Map};
use nvme::{Controller, Operation, PATIENCE};

use crate::queue::Queue;

/// The pages behind the driver's, for the disk's own blocks.
const SCRATCH_PAGES: usize = 32;
/// Where the rest of the pager's memory object starts.
pub const END_OF_BUFFERS: u64 = (nvme::OWN_PAGES as u64 + SCRATCH_PAGES as u64) * PAGE_SIZE;

pub enum Transfer {
    /// Some of the frames of the kernel's read with this tag.
    Frames(u32, Range<usize>),
    /// Anything that [`Io::wait_for_own`] waits for.
    Own,
}

#[derive(Clone, Copy, Default)]
struct Read {
    /// How many transfers it waits for, and one more while they are being started.
    awaited: u32,
    failures: u32,
    checksum: Option<Checksum>,
    sums: [u32; READ_FRAMES],
}

pub struct Io {
    pub queue: Queue,
    drive: Controller<Transfer>,
    /// Where the drive finds the queue's pages, and the scratch pages.
    windows: [u64; PAGES as usize],
    scratch: [u64; SCRATCH_PAGES],
    scratch_in_use: usize,
    reads: [Read; WRITE_TAG as usize],
    own_transfers: u32,
    own_has_failed: bool,
    /// Whether the kernel's write has been taken from the queue, and waits its turn.
    pub has_write: bool,
    last_completion: u64,
}

impl Io {
    pub fn new(queue: Queue, drive: Controller<Transfer>) -> Result<Self, nvme::Error> {
        let (mut windows, mut scratch, first) = ([0; PAGES as usize], [0; SCRATCH_PAGES], window_page(0));
        drive.device.pin(queue.id(), first, Protection::READ_WRITE, &mut windows[first as usize..])?;
        drive.device.pin(drive.memory.id(), nvme::OWN_PAGES, Protection::READ_WRITE, &mut scratch)?;
        let (scratch_in_use, reads, own_transfers, own_has_failed, has_write, last_completion) =
            Default::default();
        Ok(Self {
            queue,
            drive,
            windows,
            scratch,
            scratch_in_use,
            reads,
            own_transfers,
            own_has_failed,
            has_write,
            last_completion,
        })
    }

    pub fn now(&self) -> u64 {
        self.drive.now()
    }

    /// Does what is to be done until `is_done`, or `deadline`. Without a `map` it leaves new requests in the queue.
    pub fn run_until(&mut self, map: Option<&Map>, deadline: u64, is_done: impl Fn(&Self) -> bool) {
        loop {
            let sleeps = [self.drive.watch(), self.queue.watch()];
            while let Some((transfer, is_good)) = self.drive.take_completion() {
                self.end_transfer(transfer, is_good);
                self.last_completion = self.now();
            }
            while let Some((map, tag)) = map.and_then(|map| Some((map, self.queue.take()?))) {
                if tag == WRITE_TAG { self.has_write = true } else { self.start_read(map, tag) }
            }
            self.drive.kick();
            if is_done(self) || self.now() >= deadline {
                return;
            }
            let limit = if self.drive.is_idle() { deadline } else { self.last_completion + PATIENCE };
            // The next pager resets the drive.
            assert!(self.drive.is_idle() || self.now() < limit, "{}", nvme::Error::Silent);
            // Whoever this wakes gets the CPU in the next call. A request that it makes ends that sleep at once.
            self.queue.report(ServeFlags::empty());
            let _ = wait_any(&sleeps[..1 + usize::from(map.is_some())], limit.min(deadline));
        }
    }

    fn submit(
        &mut self,
        operation: Operation,
        block: u32,
        pages: impl Fn(&Self) -> &[u64],
        transfer: Transfer,
    ) {
        if self.drive.is_full() {
            self.run_until(None, u64::MAX, |io| !io.drive.is_full());
        } else if self.drive.is_idle() {
            self.last_completion = self.now();
        }
        let (mut list, count) = ([0; nvme::MAX_BLOCKS], pages(self).len());
        list[..count].copy_from_slice(pages(self));
        self.own_transfers += u32::from(matches!(transfer, Transfer::Own));
        // SAFETY: no page of a window, and no scratch page, is looked at while a transfer has it.
        unsafe { self.drive.submit(operation, block.into(), &list[..count], transfer) };
    }

    /// Starts transfers between a window's pages and `blocks`, in which zero stands for none.
    fn submit_window(&mut self, tag: u32, blocks: &[u32]) {
        let mut start = 0;
        for run in blocks.chunk_by(|&one, &next| one != 0 && next == one + 1) {
            for part in run.chunks(self.drive.max_blocks) {
                let (indices, first) = (start..start + part.len(), window_page(tag) as usize + start);
                start = indices.end;
                let (operation, transfer) = match self.reads.get_mut(tag as usize) {
                    _ if part[0] == 0 => continue,
                    Some(read) => {
                        read.awaited += 1;
                        (Operation::Read, Transfer::Frames(tag, indices))
                    }
                    None => (Operation::Write, Transfer::Own),
                };
                self.submit(operation, part[0], |io| &io.windows[first..][..part.len()], transfer);
            }
        }
    }

    fn start_read(&mut self, map: &Map, tag: u32) {
        let (request, mut blocks) = (self.queue.request(tag), [0; READ_FRAMES]);
        let count = request.frame_count.load(Relaxed) as usize;
        let mut read = Read { awaited: 1, checksum: Some(map.checksum()), ..Read::default() };
        for (index, frame) in request.frames[..count].iter().enumerate() {
            match map.find(frame.load(Relaxed)) {
                Some(pointer) => (blocks[index], read.sums[index]) = (pointer.block, pointer.sum),
                // SAFETY: no transfer has the page.
                None => unsafe { self.queue.window(tag, index) }.fill(0),
            }
        }
        self.reads[tag as usize] = read;
        self.submit_window(tag, &blocks[..count]);
        self.end_transfer(Transfer::Frames(tag, 0..0), true);
    }

    fn end_transfer(&mut self, transfer: Transfer, is_good: bool) {
        let Transfer::Frames(tag, indices) = transfer else {
            self.own_transfers -= 1;
            self.own_has_failed |= !is_good;
            return;
        };
        let read = &mut self.reads[tag as usize];
        for index in indices {
            // SAFETY: the page's transfer has ended.
            let (frame, bytes) = (self.queue.request(tag).frames[index].load(Relaxed), unsafe {
                self.queue.window(tag, index)
            });
            let is_sound =
                is_good && read.checksum.is_some_and(|it| it.of_frame(frame, bytes) == read.sums[index]);
            read.failures |= u32::from(!is_sound) << index;
        }
        read.awaited -= 1;
        if read.awaited == 0 {
            self.queue.answer(tag, read.failures);
        }
    }

    /// Starts to write the first pages of the kernel's write to `blocks`.
    pub fn write_window(&mut self, blocks: &[u32]) {
        self.submit_window(WRITE_TAG, blocks);
    }

    /// Waits for all but the kernel's reads, and fails if any has failed since it last did.
    pub fn wait_for_own(&mut self, map: Option<&Map>) -> Result<(), Failed> {
        self.run_until(map, u64::MAX, |io| io.own_transfers == 0);
        self.scratch_in_use = 0;
        if core::mem::take(&mut self.own_has_failed) { Err(Failed) } else { Ok(()) }
    }

    /// A scratch page that no transfer has.
    fn take_scratch(&mut self) -> Result<(usize, *mut Block), Failed> {
        if self.scratch_in_use == SCRATCH_PAGES {
            self.wait_for_own(None)?;
        }
        let index = self.scratch_in_use;
        self.scratch_in_use += 1;
        Ok((index, self.drive.memory.pointer((u64::from(nvme::OWN_PAGES) + index as u64) * PAGE_SIZE).cast()))
    }
}

impl Drive for Io {
    fn blocks(&self) -> u64 {
        self.drive.blocks
    }

    fn read(&mut self, block: u32, into: &mut Block) -> Result<(), Failed> {
        let (index, page) = self.take_scratch()?;
        self.submit(Operation::Read, block, |io| &io.scratch[index..=index], Transfer::Own);
        // SAFETY: the page is mapped, and its transfer has ended.
        self.wait_for_own(None).map(|()| unsafe { page.copy_to_nonoverlapping(into, 1) })
    }

    fn write(&mut self, block: u32, bytes: &Block) -> Result<(), Failed> {
        let (index, page) = self.take_scratch()?;
        // SAFETY: the page is mapped, and no transfer has it.
        unsafe { page.copy_from_nonoverlapping(bytes, 1) };
        self.submit(Operation::Write, block, |io| &io.scratch[index..=index], Transfer::Own);
        Ok(())
    }

    fn flush(&mut self, map: &Map) -> Result<(), Failed> {
        // A flush covers only the writes that have ended.
        self.wait_for_own(Some(map))?;
        self.submit(Operation::Flush, 0, |_| &[], Transfer::Own);
        self.wait_for_own(Some(map))
    }
}
