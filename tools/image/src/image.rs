//! Opening, checking, growing and closing an image.

use std::cell::{Cell, RefCell};
use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use licorice_abi::{ObjectId, PAGE_SIZE};
use licorice_store::{MAX_SIZE, MIN_SIZE, Store};

use crate::disk::Packed;
use crate::error::Error;
use crate::machine::{self, Census, Machine};
use crate::medium::Medium;
use crate::memory::Memory;
use crate::random::Random;
use crate::trace::{Detail, Event, Trace};
use crate::traffic::{Counter, Traffic};
use crate::{backend, fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The file never changes. Writes, such as those of recovery, succeed and last until the image is closed.
    Read,
    /// A blank image is formatted.
    Write,
}

/// The image that libtwz works on. Drop every mapping and handle before it.
///
/// A process has one at a time: a thread that opens another waits until this one is closed.
pub struct Image {
    was_recovered: bool,
    /// If it is a disk that is open for writing.
    packed: Option<RefCell<Packed>>,
    _lock: Option<FileLock>,
    _turn: MutexGuard<'static, ()>,
}

/// Closing the file would not unlock it while a child that another thread is starting has a copy.
struct FileLock(File);

impl FileLock {
    fn take(file: &File, access: Access) -> Result<Self, Error> {
        let file = file.try_clone()?;
        match if access == Access::Write { file.try_lock() } else { file.try_lock_shared() } {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(Error::InUse),
            Err(TryLockError::Error(error)) => Err(Error::Io(error)),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // If this fails, closing does it.
        let _ = self.0.unlock();
    }
}

thread_local!(static HAS_TURN: Cell<bool> = const { Cell::new(false) });

fn check_size(size: u64, least: u64) -> Result<(), Error> {
    let is_good = size.is_multiple_of(PAGE_SIZE) && (least..=MAX_SIZE).contains(&size);
    if is_good { Ok(()) } else { Err(Error::BadSize { least, most: MAX_SIZE }) }
}

impl Image {
    /// Takes the file's `flock`, which readers share, and mounts its store.
    pub fn open(path: impl AsRef<Path>, access: Access) -> Result<Self, Error> {
        // Opening a FIFO would wait for its other end.
        let mut options = File::options();
        Self::of_file(
            options.read(true).write(access == Access::Write).custom_flags(libc::O_NONBLOCK).open(path)?,
            access,
        )
    }

    /// Makes and formats a sparse image where there is no file yet.
    pub fn create(path: impl AsRef<Path>, size: u64) -> Result<Self, Error> {
        check_size(size, MIN_SIZE)?;
        let file = File::create_new(path)?;
        file.set_len(size)?;
        Self::of_file(file, Access::Write)
    }

    /// Likewise a disk.
    pub fn create_disk(path: impl AsRef<Path>, size: u64) -> Result<Self, Error> {
        check_size(size, licorice_disk::MIN_BLOCKS * PAGE_SIZE)?;
        let file = File::create_new(path)?;
        file.set_len(size)?;
        licorice_disk::file::format_file(&file)?;
        Self::of_file(file, Access::Write)
    }

    fn of_disk(file: File, access: Access, lock: FileLock) -> Result<Self, Error> {
        let mut packed = Packed::open(file)?;
        let (copy, damaged) = packed.unpack()?;
        let unreadable = (!damaged.is_empty()).then_some(Error::Unreadable(damaged.len()));
        let mut medium = Medium::over(Memory::of(copy.try_clone()?, false)?)?;
        // A blank volume must be refused, and not formatted.
        if let Err(refusal) = licorice_store::Catalog::read(&medium) {
            return Err(unreadable.unwrap_or(refusal.into()));
        } else if access == Access::Write {
            medium = Medium::new(Arc::new(Memory::of(copy, true)?), u64::MAX, Detail::Nothing);
        }
        medium.damaged = damaged;
        let mut image = Self::mount(medium, Random::system()?, Some(lock))?;
        image.packed = (access == Access::Write).then(|| RefCell::new(packed));
        // Writing would put the zeros in place of what the guest reports as lost.
        match image.damaged_pages().len() {
            count @ 1.. if access == Access::Write => Err(Error::Unreadable(count)),
            _ => Ok(image),
        }
    }

    /// The pages of a disk that have the wrong checksum, each with its object.
    pub fn damaged_pages(&self) -> Vec<(ObjectId, u32)> {
        self.with(|Machine { store, .. }| {
            store.device().damaged.iter().filter_map(|&frame| store.owner_of(frame)).collect()
        })
    }

    fn of_file(file: File, access: Access) -> Result<Self, Error> {
        if !file.metadata()?.is_file() {
            return Err(Error::NotAFile);
        }
        let lock = FileLock::take(&file, access)?;
        if licorice_disk::file::is_disk(&file) {
            return Self::of_disk(file, access, lock);
        }
        let medium = match access {
            Access::Read => Medium::over(Memory::of(file, false)?)?,
            Access::Write => Medium::new(Arc::new(Memory::of(file, true)?), u64::MAX, Detail::Nothing),
        };
        Self::mount(medium, Random::system()?, Some(lock))
    }

