//! Bundles in files, for commands. The path `-` is standard output or input.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process;

use libtwz::abi::ObjectId;

use crate::format::MAGIC;
use crate::{Error, Result, Summary, export};

/// How often an export to a file starts over because an object has changed under it.
const ATTEMPTS: usize = 5;

/// Exports `root` to `path`. An older bundle there is replaced once the new one is whole; no other file is.
pub fn export_to_file(root: ObjectId, path: &Path) -> Result<Summary> {
    if path == Path::new("-") {
        return match io::stdout().lock() {
            terminal if terminal.is_terminal() => {
                Err(io::Error::other("a bundle is not for a terminal").into())
            }
            stream => export(root, BufWriter::new(stream)),
        };
    }
    check_replaceable(path)?;
    let attempt = || {
        let (file, draft) = create_draft(path)?;
        let outcome = export(root, BufWriter::new(&file)).and_then(|summary| {
            Ok(file.sync_all().and_then(|()| fs::rename(&draft, path)).map(|()| summary)?)
        });
        outcome.inspect_err(|_| drop(fs::remove_file(&draft)))
    };
    let is_final = |outcome: &Result<_>| !matches!(outcome, Err(Error::Changed(_)));
    let summary = (1..ATTEMPTS).map(|_| attempt()).find(is_final).unwrap_or_else(attempt)?;
    File::open(path.with_file_name("."))?.sync_all()?;
    Ok(summary)
}

/// Makes a file beside `path`. An export that was cut may have left one, and process IDs come round again.
fn create_draft(path: &Path) -> io::Result<(File, PathBuf)> {
    let mut number = u64::from(process::id());
    loop {
        let draft = path.with_file_name(format!(".bundle-{number}.part"));
        match File::create_new(&draft) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            file => return Ok((file?, draft)),
        }
    }
}

/// Arguments in the wrong order must not cost an image or a name.
fn check_replaceable(path: &Path) -> io::Result<()> {
    let status = match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        status => status?,
    };
    let mut start = Vec::new();
    if status.is_file() {
        File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    }
    if status.is_file() && MAGIC.starts_with(&start) {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::AlreadyExists, "the file exists, and is not a bundle"))
}

pub fn open_file(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == Path::new("-") {
        Box::new(io::stdin().lock())
    } else {
        Box::new(BufReader::new(File::open(path)?))
    })
}
