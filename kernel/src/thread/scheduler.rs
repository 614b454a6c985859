//! Round-robin scheduling from one queue, with timers.
//!
//! A thread always suspends to its CPU's own loop, which queues, parks or frees it. So no thread is in the queue
//! while a CPU is still on its stack. Waking a thread interrupts no CPU until the waker leaves the kernel: one
//! that goes to sleep instead simply hands its CPU over. A CPU that runs out of work watches the queue for a moment
//! before it halts, still in its last view, since an answer often comes sooner than an interrupt could bring it.

use alloc::collections::{BTreeMap, LinkedList};
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};

use licorice_abi::{Error, FOREVER, MAX_CPUS};

use super::Thread;
use super::stopwatch::Stopwatch;
use crate::arch::{clock, cpu, fiber};
use crate::lock::Lock;
use crate::profile;
use crate::translation::shootdown;

/// How long a thread runs before the next one gets a turn, in nanoseconds.
const SLICE: u64 = 4_000_000;

/// How long a CPU watches the queue before it halts.
const WATCH: u64 = 100_000;

#[derive(Default)]
enum Wakefulness {
    #[default]
    Awake,
    /// Awake, and its next `park` returns at once.
    Notified,
    /// Asleep. This reference owns the thread meanwhile.
    Parked(Arc<Thread>),
}

// Why a thread suspended.
const YIELDS: u8 = 0;
const PARKS: u8 = 1;
const ENDS: u8 = 2;

/// A thread's place in the schedule.
#[derive(Default)]
pub(super) struct Turn {
    wakefulness: Lock<Wakefulness>,
    reason: AtomicU8,
    /// One more than the CPU that it runs on, or zero.
    cpu: AtomicUsize,
    /// The CPUs that it may not run on.
    barred: AtomicU64,
    /// When its present turn began.
    began: AtomicU64,
}

struct Queue {
    /// The head of the line, if it came to an empty one. So a hand-over needs no heap.
    first: Option<Arc<Thread>>,
    others: LinkedList<Arc<Thread>>,
    idle_cpus: u64,
    /// The CPUs that have no thread but will look at the queue: they watch it, or have been interrupted.
    waking_cpus: u64,
}

static QUEUE: Lock<Queue> =
    Lock::new(Queue { first: None, others: LinkedList::new(), idle_cpus: 0, waking_cpus: 0 });
static ANY_READY: AtomicBool = AtomicBool::new(false);
/// Whether a CPU may be idle. It changes under the queue's lock.
static ANY_IDLE: AtomicBool = AtomicBool::new(false);
/// By deadline, then by token.
static TIMERS: Lock<BTreeMap<(u64, u64), Arc<Thread>>> = Lock::new(BTreeMap::new());
/// The first deadline there. It changes under that lock.
static SOONEST: AtomicU64 = AtomicU64::new(FOREVER);
/// When each CPU's timer goes off.
static ALARMS: [AtomicU64; MAX_CPUS] = [const { AtomicU64::new(FOREVER) }; MAX_CPUS];
static IDLE_TIMES: [Stopwatch; MAX_CPUS] = [const { Stopwatch::new() }; MAX_CPUS];

/// Keeps a thread to `cpus` from its next turn on.
pub fn pin(thread: &Thread, cpus: u64) {
    thread.turn.barred.store(!cpus, SeqCst);
}

pub fn may_run_here(thread: &Thread) -> bool {
    thread.turn.barred.load(Relaxed) >> cpu::index() & 1 == 0
}

impl Queue {
    fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.others.len()
    }

    /// An idle CPU for the first ready thread that has none coming.
    fn cpu_to_wake(&self) -> Option<u32> {
        let mut coming = self.waking_cpus;
        self.first.iter().chain(&self.others).map(|thread| !thread.turn.barred.load(Relaxed)).find_map(
            |allowed| match allowed & coming {
                0 => Some((allowed & self.idle_cpus).trailing_zeros()).filter(|&index| index < u64::BITS),
                suitable => {
                    coming &= !(1 << suitable.trailing_zeros());
                    None
                }
            },
        )
    }
}

