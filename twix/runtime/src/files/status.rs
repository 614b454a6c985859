//! `stat`, and the calls that change what it reports.

use libtwz::sys;
use licorice_abi::{InfoFlags, ObjectId, PAGE_SIZE};
use linux_raw_sys::general::{
    AT_EACCESS, AT_NO_AUTOMOUNT, R_OK, S_IFMT, S_ISGID, S_ISUID, S_IXGRP, UTIME_NOW, UTIME_OMIT, W_OK, X_OK,
};
use twix_shared::entries::MAX_NAME;
use twix_shared::node::{self, Attributes, FORMAT, Kind, Node, Status};
use twix_shared::{Errno, Result};
use zerocopy::{Immutable, IntoBytes};

use super::{descriptors, path};
use crate::task::Task;
use crate::user;

const SECOND: i64 = 1_000_000_000;

/// How a call names the object that it acts on.
#[derive(Clone, Copy)]
pub enum Subject {
    Descriptor(i32),
    Path { from: i32, path: u64, flags: u32 },
}

impl Subject {
    fn with<T>(self, task: &mut Task, act: impl FnMut(ObjectId) -> Result<T>) -> Result<T> {
        let find = |task: &mut Task| match self {
            Self::Descriptor(fd) => Ok(descriptors::get_any(task, fd)?.id()),
            Self::Path { from, path, flags } => path::object_at(task, from, path, flags & !AT_NO_AUTOMOUNT),
        };
        path::with_current(task, find, act)
    }

    /// Runs `change` on the node's status, and then sets its times of access and modification, if they are given.
    fn change(
        self,
        task: &mut Task,
        [accessed, modified]: [Option<u64>; 2],
        change: impl Fn(ObjectId, Status) -> Result<()>,
    ) -> Result<u64> {
        let now = task.wall_time();
        self.with(task, |id| {
            let status = Status::of(id)?;
            if status.kind == Kind::Native {
                return Err(Errno::PERM);
            }
            let node = Node::open(id, node::WRITING)?;
            change(id, status)?;
            node.set_times(accessed, modified, now).map(|()| 0)
        })
    }
}

/// `st_dev`.
fn file_system(status: &Status) -> u64 {
    if status.is_persistent { 2 } else { 1 }
}

/// Linux's `struct stat`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Stat {
    file_system: u64,
    inode: u64,
    links: u64,
    mode: u32,
    uid: u32,
    gid: u32,
    padding: u32,
    device: u64,
    size: u64,
    block_size: u64,
    blocks: u64,
    times: [[i64; 2]; 3],
    unused: [u64; 3],
}

pub fn stat(task: &mut Task, subject: Subject, address: u64) -> Result<u64> {
    let (id, status) = subject.with(task, |id| Ok((id, Status::of(id)?)))?;
    let Attributes { mode, uid, gid, device } = status.attributes;
    let (size, pages) = match status.kind {
        Kind::Regular => (status.size, status.pages.saturating_sub(1)),
        Kind::Symlink => (status.size, 0),
        Kind::Directory => (status.pages * PAGE_SIZE, status.pages),
        Kind::Native => (0, status.pages),
        Kind::Fifo | Kind::Device => (0, 0),
    };
    let times = [status.accessed, status.modified, status.changed];
    let stat = Stat {
        file_system: file_system(&status),
        inode: id.low,
        links: status.links,
        mode,
        uid,
        gid,
        device,
        size,
        block_size: PAGE_SIZE,
        blocks: pages * (PAGE_SIZE / 512),
        times: times.map(|time| [time.div_euclid(SECOND), time.rem_euclid(SECOND)]),
        ..Stat::default()
    };
    user::write(address, &stat).map(|()| 0)
}

/// Linux's `struct statfs`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct FileSystem {
    magic: u64,
    block_size: u64,
    blocks: u64,
    free_blocks: u64,
    available_blocks: u64,
    nodes: u64,
    free_nodes: u64,
    id: u64,
    longest_name: u64,
    fragment_size: u64,
    unused: [u64; 5],
}

