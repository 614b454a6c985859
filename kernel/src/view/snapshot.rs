//! Copies of views, with their holds and private objects: the kernel's part of `fork`.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::{
    Error, Hold, OBJECT_SIZE, ObjectFlags, ObjectId, PAGE_SIZE, Protection, SLOT_COUNT, SnapshotFlags,
    ViewEntry,
};
use zerocopy::IntoBytes;

use super::View;
use crate::context::{Context, Proof};
use crate::object::{Access, Kept, Object, Record, Role};
use crate::thread::Thread;

const WORDS_PER_ENTRY: usize = size_of::<ViewEntry>() / 8;

impl View<'_> {
    /// Copies a home. The copies belong to `owner`.
    pub fn snapshot(self, thread: &Thread, owner: Context<'_>, flags: SnapshotFlags) -> Result<Kept, Error> {
        if !self.is_home() {
            return Err(Error::WrongKind);
        }
        let record =
            |object: &Object| Record::new(owner.object.id, object.record().settings, ObjectFlags::empty());
        let home = self.lock();
        let copy = self.object.snapshot(record(self.object), |key| super::role(key, None))?;
        let (mut copies, mut originals) = (BTreeMap::new(), BTreeMap::new());
        for (&(id, hold), held) in
            home.holds.0.iter().filter(|_| !flags.contains(SnapshotFlags::SHARE_PRIVATE))
        {
            let may_copy = || held.limit().contains(Protection::READ_WRITE);
            if hold.contains(Hold::PRIVATE) && may_copy() && !copies.contains_key(&id) {
                copies.insert(id, held.object.snapshot(record(&held.object), |_| Role::Data)?);
                originals.extend(held.object.is_paged().then(|| (id, Arc::clone(&held.object))));
            }
        }
        // Nothing locks an older view while it has this one locked, so the two locks are always in this order.
        let view = View::of(&copy)?;
        let mut new_home = view.lock();
        // A view's hold on itself keeps nothing. In the copy it would, and its anchor is often this view.
        for (&(id, hold), held) in home.holds.0.iter().filter(|((id, _), _)| *id != self.object.id) {
            for (proof, count) in held.proofs() {
                let (object, proof) = match copies.get(&id) {
                    Some(copy) => (&**copy, Proof::new(owner, copy)),
                    None => (&held.object, proof.clone()),
                };
                new_home.holds.add(&copy, object, hold, (proof, *count))?;
            }
        }
        drop((new_home, home));
        let paged = originals.iter().map(|(id, original)| (&copies[id], original));
        for (copy, original) in paged.chain(self.object.is_paged().then_some((&copy, self.object))) {
            copy.copy_from(thread, 0, original, 0, OBJECT_SIZE)?;
        }
        view.redirect(&copies)?;
        Ok(copy)
    }

    /// Makes the entries that name a key of `copies` name its value.
    fn redirect(self, copies: &BTreeMap<ObjectId, Kept>) -> Result<(), Error> {
        let entries = ViewEntry::offset(0)..ViewEntry::offset(SLOT_COUNT);
        let mut from = entries.start;
        while let Some(offset) =
            self.object.seek(from)?.filter(|offset| entries.contains(offset) && !copies.is_empty())
        {
            let mut found = Vec::new();
            self.object.with_page(offset, Access::KERNEL_READ, |page| {
                for (index, words) in page.frame.words().as_chunks::<WORDS_PER_ENTRY>().0.iter().enumerate() {
                    if words[0].load(Relaxed) != 0 {
                        let id = ObjectId { low: words[1].load(Relaxed), high: words[2].load(Relaxed) };
                        found.extend(copies.get(&id).map(|copy| (index, copy)));
                    }
                }
            })?;
            for (index, copy) in found {
                let place = index * size_of::<ViewEntry>() + offset_of!(ViewEntry, id);
                self.object.write(offset + place as u64, copy.id.as_bytes())?;
            }
            from = offset + PAGE_SIZE;
        }
        Ok(())
    }
}
