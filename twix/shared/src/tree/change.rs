//! Adding, removing and moving names.
//!
//! A [`Place`] was found without locks, so each change looks again once it has them. If a name has come to stand
//! for something else, the change starts over.
//!
//! Lock order: the lock for moves, which only a directory that changes its parent needs; then directories, by ID.

use core::cell::Ref;

use licorice_abi::ObjectId;

use super::{Place, Tree};
use crate::directory::{Author, Directory, Writer};
use crate::entries::Entry;
use crate::node::{Attributes, Kept, Kind};
use crate::{Errno, Result};

/// Bounds the walk up a chain of parents that has been scribbled into a loop.
const MAX_DEPTH: usize = 1 << 16;

/// Locks `directories` in the order of their IDs, each once however often it is listed, and runs `change`.
fn with_locks<const N: usize, T>(
    directories: [Option<&Directory>; N],
    author: Author,
    change: impl FnOnce([Option<&Writer>; N]) -> T,
) -> T {
    let mut sorted = directories;
    sorted.sort_unstable_by_key(|directory| directory.map(Directory::id));
    let mut previous = None;
    let writers = sorted.map(|directory| {
        let directory =
            directory.filter(|directory| previous.replace(directory.id()) != Some(directory.id()))?;
        Some(directory.lock(author))
    });
    change(directories.map(|wanted| {
        writers.iter().flatten().find(|writer| Some(writer.directory.id()) == wanted.map(Directory::id))
    }))
}

impl Tree {
    /// Gives `entry` the free name at `place`.
    pub fn link(&self, place: &Place, entry: Entry, author: Author) -> Result<()> {
        place.check_free(entry.kind)?;
        self.directory(place.directory)?.lock(author).add(&place.name, entry)
    }

    pub fn make_directory(&self, place: &Place, attributes: &Attributes, author: Author) -> Result<ObjectId> {
        place.check_free(Kind::Directory)?;
        let new = Directory::create(attributes, place.directory, author.now)?;
        self.link(place, Entry { id: new.id(), kind: Kind::Directory }, author).map(|()| new.id())
    }

    /// Removes the name of anything but a directory.
    pub fn unlink(&self, place: &Place, author: Author) -> Result<()> {
        place.existing()?;
        let directory = self.directory(place.directory)?;
        let writer = directory.lock(author);
        if directory.lookup(&place.name).ok_or(Errno::NOENT)?.kind == Kind::Directory {
            return Err(Errno::ISDIR);
        }
        writer.remove(&place.name);
        Ok(())
    }

    pub fn remove_directory(&self, place: &Place, author: Author) -> Result<()> {
        match &*place.name {
            b"." if place.directory == self.root => return Err(Errno::BUSY),
            b"." => return Err(Errno::INVAL),
            b".." => return Err(Errno::NOTEMPTY),
            _ => {}
        }
        let parent = self.directory(place.directory)?;
        loop {
            let entry = parent.lookup(&place.name).ok_or(Errno::NOENT)?;
            let victim = self.if_directory(Some(entry))?.ok_or(Errno::NOTDIR)?;
            let _kept = keep(&victim);
            let outcome = with_locks([Some(&parent), Some(&victim)], author, |[parent, victim]| {
                let (parent, victim) = parent.zip(victim)?;
                (parent.directory.lookup(&place.name) == Some(entry)).then(|| {
                    check_empty(victim)?;
                    victim.mark_removed();
                    parent.remove(&place.name);
                    Ok(())
                })
            });
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
    }

    /// Moves a name. The new one is made first, so a process that is killed in between leaves both.
    pub fn rename(&self, from: &Place, to: &Place, may_replace: bool, author: Author) -> Result<()> {
        if from.name.is_dots() || to.name.is_dots() {
            return Err(Errno::BUSY);
        }
        while !self.try_rename(from, to, may_replace, author)? {}
        Ok(())
    }

    /// Returns false if one of the two names changed before the locks were taken.
    fn try_rename(&self, from: &Place, to: &Place, may_replace: bool, author: Author) -> Result<bool> {
        let (source, target) = (self.directory(from.directory)?, self.directory(to.directory)?);
        let look = || (source.lookup(&from.name), target.lookup(&to.name));
        let seen = look();
        let (moved, replaced) = (seen.0.ok_or(Errno::NOENT)?, seen.1);
        let is_directory = moved.kind == Kind::Directory;
        match replaced {
            _ if !is_directory && (from.wants_directory || to.wants_directory) => return Err(Errno::NOTDIR),
            Some(_) if !may_replace => return Err(Errno::EXIST),
            // Another rename has both names in place for a moment, so only a look under the locks counts.
            Some(replaced) if replaced.id == moved.id => {
                return Ok(with_locks([Some(&source), Some(&target)], author, |_| look() == seen));
            }
            Some(Entry { kind: Kind::Directory, .. }) if !is_directory => return Err(Errno::ISDIR),
            Some(replaced) if is_directory && replaced.kind != Kind::Directory => return Err(Errno::NOTDIR),
            _ => {}
        }

        let reparented = self.if_directory(Some(moved).filter(|_| from.directory != to.directory))?;
        let root = reparented.as_ref().map(|_| self.directory(self.root)).transpose()?;
        let _moving = root.as_deref().map(|root| root.header().moves_lock.lock(author.token));
        if reparented.is_some() && self.is_within(to.directory, moved.id)? {
            return Err(Errno::INVAL);
        }
        let victim = self.if_directory(replaced)?;
        let _kept = victim.as_deref().map(keep);
        with_locks([Some(&source), Some(&target), victim.as_deref()], author, |[source, target, victim]| {
            let Some((source, target)) = source.zip(target).filter(|_| look() == seen) else {
                return Ok(false);
            };
            victim.map(check_empty).transpose()?;
            target.put(&to.name, moved)?;
            victim.inspect(|victim| victim.mark_removed());
            reparented.as_ref().inspect(|moved| moved.set_parent(to.directory));
            source.remove(&from.name);
            Ok(true)
        })
    }

    fn if_directory(&self, entry: Option<Entry>) -> Result<Option<Ref<'_, Directory>>> {
        entry.filter(|entry| entry.kind == Kind::Directory).map(|entry| self.directory(entry.id)).transpose()
    }

    /// Whether the directory `id` is `ancestor` or lies below it.
    fn is_within(&self, mut id: ObjectId, ancestor: ObjectId) -> Result<bool> {
        for _ in 0..MAX_DEPTH {
            if id == ancestor || id == self.root {
                return Ok(id == ancestor);
            }
            id = self.directory(id)?.parent().ok_or(Errno::NOENT)?;
        }
        Err(Errno::LOOP)
    }
}

/// Keeps a directory that is about to lose its name until it is unlocked, which saves a fault and a blank object.
fn keep(victim: &Directory) -> Option<Kept> {
    Kept::new(victim.id()).ok()
}

fn check_empty(victim: &Writer) -> Result<()> {
    if victim.directory.entries().is_empty() { Ok(()) } else { Err(Errno::NOTEMPTY) }
}
