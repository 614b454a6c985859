//! Resource limits. A limit that twix would not enforce cannot be set.

use licorice_abi::PAGE_SIZE;
use linux_raw_sys::general::{
    RLIM_NLIMITS, RLIMIT_AS, RLIMIT_CORE, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NOFILE, RLIMIT_STACK,
};
use twix_shared::protocol::Record;
use twix_shared::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::task::Task;
use crate::user;

const UNLIMITED: u64 = u64::MAX;
const MAX_DESCRIPTORS: u64 = 1 << 16;

/// Linux's `struct rlimit`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Limit {
    soft: u64,
    hard: u64,
}

/// They change under the process's lock.
pub struct Limits([Record<Limit>; RLIM_NLIMITS as usize]);

impl Limits {
    pub fn initial() -> Self {
        Self(core::array::from_fn(|resource| {
            Record::new(match resource as u32 {
                RLIMIT_STACK => Limit { soft: 8 << 20, hard: UNLIMITED },
                RLIMIT_NOFILE => Limit { soft: 1024, hard: MAX_DESCRIPTORS },
                RLIMIT_CORE => Limit { soft: 0, hard: UNLIMITED },
                _ => Limit { soft: UNLIMITED, hard: UNLIMITED },
            })
        }))
    }

    /// The size of the next program's main stack.
    pub fn stack_size(&self) -> u64 {
        self.0[RLIMIT_STACK as usize].get().soft.clamp(128 << 10, 256 << 20).next_multiple_of(PAGE_SIZE)
    }
}

impl Task {
    /// One more than the highest descriptor that may be opened.
    pub fn descriptor_limit(&self) -> u64 {
        self.process.limits.0[RLIMIT_NOFILE as usize].get().soft
    }
}

pub fn prlimit(task: &mut Task, pid: u64, resource: u64, new: u64, old: u64) -> Result<u64> {
    if pid as u32 != 0 && pid as u32 != task.ids().pid {
        return Err(Errno::PERM);
    }
    let resource = resource as u32;
    let place = task.process.limits.0.get(resource as usize).ok_or(Errno::INVAL)?;
    task.thread.lock();
    let previous = place.get();
    if let Some(new) = user::read_optional::<Limit>(new)? {
        match resource {
            _ if new.soft > new.hard => return Err(Errno::INVAL),
            RLIMIT_NOFILE if new.hard > MAX_DESCRIPTORS => return Err(Errno::PERM),
            RLIMIT_CPU | RLIMIT_FSIZE | RLIMIT_DATA | RLIMIT_AS if new.soft != UNLIMITED => {
                return Err(Errno::OPNOTSUPP);
            }
            // Linux does not hold root to NPROC and MEMLOCK, and the rest limit things that do not exist here.
            _ => place.set(new),
        }
    }
    user::write_optional(old, &previous).map(|()| 0)
}
