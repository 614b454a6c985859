//! All three layers at once, as a program uses them: objects that are found by their names in /home.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use libtwz::name::{self, Errno};
use libtwz::object::Target;
use libtwz::{BaseType, Cell, Error, IPtr, Invariant, Object, transaction};
use licorice_abi::ObjectId;
use licorice_image::Paths;
use twix_shared::volume::Volume;

use crate::{Scenario, Script};

pub const SCENARIOS: &[Scenario] = &[Scenario::new("paths/program", program).frames(64).with_paths(&Home)];

const NAMES: [&str; 2] = ["/first", "/second"];

struct Home;

thread_local!(static VOLUME: RefCell<Option<Volume>> = const { RefCell::new(None) });

/// Keeps /home mounted, and must go before the machine does.
struct Mounted;

impl Mounted {
    fn new() -> Result<Self> {
        VOLUME.set(Some(Volume::open(|| 1)?));
        Ok(Self)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        VOLUME.take();
    }
}

fn in_home<T>(work: impl FnOnce(&Volume) -> twix_shared::Result<T>) -> Result<T, Errno> {
    VOLUME.with_borrow(|volume| {
        work(volume.as_ref().expect("/home is mounted")).map_err(|error| Errno(error.0))
    })
}

impl Paths for Home {
    fn lookup(&self, path: &[u8]) -> Result<ObjectId, Errno> {
        in_home(|volume| Ok(volume.status(path)?.0))
    }

    fn link(&self, path: &[u8], id: ObjectId) -> Result<(), Errno> {
        in_home(|volume| volume.link(path, id))
    }

    fn unlink(&self, path: &[u8]) -> Result<(), Errno> {
        in_home(|volume| volume.remove(path))
    }
}

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Counter {
    count: Cell<u64>,
    other: IPtr<Counter>,
}

fn open_or_create(path: &str) -> Result<Object<Counter>> {
    Ok(Object::open_or_create(path, || Counter { count: 7.into(), ..Counter::default() })?)
}

/// For each name that exists, its count and the count that its pointer leads to.
type Counts = [Option<(u64, Option<u64>)>; 2];

fn observe() -> Result<Counts> {
    let _mounted = Mounted::new()?;
    let report = in_home(Volume::check)?;
    ensure!(report.problems.is_empty() && report.waste.is_empty(), "/home is not sound");
    let counts = |path| -> Result<_> {
        if name::lookup(path) == Err(Errno::NOENT) {
            return Ok(None);
        }
        let counter = open_or_create(path)?;
        let other = match counter.other.load() {
            Err(Error::Path(Errno::NOENT)) => None,
            other => other?.map(|other| other.count.get()),
        };
        Ok(Some((counter.count.get(), other)))
    };
    Ok([counts(NAMES[0])?, counts(NAMES[1])?])
}

fn program(script: Script<'_>) -> Result<()> {
    let mut steps = script.start([None, None], observe);
    let _mounted = Mounted::new()?;
    let first = steps.atomic([Some((7, None)), None], || open_or_create(NAMES[0]))?;
    let bind =
        || Ok(first.tx(|tx| first.other.bind(tx, Target::path(NAMES[1])).and(first.count.set(tx, 8)))?);
    steps.atomic([Some((8, None)), None], bind)?;
    let second = steps.atomic([Some((8, Some(7))), Some((7, None))], || open_or_create(NAMES[1]))?;
    let both = || Ok(transaction(|tx| first.count.set(tx, 1).and(second.count.set(tx, 2)))?);
    steps.atomic([Some((1, Some(2))), Some((2, None))], both)?;
    drop(first);
    // The second object is still open, so it ends later.
    steps.atomic([Some((1, None)), None], || Ok(name::unlink(NAMES[1])?))?;
    steps.atomic([None, None], || Ok(name::unlink(NAMES[0])?))
}
