//! Counts what a test could leak.

use std::{fmt, io, thread};

use libtwz::abi::InfoFlags;
use libtwz::sys;

/// After this many readings the last one is taken, whether or not the system has come to rest.
const MOST_READINGS: usize = 1000;

/// What is in use in the whole system, or the change in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Census {
    pub frames: i64,
    pub objects: i64,
    pub threads: i64,
}

impl Census {
    pub const NOTHING: Self = Self { frames: 0, objects: 0, threads: 0 };

    /// Reads until two readings agree, because another process may still be passing on the runner's output.
    /// It allocates nothing.
    pub fn take() -> io::Result<Self> {
        let mut last = Self::read()?;
        for _ in 0..MOST_READINGS {
            thread::yield_now();
            let next = Self::read()?;
            if next == last {
                break;
            }
            last = next;
        }
        Ok(last)
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            frames: self.frames - earlier.frames,
            objects: self.objects - earlier.objects,
            threads: self.threads - earlier.threads,
        }
    }

    fn read() -> io::Result<Self> {
        let info = sys::system_info(InfoFlags::TRIM).map_err(|error| {
            io::Error::other(format!(
                "the leak check needs root on Licorice ({error:?}); try --no-leak-check"
            ))
        })?;
        let frames = info.total_frames as i64 - info.free_frames as i64;
        Ok(Self { frames, objects: info.objects as i64, threads: info.threads as i64 })
    }
}

impl fmt::Display for Census {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} frames, {} objects, {} threads", self.frames, self.objects, self.threads)
    }
}
