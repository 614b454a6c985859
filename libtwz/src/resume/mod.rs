//! Thread restart: after every boot, a program with a [`PersistentView`] is started at its resume entry, with the
//! view's objects mapped where they were. `docs/resume.md` has a whole program.

mod entries;
mod folder;

use std::io::{Error, ErrorKind, Result};
use std::path::PathBuf;
use std::process::{self, ExitCode, Termination};
use std::string::String;
use std::sync::OnceLock;
use std::vec::Vec;
use std::{env, eprintln, panic};

use licorice_abi::{ObjectId, Protection};

use crate::backend::hosted;
use crate::{BaseType, Object};

#[doc(hidden)]
pub use self::{
    entries::Entries,
    folder::{FOLDER, PROGRAM},
};

/// In the environment of a program that is being resumed: the name of its view.
#[doc(hidden)]
pub const VARIABLE: &str = "LICORICE_RESUME";

/// The running program's file. It is set only if the program has a resume entry.
static PROGRAM_PATH: OnceLock<PathBuf> = OnceLock::new();

/// Declares the function that runs in place of `main` when the program is resumed.
///
/// It takes the [`PersistentView`], and returns what `main` may.
///
/// ```no_run
/// libtwz::resume_entry!(|view| view.finish());
/// ```
///
/// The argument is ordinary safe code:
///
/// ```compile_fail,E0133
/// libtwz::resume_entry!(|view| view.address(0).unwrap().write(1));
/// ```
#[macro_export]
macro_rules! resume_entry {
    ($function:expr) => {
        const _: () = {
            extern "C" fn before_main() {
                let entry: fn($crate::resume::PersistentView) -> _ = $function;
                // SAFETY: no other thread runs before `main`.
                unsafe { $crate::resume::enter(entry) }
            }
            #[used]
            #[unsafe(link_section = ".init_array")]
            static BEFORE_MAIN: extern "C" fn() = before_main;
        };
    };
}

/// Runs `entry` and exits, if the program is being resumed.
///
/// # Safety
///
/// No other thread may be using the environment.
#[doc(hidden)]
pub unsafe fn enter<T: Termination>(entry: impl FnOnce(PersistentView) -> T) {
    PROGRAM_PATH.get_or_init(program_path);
    let Ok(name) = env::var(VARIABLE) else { return };
    // SAFETY: the caller's promise. The program's children are not being resumed.
    unsafe { env::remove_var(VARIABLE) };
    let view = PersistentView::open(&name).unwrap_or_else(|error| {
        eprintln!("cannot resume {name}: {error}");
        process::exit(1)
    });
    let ending = panic::catch_unwind(panic::AssertUnwindSafe(|| entry(view).report()));
    let status = ending.ok().and_then(|code| (0..=u8::MAX).find(|&status| ExitCode::from(status) == code));
    process::exit(status.map_or(101, i32::from))
}

fn program_path() -> PathBuf {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: the entry is zero, or the address of a string on the first stack.
    let path = unsafe {
        match libc::getauxval(libc::AT_EXECFN) {
            0 => c"",
            address => core::ffi::CStr::from_ptr(core::ptr::with_exposed_provenance(address as usize)),
        }
    };
    std::path::absolute(std::ffi::OsStr::from_bytes(path.to_bytes())).unwrap_or_default()
}

/// A list of objects that outlasts the power, and has its program started again until it is [finished](Self::finish).
///
/// It keeps its persistent objects alive. A process has at most one at a time.
pub struct PersistentView {
    name: String,
    entries: Entries,
}

impl PersistentView {
    /// How many objects a view has room for.
    pub const CAPACITY: usize = entries::CAPACITY;

    /// Makes the running program resumable under `name`, with `objects` at the indices from 0. It is all or nothing.
    ///
    /// Fails with `AlreadyExists` if the name is in use, and with `Unsupported` on Linux or without a store.
    pub fn create(name: &str, objects: &[ObjectId]) -> Result<Self> {
        if hosted().is_some() {
            return Err(Error::new(ErrorKind::Unsupported, "only Licorice resumes programs"));
        }
        let program = PROGRAM_PATH.get();
        let program =
            program.ok_or(Error::new(ErrorKind::InvalidInput, "the program has no resume entry"))?;
        folder::check_name(name)?;
        let mut entries = Entries::create()?;
        objects.iter().try_for_each(|&id| entries.add(id).map(drop))?;
        folder::install(name, program, entries.id())?;
        Ok(Self { name: name.into(), entries })
    }

    fn open(name: &str) -> Result<Self> {
        Ok(Self { name: name.into(), entries: Entries::open(folder::view(name)?)? })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Maps an object at the lowest free index, with all the rights that the caller has, and returns the index.
    pub fn add(&mut self, id: ObjectId) -> Result<usize> {
        self.entries.add(id)
    }

    /// Unmaps the object at `index`, and stops keeping it.
    pub fn remove(&mut self, index: usize) -> Result<()> {
        self.entries.remove(index)
    }

    /// Each index in use, with its object's ID.
    pub fn objects(&self) -> Vec<(usize, ObjectId)> {
        (0..Self::CAPACITY).filter_map(|index| Some((index, self.entries.get(index)?.id))).collect()
    }

    /// A handle to the typed object at `index`. A volatile object is gone after a reboot, which gives an error.
    pub fn object<T: BaseType>(&self, index: usize) -> crate::Result<Object<T>> {
        let entry = self.entries.get(index).ok_or(licorice_abi::Error::NotFound)?;
        Object::open(entry.id, entry.flags.protection() & Protection::READ_WRITE)
    }

    /// The first byte of the object at `index`, which has this address in every run. An object that is gone faults.
    pub fn address(&self, index: usize) -> Option<*mut u8> {
        self.entries.get(index).map(|_| entries::address(index))
    }

    /// Ends the view: the program is not started again, and the objects that nothing else keeps end.
    pub fn finish(self) -> Result<()> {
        folder::remove(&self.name)
    }
}
