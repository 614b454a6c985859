//! The program that sets the policy for tiers, and the list of changes that it reads. The policy ends with its view.

use alloc::collections::BTreeSet;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::{Error, MAX_CHANGES, ObjectId, Policy, PolicyFlags};

use crate::lock::Lock;
use crate::memory::tiers;
use crate::object::Key;

/// Everything goes to the fastest tier that has room.
const GREEDY: Policy = Policy {
    name: *b"greedy\0\0\0\0\0\0\0\0\0\0",
    flags: PolicyFlags::RECORDS_FOLLOW,
    files: 0,
    others: 0,
    kernel: 0,
    read_ahead: 0,
};

struct Governor {
    view: Key,
    policy: Policy,
    /// The ID zero is among them if some have been lost.
    changes: BTreeSet<ObjectId>,
}

static GOVERNOR: Lock<Governor> =
    Lock::new(Governor { view: Key::NONE, policy: GREEDY, changes: BTreeSet::new() });
static LISTS_CHANGES: AtomicBool = AtomicBool::new(false);

impl Governor {
    fn set(&mut self, view: Key, policy: Policy) {
        *self = Self { view, policy, changes: BTreeSet::new() };
        tiers::set_defaults(&policy);
        LISTS_CHANGES.store(policy.flags.contains(PolicyFlags::LISTS_CHANGES), Relaxed);
    }
}

/// The policy's tiers must exist.
pub fn appoint(view: Key, policy: Policy) {
    GOVERNOR.lock().set(view, policy);
}

pub fn forget_view(view: Key) {
    let mut governor = GOVERNOR.lock();
    if governor.view == view {
        governor.set(Key::NONE, GREEDY);
    }
}

pub fn policy() -> Policy {
    GOVERNOR.lock().policy
}

/// A file has got its first user, or lost its last.
#[inline]
pub fn note_change(id: ObjectId) {
    if LISTS_CHANGES.load(Relaxed) {
        // The list is not the file's, and outlasts it.
        let (changes, _tier) = (&mut GOVERNOR.lock().changes, tiers::prefer(0));
        changes.insert(if changes.len() < MAX_CHANGES || changes.contains(&id) {
            id
        } else {
            ObjectId::NONE
        });
    }
}

/// Fails unless `view` governs.
pub fn take_change(view: Key) -> Result<Option<ObjectId>, Error> {
    Some(GOVERNOR.lock())
        .filter(|it| it.view == view)
        .map(|mut it| it.changes.pop_first())
        .ok_or(Error::Denied)
}
