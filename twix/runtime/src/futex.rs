//! Futexes. The kernel knows a word by its object and offset, so private and shared ones are the same thing.

use libtwz::sys;
use licorice_abi::{FOREVER, SyncKind, SyncOperation};
use linux_raw_sys::general::{
    FUTEX_BITSET_MATCH_ANY, FUTEX_CLOCK_REALTIME, FUTEX_CMD_MASK, FUTEX_CMP_REQUEUE, FUTEX_REQUEUE,
    FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET,
};
use twix_shared::{Errno, Result};

use crate::task::Task;
use crate::{time, user};

pub fn futex(task: &mut Task, &[word, operation, value, fourth, _, sixth]: &[u64; 6]) -> Result<u64> {
    let (command, value, sixth) = ((operation as i32 & FUTEX_CMD_MASK) as u32, value as u32, sixth as u32);
    if !word.is_multiple_of(4) || (matches!(command, FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET) && sixth == 0) {
        return Err(Errno::INVAL);
    }
    // Linux wakes one thread even when it is asked for none.
    let count = value.cast_signed().max(1) as u64;
    match command {
        FUTEX_WAIT => {
            let deadline = time::read_optional(fourth)?.map(|time| task.now().saturating_add(time));
            wait(task, word, value, deadline)
        }
        FUTEX_WAIT_BITSET => {
            let is_wall_time = operation as u32 & FUTEX_CLOCK_REALTIME != 0;
            let origin = if is_wall_time { task.system().clock.boot_time } else { 0 };
            wait(task, word, value, time::read_optional(fourth)?.map(|time| time.saturating_sub(origin)))
        }
        FUTEX_WAKE => wake(word, count),
        // A waiter must expect to wake for no reason. So sets are not kept, and all who might match are woken.
        FUTEX_WAKE_BITSET => wake(word, if sixth == FUTEX_BITSET_MATCH_ANY { count } else { u64::MAX }),
        FUTEX_CMP_REQUEUE if user::read::<u32>(word)? != sixth => Err(Errno::AGAIN),
        // For the same reason, threads that were to move to another word are woken instead.
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => wake(word, u64::from(value) + u64::from(fourth as u32)),
        _ => Err(Errno::NOSYS),
    }
}

fn wait(task: &mut Task, word: u64, value: u32, deadline: Option<u64>) -> Result<u64> {
    let sleep = SyncOperation { kind: SyncKind::Sleep32 as u64, address: word, value: value.into() };
    if user::read::<u32>(word)? != value {
        return Err(Errno::AGAIN);
    }
    loop {
        match task.sleep_once(&[sleep], deadline.unwrap_or(FOREVER)) {
            Ok(true) => return Ok(0),
            Ok(false) => {}
            Err(error) if deadline.is_some() => return Err(error.without_restart()),
            Err(error) => return Err(error),
        }
    }
}

/// Returns how many threads it woke.
pub fn wake(word: u64, count: u64) -> Result<u64> {
    let operation = SyncOperation { kind: SyncKind::Wake as u64, address: word, value: count };
    sys::thread_sync(&[operation], FOREVER).map_err(|_| Errno::FAULT)
}
