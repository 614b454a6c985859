//! The machine's store: a file on the host, which the guest sees as an NVDIMM or as an NVMe drive.
//!
//! xtask only ever gives an empty file its size, and formats a blank disk. What is in an image is for the guest to judge.
//! An image in use has an exclusive `flock`. QEMU inherits it, so it lasts as long as either process does.

use std::borrow::Cow;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use licorice_disk::file;

use super::options::{MIB, parse_size_from};
use crate::host::{self, process, progress};

/// At the top of the checkout, where git ignores it and `cargo clean` spares it.
const DEFAULT_NAME: &str = "licorice.nvm";
const DEFAULT_SIZE: u64 = 1 << 30;
const LEAST_SIZE: u64 = 4 * MIB;
const DEFAULT_DISK_SIZE: u64 = 4 << 30;
const LEAST_DISK_SIZE: u64 = licorice_disk::MIN_BLOCKS * PAGE;
const PAGE: u64 = 4096;
const LARGE_PAGE: u64 = 2 * MIB;
/// A QEMU that was just killed keeps the lock until the host has taken its memory back.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "The store")]
#[group(id = "the store")]
pub struct StoreFlags {
    /// The image that holds /home, made if it is missing; or `none` [default: licorice.nvm in the checkout]
    #[arg(long, value_name = "FILE|none")]
    nvm: Option<PathBuf>,
    /// The size of a new image. It takes room on the host only as it fills [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size_from(LEAST_SIZE, text))]
    nvm_size: Option<u64>,
    /// Keep /home on an NVMe drive with this image, made if it is missing, and not in persistent memory
    #[arg(long, value_name = "FILE", conflicts_with = "nvm_size")]
    disk: Option<PathBuf>,
    /// The size of a new disk, at most 32 times the memory [default: 4G, or 16 times the memory if that is less]
    #[arg(long, value_name = "SIZE", requires = "disk", value_parser = |text: &str| parse_size_from(LEAST_DISK_SIZE, text))]
    disk_size: Option<u64>,
}

impl StoreFlags {
    fn is_none(&self) -> bool {
        self.nvm.as_ref().is_some_and(|path| path.as_os_str() == "none")
    }

    /// Whether the user asked for an image, and did not just get the default.
    pub fn is_chosen(&self) -> bool {
        self.disk.is_some() || !self.is_none() && (self.nvm.is_some() || self.nvm_size.is_some())
    }

    /// Leaves the image alone on a machine that cannot take it, and says so unless none was wanted.
    pub fn forgo(&self) {
        if !self.is_none() {
            progress::note(super::NO_PERSISTENCE);
        }
    }

    /// For a machine with so many bytes of `memory`.
    pub fn open(&self, memory: u64) -> Result<Option<Store>> {
        let (path, size) = match (&self.disk, &self.nvm) {
            (Some(_), Some(_)) if !self.is_none() => bail!("/home is either on --disk or in --nvm"),
            (Some(path), _) => (path.clone(), self.disk_size),
            _ if self.is_none() => return Ok(None),
            (None, path) => (path.clone().unwrap_or(host::checkout().join(DEFAULT_NAME)), self.nvm_size),
        };
        let store = match self.disk {
            Some(_) => Store::open(&path, size.unwrap_or(default_disk_size(memory)), true)?.formatted()?,
            None => Store::open(&path, size.unwrap_or(DEFAULT_SIZE), false)?,
        };
        if size.is_some_and(|size| size != store.size) {
            progress::note(&format!(
                "{} exists, and keeps its size of {} MiB; `cargo xtask twzimg grow` enlarges an image",
                path.display(),
                store.size / MIB
            ));
        }
        Ok(Some(store))
    }
}

/// The kernel refuses a disk that is over 32 times the memory that it finds free.
fn default_disk_size(memory: u64) -> u64 {
    DEFAULT_DISK_SIZE.min(16 * memory)
}

/// An image that nobody else is using.
#[derive(Debug)]
pub struct Store {
    file: File,
    size: u64,
    /// A temporary image has none.
    path: Option<PathBuf>,
    pub is_disk: bool,
}

impl Store {
    /// A blank image without a name, which is gone however xtask ends. Several boots in turn may use it.
    pub fn temporary_nvm(size: u64) -> Result<Self> {
        let file = tempfile::tempfile().context("cannot create a temporary file for the store")?;
        file.set_len(size).context("cannot size a temporary file for the store")?;
        Ok(Self { file, size, path: None, is_disk: false })
    }

    /// Likewise an empty disk. Its flushes stop at the host's page cache.
    pub fn temporary_disk(size: u64) -> Result<Self> {
        Self { is_disk: true, ..Self::temporary_nvm(size)? }.formatted()
    }

