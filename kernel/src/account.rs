//! Who pays for memory, and who is refused first when it runs short.
//!
//! Whatever a CPU allocates is charged, until it is freed, to the view that runs on it and to the *account* of its
//! active context. An account has limits; the root context has none. The last of memory, and the last eighth of an
//! account, are refused to views that have taken much already and to objects that would outlast their programs. So
//! the offender meets the end of memory first, and a shell still has room to clean up.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI64, AtomicU64};

use licorice_abi::{Error, MAX_CPUS, ObjectId, Resources};

use crate::arch::cpu;
use crate::lock::Lock;
use crate::memory::pools;

#[derive(Clone, Copy)]
enum Resource {
    Frames,
    Objects,
    Threads,
}

pub struct Account {
    pub id: ObjectId,
    /// By [`Resource`].
    used: [AtomicU64; 3],
    limits: [AtomicU64; 3],
}

/// The accounts that are found by a name and not through a context.
static NAMED: Lock<BTreeMap<ObjectId, Arc<Account>>> = Lock::new(BTreeMap::new());
/// Each CPU alone takes its own lock.
static PAYING: [Lock<Option<Arc<Payer>>>; MAX_CPUS] = [const { Lock::new(None) }; MAX_CPUS];

/// The frames that the threads of one home view have allocated and that are not free yet. Those by which they have
/// made the kernel's heap grow are never taken off.
#[derive(Default)]
pub struct Usage(AtomicI64);

/// A view's threads in one account.
pub struct Payer {
    pub usage: Arc<Usage>,
    pub account: Option<Arc<Account>>,
}

/// What a view may take on any machine without being greedy. A shell or the first process needs less.
const MODEST_FRAMES: usize = 512;

/// How many frames are "the last of memory". Half of them are for the root context alone.
pub fn last_frames() -> usize {
    (pools::total_frames() / 16).min(16_384)
}

impl Usage {
    pub fn frames(&self) -> u32 {
        self.0.load(Relaxed).try_into().unwrap_or(0)
    }

    /// Lets the view have the last of memory, whatever it has taken.
    pub fn exempt(&self) {
        self.0.store(i64::MIN / 2, Relaxed);
    }

    fn is_exempt(&self) -> bool {
        self.0.load(Relaxed) < i64::MIN / 4
    }
}

impl Payer {
    /// Whether only the last of memory, or of the account, is left.
    fn is_short(&self) -> bool {
        pools::spare_frames() < last_frames()
            || self.account.as_ref().is_some_and(|account| account.is_nearly_spent(Resource::Frames))
    }

    /// Whether the view has taken so much that the last of anything is not for it.
    fn is_greedy(&self) -> bool {
        self.usage.0.load(Relaxed) > (last_frames() / 8).max(MODEST_FRAMES) as i64
    }

    fn is_refused(&self) -> bool {
        self.is_greedy() && self.is_short()
            || self.account.is_some() && pools::spare_frames() < last_frames() / 2 && !self.usage.is_exempt()
    }

    /// Counts more frames, unless that passes the account's limit.
    pub fn take_frames(&self, count: usize) -> bool {
        let is_taken =
            self.account.as_ref().is_none_or(|account| account.take(Resource::Frames, count as u64));
        self.usage.0.fetch_add(if is_taken { count as i64 } else { 0 }, Relaxed);
        is_taken
    }

    pub fn give_frames(&self, count: usize) {
        self.usage.0.fetch_sub(count as i64, Relaxed);
        self.account.iter().for_each(|account| account.give(Resource::Frames, count as u64));
    }
}

fn default_limits() -> Resources {
    let total = pools::total_frames() as u64;
    Resources { frames: total / 4 * 3, objects: total / 8, threads: total / 64 }
}

fn read([frames, objects, threads]: &[AtomicU64; 3]) -> Resources {
    Resources { frames: frames.load(Relaxed), objects: objects.load(Relaxed), threads: threads.load(Relaxed) }
}

impl Account {
    pub fn new(id: ObjectId) -> Arc<Self> {
        let account = Self { id, used: Default::default(), limits: Default::default() };
        account.set_limits(default_limits());
        Arc::new(account)
    }

    /// The account of a well-known context. That of no ID serves persistent contexts whose payer is not known.
    pub fn named(id: ObjectId) -> Option<Arc<Self>> {
        let mut named = (id != ObjectId::ROOT_CONTEXT).then(|| NAMED.lock())?;
        if !named.contains_key(&id) {
            named.retain(|_, account| Arc::strong_count(account) > 1 || account.limits() != default_limits());
        }
        Some(Arc::clone(named.entry(id).or_insert_with(|| Self::new(id))))
    }

