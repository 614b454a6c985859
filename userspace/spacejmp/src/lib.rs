//! Many address spaces for each thread, after SpaceJMP. `docs/spaces.md` is the manual.
//!
//! A [`Segment`] is memory with a fixed address, and a [`Space`] is a set of segments. Both have names, and outlast their
//! makers. Attaching a space makes a child of the program's view, whose other slots fall through to the program. So a switch is
//! one kernel call, whatever the size of the segments.
//!
//! ```no_run
//! use libtwz::abi::Protection;
//! use spacejmp::{ADDRESSES, Attachment, Segment, Space, Terms};
//!
//! let segment = Segment::alloc("/home/counter", ADDRESSES.start, 4096, Terms { is_lockable: true, ..Terms::default() })?;
//! let space = Space::create("/home/space", Protection::empty())?;
//! space.add(&segment, Protection::READ_WRITE)?;
//!
//! // In any program:
//! let attached = Space::find("/home/space")?.attach()?;
//! // SAFETY: the program has nothing of its own at the segment's address, and the lock keeps others out.
//! unsafe {
//!     attached.switch()?;
//!     *(ADDRESSES.start as *mut u64) += 1;
//!     Attachment::primary().switch()?;
//! }
//! # Ok::<(), spacejmp::Error>(())
//! ```

mod attachment;
mod error;
mod lock;
mod segment;
mod space;

pub use attachment::{Attachment, Entered};
pub use error::{Error, Result};
pub use segment::{ADDRESSES, MAX_SIZE, Segment, Terms};
pub use space::{MAX_SEGMENTS, Space};
