//! `twz export` and `twz import`.

use std::ffi::OsString;
use std::io::Write;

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
