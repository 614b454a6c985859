//! Threads: how each starts and ends.

mod place;
pub mod scheduler;
pub mod stopwatch;
pub mod sync;
mod upcall;
mod visit;

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use licorice_abi::{
    Error, Hold, ObjectFlags, Protection, Registers, Settings, THREAD_STATE_OFFSET, ThreadState,
};
use spin::Once;
use zerocopy::IntoBytes;

pub use upcall::Upcalls;

use place::{Level, Placement};

use crate::account::{self, Charge};
use crate::arch::fiber::Fiber;
use crate::context::{Context, Proof};
use crate::lock::Lock;
use crate::memory::UserAddress;
use crate::object::{Kept, Object, Record, Role, end_unkept};
use crate::translation::shootdown;
use crate::view::View;

pub struct Thread {
    pub fiber: Fiber,
    pub token: u64,
    pub state: Arc<Object>,
    pub upcalls: Upcalls,
    pub calls: AtomicU64,
    pub faults: AtomicU64,
    /// `rip` and `rbp` at its latest entry to the kernel.
    pub entered_from: [AtomicU64; 2],
    /// The views that it is in read this until it has left them, which is after its end.
    pub run_time: Arc<stopwatch::Stopwatch>,
    me: Weak<Thread>,
    /// Absent once the thread has ended.
    placement: Lock<Option<Placement>>,
    status: Once<u64>,
    /// How many gates it is inside.
    depth: AtomicU32,
    /// One bit for each level that ends instead of returning to user mode. That of level 0 is set after `status`.
    doomed: AtomicU32,
    assigned: Lock<Option<Kept>>,
    is_assigned: AtomicBool,
    turn: scheduler::Turn,
    sleep: sync::Sleep,
    _charge: Charge,
}

/// How a new thread starts, all of it checked.
pub struct Start<'a> {
    pub view: View<'a>,
    pub context: &'a Arc<Object>,
    pub entry: UserAddress,
    pub stack: u64,
    pub argument: u64,
    /// Of `%fs` and `%gs`.
    pub bases: [UserAddress; 2],
    pub upcalls: Upcalls,
    /// A view that takes a hold on the state object.
    pub holder: Option<(View<'a>, Hold)>,
}

static COUNT: AtomicUsize = AtomicUsize::new(0);

pub fn count() -> usize {
    COUNT.load(SeqCst)
}

/// Tokens count up from a random start, so that a lock word from another boot names no thread of this one.
fn next_token() -> u64 {
    static NEXT: Once<AtomicU64> = Once::new();
    NEXT.call_once(|| AtomicU64::new((crate::random::object_id().low >> 3) + 1)).fetch_add(1, Relaxed)
}

/// Makes a thread. It runs once it is given to [`scheduler::start`], which must follow.
pub fn create(start: Start<'_>, adjust: impl FnOnce(&mut Registers)) -> Result<Arc<Thread>, Error> {
    let (token, context) = (next_token(), Context::of(start.context)?);
    let charge = Charge::for_thread(context.account())?;
    let level = Level::new(start.view, start.context, 0, token)?;
    let settings = Settings { owner_rights: Protection::READ_WRITE, ..Settings::default() };
    let record = Record::new(context.object.id, settings, ObjectFlags::NULL_PAGE);
    let state = Object::create(record, |_| Role::Thread(Lock::new(Weak::new())))?;
    let id = state.id;
    let mut registers = Registers {
        rsp: start.stack,
        rdi: start.argument,
        rsi: token,
        rdx: id.low,
        rcx: id.high,
        ..Registers::default()
    };
    adjust(&mut registers);
    let fiber = Fiber::new(start.entry, registers, start.bases)?;
    if let Some((holder, hold)) = start.holder {
        // Somebody will read the state, so it gets its frame while that can still fail.
        state.write(THREAD_STATE_OFFSET, ThreadState::default().as_bytes())?;
        holder.hold(&state, hold, Proof::new(context, &state))?;
    }
    let thread = Arc::new_cyclic(|me| Thread {
        fiber,
        token,
        state: Arc::clone(&state),
        upcalls: start.upcalls,
        calls: AtomicU64::new(0),
        faults: AtomicU64::new(0),
        entered_from: Default::default(),
        run_time: Arc::default(),
        me: Weak::clone(me),
        placement: Lock::new(Some(Placement { level, callers: Vec::new(), state })),
        status: Once::new(),
        depth: AtomicU32::new(0),
        doomed: AtomicU32::new(0),
        assigned: Lock::new(None),
        is_assigned: AtomicBool::new(false),
        _charge: charge,
        turn: scheduler::Turn::default(),
        sleep: sync::Sleep::default(),
    });
    if let Role::Thread(place) = &thread.state.role {
        *place.lock() = Arc::downgrade(&thread);
    }
    COUNT.fetch_add(1, SeqCst);
    sync::note_birth(token);
    thread.with_placement(|placement| placement.level.stay.enter(&thread));
    Ok(thread)
}

impl Thread {
    pub fn shared(&self) -> Arc<Self> {
        self.me.upgrade().expect("a thread is always in an `Arc`")
    }

    pub fn weak(&self) -> Weak<Self> {
        Weak::clone(&self.me)
    }

    /// Makes the thread end with `status`, unless it has one. Inside a gate, it first runs until it returns.
    pub fn kill(&self, status: u64) {
        self.end_at(0, status);
    }

    /// Ends one of the thread's levels before that next runs in user mode. Only level 0 has a status.
    pub fn end_at(&self, depth: u32, status: u64) {
        if depth == 0 {
            self.status.call_once(|| status);
        }
        self.doom(depth);
    }

    pub fn doom(&self, depth: u32) {
        self.doomed.fetch_or(1 << depth, SeqCst);
        scheduler::disturb(self);
    }

    /// Whether the level that is running is doomed. Only the thread itself asks.
    pub fn is_ending(&self) -> bool {
        self.doomed.load(SeqCst) >> self.depth() & 1 == 1
    }
}

/// Frees a thread that has left its stack for good. Only then does it tell anyone, so that whoever hears of the
/// end finds the memory back.
fn finish(thread: Arc<Thread>) {
    shootdown::activate(None);
    let Some(Placement { level, state, .. }) = thread.placement.lock().take() else { return };
    let Level { stay, context, attached, token: last_token, seat, .. } = level;
    let (token, status) = (thread.token, thread.status.get().copied().unwrap_or_default());
    let (state_object, run_time) = (Arc::clone(&state), thread.run_time.read());
    // Another CPU may be just done with waking it.
    while Arc::strong_count(&thread) > 1 {
        shootdown::relax();
    }
    drop((thread, context, attached, state, seat));
    COUNT.fetch_sub(1, SeqCst);
    end_unkept();
    let watches = stay.leave(token, run_time);
    end_unkept();
    sync::announce(&state_object, THREAD_STATE_OFFSET + offset_of!(ThreadState, status) as u64, |_| status);
    sync::note_death(token);
    if last_token != token {
        sync::note_death(last_token);
    }
    sync::announce(&state_object, THREAD_STATE_OFFSET + offset_of!(ThreadState, exited) as u64, |_| 1);
    watches.iter().flatten().for_each(|watch| watch.fire());
    // Until here, the thread pays for any page that the news of its end needs.
    account::set_paying(None);
    crate::loader::note_end(token);
}
