//! The kernel's one kind of lock.
//!
//! Locks are taken in this order, and none is held while a thread sleeps:
//!
//! 1. a home view's state, a thread's placement, then a view's residents
//! 2. an object's ties, then its record; a context's grants, then an object's grantees; the registry
//! 3. an object's memory; an aliaser's before its target's
//! 4. an object's list of aliasers
//! 5. translation, then one object's cache
//! 6. the store
//! 7. `thread_sync` buckets, then the live tokens
//! 8. the scheduler, the heap, then the frame pools

/// A spinlock. Interrupts are off in the kernel, so a waiter answers shootdowns itself: the holder may be waiting
/// for one.
pub type Lock<T> = spin::mutex::SpinMutex<T, AnswerShootdowns>;
pub type Guard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, AnswerShootdowns>;

pub struct AnswerShootdowns;

impl spin::RelaxStrategy for AnswerShootdowns {
    fn relax() {
        crate::translation::shootdown::relax();
    }
}
