//! Regular files. Reading and writing are copies to and from the mapped object.
//!
//! A reader takes no lock and writes nothing. A writer holds the header's lock, and stores the size after the bytes.
//! Bytes past the size mean nothing (a failed or killed write leaves some), so they are cleared before the size
//! skips over them.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{
    Hold, InfoFlags, OBJECT_SIZE, ObjectId, PAGE_SIZE, Protection, RangeOperation, RangeSpec,
};
use twix_shared::directory::Author;
use twix_shared::node::{self, DATA_OFFSET, Header, MAX_FILE_SIZE};
use twix_shared::{Errno, Result};

use super::buffers::Buffers;

/// A write looks at the free memory each time that it, or the end of its file, passes a multiple of this.
const SPACE_CHECK: u64 = 256 << 10;

/// How many more bytes files may take. They leave a sixteenth of memory, up to 64 MiB, so that `rm` can still run.
pub fn free_space() -> Result<u64> {
    let system = sys::system_info(InfoFlags::empty())?;
    Ok((system.free_frames * PAGE_SIZE).saturating_sub((system.total_frames * PAGE_SIZE / 16).min(64 << 20)))
}

/// Fails unless there is room for one more node.
pub fn check_space() -> Result<()> {
    if free_space()? == 0 { Err(Errno::NOSPC) } else { Ok(()) }
}

pub struct Regular(pub Mapping);

impl Regular {
    pub fn open(id: ObjectId, writable: bool) -> Result<Self> {
        node::open(id, if writable { node::WRITING } else { Hold::keeping(Protection::READ) }).map(Self)
    }

    pub fn id(&self) -> ObjectId {
        self.0.id()
    }

    #[inline]
    pub fn size(&self) -> u64 {
        Header::of(&self.0).file_size()
    }

    /// Where the file's bytes from `offset` are, and how many of them there are, up to `most`.
    #[inline]
    pub fn bytes_at(&self, offset: u64, most: usize) -> (*const u8, usize) {
        let length = most.min(self.size().saturating_sub(offset) as usize);
        (self.0.pointer(DATA_OFFSET.wrapping_add(offset)), length)
    }

    /// Reads at `offset` and moves it. Of two processes that race for the same bytes, one reads again.
    #[inline]
    pub fn read(&self, offset: &AtomicU64, buffers: &mut Buffers) -> Result<()> {
        loop {
            let start = offset.load(Relaxed);
            let (bytes, length) = self.bytes_at(start, buffers.remaining());
            buffers.fill(0, bytes, length)?;
            if offset.compare_exchange(start, start + length as u64, Relaxed, Relaxed).is_ok() {
                buffers.advance(length);
                return Ok(());
            }
        }
    }

    /// Writes at `offset`, or at the end, and moves `offset` past what it wrote.
    pub fn write(
        &self,
        offset: &AtomicU64,
        append: bool,
        buffers: &mut Buffers,
        author: Author,
    ) -> Result<()> {
        let header = Header::of(&self.0);
        let _guard = header.lock.lock(author.token);
        let size = self.size();
        let start = if append { size } else { offset.load(Relaxed) };
        let mut length = buffers.remaining().min(MAX_FILE_SIZE.saturating_sub(start) as usize);
        if length == 0 {
            return Err(Errno::FBIG);
        }
        if (start + length as u64) / SPACE_CHECK > size.min(start) / SPACE_CHECK {
            length = self.room_for(start, length)?;
        }
        if start > size {
            self.clear_from(size)?;
        }
        // SAFETY: the range is inside the object's data, which is reached only through raw pointers.
        if let Err(error) = unsafe { buffers.drain(0, self.0.pointer(DATA_OFFSET + start), length) } {
            // If memory ran out, this gives back what the write took.
            return self.discard_from(size).and(Err(error));
        }
        let end = start + length as u64;
        header.size.store(size.max(end), Release);
        header.touch(author.now);
        offset.store(end, Relaxed);
        buffers.advance(length);
        Ok(())
    }

    /// How many of `length` bytes at `start` there is memory for. In a file with holes, any byte may need some.
    #[cold]
    fn room_for(&self, start: u64, length: usize) -> Result<usize> {
        let (free, size) = (free_space()?, self.size());
        if free >= length as u64 {
            return Ok(length);
        }
        let has_holes = sys::object_stat(self.id())?.resident_pages * PAGE_SIZE < DATA_OFFSET + size;
        match free + if has_holes { 0 } else { size.saturating_sub(start) } {
            0 => Err(Errno::NOSPC),
            room => Ok(length.min(room as usize)),
        }
    }

    pub fn resize(&self, new: u64, author: Author) -> Result<()> {
        let header = Header::of(&self.0);
        let _guard = header.lock.lock(author.token);
        let old = self.size();
        if new > MAX_FILE_SIZE {
            return Err(Errno::FBIG);
        }
        if new != old {
            header.size.store(new.min(old), Release);
            self.clear_from(new.min(old))?;
            header.size.store(new, Release);
        }
        header.touch(author.now);
        Ok(())
    }

    fn clear_from(&self, offset: u64) -> Result<()> {
        let rest_of_page = offset.next_multiple_of(PAGE_SIZE) - offset;
        // SAFETY: the range is inside the object's data, which is reached only through raw pointers.
        unsafe { self.0.pointer(DATA_OFFSET + offset).write_bytes(0, rest_of_page as usize) };
        self.discard_from(offset)
    }

    /// Frees the pages that have no byte before `offset`.
    fn discard_from(&self, offset: u64) -> Result<()> {
        let offset = DATA_OFFSET + offset.next_multiple_of(PAGE_SIZE);
        if offset == OBJECT_SIZE {
            return Ok(());
        }
        let operation = RangeOperation::Discard as u32;
        let spec = RangeSpec { operation, offset, length: OBJECT_SIZE - offset, ..RangeSpec::default() };
        // SAFETY: no reference points into the data.
        Ok(unsafe { sys::object_range(self.id(), &spec) }?)
    }
}
