//! `twz ls` and `twz stat`: what objects are.

use std::ffi::OsString;
use std::io::{self, Write};

use libtwz::abi::{Kind, Medium, OBJECT_SIZE, ObjectFlags, ObjectId, ObjectInfo, PAGE_SIZE};
use libtwz::object::{Description, FotEntry, Resolver, Untyped};
use libtwz::{Error, Object, name, sys};

use crate::failure::{About, Result};
use crate::who::letters;
use crate::{pages, target};

/// What an object is, as far as its record and its metadata tell.
pub enum Contents {
    /// A node of the file system, which keeps its mode and its size in its record.
    Node {
        name: &'static str,
        mode: u64,
        size: u64,
    },
    Typed(Description, Object<Untyped>),
    /// It may be a typed object, but its metadata cannot be used.
    Unreadable(Error),
    Other(&'static str),
}

impl Contents {
    pub fn of(record: &ObjectInfo) -> Self {
        let mode = record.settings.attributes[0];
        let node = |name| Self::Node { name, mode, size: record.public[0] };
        match (Kind::from_number(record.kind.into()), mode & 0o170_000) {
            (Some(Kind::View), _) => Self::Other("view"),
            (Some(Kind::Thread), _) => Self::Other("thread"),
            (Some(Kind::Context), _) => Self::Other("context"),
            (Some(Kind::Gate), _) => Self::Other("gate"),
            (Some(Kind::Device), _) => Self::Other("device"),
            (_, 0o100_000) => node("file"),
            (_, 0o040_000) => node("directory"),
            (_, 0o120_000) => node("symlink"),
            (_, 0o010_000) => node("fifo"),
            (_, 0o020_000 | 0o060_000) => node("device"),
            (_, 0o140_000) => node("socket"),
            _ if !record.flags.contains(ObjectFlags::NULL_PAGE) => Self::Other("raw"),
            _ => match Self::typed(record.id) {
                Err(Error::NotTyped) => Self::Other("raw"),
                outcome => outcome.unwrap_or_else(Self::Unreadable),
            },
        }
    }

    fn typed(id: ObjectId) -> libtwz::Result<Self> {
        // Looking for metadata where there is no page would give the object one.
        sys::object_seek(id, OBJECT_SIZE - PAGE_SIZE)?.ok_or(Error::NotTyped)?;
        let object = Object::inspect(id)?;
        Ok(Self::Typed(object.description()?, object))
    }

    pub fn type_name(&self) -> &str {
        match self {
            Self::Node { name, .. } | Self::Other(name) => name,
            Self::Typed(description, _) => description.type_name(),
            Self::Unreadable(_) => "unknown",
        }
    }

    /// The length of a node, the size of a typed object's base, or else the bytes that have frames.
    fn size(&self, record: &ObjectInfo) -> u64 {
        match self {
            Self::Node { size, .. } => *size,
            Self::Typed(description, _) => description.base_size,
            Self::Unreadable(_) | Self::Other(_) => record.resident_pages * PAGE_SIZE,
        }
    }
}

pub fn list_all(out: &mut dyn Write) -> Result {
    // All IDs first, because looking at an object makes others.
    let ids = pages(sys::object_list, |&id| id).about("cannot list the objects")?;
    write_row(out, [&"ID", &"SIZE", &"PAGES", &"TIES"], "TYPE", "")?;
    // An object that has ended since, or is hidden, has no record to show.
    let mut records = ids.into_iter().filter_map(|id| sys::object_stat(id).ok());
    Ok(records.try_for_each(|record| write_record(out, &record, ""))?)
}

pub fn list_folder(out: &mut dyn Write, folder: &OsString) -> Result {
    let paths = std::fs::read_dir(folder).about(folder)?.map(|entry| entry.map(|entry| entry.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>().about(folder)?;
    paths.sort_unstable();
    write_row(out, [&"ID", &"SIZE", &"PAGES", &"TIES"], "TYPE", "NAME")?;
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let id = name::lookup(path.as_os_str().as_encoded_bytes()).map_err(io::Error::other);
        match id.and_then(|id| sys::object_stat(id).map_err(io::Error::other)) {
            Ok(record) => write_record(out, &record, &name)?,
            Err(error) => write_row(out, [&"-"; 4], "-", &format!("{name}: {error}"))?,
        }
    }
    Ok(())
}

fn write_record(out: &mut dyn Write, record: &ObjectInfo, name: &str) -> io::Result<()> {
    let contents = Contents::of(record);
    let size = contents.size(record);
    write_row(out, [&record.id, &size, &record.resident_pages, &record.ties], contents.type_name(), name)
}

fn write_row(
    out: &mut dyn Write,
    cells: [&dyn std::fmt::Display; 4],
    kind: &str,
    name: &str,
) -> io::Result<()> {
    let [id, size, pages, ties] = cells;
    writeln!(out, "{}", format!("{id:32} {size:>10} {pages:>6} {ties:>4}  {kind:10} {name}").trim_end())
}

pub fn stat(out: &mut dyn Write, argument: &OsString) -> Result {
    let record = target::find(argument)?;
    let contents = Contents::of(&record);
    writeln!(out, "id: {}\ntype: {}\nsize: {}", record.id, contents.type_name(), contents.size(&record))?;
    writeln!(
        out,
        "resident_pages: {}\nties: {}\nowner: {}",
        record.resident_pages, record.ties, record.owner
    )?;
    let rights = [record.settings.owner_rights, record.settings.default_rights, record.caller_rights];
    let [owner, others, caller] = rights.map(letters);
    writeln!(out, "rights: owner {owner}, others {others}, you {caller}")?;
    let lasts =
        if record.flags.contains(ObjectFlags::DELETED) { "while tied or held" } else { "until deleted" };
    writeln!(out, "lasts: {lasts}")?;
    let medium = match Medium::from_number(record.medium.into()) {
        Some(Medium::Volatile) => "volatile",
        Some(Medium::Nvm) => "nvm",
        _ => "paged",
    };
    writeln!(out, "medium: {medium}")?;
    if record.kind == Kind::View as u32 {
        writeln!(out, "threads: {}", record.threads)?;
    }
    match contents {
        Contents::Node { mode, .. } => writeln!(out, "mode: {:04o}\nfot: none", mode & 0o7777)?,
        Contents::Other(_) => writeln!(out, "fot: none")?,
        Contents::Unreadable(error) => writeln!(out, "fot: unknown ({error})")?,
        Contents::Typed(description, object) => {
            writeln!(
                out,
                "type_id: {:016x}\ntype_version: {}",
                description.type_id, description.type_version
            )?;
            writeln!(out, "fot: {}", object.fot().count())?;
            for (index, entry) in object.fot() {
                match entry {
                    Ok(FotEntry::Id { id, protection, .. }) => {
                        writeln!(out, "fot[{index}]: {id} {}", letters(protection))?;
                    }
                    Ok(FotEntry::Name { name, resolver, protection, .. }) => {
                        writeln!(
                            out,
                            "fot[{index}]: {} {}",
                            late_bound(&name, resolver),
                            letters(protection)
                        )?;
                    }
                    Ok(other) => writeln!(out, "fot[{index}]: {other:?}")?,
                    Err(_) => writeln!(out, "fot[{index}]: unusable")?,
                }
            }
        }
    }
    Ok(())
}

/// The name in an FOT entry, quoted, and its resolver unless that is the one for paths.
pub fn late_bound(name: &str, resolver: u64) -> String {
    if resolver == Resolver::PATHS.id() { format!("{name:?}") } else { format!("{name:?}@{resolver:016x}") }
}
