//! Named address spaces. Each is a table of segments, which are tied to it, and changes in transactions.

use libtwz::abi::{Error as Refusal, ObjectId, Protection};
use libtwz::{BaseType, Cell, Invariant, Object, name, sys};

use crate::segment::{builder, check_system, set_default_rights};
use crate::{Attachment, Error, Result, Segment};

/// The most segments in a space.
pub const MAX_SEGMENTS: usize = 256;

#[derive(Invariant)]
#[repr(C)]
struct Member {
    /// None in a free place.
    segment: Cell<ObjectId>,
    /// Its first slot, the one after its last, and its rights.
    terms: Cell<[u64; 3]>,
}

#[derive(Invariant, BaseType)]
#[twz(name = "spacejmp::Space", version = 1)]
#[repr(C)]
struct Record {
    members: [Member; MAX_SEGMENTS],
}

/// A set of segments. It lasts while a name or a handle keeps it.
#[derive(Clone, Debug)]
pub struct Space(Object<Record>);

impl Space {
    /// Makes an empty space, which is persistent if the folder of `path` is. Of `others`, those who may read it can attach
    /// it, and those who may write it can change its segments.
    pub fn create(path: impl AsRef<[u8]>, others: Protection) -> Result<Self> {
        check_system()?;
        let space = Self(builder(name::is_persistent(&path)?, others).create_zeroed()?);
        space.link(path).map(|()| space)
    }

    /// Opens the space with this name, with the rights that the caller has to it.
    pub fn find(path: impl AsRef<[u8]>) -> Result<Self> {
        check_system()?;
        let id = name::lookup(path)?;
        Ok(Self(Object::open(id, sys::object_stat(id)?.caller_rights & Protection::READ_WRITE)?))
    }

    /// A space of the caller's with no name, and with the same segments.
    pub fn duplicate(&self) -> Result<Self> {
        let others = sys::object_stat(self.id())?.settings.default_rights;
        let copy = Self(builder(self.0.is_persistent(), others).create_zeroed()?);
        self.segments()?.iter().try_for_each(|(segment, rights)| copy.add(segment, *rights)).map(|()| copy)
    }

    /// Gives it a further name. `rm` takes one away.
    pub fn link(&self, path: impl AsRef<[u8]>) -> Result<()> {
        Ok(self.0.link(path)?)
    }

    /// Changes what others than its owner may do with it.
    pub fn set_rights(&self, others: Protection) -> Result<()> {
        set_default_rights(self.id(), others)
    }

    /// It is the same in every program.
    pub fn id(&self) -> ObjectId {
        self.0.id()
    }

    /// Adds a segment, which the space then keeps. Those who attach the space from now on have it with `rights`.
    pub fn add(&self, segment: &Segment, rights: Protection) -> Result<()> {
        segment.check_rights(rights)?;
        if self.0.is_persistent() && !segment.is_persistent() {
            return Err(Error::Volatile);
        }
        let [first, end] = [segment.slots().start, segment.slots().end].map(u64::from);
        let is_free = |member: &&Member| member.segment.get() == ObjectId::NONE;
        let overlaps = |member: &Member| {
            !is_free(&member) && member.terms.get()[0] < end && first < member.terms.get()[1]
        };
        // A cut between the tie and the commit only keeps the segment for as long as the space.
        sys::object_tie(segment.id(), self.id())?;
        let added = self.0.try_tx(|tx| {
            if self.0.members.iter().any(overlaps) {
                return Err(Error::Overlap);
            }
            let member = self.0.members.iter().find(is_free).ok_or(Error::Full)?;
            member.terms.set(tx, [first, end, rights.bits().into()])?;
            Ok(member.segment.set(tx, segment.id())?)
        });
        let is_undone = |error: &Error| *error != Error::Objects(libtwz::Error::InDoubt);
        added.inspect_err(|error| _ = is_undone(error).then(|| sys::object_untie(segment.id(), self.id())))
    }

    /// Takes a segment out. Those who have attached the space keep it.
    pub fn remove(&self, segment: &Segment) -> Result<()> {
        self.0.try_tx(|tx| {
            let member = self
                .0
                .members
                .iter()
                .find(|member| member.segment.get() == segment.id())
                .ok_or(Error::Absent)?;
            member.segment.set(tx, ObjectId::NONE)?;
            Ok(tx.release(&self.0, segment.id())?)
        })
    }

    /// Its segments, each with its rights.
    pub fn segments(&self) -> Result<Vec<(Segment, Protection)>> {
        let listed = |member: &Member| Some((member.segment.get().some()?, member.terms.get()[2] as u32));
        let list =
            || self.0.read(|| Ok(self.0.members.iter().filter_map(listed).collect::<Vec<(ObjectId, u32)>>()));
        loop {
            let members = list()?;
            match members
                .iter()
                .map(|&(id, rights)| Ok((Segment::open(id)?, Protection::from_bits_retain(rights))))
                .collect()
            {
                // One has been taken out meanwhile.
                Err(Error::Objects(libtwz::Error::Kernel(Refusal::NoSuchObject))) if list()? != members => {}
                outcome => return outcome,
            }
        }
    }

    /// Makes a space for this program to switch to. It has the segments, and everywhere else what the program has.
    pub fn attach(&self) -> Result<Attachment> {
        let mut attachment = Attachment::new()?;
        self.segments()?
            .iter()
            .try_for_each(|(segment, rights)| attachment.add(segment, *rights))
            .map(|()| attachment)
    }
}