    /// Makes a blank disk an empty one.
    pub fn formatted(self) -> Result<Self> {
        if file::is_blank(&self.file)? {
            file::format_file(&self.file).with_context(|| format!("cannot format {}", self.name()))?;
        }
        Ok(self)
    }

    fn name(&self) -> Cow<'_, str> {
        self.path.as_deref().map_or("the image".into(), Path::to_string_lossy)
    }

    /// Locks the image at `path`. If it is missing or empty, it becomes a blank one of `new_size` bytes.
    pub fn open(path: &Path, new_size: u64, is_disk: bool) -> Result<Self> {
        let shown = path.display();
        ensure!(path.metadata().map_or(true, |file| file.is_file()), "{shown} is not a regular file");
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.with_context(|| format!("cannot open the image {shown}"))?;
        lock(&file, path)?;
        if file.metadata()?.len() == 0 {
            file.set_len(new_size)
                .with_context(|| format!("cannot make {shown} {} MiB long", new_size / MIB))?;
        }
        let size = file.metadata()?.len();
        ensure!(
            size.is_multiple_of(PAGE),
            "{shown} is not a store image, or is truncated: its {size} bytes are not whole pages. It is unchanged"
        );
        ensure!(is_disk || !file::is_disk(&file), "{shown} is a disk, for --disk. It is unchanged");
        Ok(Self { file, size, path: Some(path.into()), is_disk })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// What the kernel's option `store` must be.
    pub(super) fn kernel_word(&self) -> &'static str {
        // Should the firmware ever hide an NVDIMM, /home must not quietly end with the run.
        if self.is_disk { "disk" } else { "required" }
    }

    /// What the user can do after the kernel has refused the image.
    pub(super) fn advice(&self) -> String {
        let others =
            if self.is_disk { "name another `--disk FILE`" } else { "add `--nvm FILE` or `--nvm none`" };
        format!("{} is unchanged. Move it away to start afresh, or {others}", self.name())
    }

    /// Plugs the image into `qemu`, whose machine must have a free memory slot for an NVDIMM.
    pub(super) fn attach(&self, qemu: &mut Command) {
        let (path, size) = (process::inherit_as_path(qemu, &self.file), self.size);
        if self.is_disk {
            let cache = if self.path.is_some() { "writeback" } else { "unsafe" };
            // By default QEMU would pause when the host's disk is full.
            let drive = format!(
                "file={path},format=raw,if=none,id=disk,cache={cache},werror=report,file.locking=off"
            );
            qemu.args(["-drive", &drive, "-device", "nvme,drive=disk,serial=licorice"]);
            return;
        }
        // QEMU takes only a size that is a multiple of the alignment.
        let align = if size.is_multiple_of(LARGE_PAGE) { LARGE_PAGE } else { PAGE };
        let backend =
            format!("memory-backend-file,id=nvm,share=on,mem-path={path},size={size},align={align}");
        qemu.args(["-machine", "nvdimm=on", "-object", &backend, "-device", "nvdimm,memdev=nvm"]);
    }

    /// The guest's flushes end in the host's page cache. This takes them on to the host's disk.
    pub(super) fn write_back(&self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        self.file.sync_data().with_context(|| format!("cannot write {} to the host's disk", path.display()))
    }
}

fn lock(file: &File, path: &Path) -> Result<()> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => thread::sleep(LOCK_PATIENCE / 50),
            Err(TryLockError::WouldBlock) => bail!(
                "{} is in use by another run or by twzimg. Add `--nvm none` to boot without persistent \
                 memory, or `--nvm FILE` for another image",
                path.display()
            ),
            Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_missing_or_empty_image_becomes_blank_and_takes_no_room() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("empty"), "").unwrap();
        for path in ["missing", "empty"].map(|name| folder.path().join(name)) {
            assert_eq!(Store::open(&path, DEFAULT_SIZE, false).unwrap().size(), DEFAULT_SIZE);
            let file = path.metadata().unwrap();
            assert!(file.len() == DEFAULT_SIZE && file.blocks() * 512 < MIB);
        }
    }

    #[test]
    fn a_file_that_exists_keeps_its_size_and_bytes() {
        let folder = tempfile::tempdir().unwrap();
        for (name, length, opens) in [("image", 3 * PAGE, true), ("letter", 100, false)] {
            let (path, bytes) = (folder.path().join(name), vec![7; length as usize]);
            fs::write(&path, &bytes).unwrap();
            assert_eq!(
                Store::open(&path, DEFAULT_SIZE, false).ok().map(|nvm| nvm.size()),
                opens.then_some(length)
            );
            assert_eq!(fs::read(&path).unwrap(), bytes);
        }
    }

    #[test]
    fn only_a_regular_file_is_an_image() {
        let folder = tempfile::tempdir().unwrap();
        assert!(
            Store::open(folder.path(), DEFAULT_SIZE, false).unwrap_err().to_string().contains("regular file")
        );
    }
}
