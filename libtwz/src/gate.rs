//! Gates: a function of this program that threads of other programs may run, with this program's rights.
//!
//! ```no_run
//! use libtwz::gate::{self, Gate};
//!
//! let gate = Gate::open(4, |call| [call.arguments[0] + 1, 0])?;
//! gate.open_to_all()?;
//! libtwz::name::link("/tmp/successor", gate.id())?;
//!
//! // In any program:
//! assert_eq!(gate::call(libtwz::name::lookup("/tmp/successor")?, [41, 0, 0, 0])?, [42, 0]);
//! # Ok::<(), libtwz::Error>(())
//! ```
//!
//! The caller's own thread runs the function. It borrows the stack and the thread-local storage of a *lender*, a
//! thread of this program that sleeps meanwhile, so the function is ordinary Rust and may use `std` and transactions.

use core::ptr::{from_ref, with_exposed_provenance};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;
use std::boxed::Box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::vec::Vec;

pub use licorice_abi::GateFrame as Call;
use licorice_abi::{
    Error, FOREVER, GateSpec, GateStack, Hold, MAX_GATE_STACKS, ObjectFlags, ObjectId, Protection, Settings,
    UpcallSpec,
};

use crate::backend::hosted;
use crate::event::{sleep_while, wake_all};
use crate::{Result, sys};

/// The size of a lender's stack, and how much of it the lender keeps for its own sleep.
const STACK: usize = 256 << 10;
const KEPT: u64 = 16 << 10;
const HOLD: Hold = Hold::keeping(Protection::EXECUTE);
/// How long closing sleeps before it looks again for calls in progress, in nanoseconds.
const PAUSE: u64 = 1_000_000;

type Function = dyn Fn(&Call) -> [u64; 2] + Send + Sync;

struct Shared {
    function: Box<Function>,
    /// How many lenders have gone to sleep.
    sleeping: AtomicU64,
    /// Becomes 1 once no call is in progress and none can begin.
    is_closed: AtomicU64,
}

/// An open gate. Dropping it closes it and waits for the calls in progress, so the function itself must not drop it.
pub struct Gate {
    id: ObjectId,
    /// The view that it leads into. A forked child has another, and leaves the gate alone.
    view: ObjectId,
    shared: Arc<Shared>,
    lenders: Vec<JoinHandle<()>>,
}

/// Runs the function behind a gate, which the caller must have the right to execute, and returns its answer.
///
/// It waits while the gate has as many calls as it takes. It fails with `NoSuchObject` if the gate is closed, and
/// with `Aborted` if the function panics or its program ends.
pub fn call(gate: ObjectId, arguments: [u64; 4]) -> Result<[u64; 2]> {
    loop {
        match sys::gate_call(gate, arguments) {
            // A signal came before the function began.
            Err(Error::Interrupted) => {}
            outcome => return Ok(outcome?),
        }
    }
}

impl Gate {
    /// Opens a gate into this program and its active context, for up to `calls` calls at once; at most 64. Only its
    /// owner may call it, until [`Self::open_to_all`] or a grant of `EXECUTE`.
    pub fn open(calls: u32, function: impl Fn(&Call) -> [u64; 2] + Send + Sync + 'static) -> Result<Self> {
        if hosted().is_some() {
            return Err(Error::NoSuchCall.into());
        } else if calls > MAX_GATE_STACKS {
            return Err(Error::LimitReached.into());
        }
        let shared = Arc::new(Shared {
            function: Box::new(function),
            sleeping: AtomicU64::new(0),
            is_closed: AtomicU64::new(0),
        });
        let mut gate =
            Self { id: ObjectId::NONE, view: sys::thread_info()?.home, shared, lenders: Vec::new() };
        let stacks = (0..calls).map(|_| gate.add_lender()).collect::<Result<Vec<_>>>()?;
        let spec = GateSpec {
            entry: enter as *const () as u64,
            cookie: Arc::as_ptr(&gate.shared).expose_provenance() as u64,
            stacks: stacks.as_ptr().expose_provenance() as u64,
            stack_count: calls,
            flags: ObjectFlags::DELETED,
            settings: settings(Protection::empty()),
            hold: HOLD,
            ..GateSpec::default()
        };
        // SAFETY: the lenders use nothing that they have lent, and `shared` lives, until the last call has ended.
        gate.id = unsafe { sys::gate_create(&spec) }?;
        Ok(gate)
    }

