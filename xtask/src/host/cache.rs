//! Downloads and builds, kept outside the checkout under a hash of everything that went into them.
//!
//! An entry appears by one rename when it is complete, and never changes afterwards. So an interrupted
//! build leaves nothing that looks finished, and using an entry takes no lock.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::{env, path};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::progress::Step;

/// A hash of an entry's inputs.
#[derive(Clone, Default)]
pub struct Key(Sha256);

impl Key {
    pub fn with(mut self, input: impl AsRef<[u8]>) -> Self {
        self.0.update(input.as_ref().len().to_le_bytes());
        self.0.update(input);
        self
    }

    pub fn digest(&self) -> String {
        format!("{:.16x}", self.0.clone().finalize())
    }
}

/// Where an entry is made.
pub struct Workshop<'a> {
    /// An empty folder that becomes the entry. It is renamed, so nothing may record its path.
    pub out: &'a Path,
    /// An empty folder that is removed afterwards.
    pub scratch: &'a Path,
    pub step: &'a Step,
}

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// The user's cache.
    pub fn open() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = variable("LICORICE_CACHE")
            .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("licorice")))
            .or_else(|| Some(env::home_dir()?.join(".cache/licorice")))
            .context("there is no home folder for the cache; set LICORICE_CACHE")?;
        ensure!(
            !path::absolute(&folder)?.to_string_lossy().contains(char::is_whitespace),
            "makefiles cannot build in {}, which has a space in it; set LICORICE_CACHE to another place",
            folder.display()
        );
        Self::at(&folder)
    }

    pub fn at(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder.join("locks")).with_context(|| {
            format!("cannot create the cache in {}; LICORICE_CACHE names another place", folder.display())
        })?;
        Ok(Self { folder: path::absolute(folder)? })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The entry's folder, if it has been made.
    pub fn find(&self, name: &str, key: &Key) -> Option<PathBuf> {
        Some(self.folder.join(entry_name(name, key))).filter(|entry| entry.is_dir())
    }

    /// The entry's folder. If it is missing, `make` fills it while the display shows `activity`.
    pub fn get(
        &self,
        name: &str,
        key: &Key,
        activity: &str,
        make: impl FnOnce(Workshop) -> Result<()>,
    ) -> Result<PathBuf> {
        if let Some(entry) = self.find(name, key) {
            return Ok(entry);
        }
        let step = Step::start(activity);
        let _lock = self.lock(&entry_name(name, key), &step)?;
        let entry = self.folder.join(entry_name(name, key));
        if !entry.is_dir() {
            // A compiler left over from an interrupted attempt may still be writing, so each attempt has
            // a folder of its own, and removing the earlier ones may fail.
            let attempts = self.folder.join("partial").join(entry_name(name, key));
            let _ = fs::remove_dir_all(&attempts);
            fs::create_dir_all(&attempts)?;
            let attempt = tempfile::Builder::new().prefix("attempt").tempdir_in(&attempts)?;
            let (out, scratch) = (attempt.path().join("out"), attempt.path().join("scratch"));
            fs::create_dir(&out)?;
            fs::create_dir(&scratch)?;
            make(Workshop { out: &out, scratch: &scratch, step: &step })
                .with_context(|| format!("{activity} failed"))?;
            fs::rename(&out, &entry).with_context(|| format!("cannot create {}", entry.display()))?;
            let _ = fs::remove_dir_all(&attempts);
        }
        step.finish();
        Ok(entry)
    }

    /// Keeps other threads and other xtasks from the work called `name` until the file is closed.
    pub fn lock(&self, name: &str, step: &Step) -> Result<File> {
        lock(&self.folder.join("locks").join(name), step)
    }
}

fn entry_name(name: &str, key: &Key) -> String {
    format!("{name}-{}", key.digest())
}

/// Takes the lock file at `path`. The system releases it however the process ends.
pub fn lock(path: &Path, step: &Step) -> Result<File> {
    let failure = || format!("cannot lock {}", path.display());
    let file = File::create(path).with_context(failure)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            step.show("waiting for another xtask");
            file.lock().with_context(failure)?;
        }
        Err(TryLockError::Error(error)) => return Err(error).with_context(failure),
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use anyhow::bail;

    use super::*;

    #[test]
    fn keys_tell_apart_inputs_that_join_to_the_same_bytes() {
        let digest = |first, second| Key::default().with(first).with(second).digest();
        assert_ne!(digest("ab", "c"), digest("a", "bc"));
    }

    #[test]
    fn a_failed_or_interrupted_attempt_leaves_no_trace_in_the_entry() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, key) = (Cache::at(folder.path()).unwrap(), Key::default());
        let failed = cache.get("entry", &key, "testing", |shop| {
            fs::write(shop.out.join("half"), "")?;
            bail!("broken")
        });
        assert!(failed.is_err());
        assert_eq!(cache.find("entry", &key), None);

        let interrupted = folder.path().join("partial").join(entry_name("entry", &key)).join("attempt/out");
        fs::create_dir_all(&interrupted).unwrap();
        let entry = cache.get("entry", &key, "testing", |_| Ok(())).unwrap();
        assert_eq!(fs::read_dir(entry).unwrap().count(), 0);
        assert!(!interrupted.exists());
    }

    #[test]
    fn concurrent_users_make_an_entry_once() {
        let folder = tempfile::tempdir().unwrap();
        let made = AtomicUsize::new(0);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let cache = Cache::at(folder.path()).unwrap();
                    let entry = cache.get("entry", &Key::default(), "testing", |shop| {
                        made.fetch_add(1, Ordering::Relaxed);
                        Ok(fs::write(shop.out.join("file"), "whole")?)
                    });
                    assert_eq!(fs::read(entry.unwrap().join("file")).unwrap(), b"whole");
                });
            }
        });
        assert_eq!(made.into_inner(), 1);
    }
}
