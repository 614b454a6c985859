//! `twzimg export` and `twzimg import`, on an image or on a directory of objects.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use libtwz::name;
use licorice_bundle as bundle;
use licorice_image::Access;

use crate::home::{At, Home, os_error};
use crate::hosted;

pub fn export(out: &mut dyn Write, store: &Path, object: &OsStr, file: &Path) -> Result<()> {
    let home = match store.is_dir() {
        true => hosted::open(store, false).map(|_| None)?,
        false => Some(Home::open(store, Access::Read)?),
    };
    let root = match (object.to_str().and_then(|text| text.parse().ok()), &home) {
        (Some(id), _) => id,
        (None, None) => name::lookup(object.as_bytes()).with_context(|| object.display().to_string())?,
        (None, Some(home)) => {
            let place = home.place(object)?;
            home.volume.status(place.bytes()).at(&place)?.0
        }
    };
    let summary = bundle::export_to_file(root, file)
        .with_context(|| format!("cannot export {} to {}", object.display(), file.display()))?;
    if file != Path::new("-") {
        writeln!(out, "{summary}")?;
    }
    Ok(())
}

pub fn import(out: &mut dyn Write, store: &Path, file: &Path, path: &OsStr) -> Result<()> {
    let stream = bundle::open_file(file).with_context(|| file.display().to_string())?;
    let doing = || format!("cannot import {}", file.display());
    let summary = if store.is_dir() {
        hosted::open(store, true)?;
        bundle::import_as(stream, path.as_bytes()).with_context(doing)?
    } else {
        let home = Home::open(store, Access::Write)?;
        let place = home.place(path)?;
        ensure!(home.find(&place)?.is_none(), "{place} exists already");
        let link = |root| home.volume.link(place.bytes(), root).map_err(os_error);
        let summary = bundle::import(stream, true, link).with_context(doing);
        let closed = home.close();
        summary.and_then(|summary| closed.map(|()| summary))?
    };
    Ok(writeln!(out, "{summary}")?)
}
