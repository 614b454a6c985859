//! Open file descriptions: what `open` makes, and what `dup` and `fork` share.

use core::cell::{Cell, OnceCell};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use libtwz::mapping::{Mapping, Shared};
use libtwz::view;
use licorice_abi::ObjectId;
use linux_raw_sys::general::{
    O_ACCMODE, O_APPEND, O_DSYNC, O_NONBLOCK, O_PATH, O_RDONLY, O_RDWR, O_SYNC, O_WRONLY,
};
use twix_shared::file::File;
use twix_shared::node::{self, Kept};
use twix_shared::pipe::{Pipe, Side};
use twix_shared::pty::{End, Pty};
use twix_shared::{Errno, Result};

use super::device::OpenDevice;
use super::epoll::Interests;
use super::notifier::Notifier;
use super::socket::Socket;
use super::write_only::WriteOnly;
use super::{internet, proc};
use crate::process::users;

/// The status flags that `F_SETFL` can change.
pub const CHANGEABLE: u32 = O_APPEND | O_NONBLOCK;
/// Where the part of a shared object that depends on the target starts.
pub const BODY_OFFSET: u64 = 64;

/// What is open. Each holds its object.
pub enum Target {
    Regular(File),
    WriteOnly(WriteOnly),
    Directory(Kept),
    Pipe(Pipe),
    Fifo(Pipe),
    Terminal(Pty, End),
    Device(OpenDevice),
    /// Anything but a directory, opened with `O_PATH`.
    Path(Kept),
    Socket(Socket),
    Internet(internet::Socket),
    /// It has no node. All of it is in the description's shared object.
    Notifier(Notifier),
    Epoll(Interests),
}

/// The part of a description that changes.
#[derive(Default)]
#[repr(C)]
struct State {
    offset: AtomicU64,
    flags: AtomicU32,
}

// SAFETY: its fields are atomics.
unsafe impl Shared for State {}

pub struct Description {
    pub target: Target,
    /// The access mode, or `O_PATH`.
    access: u32,
    /// `O_SYNC` or `O_DSYNC`, if it was opened with one.
    sync: u32,
    /// The state until the first fork, so that a file that is never inherited costs no second object.
    private: State,
    pub shared: OnceCell<Mapping>,
    /// Whether this process, or one that it was forked from, has asked for locks in its name.
    pub owns_locks: Cell<bool>,
    /// The directory in which it was opened, or the file of `/proc` that it is a copy of, or none.
    pub origin: Cell<ObjectId>,
    /// It was made by `O_TMPFILE`, so its file may get a first name.
    pub may_be_named: Cell<bool>,
}

impl Description {
    /// `flags` are those of `open`.
    pub fn new(target: Target, flags: u32) -> Self {
        let access = if flags & O_PATH != 0 { O_PATH } else { flags & O_ACCMODE };
        let sync = flags & (O_SYNC | O_DSYNC);
        let description = Self {
            target,
            access,
            sync,
            private: State::default(),
            shared: OnceCell::new(),
            owns_locks: Cell::new(false),
            origin: Cell::default(),
            may_be_named: Cell::new(false),
        };
        // A new pipe's page is left untouched if it can be.
        if flags & CHANGEABLE != 0 {
            description.set_flags(flags);
        }
        description
    }

    /// One that is open for reading and writing, and has its shared object at once.
    pub fn new_shared(target: Target, flags: u32) -> Result<Self> {
        let description = Self::new(target, O_RDWR | flags & O_NONBLOCK);
        description.share().map(|()| description)
    }

    pub fn id(&self) -> ObjectId {
        match &self.target {
            Target::Regular(file) => file.id(),
            Target::WriteOnly(file) => file.id(),
            Target::Directory(kept) | Target::Path(kept) => kept.id(),
            Target::Pipe(pipe) | Target::Fifo(pipe) => pipe.id(),
            Target::Terminal(pty, _) => pty.id(),
            Target::Device(device) => device.id(),
            Target::Socket(socket) => socket.inbox.id(),
            Target::Internet(socket) => socket.id(),
            Target::Notifier(_) | Target::Epoll(_) => proc::anonymous(self.shared_id().low as u32),
        }
    }

    pub fn shared_id(&self) -> ObjectId {
        self.shared.get().map_or(ObjectId::NONE, Mapping::id)
    }

    /// What a socket, a notifier or an epoll keeps at `offset` in the shared object, which it has from the start.
    pub fn shared_at<T: Shared>(&self, offset: u64) -> &T {
        self.shared.get().expect("it was made with a shared object").at(offset)
    }

    pub fn is_readable(&self) -> bool {
        matches!(self.access, O_RDONLY | O_RDWR)
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.access, O_WRONLY | O_RDWR)
    }

    pub fn is_master(&self) -> bool {
        matches!(self.target, Target::Terminal(_, End::Master))
    }

    /// Fails for a description that only names its file.
    pub fn check_opened(&self) -> Result<()> {
        if self.access == O_PATH { Err(Errno::BADF) } else { Ok(()) }
    }

    #[inline]
    fn state(&self) -> &State {
        self.shared.get().map_or(&self.private, |object| object.at(0))
    }

    #[inline]
    pub fn offset(&self) -> &AtomicU64 {
        &self.state().offset
    }

    fn flags_word(&self) -> &AtomicU32 {
        match &self.target {
            Target::Pipe(pipe) => pipe.flags(if self.is_readable() { Side::Reader } else { Side::Writer }),
            _ => &self.state().flags,
        }
    }

    /// What `F_GETFL` gives.
    #[inline]
    pub fn flags(&self) -> u32 {
        self.access | self.sync | self.flags_word().load(Relaxed) & CHANGEABLE
    }

    pub fn set_flags(&self, flags: u32) {
        self.flags_word().store(flags & CHANGEABLE, Relaxed);
    }

    /// The object that stands for it in the service, and that ends with it.
    pub fn as_lock_owner(&self) -> Result<ObjectId> {
        self.share()?;
        self.owns_locks.set(true);
        self.shared.get().map(Mapping::id).ok_or(Errno::NOLCK)
    }

    /// Moves the state to an object of its own, which a snapshot of the view shares.
    pub fn share(&self) -> Result<()> {
        if self.shared.get().is_some() || matches!(self.target, Target::Pipe(_) | Target::Path(_)) {
            return Ok(());
        }
        let object = node::map_entry(view::held_entry(users::create_private(node::WRITING)?, node::WRITING))?;
        let state: &State = self.shared.get_or_init(|| object).at(0);
        state.offset.store(self.private.offset.load(Relaxed), Relaxed);
        state.flags.store(self.private.flags.load(Relaxed), Relaxed);
        Ok(())
    }
}
