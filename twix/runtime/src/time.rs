//! Clocks, sleeps, the interval timer and processor time. Reading a clock of real time takes no kernel call.

use core::sync::atomic::Ordering::Relaxed;

use libtwz::sys;
use linux_raw_sys::general::{
    CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW, CLOCK_PROCESS_CPUTIME_ID,
    CLOCK_REALTIME, CLOCK_REALTIME_COARSE, CLOCK_THREAD_CPUTIME_ID, ITIMER_REAL, RUSAGE_CHILDREN,
    TIMER_ABSTIME,
};
use twix_shared::protocol::Operation;
use twix_shared::{Errno, Result};

use crate::state::{Process, Thread};
use crate::task::Task;
use crate::user;

pub const SECOND: u64 = 1_000_000_000;
/// The unit of `times`.
pub const TICKS_PER_SECOND: u64 = 100;
const MICROSECOND: u64 = 1000;

/// A `timespec` if `unit` is 1, and a `timeval` if it is a microsecond.
fn split(time: u64, unit: u64) -> [u64; 2] {
    [time / SECOND, time % SECOND / unit]
}

/// The reverse of [`split`]. A time too long to count is forever.
fn join([seconds, fraction]: [u64; 2], unit: u64) -> Result<u64> {
    if seconds.cast_signed() < 0 || fraction >= SECOND / unit {
        return Err(Errno::INVAL);
    }
    Ok(seconds.saturating_mul(SECOND).saturating_add(fraction * unit))
}

/// Reads a `timespec` that may be absent.
pub fn read_optional(address: u64) -> Result<Option<u64>> {
    user::read_optional(address)?.map(|time| join(time, 1)).transpose()
}

pub fn thread_run_time() -> u64 {
    let run_time = sys::thread_info().map_or(0, |info| info.run_time);
    Thread::current().run_time.store(run_time, Relaxed);
    run_time
}

/// The kernel tells a thread only its own time, so each other thread counts as of when it last looked.
pub fn process_run_time() -> u64 {
    thread_run_time();
    let process = Process::current();
    let living = process.areas().filter(|thread| thread.tid.load(Relaxed) != 0);
    process.past_run_time.load(Relaxed) + living.map(|thread| thread.run_time.load(Relaxed)).sum::<u64>()
}

#[inline]
fn read_clock(task: &Task, clock: u64) -> Result<u64> {
    match clock as u32 {
        CLOCK_REALTIME | CLOCK_REALTIME_COARSE => Ok(task.wall_time()),
        CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME => Ok(task.now()),
        CLOCK_PROCESS_CPUTIME_ID => Ok(process_run_time()),
        CLOCK_THREAD_CPUTIME_ID => Ok(thread_run_time()),
        _ => Err(Errno::INVAL),
    }
}

pub fn clock_gettime(task: &mut Task, clock: u64, result: u64) -> Result<u64> {
    user::write(result, &split(read_clock(task, clock)?, 1)).map(|()| 0)
}

pub fn clock_getres(task: &mut Task, clock: u64, result: u64) -> Result<u64> {
    read_clock(task, clock)?;
    user::write_optional(result, &split(1, 1)).map(|()| 0)
}

pub fn gettimeofday(task: &mut Task, result: u64, zone: u64) -> Result<u64> {
    user::write_optional(result, &split(task.wall_time(), MICROSECOND))?;
    user::write_optional(zone, &[0u32; 2]).map(|()| 0)
}

pub fn time(task: &mut Task, result: u64) -> Result<u64> {
    let seconds = task.wall_time() / SECOND;
    user::write_optional(result, &seconds).map(|()| seconds)
}

pub fn clock_nanosleep(task: &mut Task, clock: u64, flags: u64, time: u64, left: u64) -> Result<u64> {
    let origin = match clock as u32 {
        CLOCK_REALTIME => task.system().clock.boot_time,
        CLOCK_MONOTONIC | CLOCK_BOOTTIME => 0,
        _ => return read_clock(task, clock).and(Err(Errno::OPNOTSUPP)),
    };
    let (time, is_absolute) = (join(user::read(time)?, 1)?, flags as u32 & TIMER_ABSTIME != 0);
    let deadline = if is_absolute { time.saturating_sub(origin) } else { task.now().saturating_add(time) };
    loop {
        match task.sleep(&[], deadline) {
            Ok(()) => {}
            Err(Errno::TIMEDOUT) => return Ok(0),
            Err(error) if is_absolute => return Err(error.without_restart()),
            Err(error) => {
                user::write_optional(left, &split(deadline.saturating_sub(task.now()), 1))?;
                return Err(error.without_restart());
            }
        }
    }
}

pub fn alarm(task: &mut Task, seconds: u64) -> Result<u64> {
    let [left, ..] = task.ask(Operation::SetTimer, [u64::from(seconds as u32) * SECOND, 0])?;
    // It is rounded to the nearest second, but zero would say that there was no alarm.
    Ok((left.saturating_add(SECOND / 2) / SECOND).max((left != 0).into()))
}

/// `setitimer`, or without `new`, `getitimer`.
pub fn interval_timer(task: &mut Task, which: u64, new: Option<u64>, old: u64) -> Result<u64> {
    if which as u32 != ITIMER_REAL {
        return Err(Errno::INVAL);
    }
    let [left, interval, _] = match new {
        None => task.ask(Operation::GetTimer, [])?,
        Some(new) => {
            let [interval, time] = user::read_optional::<[[u64; 2]; 2]>(new)?.unwrap_or_default();
            task.ask(Operation::SetTimer, [join(time, MICROSECOND)?, join(interval, MICROSECOND)?])?
        }
    };
    let left = left.saturating_add(MICROSECOND - 1);
    user::write_optional(old, &[split(interval, MICROSECOND), split(left, MICROSECOND)]).map(|()| 0)
}

/// A `struct rusage`. All time counts as the user's, and nothing else is counted.
pub fn usage(run_time: u64) -> [[u64; 2]; 9] {
    let mut usage = [[0; 2]; 9];
    usage[0] = split(run_time, MICROSECOND);
    usage
}

pub fn getrusage(task: &mut Task, who: u64, result: u64) -> Result<u64> {
    let run_time = match who as i32 {
        0 => process_run_time(),
        1 => thread_run_time(),
        RUSAGE_CHILDREN => task.process.children_run_time.load(Relaxed),
        _ => return Err(Errno::INVAL),
    };
    user::write(result, &usage(run_time)).map(|()| 0)
}

pub fn times(task: &mut Task, result: u64) -> Result<u64> {
    let ticks = |time: u64| time / (SECOND / TICKS_PER_SECOND);
    let times = [process_run_time(), 0, task.process.children_run_time.load(Relaxed), 0];
    user::write_optional(result, &times.map(ticks)).map(|()| ticks(task.now()))
}
