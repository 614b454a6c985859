//! The files of objects: making them, describing them, and working on their ranges.

use core::ops::Range;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::{format, vec};

use licorice_abi::{
    CopyRange, CreateSpec, Error, Hold, Kind, OBJECT_SIZE, ObjectFlags, ObjectId, ObjectInfo, PAGE_SIZE,
    Protection, RangeOperation, RangeSpec, Settings,
};
use zerocopy::IntoBytes;

use super::failure::{Failure, Result};
use super::session::Session;
use super::state::{Change, Record, Role};
use super::{bytes, os};

/// With less room on the disk no object is made, since its first stores would fault.
const LEAST_FREE: u64 = 256 << 10;

/// The `length` bytes at `offset`, which must be inside an object.
pub fn span(offset: u64, length: u64) -> Result<Range<u64>> {
    Ok(offset..offset.checked_add(length).filter(|&end| end <= OBJECT_SIZE).ok_or(Error::InvalidArgument)?)
}

pub fn check_hold(hold: Hold) -> Result<()> {
    let is_known = hold.contains(Hold::KEEP) && Hold::all().contains(hold);
    if is_known { Ok(()) } else { Err(Error::InvalidArgument.into()) }
}

pub fn check_settings(settings: &Settings) -> Result<()> {
    let is_known = Protection::all().contains(settings.owner_rights | settings.default_rights);
    if is_known { Ok(()) } else { Err(Error::InvalidArgument.into()) }
}

pub fn random_id() -> Result<ObjectId> {
    Ok(ObjectId { low: os::random()?, high: os::random()? })
}

impl Session {
    /// Opens an object's file. One of another length would fault or is not ours, so it is refused.
    pub fn file(&self, id: ObjectId) -> Result<File> {
        let path = self.catalog(self.is_persistent(id)).path_of(id);
        let file = os::reading().write(true).open(&path)?;
        if file.metadata()?.len() != OBJECT_SIZE {
            return Err(Failure::Unusable(format!("{} does not have an object's length", path.display())));
        }
        Ok(file)
    }

    /// Makes a record and its file. Until the last step the record is garbage, so a crash leaves nothing.
    pub fn make(
        &mut self,
        id: ObjectId,
        record: Record,
        anchor: ObjectId,
        fill: impl FnOnce(&Self, &File) -> Result<()>,
    ) -> Result<()> {
        let is_persistent = record.flags.contains(ObjectFlags::PERSISTENT);
        self.volatile.keep_headroom()?;
        let catalog = self.catalog_mut(is_persistent);
        catalog.keep_headroom()?;
        let unborn = Record { flags: ObjectFlags::DELETED, ..Record::default() };
        catalog.append(&[Change::Put { id, record: unborn, anchor: ObjectId::NONE }])?;
        let catalog = self.catalog(is_persistent);
        let file = File::create_new(catalog.path_of(id)).map_err(Failure::from);
        let filled = file.and_then(|file| {
            fill(self, &file)?;
            catalog.sync_file(&file)?;
            Ok(catalog.sync_folder()?)
        });
        let born = Change::Put { id, record, anchor };
        let outcome = filled.and_then(|()| self.catalog_mut(is_persistent).append(&[born]));
        outcome.inspect_err(|_| drop(self.collect(vec![id])))
    }

    pub fn create(&mut self, spec: &CreateSpec, sources: &[CopyRange]) -> Result<ObjectId> {
        let is_plain = matches!(Kind::from_number(spec.kind.into()), Some(Kind::Data | Kind::View));
        if !is_plain || spec.flags.contains(ObjectFlags::COUNT_MARKS) {
            return Err(Error::NoSuchCall.into());
        }
        if !ObjectFlags::all().contains(spec.flags)
            || spec.placement.tier().is_some_and(|tier| tier > 0)
            || spec.parent != ObjectId::NONE
        {
            return Err(Error::InvalidArgument.into());
        }
        check_settings(&spec.settings)?;
        if !spec.hold.is_empty() {
            check_hold(spec.hold)?;
        }
        self.check_sources(sources)?;
        let anchor = spec.anchor.some();
        anchor.map(|anchor| self.find(anchor)).transpose()?;
        let id = spec.id.some().map_or_else(random_id, Ok)?;
        if self.record(id).is_some() || id == ObjectId::ROOT_CONTEXT {
            return Err(Error::Exists.into());
        }

        // A file system that gives no figures reports a size of zero.
        if matches!(os::space(&self.member.locks)?, (1.., ..LEAST_FREE)) {
            return Err(Error::NoSpace.into());
        }

        // A tie to a volatile anchor is itself volatile, so it cannot share a step with a persistent record.
        let is_persistent = spec.flags.contains(ObjectFlags::PERSISTENT);
        let late_anchor = anchor.filter(|&anchor| is_persistent && !self.is_persistent(anchor));
        let record =
            Record { role: Role::Object, kind: spec.kind, flags: spec.flags, settings: spec.settings };
        self.make(
            id,
            record,
            if late_anchor.is_some() { ObjectId::NONE } else { spec.anchor },
            |session, file| {
                file.set_len(OBJECT_SIZE)?;
                session.copy_into(file, sources)
            },
        )?;
        let mut outcome = late_anchor.map_or(Ok(()), |anchor| self.change_tie(id, anchor, 1));
        if outcome.is_ok() && !spec.hold.is_empty() {
            outcome = self.hold(id, spec.hold);
        }
        let flags = if outcome.is_ok() { record.flags } else { record.flags | ObjectFlags::DELETED };
        outcome.and(self.put(id, Record { flags, ..record })).map(|()| id)
    }

    /// All but the medium.
    pub fn stat(&self, id: ObjectId) -> Result<ObjectInfo> {
        let (Record { kind, flags, settings, .. }, file) = (self.find(id)?, self.file(id)?);
        let mut info = ObjectInfo {
            id,
            owner: ObjectId::ROOT_CONTEXT,
            kind,
            flags,
            settings,
            caller_rights: Protection::all(),
            ties: self.ties(id),
            resident_pages: (file.metadata()?.blocks() * 512).div_ceil(PAGE_SIZE),
            ..ObjectInfo::default()
        };
        if flags.contains(ObjectFlags::PUBLIC_WORDS) {
            file.read_exact_at(info.public.as_mut_bytes(), 0)?;
        }
        Ok(info)
    }

    pub fn range(&self, id: ObjectId, spec: &RangeSpec) -> Result<()> {
        let (range, file) = (span(spec.offset, spec.length)?, self.file(id)?);
        if !(spec.offset | spec.length).is_multiple_of(PAGE_SIZE) {
            return Err(Error::InvalidArgument.into());
        }
        match RangeOperation::from_number(spec.operation.into()).ok_or(Error::InvalidArgument)? {
            RangeOperation::Allocate => Ok(os::reserve(&file, range)?),
            RangeOperation::Discard => {
                bytes::zero(&file, range)?;
                Ok(self.catalog(self.is_persistent(id)).sync_file(&file)?)
            }
            _ => Err(Error::NoSuchCall.into()),
        }
    }
}