/// Queues a new thread.
pub fn start(thread: Arc<Thread>) {
    let mut queue = QUEUE.lock();
    match queue.len() {
        0 => queue.first = Some(thread),
        _ => queue.others.push_back(thread),
    }
    ANY_READY.store(true, SeqCst);
}

/// Takes the next thread. If there is none, this CPU is taken to halt, or else to look again.
#[inline]
fn pick(would_halt: bool) -> Option<Arc<Thread>> {
    let (mut queue, bit) = (QUEUE.lock(), 1 << cpu::index());
    let thread = queue.first.take_if(|thread| may_run_here(thread));
    let thread = thread.or_else(|| queue.others.extract_if(|thread| may_run_here(thread)).next());
    ANY_READY.store(queue.len() > 0, SeqCst);
    (queue.waking_cpus, queue.idle_cpus) = (queue.waking_cpus & !bit, queue.idle_cpus & !bit);
    if thread.is_none() {
        *(if would_halt { &mut queue.idle_cpus } else { &mut queue.waking_cpus }) |= bit;
    }
    ANY_IDLE.store(queue.idle_cpus != 0, SeqCst);
    drop(queue);
    share_work();
    thread
}

#[inline(never)]
fn wait_for_work() -> Arc<Thread> {
    let (idle_time, start, calm) = (&IDLE_TIMES[cpu::index()], clock::now(), shootdown::disturbances());
    idle_time.start(start);
    set_alarm(start, FOREVER);
    let thread = loop {
        // Only another CPU can bring work without an interrupt.
        let would_halt = cpu::count() == 1 || clock::now() > start + WATCH;
        if (would_halt || ANY_READY.load(SeqCst))
            && let Some(thread) = pick(would_halt)
        {
            break thread;
        }
        if would_halt || shootdown::disturbances() != calm {
            shootdown::activate(None);
        }
        if would_halt {
            set_alarm(clock::now(), FOREVER);
            cpu::idle();
        } else {
            shootdown::relax();
            cpu::take_interrupts();
        }
    };
    idle_time.stop();
    profile::collect(None);
    thread
}

/// Interrupts an idle CPU for each thread that is ready and has none coming.
#[inline(always)]
pub fn share_work() {
    if ANY_READY.load(SeqCst) && ANY_IDLE.load(SeqCst) {
        interrupt_idle_cpus();
    }
}

#[inline(never)]
fn interrupt_idle_cpus() {
    while ANY_READY.load(SeqCst) {
        let mut queue = QUEUE.lock();
        let Some(index) = (queue.idle_cpus != 0).then(|| queue.cpu_to_wake()).flatten() else { return };
        queue.idle_cpus &= !(1 << index);
        queue.waking_cpus |= 1 << index;
        drop(queue);
        cpu::interrupt(index as usize);
    }
}

/// Makes this CPU's timer go off by the next deadline, and by `latest`.
#[inline]
fn set_alarm(now: u64, latest: u64) {
    let (wanted, alarm) = (SOONEST.load(SeqCst).min(latest), &ALARMS[cpu::index()]);
    if wanted < alarm.load(Relaxed) {
        alarm.store(wanted, Relaxed);
        clock::interrupt_in(wanted.saturating_sub(now));
    }
}

/// Handles this CPU's timer interrupt.
pub fn expire_timers() {
    ALARMS[cpu::index()].store(FOREVER, Relaxed);
    change_timers(|timers| {
        timers.extract_if(..=(clock::now(), u64::MAX), |_, _| true).for_each(|(_, thread)| unpark(&thread));
    });
}

fn change_timers(change: impl FnOnce(&mut BTreeMap<(u64, u64), Arc<Thread>>)) {
    let mut timers = TIMERS.lock();
    change(&mut timers);
    SOONEST.store(timers.first_key_value().map_or(FOREVER, |(&(deadline, _), _)| deadline), SeqCst);
}

