//! Directories of objects: opening one, listing its names, and pruning them.

use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use libtwz::backend::directory::{self, Directory, Name};

use crate::home::Printable;

/// Makes the directory libtwz's back end. A folder that is not one yet becomes one only if it is empty and `may_format`.
pub fn open(path: &Path, may_format: bool) -> Result<&'static Directory> {
    let open = || {
        let is_empty = fs::read_dir(path)?.next().is_none();
        ensure!(directory::is_formatted(path) || is_empty && may_format, "not a directory of objects");
        Ok(directory::open(path)?)
    };
    open().with_context(|| path.display().to_string())
}

fn write_names(out: &mut dyn Write, mut names: Vec<Name>) -> Result<()> {
    names.sort_by(|first, second| first.path.cmp(&second.path));
    for name in names {
        let object = name.object.map_or("-".into(), |id| id.to_string());
        let note = if name.is_in_place { "" } else { " (no longer there)" };
        writeln!(out, "{object:32} {}{note}", Printable(name.path.as_os_str().as_bytes()))?;
    }
    Ok(())
}

pub fn list(out: &mut dyn Write, path: &Path) -> Result<()> {
    write_names(out, open(path, false)?.names()?)
}

pub fn prune(out: &mut dyn Write, path: &Path) -> Result<()> {
    write_names(out, open(path, false)?.prune()?)
}