    /// Boots a simulated machine on the first `size` bytes of `memory`. All its IDs and tokens follow from `seed`.
    pub fn simulate(memory: &Arc<Memory>, size: u64, seed: u64, detail: Detail) -> Result<Self, Error> {
        Self::mount(
            Medium::new(Arc::clone(memory), size, detail),
            Random::Seeded(fastrand::Rng::with_seed(seed)),
            None,
        )
    }

    fn mount(medium: Medium, mut random: Random, lock: Option<FileLock>) -> Result<Self, Error> {
        static TURN: Mutex<()> = Mutex::new(());
        if HAS_TURN.get() {
            return Err(Error::AlreadyOpen);
        }
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        // Formatting may already find the host's disk full.
        fault::install();
        let root = random.id()?;
        let store =
            if medium.has_overlay() { Store::mount(medium) } else { Store::mount_or_format(medium, root) }?;
        let was_recovered = store.device().is_written && store.root() != root;
        backend::install();
        *machine::lock() = Some(Machine::new(store, random));
        HAS_TURN.set(true);
        Ok(Self { was_recovered, packed: None, _lock: lock, _turn: turn })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Machine) -> T) -> T {
        machine::with(work).expect("the image was closed when it failed to grow")
    }

    /// The object that the store was formatted with, which is /home.
    pub fn root(&self) -> ObjectId {
        self.with(|machine| machine.store.root())
    }

    /// Whether mounting had to finish a change or to collect garbage, as it does after a power cut.
    pub fn was_recovered(&self) -> bool {
        self.was_recovered
    }

    /// Reads and checks all the store's metadata again.
    pub fn check(&self) -> Result<(), Error> {
        Ok(self.with(|machine| machine.store.check())?)
    }

    /// Makes the store `size` bytes large, and its file too if that is shorter.
    pub fn grow(&self, size: u64) -> Result<(), Error> {
        self.with(|machine| {
            // Growing mounts the store again, which would collect what only a hold keeps.
            if machine.store.device().has_overlay() || machine.keeps_any() {
                return Err(Error::CannotGrow);
            }
            let size = match self.packed.as_ref().map(RefCell::borrow_mut) {
                Some(mut packed) => check_size(size, packed.size()?).and_then(|()| packed.grow(size)),
                None => check_size(size, u64::from(machine.store.frames()) * PAGE_SIZE).map(|()| size),
            }?;
            Ok(machine.store.device_mut().extend(size)?)
        })?;
        let mut place = machine::lock();
        *place = place.take().map(Machine::grow).transpose()?;
        Ok(())
    }

    /// Writes the image to the host's disk, and unlocks it. Dropping it leaves the writing to the host, or if
    /// it is a disk, leaves that as it was.
    pub fn close(self) -> Result<(), Error> {
        self.with(|machine| {
            let medium = machine.store.device();
            match &self.packed {
                Some(packed) => packed.borrow_mut().pack(&machine.store),
                None if medium.has_overlay() => Ok(()),
                None => Ok(medium.memory().file().sync_all()?),
            }
        })
    }

    pub fn use_paths(&self, paths: &'static dyn backend::Paths) {
        self.with(|machine| machine.paths = Some(paths));
    }

    /// Makes a simulated machine's further IDs follow from `seed`.
    pub fn reseed(&self, seed: u64) {
        self.with(|machine| {
            if let Random::Seeded(random) = &mut machine.random {
                random.seed(seed);
            }
        });
    }

    /// Every persistent object but the root, hidden ones too.
    pub fn census(&self) -> Census {
        self.with(|machine| machine.census())
    }

    /// The persistent objects that would be left if the machine were booted again now.
    pub fn survivors(&self) -> Census {
        self.with(|machine| machine.survivors())
    }

    /// A copy of a simulated machine's medium.
    pub fn words(&self) -> Vec<u64> {
        self.with(|machine| machine.store.device().memory().words())
    }

    /// Counts what a simulated machine writes to its medium from now on.
    pub fn start_counting(&self) {
        self.with(|machine| {
            let medium = machine.store.device_mut();
            medium.counter = Some(Counter::new(medium.memory()));
        });
    }

    pub fn stop_counting(&self) -> Traffic {
        self.with(|machine| {
            let medium = machine.store.device_mut();
            medium.counter.take().map(|counter| counter.finish(medium.memory())).unwrap_or_default()
        })
    }

    /// How many events the trace has.
    pub fn event_count(&self) -> usize {
        self.with(|machine| machine.store.device().trace.events.len())
    }

    /// Starts a new trace, and returns the events of the old one.
    pub fn restart_trace(&self, detail: Detail) -> Vec<Event> {
        self.with(|machine| {
            machine.forget_all().expect("a page that stays writable would not be traced");
            std::mem::replace(&mut machine.store.device_mut().trace, Trace::new(detail)).events
        })
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        *machine::lock() = None;
        HAS_TURN.set(false);
    }
}