    pub fn used(&self) -> Resources {
        read(&self.used)
    }

    pub fn limits(&self) -> Resources {
        read(&self.limits)
    }

    /// A limit below what is in use takes nothing away.
    pub fn set_limits(&self, Resources { frames, objects, threads }: Resources) {
        self.limits.iter().zip([frames, objects, threads]).for_each(|(limit, new)| limit.store(new, Relaxed));
    }

    fn is_nearly_spent(&self, resource: Resource) -> bool {
        let limit = self.limits[resource as usize].load(Relaxed);
        self.used[resource as usize].load(Relaxed) > limit - limit / 8
    }

    /// Counts `amount` more, unless that passes the limit.
    fn take(&self, resource: Resource, amount: u64) -> bool {
        let limit = self.limits[resource as usize].load(Relaxed);
        let more = |used: u64| Some(used + amount).filter(|&used| used <= limit);
        self.used[resource as usize].fetch_update(Relaxed, Relaxed, more).is_ok()
    }

    fn give(&self, resource: Resource, amount: u64) {
        self.used[resource as usize].fetch_sub(amount, Relaxed);
    }
}

/// Charges what this CPU allocates from now on to `payer`.
pub fn set_paying(payer: Option<Arc<Payer>>) {
    let _old = core::mem::replace(&mut *PAYING[cpu::index()].lock(), payer);
}

/// Like [`set_paying`], and quick if it pays already.
#[inline]
pub fn charge_to(payer: &Arc<Payer>) {
    let mut paying = PAYING[cpu::index()].lock();
    let _old =
        paying.as_ref().is_none_or(|old| !Arc::ptr_eq(old, payer)).then(|| paying.replace(Arc::clone(payer)));
}

/// Runs `work` for the kernel itself, whoever was running on this CPU.
pub fn unpaid(work: impl FnOnce()) {
    let payer = PAYING[cpu::index()].lock().take();
    work();
    set_paying(payer);
}

pub fn paying() -> Option<Arc<Payer>> {
    PAYING[cpu::index()].lock().clone()
}

fn ask(question: impl FnOnce(&Payer) -> bool) -> bool {
    PAYING[cpu::index()].lock().as_deref().is_some_and(question)
}

/// Whether what runs on this CPU should get no more memory.
pub fn is_refused() -> bool {
    ask(Payer::is_refused)
}

/// Whether init or the pager runs on this CPU. Neither may be made to wait for memory.
pub fn is_exempt() -> bool {
    ask(|payer| payer.usage.is_exempt())
}

/// Whether what runs on this CPU should get no more memory for anything that may outlast it.
pub fn is_short() -> bool {
    ask(|payer| {
        payer.is_short() || payer.account.iter().any(|account| account.is_nearly_spent(Resource::Objects))
    })
}

pub fn note_heap_growth(frames: usize) {
    PAYING[cpu::index()].lock().iter().for_each(|payer| _ = payer.usage.0.fetch_add(frames as i64, Relaxed));
}

/// An object or a thread that is paid for until this is dropped.
#[derive(Default)]
pub struct Charge {
    paid: Option<(Arc<Account>, Resource)>,
    usage: Option<Arc<Usage>>,
}

impl Charge {
    /// For a new object, which also counts as one frame of its maker's usage.
    pub fn for_object() -> Result<Self, Error> {
        let Some(payer) = paying() else { return Ok(Self::default()) };
        let mut charge = Self::new(payer.account.clone(), Resource::Objects)?;
        payer.usage.0.fetch_add(1, Relaxed);
        charge.usage = Some(Arc::clone(&payer.usage));
        Ok(charge)
    }

    pub fn for_thread(account: Option<Arc<Account>>) -> Result<Self, Error> {
        Self::new(account, Resource::Threads)
    }

    fn new(account: Option<Arc<Account>>, resource: Resource) -> Result<Self, Error> {
        match account {
            Some(account) if account.is_nearly_spent(resource) && ask(Payer::is_greedy) => {
                Err(Error::LimitReached)
            }
            Some(account) if !account.take(resource, 1) => Err(Error::LimitReached),
            account => Ok(Self { paid: account.map(|account| (account, resource)), usage: None }),
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.paid.iter().for_each(|(account, resource)| account.give(*resource, 1));
        self.usage.iter().for_each(|usage| _ = usage.0.fetch_sub(1, Relaxed));
    }
}
