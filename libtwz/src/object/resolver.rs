//! Resolvers: the functions that turn the names in FOT entries into objects.
//!
//! An entry records its resolver by a number, since no address of code means the same in two programs.

use core::fmt;
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use licorice_abi::{ObjectId, Protection};

use super::{Fingerprint, FotEntry};
use crate::{Error, Result, name};

/// A way to find an object by a name. Each program that loads pointers with such names registers it first.
///
/// ```
/// use libtwz::object::Resolver;
///
/// static PLUGINS: Resolver = Resolver::new("example.plugins", &|name| {
///     Ok(libtwz::name::lookup(format!("/home/plugins/{name}").as_str())?)
/// });
/// PLUGINS.register()?;
/// # Ok::<(), libtwz::Error>(())
/// ```
pub struct Resolver {
    id: u64,
    resolve: &'static (dyn Fn(&str) -> Result<ObjectId> + Sync),
}

/// Filled from the start, and never emptied.
static REGISTERED: [AtomicPtr<Resolver>; 32] = [const { AtomicPtr::new(null_mut()) }; _];

impl Resolver {
    /// Takes names as paths. It needs no registering.
    pub const PATHS: Self = Self { id: 0, resolve: &|path| Ok(name::lookup(path)?) };

    /// A resolver that every program knows as `name`.
    pub const fn new(name: &str, resolve: &'static (dyn Fn(&str) -> Result<ObjectId> + Sync)) -> Self {
        Self { id: Fingerprint::EMPTY.text(name).0, resolve }
    }

    /// The number that FOT entries record: the hash of its name, or zero for paths.
    pub const fn id(&self) -> u64 {
        self.id
    }

    /// Makes it serve this program from now on. Doing so twice is harmless. A program may have 32 resolvers.
    pub fn register(&'static self) -> Result<()> {
        for place in &REGISTERED {
            // If this fails, another resolver has the place.
            let _ = place.compare_exchange(null_mut(), from_ref(self).cast_mut(), AcqRel, Acquire);
            if let Some(found) = registered(place).filter(|found| found.id == self.id) {
                return if core::ptr::eq(found, self) { Ok(()) } else { Err(Error::ResolverRefused) };
            }
        }
        Err(Error::ResolverRefused)
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Resolver({:016x})", self.id)
    }
}

fn registered(place: &AtomicPtr<Resolver>) -> Option<&'static Resolver> {
    // SAFETY: `register` stores only static references.
    unsafe { place.load(Acquire).as_ref() }
}

/// The object that an entry names now, and the protection to request for it.
pub(super) fn resolve(entry: &FotEntry) -> Result<(ObjectId, Protection)> {
    match *entry {
        FotEntry::Id { id, protection } => Ok((id, protection)),
        FotEntry::Name { ref name, resolver: id, protection } => {
            let mut known = [&Resolver::PATHS].into_iter().chain(REGISTERED.iter().map_while(registered));
            let resolver = known.find(|resolver| resolver.id == id).ok_or(Error::UnknownResolver(id))?;
            Ok(((resolver.resolve)(name)?, protection))
        }
    }
}
