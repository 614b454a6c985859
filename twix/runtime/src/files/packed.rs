//! A description as plain words, for another view to open again.

use core::sync::atomic::Ordering::Relaxed;

use libtwz::sys;
use licorice_abi::{Hold, ObjectId, Protection};
use linux_raw_sys::general::{O_ACCMODE, O_PATH, O_RDONLY, O_RDWR, O_WRONLY};
use twix_shared::device::Device;
use twix_shared::file::File;
use twix_shared::imagined::is_imagined;
use twix_shared::internet::PROGRAM_HOLD;
use twix_shared::node::{self, Kept, Status, WRITING};
use twix_shared::pipe::{Pipe, Side};
use twix_shared::pty::{End, Pty};
use twix_shared::socket::{INBOX_HOLD, Inbox};
use twix_shared::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use super::description::{CHANGEABLE, Description, Target};
use super::notifier::Notifier;
use super::socket::Socket;
use super::write_only::WriteOnly;
use super::{device, internet, regular};
use crate::task::Task;

#[derive(Clone, Copy, PartialEq, Eq, TryFromBytes)]
#[repr(u32)]
enum Sort {
    Regular,
    WriteOnly,
    Directory,
    Pipe,
    Fifo,
    Master,
    Slave,
    Device,
    Path,
    Socket,
    Counter,
    Timer,
    Signals,
    Internet,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Packed {
    sort: u32,
    flags: u32,
    id: ObjectId,
    /// The object that has the offset and the flags, or none.
    shared: ObjectId,
    offset: u64,
    /// A ticket, or for each side of a FIFO, zero or one more than `absent_since`.
    words: [u64; 2],
}

impl Packed {
    /// An epoll cannot be packed.
    pub fn of(description: &Description) -> Option<Self> {
        let absences =
            |pipe: &Pipe| pipe.absent_since.map(|since| since.map_or(0, |since| since.wrapping_add(1)));
        let (sort, words) = match &description.target {
            Target::Regular(_) => (Sort::Regular, [0; 2]),
            Target::WriteOnly(file) => (Sort::WriteOnly, [file.ticket, 0]),
            Target::Directory(_) => (Sort::Directory, [0; 2]),
            Target::Pipe(pipe) => (Sort::Pipe, absences(pipe)),
            Target::Fifo(pipe) => (Sort::Fifo, absences(pipe)),
            Target::Terminal(_, End::Master) => (Sort::Master, [0; 2]),
            Target::Terminal(_, End::Slave) => (Sort::Slave, [0; 2]),
            Target::Device(_) => (Sort::Device, [0; 2]),
            Target::Path(_) => (Sort::Path, [0; 2]),
            Target::Socket(_) => (Sort::Socket, [0; 2]),
            Target::Internet(_) => (Sort::Internet, [0; 2]),
            Target::Notifier(Notifier::Counter) => (Sort::Counter, [0; 2]),
            Target::Notifier(Notifier::Timer) => (Sort::Timer, [0; 2]),
            Target::Notifier(Notifier::Signals) => (Sort::Signals, [0; 2]),
            Target::Epoll(_) => return None,
        };
        // A pipe has its status flags in itself.
        let flags = description.flags() & if sort == Sort::Pipe { !CHANGEABLE } else { !0 };
        let (id, shared, offset) =
            (description.id(), description.shared_id(), description.offset().load(Relaxed));
        Some(Self { sort: sort as u32, flags, id, shared, offset, words })
    }

    fn sort(&self) -> Option<Sort> {
        Sort::try_read_from_bytes(self.sort.as_bytes()).ok()
    }

    fn sides(&self) -> &'static [Side] {
        match self.flags & O_ACCMODE {
            O_RDONLY => &[Side::Reader],
            O_WRONLY => &[Side::Writer],
            _ => &[Side::Reader, Side::Writer],
        }
    }

    fn is_writable(&self) -> bool {
        matches!(self.flags & O_ACCMODE, O_WRONLY | O_RDWR)
    }

    /// The holds that show a right to all that [`Self::open`] takes.
    pub fn holds(&self) -> impl Iterator<Item = (ObjectId, Hold)> {
        let hold = match self.sort() {
            Some(Sort::Regular) if self.is_writable() => WRITING,
            Some(Sort::Regular) => Hold::keeping(Protection::READ),
            Some(Sort::Directory) if self.flags & O_PATH == 0 => Hold::keeping(Protection::READ),
            Some(Sort::Pipe | Sort::Fifo) => Side::hold(self.sides()),
            Some(Sort::Master) => End::Master.hold(),
            Some(Sort::Slave) => End::Slave.hold(),
            Some(Sort::Socket) => INBOX_HOLD,
            Some(Sort::Internet) => PROGRAM_HOLD,
            _ => Hold::KEEP,
        };
        [(self.id, hold), (self.shared, WRITING)]
            .into_iter()
            .filter(|&(id, _)| id != ObjectId::NONE && !is_imagined(id))
    }

    pub fn open(&self, task: &mut Task) -> Result<Description> {
        let (id, is_shared, is_path) = (self.id, self.shared != ObjectId::NONE, self.flags & O_PATH != 0);
        let pipe = || Pipe::inherit(id, self.sides(), self.words.map(|word| word.checked_sub(1)));
        let target = match self.sort().ok_or(Errno::INVAL)? {
            Sort::Regular => regular::target(File::open(id, self.is_writable())?),
            Sort::WriteOnly if self.flags & O_ACCMODE == O_WRONLY => {
                Target::WriteOnly(WriteOnly { file: inherited(id)?, ticket: self.words[0] })
            }
            Sort::Directory if is_path => Target::Directory(inherited(id)?),
            Sort::Directory => Target::Directory(Kept::with(id, Protection::READ)?),
            Sort::Pipe => Target::Pipe(pipe()?),
            Sort::Fifo => Target::Fifo(pipe()?),
            Sort::Master => Target::Terminal(Pty::inherit(id, End::Master)?, End::Master),
            Sort::Slave => Target::Terminal(Pty::inherit(id, End::Slave)?, End::Slave),
            Sort::Device => open_device(task, &Status::of(id)?)?,
            Sort::Path if is_path => Target::Path(inherited(id)?),
            Sort::Socket if is_shared => Target::Socket(Socket::new(Inbox::open(id)?)),
            Sort::Internet => Target::Internet(internet::Socket::open(id)?),
            Sort::Counter if is_shared => Target::Notifier(Notifier::Counter),
            Sort::Timer if is_shared => Target::Notifier(Notifier::Timer),
            Sort::Signals if is_shared => Target::Notifier(Notifier::Signals),
            _ => return Err(Errno::INVAL),
        };
        let description = Description::new(target, self.flags);
        match self.shared.some().map(|id| node::open(id, WRITING)).transpose()? {
            Some(object) => _ = description.shared.set(object),
            None => description.offset().store(self.offset, Relaxed),
        }
        Ok(description)
    }
}

/// Fails unless the process has some right to the node or holds it, so that an ID alone is no descriptor.
pub fn inherited(id: ObjectId) -> Result<Kept> {
    Kept::with(id, Protection::empty())
}

/// No hold stands for a device, so a serial line needs the right to use it, and a node that only root can have made.
fn open_device(task: &mut Task, node: &Status) -> Result<Target> {
    match Device::from_number(node.attributes.device) {
        None | Some(Device::Terminal | Device::TerminalMaker) => Err(Errno::INVAL),
        Some(Device::Serial(line)) if node.attributes.uid != 0 || sys::channel_poll(line).is_err() => {
            Err(Errno::ACCES)
        }
        _ => device::open(task, node),
    }
}
