//! `twz export` and `import`, for files, and `send` and `receive`, for streams.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;

use licorice_bundle as bundle;

use crate::failure::{About, Result};
use crate::target;

pub fn export(out: &mut dyn Write, object: &OsString, file: &OsString) -> Result {
    let summary = bundle::export_to_file(target::find(object)?.id, file.as_ref()).about(format!(
        "cannot export {} to {}",
        object.display(),
        file.display()
    ))?;
    if file != "-" {
        writeln!(out, "{summary}")?;
    }
    Ok(())
}

pub fn import(out: &mut dyn Write, file: &OsString, path: &OsString) -> Result {
    let summary = bundle::import_as(bundle::open_file(file.as_ref()).about(file)?, path.as_encoded_bytes())
        .about(format!("cannot import {}", file.display()))?;
    Ok(writeln!(out, "{summary}")?)
}

pub fn send(object: &OsString) -> Result {
    let root = target::find(object)?.id;
    let send = || bundle::export(root, BufWriter::with_capacity(64 << 10, unbuffered(io::stdout())?));
    match send().about(format!("cannot send {}", object.display()))?.named_entries {
        0 => {}
        count => eprintln!("twz: FOT entries that hold a name were sent without their targets: {count}"),
    }
    Ok(())
}

/// A bundle says where it ends, so the stream may stay open, and what follows is left for the next reader.
pub fn receive(out: &mut dyn Write, path: &OsString) -> Result {
    let receive = || bundle::import_as(unbuffered(io::stdin())?, path.as_encoded_bytes());
    Ok(writeln!(out, "{}", receive().about(format!("cannot receive {}", path.display()))?)?)
}

fn unbuffered(stream: impl AsFd + IsTerminal) -> io::Result<File> {
    if stream.is_terminal() {
        return Err(io::Error::other(
            "objects travel through a pipe, a socket or a file, and not a terminal",
        ));
    }
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}