pub fn statfs(task: &mut Task, subject: Subject, address: u64) -> Result<u64> {
    let status = subject.with(task, Status::of)?;
    let system = sys::system_info(InfoFlags::empty())?;
    let (blocks, free, available, objects) = match status.is_persistent {
        true => {
            (system.store_frames, system.store_free_frames, system.store_free_frames, system.store_objects)
        }
        false => (system.total_frames, system.free_frames, node::free_memory()? / PAGE_SIZE, system.objects),
    };
    let report = FileSystem {
        magic: u64::from(FORMAT as u32),
        block_size: PAGE_SIZE,
        blocks,
        free_blocks: free,
        available_blocks: available,
        // A node needs at least a frame.
        nodes: objects + free,
        free_nodes: free,
        id: file_system(&status),
        longest_name: MAX_NAME as u64,
        fragment_size: PAGE_SIZE,
        unused: [0; 5],
    };
    user::write(address, &report).map(|()| 0)
}

/// Whether root may run a node, or search it.
pub fn is_executable(status: &Status) -> bool {
    status.kind == Kind::Directory || status.attributes.mode & 0o111 != 0
}

pub fn faccessat(task: &mut Task, from: i32, path: u64, wanted: u32, flags: u32) -> Result<u64> {
    if wanted & !(R_OK | W_OK | X_OK) != 0 {
        return Err(Errno::INVAL);
    }
    // Every process is root, who may read and write anything.
    let subject = Subject::Path { from, path, flags: flags & !AT_EACCESS };
    let allowed = subject.with(task, |id| Ok(wanted & X_OK == 0 || is_executable(&Status::of(id)?)))?;
    if allowed { Ok(0) } else { Err(Errno::ACCES) }
}

pub fn chmod(task: &mut Task, subject: Subject, permissions: u32) -> Result<u64> {
    subject.change(task, [None; 2], |id, Status { kind, attributes, .. }| {
        if kind == Kind::Symlink {
            return Err(Errno::OPNOTSUPP);
        }
        let mode = attributes.mode & S_IFMT | permissions & 0o7777;
        Ok(sys::object_update(id, &Attributes { mode, ..attributes }.settings())?)
    })
}

pub fn chown(task: &mut Task, subject: Subject, uid: u32, gid: u32) -> Result<u64> {
    let or_old = |new: u32, old: u32| if new == u32::MAX { old } else { new };
    subject.change(task, [None; 2], |id, Status { kind, attributes: old, .. }| {
        let lost = match kind {
            Kind::Directory => 0,
            _ if old.mode & S_IXGRP != 0 => S_ISUID | S_ISGID,
            _ => S_ISUID,
        };
        let new = Attributes {
            mode: old.mode & !lost,
            uid: or_old(uid, old.uid),
            gid: or_old(gid, old.gid),
            ..old
        };
        Ok(sys::object_update(id, &new.settings())?)
    })
}

pub fn utimensat(task: &mut Task, from: i32, path: u64, times: u64, flags: u32) -> Result<u64> {
    const NOW: i64 = UTIME_NOW as i64;
    const OMIT: i64 = UTIME_OMIT as i64;
    let now = task.wall_time();
    let [accessed, modified] =
        user::read_optional(times)?.unwrap_or([[0, NOW]; 2]).map(|[seconds, fraction]: [i64; 2]| {
            match fraction {
                NOW => Ok(Some(now)),
                OMIT => Ok(None),
                0..SECOND => {
                    Ok(Some(seconds.saturating_mul(SECOND).saturating_add(fraction).cast_unsigned()))
                }
                _ => Err(Errno::INVAL),
            }
        });
    let (accessed, modified) = (accessed?, modified?);
    let subject = if path == 0 { Subject::Descriptor(from) } else { Subject::Path { from, path, flags } };
    subject.change(task, [accessed, modified], |_, _| Ok(()))
}
