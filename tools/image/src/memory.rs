//! A file that is mapped as a whole.
//!
//! Objects' pages are further mappings of the same file, so its bytes are only ever copied, and never referenced.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};

use zerocopy::IntoBytes;

/// The contents of a medium.
pub struct Memory {
    file: File,
    start: usize,
    size: usize,
    is_writable: bool,
}

impl Memory {
    /// Zeros that last as long as this value.
    pub fn new(size: u64) -> io::Result<Self> {
        // SAFETY: the name ends with a zero.
        let descriptor = unsafe { libc::memfd_create(c"licorice".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: nothing else owns the descriptor.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(size)?;
        Self::of(file, true)
    }

    pub(crate) fn of(file: File, is_writable: bool) -> io::Result<Self> {
        let size = file.metadata()?.len() as usize;
        let protection = libc::PROT_READ | if is_writable { libc::PROT_WRITE } else { 0 };
        // SAFETY: the mapping replaces nothing. It may be longer than an empty file, which is never read.
        let start = unsafe {
            libc::mmap(std::ptr::null_mut(), size.max(1), protection, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { file, start: start.expose_provenance(), size, is_writable })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub fn size(&self) -> u64 {
        self.size as u64
    }

    #[inline]
    fn place(&self, address: u64, length: usize) -> *mut u8 {
        assert!(length <= self.size && address as usize <= self.size - length, "past the end of the medium");
        std::ptr::with_exposed_provenance_mut(self.start + address as usize)
    }

    #[inline]
    pub(crate) fn read(&self, address: u64, buffer: &mut [u8]) {
        // SAFETY: the place is inside the mapping, to which there are no references.
        unsafe { self.place(address, buffer.len()).copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len()) }
    }

    #[inline]
    pub(crate) fn write(&self, address: u64, bytes: &[u8]) {
        assert!(self.is_writable);
        // SAFETY: as for reading, and the mapping is writable.
        unsafe { self.place(address, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    /// Writes a word with one instruction, so that no kill tears it.
    #[inline]
    pub(crate) fn store(&self, address: u64, word: u64) {
        assert!(self.is_writable && address.is_multiple_of(8));
        // SAFETY: as for writing, and the word is aligned.
        unsafe { self.place(address, 8).cast::<u64>().write_volatile(word) }
    }

    /// The first run of bytes from `address` on that is not a hole of the file.
    pub(crate) fn data_from(&self, address: u64) -> Option<Range<u64>> {
        // SAFETY: it only moves the file's position, which nothing uses.
        let seek = |whence, from| u64::try_from(unsafe { libc::lseek(self.file.as_raw_fd(), from, whence) });
        match seek(libc::SEEK_DATA, address as i64) {
            Ok(start) => Some(start..seek(libc::SEEK_HOLE, start as i64).unwrap_or(self.size())),
            Err(_) if io::Error::last_os_error().raw_os_error() == Some(libc::ENXIO) => None,
            Err(_) => Some(address..self.size()),
        }
        .filter(|run| !run.is_empty())
    }

    /// A copy of all its words.
    pub fn words(&self) -> Vec<u64> {
        let mut words = vec![0u64; self.size / 8];
        self.read(0, words.as_mut_bytes());
        words
    }

    /// Replaces all its words, and then those that `changes` numbers. No image may be open on it.
    pub fn fill(&self, words: &[u64], changes: &[(usize, u64)]) {
        self.write(0, words.as_bytes());
        changes.iter().for_each(|&(word, value)| self.store(8 * word as u64, value));
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's, and there are no references to it.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.start), self.size.max(1)) };
    }
}
