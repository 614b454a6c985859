//! The loop behind every call that may block on one descriptor.
//!
//! An attempt never sleeps and never sends a signal. It says what it needs, the loop does that after letting go of
//! the description, and the attempt is made again.

use licorice_abi::{FOREVER, ObjectId, SyncOperation};
use linux_raw_sys::general::{O_NONBLOCK, POLLIN, POLLOUT};
use twix_shared::{Errno, Result};

use super::description::{Description, Target};
use super::{descriptors, epoll, pipe, poll, terminal};
use crate::task::Task;

/// Why an attempt did not finish.
pub enum Stall {
    Failed(Errno),
    /// It must wait for the file, but no longer than until this time.
    Blocked(u64),
    /// This terminal's signal must go to this process group.
    Signal {
        terminal: ObjectId,
        group: u32,
        signal: u32,
    },
    /// The caller is in the background of its terminal, and this signal would stop it.
    Background(u32),
    /// The leader of this terminal's session must learn that it has hung up.
    HangUp(ObjectId),
}

impl Stall {
    pub const BLOCKED: Self = Self::Blocked(FOREVER);

    /// For a socket with a time-out of so many nanoseconds, or none if that is zero. The first wait sets `deadline`.
    pub fn within(task: &Task, time_out: u64, deadline: &mut Option<u64>) -> Self {
        match *deadline.get_or_insert_with(|| poll::deadline_after(task, (time_out != 0).then_some(time_out)))
        {
            deadline if deadline <= task.now() => Errno::AGAIN.into(),
            deadline => Self::Blocked(deadline),
        }
    }
}

impl From<Errno> for Stall {
    fn from(error: Errno) -> Self {
        Self::Failed(error)
    }
}

pub type Attempt<T = ()> = core::result::Result<T, Stall>;

/// The sleeps that end when one description may have become ready.
pub struct Watch {
    sleeps: [SyncOperation; 6],
    count: usize,
    /// When it may become ready by itself.
    pub deadline: u64,
}

impl Watch {
    const EMPTY: Self =
        Self { sleeps: [SyncOperation { kind: 0, address: 0, value: 0 }; _], count: 0, deadline: FOREVER };

    /// Arms the events behind `events`, which are those of `poll`. Look at the file after this, not before.
    pub fn arm(task: &Task, description: &Description, events: u32) -> Self {
        let mut watch = Self::EMPTY;
        watch.add(task, description, events);
        watch
    }

    fn add(&mut self, task: &Task, description: &Description, events: u32) {
        let (input, output, watch) = (events & POLLIN != 0, events & POLLOUT != 0, self);
        match &description.target {
            Target::Pipe(end) | Target::Fifo(end) => pipe::watch(end, description, input, output, watch),
            Target::Terminal(pty, end) => terminal::watch(pty, *end, input, output, watch),
            Target::Device(device) if input => device.watch(watch),
            Target::Socket(socket) => socket.watch(task, description, input, output, watch),
            Target::Internet(socket) => socket.watch(input, output, watch),
            Target::Notifier(notifier) => notifier.watch(task, description, input, output, watch),
            Target::Epoll(_) => watch.push(epoll::changed(description).arm()),
            _ => {}
        }
    }

    pub fn push(&mut self, sleep: SyncOperation) {
        self.sleeps[self.count] = sleep;
        self.count += 1;
    }

    pub fn sleeps(&self) -> &[SyncOperation] {
        &self.sleeps[..self.count]
    }
}

/// Repeats `attempt` on `fd` until it ends, sleeping for `events` in between.
#[inline]
pub fn block_on<T>(
    task: &mut Task,
    fd: i32,
    events: u32,
    mut attempt: impl FnMut(&mut Task, &Description) -> Attempt<T>,
) -> Result<T> {
    let mut watch: Option<Watch> = None;
    let (mut waited_for, mut has_hung_up) = (None, false);
    loop {
        let description = descriptors::get(task, fd)?;
        // Another thread may have put another file in its place meanwhile.
        if waited_for.is_some_and(|id| id != description.id()) {
            return Err(Errno::BADF);
        }
        let stall = match attempt(task, &description) {
            Ok(value) => return Ok(value),
            Err(Stall::Blocked(_)) if description.flags() & O_NONBLOCK != 0 => return Err(Errno::AGAIN),
            Err(Stall::Blocked(_)) if watch.is_none() => {
                watch.insert(Watch::EMPTY).add(task, &description, events);
                continue;
            }
            // A terminal hangs up once, unless it is being scribbled on.
            Err(Stall::HangUp(_)) if core::mem::replace(&mut has_hung_up, true) => return Err(Errno::IO),
            Err(stall) => stall,
        };
        waited_for = Some(description.id());
        drop(description);
        settle(task, stall, watch.as_ref())?;
        watch = None;
    }
}

fn settle(task: &mut Task, stall: Stall, watch: Option<&Watch>) -> Result<()> {
    match stall {
        Stall::Failed(error) => return Err(error),
        Stall::Blocked(deadline) => {
            return watch.map_or(Ok(()), |watch| sleep(task, watch.sleeps(), deadline.min(watch.deadline)));
        }
        // A group that has no members left is no fault of the caller's.
        Stall::Signal { terminal, group, signal } => drop(task.signal_for(terminal, Some(group), signal)),
        Stall::Background(_) if task.group_is_orphaned() => return Err(Errno::IO),
        Stall::Background(signal) => {
            task.signal_for(task.terminal().ok_or(Errno::IO)?, Some(task.ids().group), signal)?;
            task.check_signals()?;
        }
        Stall::HangUp(id) => terminal::hang_up(task, id),
    }
    Ok(())
}

/// Sleeps, and fails only if a handler must run.
pub fn sleep(task: &mut Task, sleeps: &[SyncOperation], deadline: u64) -> Result<()> {
    match task.sleep(sleeps, deadline) {
        // A word is unmapped if another thread has just closed its descriptor, which the next look will show.
        Err(Errno::TIMEDOUT | Errno::FAULT) => Ok(()),
        outcome => outcome,
    }
}
