//! Which directory a process uses: the user's, a private one for tests, or one that a tool names.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, format, io, process};

use super::session::Session;
use super::{DIRECTORY, Directory, os};
use crate::backend::{Backend, install};

const VARIABLE: &str = "LICORICE_OBJECTS";
const PRIVATE_PREFIX: &str = "licorice-private-";

fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn set_up(path: Option<PathBuf>) -> &'static Directory {
    // It is opened only when needed, and the working directory may have changed by then.
    let path = path.and_then(|path| std::path::absolute(path).ok());
    DIRECTORY.get_or_init(|| Directory::new(path, setting("LICORICE_PMEM").is_some_and(|value| value == "1")))
}

/// The directory that the environment names.
pub(in crate::backend) fn users() -> &'static dyn Backend {
    let data = || {
        let home = || env::home_dir().map(|home| home.join(".local/share"));
        setting("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute()).or_else(home)
    };
    set_up(setting(VARIABLE).map(PathBuf::from).or_else(|| Some(data()?.join("licorice/objects"))))
}

/// Makes the directory at `path` the process's back end, and creates it if need be.
///
/// # Panics
///
/// If the process has used another back end.
pub fn open(path: &Path) -> io::Result<&'static Directory> {
    let session = Session::open(path)?;
    super::process::follow()?;
    let directory = set_up(Some(path.into()));
    install(directory);
    *directory.guard() = Some(session);
    Ok(directory)
}

/// The private directory, and the process that is to remove it, if this one made it.
static PRIVATE: OnceLock<(PathBuf, Option<u32>)> = OnceLock::new();

/// Gives the process a directory of its own, which is removed when it exits, and returns its path.
///
/// Every test calls this first. A child process that is given the path as `LICORICE_OBJECTS` shares the directory,
/// whether or not it calls this too. Other files, such as names, may be kept in it.
///
/// # Panics
///
/// If the process has used another back end, or the directory cannot be made.
pub fn private() -> &'static Path {
    let is_private = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PRIVATE_PREFIX.as_bytes()))
    };
    let (path, _) = PRIVATE.get_or_init(|| {
        let (path, owner) = match setting(VARIABLE).map(PathBuf::from).filter(is_private) {
            Some(inherited) => (inherited, None),
            None => (make_private().expect("cannot make a private directory"), Some(process::id())),
        };
        // SAFETY: the handler is a function that lasts for ever.
        unsafe { libc::atexit(remove_private) };
        open(&path).expect("cannot open the private directory");
        (path, owner)
    });
    path
}

/// Prefers memory, where syncing costs nothing, if there is plenty.
fn make_private() -> io::Result<PathBuf> {
    let name = format!("{PRIVATE_PREFIX}{:016x}", os::random()?);
    let make =
        |folder: &Path| DirBuilder::new().mode(0o700).create(folder.join(&name)).map(|()| folder.join(&name));
    let memory = Path::new("/dev/shm");
    match File::open(memory).and_then(|folder| os::space(&folder)) {
        Ok((_, free)) if free >= 2 << 30 => make(memory).or_else(|_| make(&env::temp_dir())),
        _ => make(&env::temp_dir()),
    }
}

extern "C" fn remove_private() {
    if let Some((path, _)) = PRIVATE.get().filter(|(_, owner)| *owner == Some(process::id())) {
        let _ = fs::remove_dir_all(path);
    }
}