    fn add_lender(&mut self) -> Result<GateStack> {
        let (shared, (sender, receiver)) = (Arc::clone(&self.shared), mpsc::channel());
        let lender = thread::Builder::new().name("gate".into()).stack_size(STACK).spawn(move || {
            let setup = prepare_loan();
            if let (Ok(()), Ok(setup)) = (sender.send(setup), setup) {
                sleep_until_closed(&shared, setup.upcall);
            }
        });
        self.lenders.push(lender.map_err(|_| Error::OutOfMemory)?);
        let stack = receiver.recv().map_err(|_| Error::Aborted)??;
        // Sending used the lender's own stack and storage. It has finished with them once it has given up its upcalls.
        while self.shared.sleeping.load(SeqCst) < self.lenders.len() as u64 {
            sys::thread_yield()?;
        }
        Ok(stack)
    }

    /// What callers name the gate by. It can be linked to a path and granted like any object's ID.
    pub fn id(&self) -> ObjectId {
        self.id
    }

    /// Lets every context call the gate.
    pub fn open_to_all(&self) -> Result<()> {
        Ok(sys::object_update(self.id, &settings(Protection::EXECUTE))?)
    }
}

fn settings(default_rights: Protection) -> Settings {
    Settings { owner_rights: Protection::EXECUTE, default_rights, ..Settings::default() }
}

/// What the calling thread will lend.
#[inline(never)]
fn prepare_loan() -> Result<GateStack> {
    // SAFETY: a set of signals is plain bytes, and both calls get a valid one. Signals are for the other threads.
    unsafe {
        let mut all = core::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, core::ptr::null_mut());
    }
    // A thread's first transaction takes the token for all of its locks, which must outlive any one call.
    crate::transaction(|_| Ok(()))?;
    let setup = sys::thread_setup()?;
    Ok(GateStack { top: from_ref(core::hint::black_box(&setup)).addr() as u64 - KEPT, ..setup })
}

/// Uses neither thread-local storage nor twix, and takes no upcall, while a call may be in progress.
fn sleep_until_closed(shared: &Shared, own: UpcallSpec) {
    // SAFETY: an entry of zero takes no upcalls.
    let _ = unsafe { sys::thread_set_upcall(&UpcallSpec::default()) };
    shared.sleeping.fetch_add(1, SeqCst);
    while shared.is_closed.load(SeqCst) == 0 {
        // Whatever ends the sleep, the word decides.
        let _ = sys::thread_sync(&[sleep_while(&shared.is_closed, 0)], FOREVER);
    }
    // SAFETY: it is the thread's own entry, which no call uses any more.
    let _ = unsafe { sys::thread_set_upcall(&own) };
}

extern "C" fn enter(call: &Call) -> ! {
    // SAFETY: the cookie is the gate's `Shared`, which outlives every call.
    let shared: &Shared = unsafe { &*with_exposed_provenance(call.cookie as usize) };
    let answer = catch_unwind(AssertUnwindSafe(|| (shared.function)(call))).ok();
    // SAFETY: nothing borrows from this stack any more. Inside a gate, an exit ends only the call.
    unsafe {
        if let Some(answer) = answer {
            sys::gate_return(answer);
        }
        sys::thread_exit(0)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        if !sys::thread_info().is_ok_and(|info| info.home == self.view) {
            return self.lenders.drain(..).for_each(core::mem::forget);
        }
        if self.id != ObjectId::NONE {
            let is_closed = sys::object_delete(self.id, ObjectFlags::HIDDEN).is_ok();
            let visitors = || sys::object_stat(self.id).map(|record| record.threads);
            while is_closed && visitors().is_ok_and(|count| count > 0) {
                thread::sleep(core::time::Duration::from_nanos(PAUSE));
            }
            if !is_closed || visitors() != Ok(0) {
                // Calls may still come, so the lenders and the function stay for good.
                return;
            }
            // The hold is there, unless the program has released it by hand.
            let _ = sys::view_release(ObjectId::NONE, self.id, HOLD);
        }
        self.shared.is_closed.store(1, SeqCst);
        wake_all(&self.shared.is_closed);
        // A lender runs nothing that can panic.
        self.lenders.drain(..).for_each(|lender| _ = lender.join());
    }
}
