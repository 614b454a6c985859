//! Byte streams: a ring in an object, with any number of readers and writers in any processes.
//!
//! Moving bytes takes no kernel call unless the other side is asleep. A transfer commits with one store, so a
//! killed reader or writer leaves the stream whole. Positions are clamped before use, so a scribbled stream gives
//! wrong bytes, at most one ring of them, but never an access outside the ring.

use core::cell::UnsafeCell;
use core::convert::Infallible;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::event::Event;
use crate::lock::{Lock, Token};
use crate::mapping::Shared;
use crate::sys::Result;

/// A stream that buffers up to `N` bytes, a power of two. Zeroed memory is an empty stream.
#[repr(C)]
pub struct Stream<const N: usize> {
    written: AtomicU64,
    consumed: AtomicU64,
    writers: Lock,
    readers: Lock,
    /// Signalled when bytes arrive.
    pub readable: Event,
    /// Signalled when bytes are consumed.
    pub writable: Event,
    ring: UnsafeCell<[u8; N]>,
}

// SAFETY: the ring is reached only through raw pointers, by the holder of one of the two locks, each on its own
// side of the positions.
unsafe impl<const N: usize> Sync for Stream<N> {}
// SAFETY: every field is an atomic word or bytes behind `UnsafeCell`.
unsafe impl<const N: usize> Shared for Stream<N> {}

impl<const N: usize> Stream<N> {
    /// How many bytes have ever been written.
    pub fn written(&self) -> u64 {
        self.written.load(Acquire)
    }

    /// How many bytes have ever been consumed.
    pub fn consumed(&self) -> u64 {
        self.consumed.load(Acquire)
    }

    /// How many bytes wait to be read.
    pub fn available(&self) -> usize {
        let consumed = self.consumed();
        self.written().wrapping_sub(consumed).min(N as u64) as usize
    }

    /// How many bytes a write has room for.
    pub fn room(&self) -> usize {
        N - self.available()
    }

    /// Calls `copy` with each of the one or two pieces of the ring that hold `length` bytes from `position`, and
    /// with that piece's place in the transfer.
    #[inline]
    fn pieces<E>(
        &self,
        position: u64,
        length: usize,
        mut copy: impl FnMut(*mut u8, Range<usize>) -> core::result::Result<(), E>,
    ) -> core::result::Result<(), E> {
        const { assert!(N.is_power_of_two()) };
        let ring = self.ring.get().cast::<u8>();
        let start = position as usize % N;
        let first = length.min(N - start);
        copy(ring.wrapping_add(start), 0..first)?;
        if first < length { copy(ring, first..length) } else { Ok(()) }
    }

    /// Writes as many bytes as fit, up to `most`, or none unless `least` fit. `fill` must store the given range of
    /// the transfer at the pointer; if it fails, nothing is written.
    #[inline]
    pub fn write_with<E>(
        &self,
        token: Token,
        least: usize,
        most: usize,
        fill: impl FnMut(*mut u8, Range<usize>) -> core::result::Result<(), E>,
    ) -> core::result::Result<usize, E> {
        self.write_under(|lock| Ok(lock.lock(token)), least, most, fill)
    }

    /// As [`Self::write_with`], but `exclude` keeps other writers out for as long as its result lives.
    #[doc(hidden)]
    #[inline]
    pub fn write_under<'a, G, E>(
        &'a self,
        exclude: impl FnOnce(&'a Lock) -> core::result::Result<G, E>,
        least: usize,
        most: usize,
        fill: impl FnMut(*mut u8, Range<usize>) -> core::result::Result<(), E>,
    ) -> core::result::Result<usize, E> {
        let guard = exclude(&self.writers)?;
        let length = most.min(self.room());
        if length < least.max(1) {
            return Ok(0);
        }
        let position = self.written.load(Relaxed);
        self.pieces(position, length, fill)?;
        self.written.store(position.wrapping_add(length as u64), Release);
        drop(guard);
        self.readable.signal();
        Ok(length)
    }

    /// Reads the bytes that are there, up to `most`. `take` gets each piece and its range of the transfer; the
    /// bytes are consumed only after it has succeeded.
    #[inline]
    pub fn read_with<E>(
        &self,
        token: Token,
        most: usize,
        take: impl FnMut(*const u8, Range<usize>) -> core::result::Result<(), E>,
    ) -> core::result::Result<usize, E> {
        self.read_under(|lock| Ok(lock.lock(token)), most, take)
    }

