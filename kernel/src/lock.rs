//! The kernel's one kind of lock.
//!
//! Locks are taken in this order, and none is held while a thread sleeps:
//!
//! 1. this CPU's fault lock; the lock for changing links; a device's attachment
//! 2. a home view's state, a thread's placement, then a view's residents
//! 3. an object's ties, or its counts of marks; the registry
//! 4. an object's memory; an aliaser's before its target's
//! 5. an object's list of aliasers
//! 6. translation, then one object's cache
//! 7. an object's record, then the store, then the disk; the IOMMU
//! 8. an object's grants; a context's members or account; the named accounts; a thread's assigned context
//! 9. `thread_sync` buckets, then the live tokens or where a sleep was moved to; the governor
//! 10. the scheduler, the heap, then the frame pools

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
