//! Threads: where each runs, and how it starts and ends.

pub mod scheduler;
pub mod sync;
mod upcall;

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use licorice_abi::{
    Error, Hold, ObjectFlags, Protection, Registers, Settings, THREAD_STATE_OFFSET, ThreadState,
};
use spin::Once;
use zerocopy::IntoBytes;

pub use upcall::Upcalls;

use crate::arch::fiber::Fiber;
use crate::lock::Lock;
use crate::memory::{UserAddress, admit};
use crate::object::{Kept, Key, Object, Record, Role, end_unkept};
use crate::translation::{Roots, shootdown};
use crate::view::{Stay, View, Watch};

pub struct Thread {
    pub fiber: Fiber,
    pub token: u64,
    pub state: Arc<Object>,
    pub upcalls: Upcalls,
    pub calls: AtomicU64,
    pub faults: AtomicU64,
    me: Weak<Thread>,
    /// Absent once the thread has ended.
    placement: Lock<Option<Placement>>,
    status: Once<u64>,
    /// Set after `status`: the thread ends instead of returning to user mode.
    ending: AtomicBool,
    turn: scheduler::Turn,
    sleep: sync::Sleep,
}

/// All that a thread keeps alive.
struct Placement {
    stay: Stay,
    context: Kept,
    attached: BTreeMap<Key, Kept>,
    state: Kept,
    roots: Roots,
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
    let (stay, context) = (Stay::new(start.view)?, start.context.keep()?);
    let roots = start.view.space().roots(context.key)?;
    let settings = Settings { owner_rights: Protection::READ_WRITE, ..Settings::default() };
    let record = Record::new(context.id, settings, ObjectFlags::NULL_PAGE);
    let state = Object::create(record, |_| Role::Thread(Lock::new(Weak::new())))?;
    let (token, id) = (next_token(), state.id);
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
        holder.hold(&state, hold)?;
    }
    let attached = BTreeMap::from([(context.key, context.clone())]);
    let thread = Arc::new_cyclic(|me| Thread {
        fiber,
        token,
        state: Arc::clone(&state),
        upcalls: start.upcalls,
        calls: AtomicU64::new(0),
        faults: AtomicU64::new(0),
        me: Weak::clone(me),
        placement: Lock::new(Some(Placement { stay, context, attached, state, roots })),
        status: Once::new(),
        ending: AtomicBool::new(false),
        turn: scheduler::Turn::default(),
        sleep: sync::Sleep::default(),
    });
    if let Role::Thread(place) = &thread.state.role {
        *place.lock() = Arc::downgrade(&thread);
    }
    COUNT.fetch_add(1, SeqCst);
    sync::note_birth(token);
    thread.with_placement(|placement| placement.stay.enter(&thread));
    Ok(thread)
}

impl Thread {
    pub fn shared(&self) -> Arc<Self> {
        self.me.upgrade().expect("a thread is always in an `Arc`")
    }

    pub fn weak(&self) -> Weak<Self> {
        Weak::clone(&self.me)
    }

    fn with_placement<R>(&self, work: impl FnOnce(&mut Placement) -> R) -> R {
        work(self.placement.lock().as_mut().expect("a thread that has ended does not run"))
    }

    /// The view and the active context. Only the thread itself asks.
    pub fn whereabouts(&self) -> (Arc<Object>, Arc<Object>) {
        self.with_placement(|placement| {
            (Arc::clone(placement.stay.view().object), Arc::clone(&placement.context))
        })
    }

    /// Loads the thread's tables on this CPU.
    fn activate(&self) {
        self.with_placement(|placement| {
            shootdown::activate(Some((placement.stay.view().space(), placement.roots)));
        });
    }

    /// Moves the calling thread to another view.
    pub fn enter_view(&self, view: View<'_>) -> Result<(), Error> {
        let stay = Stay::new(view)?;
        let roots = view.space().roots(self.whereabouts().1.key)?;
        stay.enter(self);
        let old = self.with_placement(|placement| {
            placement.roots = roots;
            core::mem::replace(&mut placement.stay, stay)
        });
        self.activate();
        old.leave(self.token).iter().flatten().for_each(Watch::fire);
        Ok(())
    }

    /// Lets the calling thread switch to `context`.
    pub fn attach(&self, context: &Arc<Object>) -> Result<(), Error> {
        admit()?;
        let kept = context.keep()?;
        self.with_placement(|placement| placement.attached.insert(context.key, kept));
        Ok(())
    }

    pub fn is_attached(&self, context: &Object) -> bool {
        self.with_placement(|placement| placement.attached.contains_key(&context.key))
    }

    /// Makes an attached context the calling thread's active one.
    pub fn switch_context(&self, context: &Object) -> Result<(), Error> {
        self.with_placement(|placement| {
            let context = placement.attached.get(&context.key).ok_or(Error::Denied)?;
            placement.roots = placement.stay.view().space().roots(context.key)?;
            placement.context = context.clone();
            Ok::<(), Error>(())
        })?;
        self.activate();
        Ok(())
    }

    /// Makes the thread end with `status`, unless it has one, before it next runs in user mode.
    pub fn kill(&self, status: u64) {
        self.status.call_once(|| status);
        self.ending.store(true, SeqCst);
        scheduler::disturb(self);
    }

    pub fn is_ending(&self) -> bool {
        self.ending.load(SeqCst)
    }
}

/// Frees a thread that has left its stack for good. Only then does it tell anyone, so that whoever hears of the
/// end finds the memory back.
fn finish(thread: Arc<Thread>) {
    shootdown::activate(None);
    let Some(Placement { stay, context, attached, state, .. }) = thread.placement.lock().take() else {
        return;
    };
    let (token, status) = (thread.token, thread.status.get().copied().unwrap_or_default());
    let state_object = Arc::clone(&state);
    // Another CPU may be just done with waking it.
    while Arc::strong_count(&thread) > 1 {
        shootdown::relax();
    }
    drop((thread, context, attached, state));
    COUNT.fetch_sub(1, SeqCst);
    end_unkept();
    let watches = stay.leave(token);
    end_unkept();
    sync::announce(&state_object, THREAD_STATE_OFFSET + offset_of!(ThreadState, status) as u64, |_| status);
    sync::note_death(token);
    sync::announce(&state_object, THREAD_STATE_OFFSET + offset_of!(ThreadState, exited) as u64, |_| 1);
    watches.iter().flatten().for_each(Watch::fire);
    crate::loader::note_end(token);
}
