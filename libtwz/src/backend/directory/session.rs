//! One process's use of the directory: opening it, taking its lock, and cleaning up after those that have died.
//!
//! All locks are on bytes of the version file, through one open file per process, so they end with the process.
//! Byte 0 guards the catalogs. The byte that a token numbers is locked while that thread or process lives.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::vec::Vec;
use std::{format, io};

use licorice_abi::{Hold, ObjectId, PAGE_SIZE, SystemInfo};

use super::catalog::Catalog;
use super::failure::{Failure, Result};
use super::os;
use super::state::{Change, Role};

const VERSION_FILE: &str = "version";
const MAGIC: &str = "Licorice objects, format ";
const FORMAT: u32 = 1;
pub const PERSISTENT_FOLDER: &str = "persistent";
const VOLATILE_FOLDER: &str = "volatile";

const CATALOGS_BYTE: u64 = 0;
/// Tokens are below this.
const TOKENS: u64 = 1 << 62;

/// A process's standing in the directory.
pub struct Member {
    pub locks: File,
    /// The process's name in the volatile catalog. The low half is its token.
    pub id: ObjectId,
}

impl Member {
    /// It is not in the catalog yet.
    pub fn new(path: &Path) -> io::Result<Self> {
        Self::through(os::reading().write(true).open(path.join(VERSION_FILE))?)
    }

    fn through(locks: File) -> io::Result<Self> {
        let mut member = Self { locks, id: ObjectId::NONE };
        member.id.low = member.take_token()?;
        Ok(member)
    }

    /// Its low half is never zero, so that a futex sees it come and go.
    pub fn take_token(&self) -> io::Result<u64> {
        let token = (os::random()? % TOKENS) | 1;
        os::lock(&self.locks, token).map(|()| token)
    }

    pub fn is_alive(&self, token: u64) -> io::Result<bool> {
        Ok((1..TOKENS).contains(&token) && os::is_locked(&self.locks, token)?)
    }
}

pub struct Session {
    pub path: PathBuf,
    pub member: Member,
    /// Persistent objects, names, and the ties among them.
    pub persistent: Catalog,
    /// Volatile objects, every other tie, processes and their holds.
    pub volatile: Catalog,
    /// This process's holds, counted by kind.
    pub holds: BTreeMap<(ObjectId, Hold), u64>,
}

impl Session {
    /// Opens the directory, and makes it first if need be.
    pub fn open(path: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let path = path.canonicalize()?;
        let locks = os::reading().write(true).create(true).truncate(false).open(path.join(VERSION_FILE))?;
        os::lock(&locks, CATALOGS_BYTE)?;
        check_or_format(&path, &locks)?;
        let mut persistent = Catalog::open(path.join(PERSISTENT_FOLDER), true)?;
        persistent.catch_up()?;
        // Every live member has its token locked, and those that wait to join have nothing yet.
        let is_first = !os::others_have_locks(&locks)?;
        if is_first {
            persistent.check_complete()?;
            Catalog::wipe(&path.join(VOLATILE_FOLDER))?;
        }
        let volatile = Catalog::open(path.join(VOLATILE_FOLDER), false)?;
        let member = Member::through(locks)?;
        let mut session = Self { path, member, persistent, volatile, holds: BTreeMap::new() };
        session.locked(|session| if is_first { session.recover(&[]) } else { Ok(()) })?;
        Ok(session)
    }

