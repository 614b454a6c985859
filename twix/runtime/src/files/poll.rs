//! `poll` and `select`. Each looks at its descriptors without entering the kernel, and if none is ready, sleeps on
//! all of their events in one call.

use alloc::vec::Vec;

use licorice_abi::{FOREVER, MAX_SYNC_OPERATIONS, SyncOperation};
use linux_raw_sys::general::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, POLLRDNORM, POLLWRNORM};
use twix_shared::device::Device;
use twix_shared::{Errno, Result};
use zerocopy::IntoBytes;

use super::description::{Description, Target};
use super::wait::{self, Watch};
use super::{descriptors, pipe, terminal};
use crate::task::Task;
use crate::time::SECOND;
use crate::user;

/// How often descriptors are looked at that are too many to sleep on, in nanoseconds.
const POLLING_INTERVAL: u64 = 10_000_000;

/// The events whose conditions hold.
pub fn events<const N: usize>(conditions: [(u32, bool); N]) -> u32 {
    conditions.into_iter().filter(|&(_, holds)| holds).fold(0, |all, (event, _)| all | event)
}

/// Whether it is ever not ready. As on Linux, `epoll` takes no other.
pub fn can_block(description: &Description) -> bool {
    match &description.target {
        Target::Regular(_) | Target::WriteOnly(_) | Target::Directory(_) | Target::Path(_) => false,
        Target::Device(open) => matches!(open.device, Device::Serial(_) | Device::Random),
        _ => true,
    }
}

/// One look at a set of descriptors.
pub struct Scan {
    /// What to sleep on, if this look is the last before a sleep.
    sleeps: Option<Vec<SyncOperation>>,
    deadline: u64,
    /// While an edge is looked for: a hash of what has been watched.
    stamp: Option<u64>,
}

impl Scan {
    pub fn watch(&mut self, task: &Task, description: &Description, wanted: u32) {
        if self.sleeps.is_none() && self.stamp.is_none() {
            return;
        }
        let basic = events([(POLLIN, wanted & POLLRDNORM != 0), (POLLOUT, wanted & POLLWRNORM != 0)]);
        let watch = Watch::arm(task, description, wanted | basic);
        self.deadline = self.deadline.min(watch.deadline);
        let words = watch.sleeps().iter().map(|sleep| sleep.value).chain([watch.deadline]);
        let mix = |stamp: u64, word: u64| (stamp.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.stamp = self.stamp.map(|stamp| words.fold(stamp, mix));
        if let Some(sleeps) = &mut self.sleeps {
            let fits = sleeps.len() + watch.sleeps().len() <= MAX_SYNC_OPERATIONS as usize;
            match fits && sleeps.try_reserve(watch.sleeps().len()).is_ok() {
                true => sleeps.extend(watch.sleeps()),
                false => self.deadline = self.deadline.min(task.now() + POLLING_INTERVAL),
            }
        }
    }

    /// Which of `wanted` hold, along with the events that are always reported.
    pub fn look(&mut self, task: &mut Task, description: &Description, wanted: u32) -> u32 {
        self.watch(task, description, wanted);
        let ready = match &description.target {
            Target::Pipe(end) | Target::Fifo(end) => pipe::readiness(end, description),
            Target::Terminal(pty, end) => terminal::readiness(task, pty, *end),
            Target::Device(device) => device.readiness(),
            Target::Socket(socket) => socket.readiness(description),
            Target::Internet(socket) => socket.readiness(),
            Target::Notifier(notifier) => notifier.readiness(task, description),
            Target::Epoll(interests) => events([(POLLIN, interests.is_ready(task, self))]),
            _ => POLLIN | POLLOUT,
        };
        let normal = events([(POLLRDNORM, ready & POLLIN != 0), (POLLWRNORM, ready & POLLOUT != 0)]);
        (ready | normal) & (wanted | POLLERR | POLLHUP)
    }

    /// As [`Self::look`], with a stamp that differs from the last one if anything has happened since.
    pub fn look_for_edge(&mut self, task: &mut Task, description: &Description, wanted: u32) -> (u32, u64) {
        let outer = self.stamp.replace(0);
        let (ready, stamp) = (self.look(task, description, wanted), self.stamp.unwrap_or(0));
        self.stamp = outer.map(|outer| outer.wrapping_add(stamp));
        (ready, stamp)
    }

    fn check(&mut self, task: &mut Task, fd: i32, wanted: u32) -> u32 {
        descriptors::get(task, fd).map_or(POLLNVAL, |description| self.look(task, &description, wanted))
    }
}

/// A negative time-out is none.
pub fn milliseconds(count: u64) -> Option<u64> {
    u64::try_from(count as i32).ok().map(|count| count * 1_000_000)
}

pub fn deadline_after(task: &Task, duration: Option<u64>) -> u64 {
    duration.map_or(FOREVER, |duration| task.now().saturating_add(duration))
}

/// Repeats `look` until it counts something, or until `deadline`.
pub fn wait(
    task: &mut Task,
    deadline: u64,
    mut look: impl FnMut(&mut Task, &mut Scan) -> Result<u64>,
) -> Result<u64> {
    loop {
        // Arming an event makes its next signaller enter the kernel, so the first look arms nothing.
        let count = look(task, &mut Scan { sleeps: None, deadline, stamp: None })?;
        if count > 0 {
            return Ok(count);
        }
        if task.now() >= deadline {
            return task.check_signals().map(|()| 0).map_err(Errno::without_restart);
        }
        let mut scan = Scan { sleeps: Some(Vec::new()), deadline, stamp: None };
        let count = look(task, &mut scan)?;
        if count > 0 {
            return Ok(count);
        }
        wait::sleep(task, &scan.sleeps.unwrap_or_default(), scan.deadline).map_err(Errno::without_restart)?;
    }
}

/// A time-out in the program's memory: seconds and a fraction. A null pointer means none.
#[derive(Clone, Copy)]
pub struct Timeout {
    address: u64,
    /// The nanoseconds in one unit of the fraction.
    unit: u64,
}

impl Timeout {
    pub fn timespec(address: u64) -> Self {
        Self { address, unit: 1 }
    }

