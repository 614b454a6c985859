//! Aliases: ranges of one object that show the pages of another.
//!
//! An object either has aliases or is the target of some, never both. So aliases never chain, and an aliaser's
//! memory can always be locked before its target's. A target lists its aliases, to unmap its pages from them.
//! A persistent object can only be a target.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::AtomicI64;
use core::sync::atomic::Ordering::SeqCst;

use licorice_abi::{Error, Protection};
use licorice_logic::page_map::overlap;

use super::{Kept, Key, Object, Role};
use crate::context::Proof;
use crate::lock::Lock;
use crate::memory::admit;
use crate::translation::Cache;

#[derive(Default)]
pub(super) struct Aliases {
    /// How many aliases the object has, or minus how many it is the target of.
    balance: AtomicI64,
    incoming: Lock<BTreeMap<Key, Incoming>>,
}

struct Incoming {
    cache: Arc<Cache>,
    /// The target's pages that the alias showed when it was made. Some may have been replaced since.
    pages: Range<u32>,
    /// The aliaser's page for `pages.start`.
    first_page: u32,
    shared: bool,
}

/// What an alias shows, and how.
#[derive(Clone)]
pub(super) struct Link {
    pub target: Kept,
    /// Added, wrapping, to the aliaser's page to give the target's.
    pub shift: u32,
    pub shared: bool,
    /// The most that the range may be protected for.
    pub limit: Protection,
    pub proof: Proof,
}

/// An alias that its target knows of.
pub(super) struct Alias {
    pub link: Link,
    key: Key,
    owner: Arc<Object>,
}

impl Aliases {
    /// How many aliases keep the object.
    pub fn incoming_count(&self) -> u64 {
        self.incoming.lock().len() as u64
    }

    /// Whether the object has aliases of its own.
    pub fn are_outgoing(&self) -> bool {
        self.balance.load(SeqCst) > 0
    }

    /// Counts one more alias on the side with this sign, unless the object is on the other side.
    fn join(&self, sign: i64) -> Result<(), Error> {
        let joined = self
            .balance
            .fetch_update(SeqCst, SeqCst, |balance| (balance * sign >= 0).then_some(balance + sign));
        joined.map(drop).map_err(|_| Error::ChainedAlias)
    }
}

impl Alias {
    pub fn new(owner: &Arc<Object>, pages: Range<u32>, link: Link) -> Result<Arc<Self>, Error> {
        if owner.is_persistent() || !matches!((&owner.role, &link.target.role), (Role::Data, Role::Data)) {
            return Err(Error::WrongKind);
        }
        admit()?;
        owner.aliases.join(1)?;
        link.target.aliases.join(-1).inspect_err(|_| _ = owner.aliases.balance.fetch_sub(1, SeqCst))?;
        let (key, cache) = (Key::new(), Arc::clone(&owner.cache));
        let incoming =
            Incoming { cache, pages: link.pages(&pages), first_page: pages.start, shared: link.shared };
        link.target.aliases.incoming.lock().insert(key, incoming);
        link.target.count_users(1);
        Ok(Arc::new(Self { link, key, owner: Arc::clone(owner) }))
    }
}

impl Link {
    /// What may be done through an alias by one who has these rights to its target.
    pub fn limit_for(rights: Protection, shared: bool) -> Protection {
        match () {
            () if !rights.contains(Protection::READ) => Protection::empty(),
            // Whoever can read the bytes can copy them and run or change the copy.
            () if shared && !rights.contains(Protection::WRITE) => Protection::READ | Protection::EXECUTE,
            () => Protection::all(),
        }
    }

    /// The most that the alias gives now. It does not shrink unnoticed while the target's memory is locked.
    pub fn allowed(&self) -> Protection {
        self.limit & Self::limit_for(self.proof.limit(&self.target), self.shared)
    }

    pub fn page(&self, page: u32) -> u32 {
        page.wrapping_add(self.shift)
    }

    pub fn pages(&self, pages: &Range<u32>) -> Range<u32> {
        self.page(pages.start)..self.page(pages.end)
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        self.link.target.aliases.incoming.lock().remove(&self.key);
        self.link.target.count_users(-1);
        self.link.target.aliases.balance.fetch_add(1, SeqCst);
        self.owner.aliases.balance.fetch_sub(1, SeqCst);
    }
}

impl PartialEq for Alias {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Object {
    fn each_showing(&self, pages: Range<u32>, mut visit: impl FnMut(&Cache, Range<u32>, bool)) {
        for incoming in self.aliases.incoming.lock().values() {
            let part = overlap(&pages, &incoming.pages);
            if !part.is_empty() {
                let first = part.start - incoming.pages.start + incoming.first_page;
                visit(&incoming.cache, first..first + part.len() as u32, incoming.shared);
            }
        }
        visit(&self.cache, pages, true);
    }

    /// Visits the pages that have been used since the last sample, here or through an alias; some more than once. Returns
    /// whether others may have been.
    pub fn sample(&self, pages: Range<u32>, is_coarse: bool, mut visit: impl FnMut(u32)) -> bool {
        let mut is_partial = self.cache.sample(pages.clone(), is_coarse, &mut visit);
        for Incoming { cache, pages: shown, first_page, .. } in self.aliases.incoming.lock().values() {
            let (part, shift) = (overlap(&pages, shown), first_page.wrapping_sub(shown.start));
            if !part.is_empty() {
                let there = part.start.wrapping_add(shift)..part.end.wrapping_add(shift);
                is_partial |= cache.sample(there, is_coarse, |page| visit(page.wrapping_sub(shift)));
            }
        }
        is_partial
    }

    /// Must come, under the memory lock, before any of `pages` gets another frame or loses its own.
    pub(super) fn unmap_everywhere(&self, pages: Range<u32>) {
        self.each_showing(pages, |cache, pages, _| cache.unmap(pages));
    }

    /// Must come, under the memory lock, before the frames of `pages` are shared.
    pub(super) fn write_protect_everywhere(&self, pages: Range<u32>) {
        self.each_showing(pages, |cache, pages, may_write| {
            if may_write {
                cache.write_protect(pages);
            }
        });
    }
}
