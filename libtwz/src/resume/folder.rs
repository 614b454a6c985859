//! Where the system finds the programs to resume: a folder for each, with a copy of the program and its view's name.
//!
//! A folder is built and taken apart under a name that starts with a dot, so one rename makes or ends it. The system
//! removes such folders at boot.

use std::fs::{self, File};
use std::io::{Error, ErrorKind, Result};
use std::path::Path;
use std::string::String;
use std::{format, process};

use licorice_abi::ObjectId;

use crate::name;

pub const FOLDER: &str = "/home/.resume";
pub const PROGRAM: &str = "program";
const VIEW: &str = "view";

pub fn check_name(name: &str) -> Result<()> {
    if (1..=255).contains(&name.len()) && !name.starts_with('.') && !name.contains(['/', '\0']) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::InvalidInput, "a view's name is a file's name that does not start with a dot"))
}

/// A name that no other process uses, and that nothing has now.
fn draft() -> Result<String> {
    let path = format!("{FOLDER}/.{}", process::id());
    match fs::remove_dir_all(&path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(path),
    }
}

pub fn install(name: &str, program: &Path, view: ObjectId) -> Result<()> {
    let draft = draft()?;
    let build = || -> Result<()> {
        fs::create_dir_all(&draft)?;
        let copy = format!("{draft}/{PROGRAM}");
        fs::copy(program, &copy)?;
        File::open(copy)?.sync_all()?;
        name::link(format!("{draft}/{VIEW}"), view)?;
        fs::rename(&draft, format!("{FOLDER}/{name}")).map_err(|error| match error.kind() {
            ErrorKind::DirectoryNotEmpty => {
                Error::new(ErrorKind::AlreadyExists, format!("{FOLDER}/{name} is in use by an earlier run"))
            }
            _ => error,
        })
    };
    build().inspect_err(|_| drop(fs::remove_dir_all(&draft)))
}

pub fn view(name: &str) -> Result<ObjectId> {
    check_name(name)?;
    Ok(name::lookup(format!("{FOLDER}/{name}/{VIEW}"))?)
}

pub fn remove(name: &str) -> Result<()> {
    let draft = draft()?;
    fs::rename(format!("{FOLDER}/{name}"), &draft)?;
    fs::remove_dir_all(draft)
}
