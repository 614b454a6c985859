//! Starts the programs that have a persistent view, each at its resume entry.

use std::fs::{self, DirEntry, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use libtwz::resume::{FOLDER, PROGRAM, VARIABLE};

use crate::{log, shell, sys};

/// Each program's standard output and error go to a file here.
const OUTPUT: &str = "/var/log/resume";

pub fn start_all() {
    let folders = match fs::read_dir(FOLDER) {
        Ok(folders) => folders,
        Err(error) if error.kind() == ErrorKind::NotFound => return,
        Err(error) => return log(format_args!("{FOLDER}: {error}")),
    };
    // All of them are listed before the first can change the folder.
    let mut folders: Vec<DirEntry> = folders.flatten().collect();
    folders.sort_by_key(|folder| !is_draft(folder));
    for folder in folders {
        if let Err(error) = if is_draft(&folder) { fs::remove_dir_all(folder.path()) } else { start(&folder) }
        {
            log(format_args!("cannot resume {}: {error}", folder.path().display()));
        }
    }
}

/// Whether the power went while the folder was being made or removed.
fn is_draft(folder: &DirEntry) -> bool {
    folder.file_name().as_bytes().starts_with(b".")
}

fn start(folder: &DirEntry) -> io::Result<()> {
    fs::create_dir_all(OUTPUT)?;
    let output = File::create(Path::new(OUTPUT).join(folder.file_name()))?;
    let mut command = Command::new(folder.path().join(PROGRAM));
    command.env_clear().envs(shell::ENVIRONMENT).env(VARIABLE, folder.file_name());
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    sys::spawn_session(command, None).map(drop)
}