    pub fn timeval(address: u64) -> Self {
        Self { address, unit: 1000 }
    }

    /// Runs `call` with the deadline, and then writes back the time that is left, as Linux does.
    fn run(self, task: &mut Task, call: impl FnOnce(&mut Task, u64) -> Result<u64>) -> Result<u64> {
        let Some([seconds, fraction]) = user::read_optional::<[u64; 2]>(self.address)? else {
            return call(task, FOREVER);
        };
        if seconds.cast_signed() < 0 || fraction.cast_signed() < 0 || (self.unit == 1 && fraction >= SECOND) {
            return Err(Errno::INVAL);
        }
        let duration = seconds.saturating_mul(SECOND).saturating_add(fraction.saturating_mul(self.unit));
        let deadline = task.now().saturating_add(duration);
        let outcome = call(task, deadline);
        let left = deadline.saturating_sub(task.now());
        // Linux too lets the time-out be read-only.
        let _ = user::write(self.address, &[left / SECOND, left % SECOND / self.unit]);
        outcome
    }
}

pub fn use_signal_mask(task: &mut Task, address: u64, size: u64) -> Result<()> {
    if address != 0 && size != 8 {
        return Err(Errno::INVAL);
    }
    if let Some(mask) = user::read_optional(address)? {
        task.with_signal_mask(mask);
    }
    Ok(())
}

pub fn poll(task: &mut Task, array: u64, count: u32, duration: Option<u64>) -> Result<u64> {
    poll_until(task, array, count, deadline_after(task, duration))
}

pub fn ppoll(
    task: &mut Task,
    array: u64,
    count: u32,
    timeout: Timeout,
    mask: u64,
    mask_size: u64,
) -> Result<u64> {
    timeout.run(task, |task, deadline| {
        use_signal_mask(task, mask, mask_size)?;
        poll_until(task, array, count, deadline)
    })
}

fn poll_until(task: &mut Task, array: u64, count: u32, deadline: u64) -> Result<u64> {
    if count as usize > descriptors::limit(task) {
        return Err(Errno::INVAL);
    }
    wait(task, deadline, |task, scan| {
        let mut ready = 0;
        for address in (0..count).map(|index| array.wrapping_add(8 * u64::from(index))) {
            let [fd, wanted] = user::read::<[i32; 2]>(address)?;
            let found = if fd < 0 { 0 } else { scan.check(task, fd, (wanted as u16).into()) };
            user::write(address + 6, &(found as u16))?;
            ready += u64::from(found != 0);
        }
        Ok(ready)
    })
}

/// `mask` is null, or points at the address and the size of a signal mask.
pub fn select(task: &mut Task, count: i32, addresses: [u64; 3], timeout: Timeout, mask: u64) -> Result<u64> {
    /// For each of the three sets: what it waits for, and what makes a descriptor count as ready.
    const EVENTS: [(u32, u32); 3] =
        [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];
    let count = usize::try_from(count).map_err(|_| Errno::INVAL)?;
    // As on Linux, a set is read only as far as the table of descriptors has grown.
    let count = count.min(task.files().descriptors.end().next_multiple_of(64).max(1024));
    let words = count.div_ceil(64);
    let mut given = [(); 3].map(|()| alloc::vec![0u64; words]);
    for (set, address) in given.iter_mut().zip(addresses).filter(|&(_, address)| address != 0) {
        user::read_bytes(address, set[..words].as_mut_bytes())?;
    }
    let mut ready = given.each_ref().map(|set| alloc::vec![0u64; set.len()]);
    let look = |task: &mut Task, scan: &mut Scan| {
        for fd in 0..count {
            let (word, bit) = (fd / 64, 1 << (fd % 64));
            let sets = (0..3).filter(|&set| given[set][word] & bit != 0);
            let wanted = sets.clone().fold(0, |wanted, set| wanted | EVENTS[set].0);
            let found = if wanted == 0 { 0 } else { scan.check(task, fd as i32, wanted) };
            if found == POLLNVAL {
                return Err(Errno::BADF);
            }
            sets.filter(|&set| found & EVENTS[set].1 != 0).for_each(|set| ready[set][word] |= bit);
        }
        Ok(ready.iter().flatten().map(|word| u64::from(word.count_ones())).sum())
    };
    let total = timeout.run(task, |task, deadline| {
        let [mask, mask_size] = user::read_optional(mask)?.unwrap_or([0; 2]);
        use_signal_mask(task, mask, mask_size)?;
        wait(task, deadline, look)
    })?;
    for (set, address) in ready.iter().zip(addresses).filter(|&(_, address)| address != 0) {
        user::write_bytes(address, set[..words].as_bytes())?;
    }
    Ok(total)
}
