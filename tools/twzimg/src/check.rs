//! `twzimg check`: the store's own records, the tree of files with its link counts, and every typed object.
//!
//! What a crash left unfinished is no problem. It is recovered in memory first, as the guest would, and then checked.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use libtwz::abi::{self, InfoFlags};
use libtwz::{Error, Object, sys};
use licorice_image::Access;

use crate::home::{At, Home, Place, open_image};
use crate::{complain, hosted, list};

pub fn run(out: &mut dyn Write, store: &Path) -> Result<()> {
    let mut problems = Vec::new();
    if store.is_dir() {
        writeln!(out, "names: {}", hosted::open(store, false)?.names()?.len())?;
        check_objects(out, &mut problems)?;
    } else {
        let image = open_image(store, Access::Read)?;
        let damaged = image.damaged_pages();
        damaged
            .iter()
            .for_each(|(id, page)| complain(format_args!("object {id}: page {page} has the wrong checksum")));
        ensure!(
            damaged.is_empty(),
            "{}: {}",
            store.display(),
            licorice_image::Error::Unreadable(damaged.len())
        );
        let home = Home::of(image, store).with_context(|| store.display().to_string())?;
        let report = home.volume.check().at(&Place::HOME)?;
        problems.extend(report.problems.iter().map(|problem| format!("/home{problem}")));
        report.waste.iter().try_for_each(|waste| writeln!(out, "harmless: /home{waste}"))?;
        writeln!(out, "files: {}\nfolders: {}", report.files, report.directories)?;
        check_objects(out, &mut problems)?;
        home.image.check().with_context(|| store.display().to_string())?;
        let info = sys::system_info(InfoFlags::empty())?;
        writeln!(out, "frames: {}\nfree_frames: {}", info.store_frames, info.store_free_frames)?;
    }
    out.flush()?;
    problems.iter().for_each(complain);
    match problems.len() {
        0 => Ok(writeln!(out, "clean")?),
        1 => bail!("{} has 1 problem", store.display()),
        count => bail!("{} has {count} problems", store.display()),
    }
}

fn check_objects(out: &mut dyn Write, problems: &mut Vec<String>) -> Result<()> {
    let (records, mut typed) = (list::persistent_objects()?, 0);
    for id in records.iter().map(|record| record.id) {
        match Object::inspect(id).and_then(|object| object.check()) {
            Ok(_) => typed += 1,
            // Recovering one object may end another.
            Err(error) if error == Error::NotTyped || error == abi::Error::NoSuchObject.into() => {}
            Err(error) => problems.push(format!("object {id}: {error}")),
        }
    }
    Ok(writeln!(out, "objects: {}\ntyped_objects: {typed}", records.len())?)
}