/// Called when an interrupt has stopped `thread`. If that was the timer, another thread may get a turn.
pub fn preempt(thread: &Thread) {
    if ALARMS[cpu::index()].load(Relaxed) != FOREVER {
        return;
    }
    share_work();
    let others_wait = {
        let queue = QUEUE.lock();
        queue.len() > queue.waking_cpus.count_ones() as usize
    };
    if others_wait || !may_run_here(thread) {
        yield_now(thread);
    } else {
        let now = clock::now();
        set_alarm(now, now + SLICE);
    }
}

fn suspend(thread: &Thread, reason: u8) {
    profile::collect(Some(thread));
    thread.turn.reason.store(reason, Relaxed);
    fiber::suspend(thread);
}

pub fn yield_now(thread: &Thread) {
    suspend(thread, YIELDS);
}

/// Lets timers and other threads go first if the caller has used up its slice, in a call that takes long. No lock may
/// be held. Fails if the thread has been killed meanwhile.
pub fn take_turns(thread: &Thread) -> Result<(), Error> {
    shootdown::answer();
    crate::object::make_room(thread);
    if clock::now() > thread.turn.began.load(Relaxed) + SLICE {
        crate::object::end_unkept();
        cpu::take_interrupts();
        yield_now(thread);
    }
    if thread.is_ending() { Err(Error::Interrupted) } else { Ok(()) }
}

/// Ends the calling thread. Nothing on its stack is dropped.
pub fn exit(thread: &Thread) -> ! {
    suspend(thread, ENDS);
    unreachable!("a thread that has ended ran again")
}

/// Sleeps until [`unpark`] or `deadline`. It may return early, so callers loop on their condition.
pub fn park(thread: &Thread, deadline: u64) {
    if deadline != FOREVER {
        change_timers(|timers| _ = timers.insert((deadline, thread.token), thread.shared()));
    }
    if matches!(*thread.turn.wakefulness.lock(), Wakefulness::Awake) {
        suspend(thread, PARKS);
    }
    *thread.turn.wakefulness.lock() = Wakefulness::Awake;
    if deadline != FOREVER {
        change_timers(|timers| _ = timers.remove(&(deadline, thread.token)));
    }
}

pub fn unpark(thread: &Thread) {
    let old = core::mem::replace(&mut *thread.turn.wakefulness.lock(), Wakefulness::Notified);
    if let Wakefulness::Parked(thread) = old {
        start(thread);
    }
}

/// Makes `thread` look at its flags soon, whether it sleeps or runs.
pub(super) fn disturb(thread: &Thread) {
    unpark(thread);
    if let Some(index) = thread.turn.cpu.load(SeqCst).checked_sub(1).filter(|&index| index != cpu::index()) {
        cpu::interrupt(index);
    }
}

/// How long each CPU has had no thread to run, in nanoseconds.
pub fn idle_times() -> impl Iterator<Item = u64> {
    IDLE_TIMES[..cpu::count()].iter().map(Stopwatch::read)
}

/// Whether this CPU has no thread.
pub fn is_idle() -> bool {
    IDLE_TIMES[cpu::index()].is_running()
}

pub fn is_awake(thread: &Thread) -> bool {
    !matches!(*thread.turn.wakefulness.lock(), Wakefulness::Parked(_))
}

pub fn awake_threads() -> usize {
    let queue = QUEUE.lock();
    queue.len() + cpu::count() - (queue.idle_cpus | queue.waking_cpus).count_ones() as usize
}

/// This CPU's loop.
pub fn run() -> ! {
    loop {
        let thread = pick(false).unwrap_or_else(wait_for_work);
        thread.activate();
        let (turn, now) = (&thread.turn, clock::now());
        set_alarm(now, now + SLICE);
        turn.began.store(now, Relaxed);
        thread.run_time.start(now);
        turn.cpu.store(cpu::index() + 1, SeqCst);
        fiber::run(&thread);
        turn.cpu.store(0, SeqCst);
        thread.run_time.stop();
        match turn.reason.load(Relaxed) {
            ENDS => super::finish(thread),
            PARKS => match &mut *turn.wakefulness.lock() {
                state @ Wakefulness::Awake => *state = Wakefulness::Parked(Arc::clone(&thread)),
                _ => start(Arc::clone(&thread)),
            },
            _ => start(thread),
        }
    }
}