    /// Runs `action` alone, on current catalogs in which no process is dead.
    pub fn locked<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        os::lock(&self.member.locks, CATALOGS_BYTE)?;
        let outcome = self.catch_up().and_then(|()| action(self));
        os::unlock(&self.member.locks, CATALOGS_BYTE)?;
        outcome
    }

    fn catch_up(&mut self) -> Result<()> {
        self.persistent.catch_up()?;
        self.volatile.catch_up()?;
        if !self.volatile.state.processes.contains(&self.member.id) {
            self.volatile.append(&[Change::Join { process: self.member.id }])?;
        }
        let mut dead = Vec::new();
        for &process in self.volatile.state.processes.iter().filter(|&&process| process != self.member.id) {
            if !self.member.is_alive(process.low)? {
                dead.push(process);
            }
        }
        if dead.is_empty() { Ok(()) } else { self.recover(&dead) }
    }

    /// Finishes or undoes whatever the dead were doing, and ends what only they kept.
    fn recover(&mut self, dead: &[ObjectId]) -> Result<()> {
        // One may have died between a write and its sync, and nothing must be built on that.
        self.persistent.sync()?;
        self.persistent.sync_folder()?;
        self.undo_copy()?;
        self.volatile.append(&dead.iter().map(|&id| Change::End { id }).collect::<Vec<_>>())?;
        self.settle_names()?;
        self.collect(self.records().map(|(id, _)| id).collect())
    }

    /// All but the clock.
    pub fn system_info(&self) -> Result<SystemInfo> {
        let count =
            |catalog: &Catalog| catalog.state.records.values().filter(|it| it.role == Role::Object).count();
        let (total, free) = os::space(&self.member.locks)?;
        Ok(SystemInfo {
            cpus: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
            root_context: ObjectId::ROOT_CONTEXT,
            objects: count(&self.volatile) as u64,
            store_frames: total / PAGE_SIZE,
            store_free_frames: free / PAGE_SIZE,
            store_objects: count(&self.persistent) as u64,
            ..SystemInfo::default()
        })
    }

    /// Registers a process that is about to be forked, with this one's holds.
    pub fn admit_child(&mut self) -> Result<Member> {
        let child = Member::new(&self.path)?;
        let (state, process) = (&self.volatile.state, child.id);
        let holds = state.kept_by(self.member.id).map(|id| Change::Hold { id, process, is_held: true });
        let changes: Vec<_> = [Change::Join { process }].into_iter().chain(holds).collect();
        self.volatile.append(&changes).map(|()| child)
    }

    /// Ends this process's holds, and every volatile object if no other process is left. A later call joins again.
    pub fn leave(&mut self) -> Result<()> {
        self.holds.clear();
        let process = self.member.id;
        if self.volatile.state.processes.len() > 1 {
            let kept: Vec<_> = self.volatile.state.kept_by(process).collect();
            let release = |&id| Change::Hold { id, process, is_held: false };
            self.volatile.append(&kept.iter().map(release).collect::<Vec<_>>())?;
            self.collect(kept)?;
        } else {
            Catalog::wipe(&self.volatile.folder)?;
            self.catch_up()?;
            self.collect(self.records().map(|(id, _)| id).collect())?;
        }
        // This comes last, so that a kill before it is noticed as a death.
        self.volatile.append(&[Change::End { id: process }])
    }
}

/// Whether `path` is a directory of objects of any format, or has another program's version file.
pub fn is_formatted(path: &Path) -> bool {
    path.join(VERSION_FILE).metadata().is_ok_and(|status| status.len() > 0)
}

fn check_or_format(path: &Path, version: &File) -> Result<()> {
    let mut buffer = [0; 64];
    let length = version.read_at(&mut buffer, 0)?;
    if buffer[..length].iter().all(|&byte| byte == 0) {
        Catalog::format(&path.join(PERSISTENT_FOLDER))?;
        os::sync_folder(path)?;
        // The folders above may be new too. Those that this user cannot read are not.
        path.ancestors().skip(1).for_each(|folder| drop(os::sync_folder(folder)));
        version.write_all_at(format!("{MAGIC}{FORMAT}\n").as_bytes(), 0)?;
        return Ok(version.sync_all()?);
    }
    let number =
        str::from_utf8(&buffer[..length]).ok().and_then(|text| text.lines().next()?.strip_prefix(MAGIC));
    Err(Failure::Unusable(match number.and_then(|number| number.parse::<u32>().ok()) {
        Some(FORMAT) => return Ok(()),
        Some(other) => format!("it has format {other}, and this program knows only format {FORMAT}"),
        None => format!("it is not a directory of objects: its file `{VERSION_FILE}` is another program's"),
    }))
}