    /// As [`Self::read_with`], but `exclude` keeps other readers out for as long as its result lives.
    #[doc(hidden)]
    #[inline]
    pub fn read_under<'a, G, E>(
        &'a self,
        exclude: impl FnOnce(&'a Lock) -> core::result::Result<G, E>,
        most: usize,
        mut take: impl FnMut(*const u8, Range<usize>) -> core::result::Result<(), E>,
    ) -> core::result::Result<usize, E> {
        let guard = exclude(&self.readers)?;
        let written = self.written();
        let available = written.wrapping_sub(self.consumed()).min(N as u64);
        let length = most.min(available as usize);
        if length == 0 {
            return Ok(0);
        }
        // This is `consumed`, unless a scribble has put that more than a ring behind.
        let position = written.wrapping_sub(available);
        self.pieces(position, length, |piece, range| take(piece, range))?;
        self.consumed.store(position.wrapping_add(length as u64), Release);
        drop(guard);
        self.writable.signal();
        Ok(length)
    }

    /// For a caller that keeps other readers out: as [`Self::read_with`], but it passes over the first `skip` bytes and
    /// consumes nothing.
    #[doc(hidden)]
    pub fn peek_with<E>(
        &self,
        skip: usize,
        most: usize,
        mut take: impl FnMut(*const u8, Range<usize>) -> core::result::Result<(), E>,
    ) -> core::result::Result<usize, E> {
        let length = most.min(self.available().saturating_sub(skip));
        let position = self.consumed().wrapping_add(skip as u64);
        self.pieces(position, length, |piece, range| take(piece, range)).map(|()| length)
    }

    /// For the same caller: copies bytes into `buffer`, and returns how many.
    #[doc(hidden)]
    pub fn peek(&self, skip: usize, buffer: &mut [u8]) -> usize {
        let Ok(length) = self.peek_with::<Infallible>(skip, buffer.len(), |piece, range| {
            // SAFETY: as in `write_slice`.
            unsafe { piece.copy_to_nonoverlapping(buffer[range.clone()].as_mut_ptr(), range.len()) };
            Ok(())
        });
        length
    }

    /// For the same caller: drops up to `count` bytes.
    #[doc(hidden)]
    pub fn consume(&self, count: usize) {
        if count > 0 {
            let Ok(_) = self.read_under::<_, Infallible>(|_| Ok(()), count, |_, _| Ok(()));
        }
    }

    /// As [`Self::try_write`], for the only writer. It takes no lock, so no reader can make it wait.
    #[doc(hidden)]
    pub fn write_alone(&self, bytes: &[u8], least: usize) -> usize {
        self.write_slice(|_| Ok(()), bytes, least)
    }

    /// Writes what fits of `bytes`, or nothing unless `least` bytes fit, and returns how many it wrote.
    pub fn try_write(&self, token: Token, bytes: &[u8], least: usize) -> usize {
        self.write_slice(|lock| Ok(lock.lock(token)), bytes, least)
    }

    fn write_slice<'a, G>(
        &'a self,
        exclude: impl FnOnce(&'a Lock) -> core::result::Result<G, Infallible>,
        bytes: &[u8],
        least: usize,
    ) -> usize {
        let Ok(length) = self.write_under(exclude, least, bytes.len(), |piece, range| {
            // SAFETY: the piece is `range.len()` bytes of the ring, which no slice overlaps.
            unsafe { piece.copy_from_nonoverlapping(bytes[range.clone()].as_ptr(), range.len()) };
            Ok(())
        });
        length
    }

    /// Reads what is there into `buffer`, and returns how many bytes that was.
    pub fn try_read(&self, token: Token, buffer: &mut [u8]) -> usize {
        let Ok(length) = self.read_with::<Infallible>(token, buffer.len(), |piece, range| {
            // SAFETY: as in `write_slice`.
            unsafe { piece.copy_to_nonoverlapping(buffer[range.clone()].as_mut_ptr(), range.len()) };
            Ok(())
        });
        length
    }

    /// Waits until all of `bytes` are written, or until `deadline`. Up to `N` bytes arrive in one piece.
    pub fn write_all(&self, token: Token, bytes: &[u8], deadline: u64) -> Result<()> {
        bytes.chunks(N).try_for_each(|chunk| {
            self.writable.wait_for(deadline, || (self.try_write(token, chunk, chunk.len()) > 0).then_some(()))
        })
    }

    /// Waits until some bytes are read, or until `deadline`, and returns how many.
    pub fn read(&self, token: Token, buffer: &mut [u8], deadline: u64) -> Result<usize> {
        self.readable.wait_for(deadline, || {
            let length = self.try_read(token, buffer);
            (length > 0 || buffer.is_empty()).then_some(length)
        })
    }
}
