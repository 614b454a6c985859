//! Linux as the peer: Debian's kernel, in the same machine and with the same files as Licorice.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::host::cache::{Cache, Key};
use crate::host::{libraries, process, tools};
use crate::image::Image;
use crate::machine::{self, Options};

/// What ext4 needs on persistent memory and on NVMe, in the order of loading.
const MODULES: &str = "libnvdimm nd_btt nd_pmem nfit crc16 crc32c_generic mbcache jbd2 ext4 crc64 \
    crc64_rocksoft_generic crc64-rocksoft crct10dif_common crct10dif_generic crc-t10dif t10-pi nvme-core nvme";
const KERNEL: &str = "vmlinuz";

pub struct Linux {
    kernel: PathBuf,
    arguments: String,
    image: Image,
    busybox: Vec<u8>,
}

impl Linux {
    /// A `kernel` of the user's must have the modules built in.
    pub fn new(kernel: Option<&Path>, arguments: &[String], image: &Image, busybox: &Path) -> Result<Self> {
        let (mut image, mke2fs) = (image.clone(), tools::MKE2FS.path()?);
        image.add_host(&mke2fs, "/bench/mke2fs")?;
        for library in libraries::needed_by([mke2fs.as_path()].into_iter())? {
            image.add_host(&library, &library)?;
        }
        let kernel = match kernel {
            Some(path) => path.into(),
            None => {
                let folder =
                    debians_kernel().context("cannot get Debian's kernel; --peer-kernel takes another")?;
                image.add_host(folder.join("modules"), "/modules")?;
                folder.join(KERNEL)
            }
        };
        let arguments = format!("console=ttyS0 quiet panic=-1 {}", arguments.join(" "));
        Ok(Self { kernel, arguments, image, busybox: fs::read(busybox)? })
    }

    /// Runs `script`, and returns all that the console showed.
    pub fn run(&self, options: &Options, script: &str) -> Result<String> {
        let (mut image, mut root) = (self.image.clone(), Vec::new());
        image.add_file("/bench/job", script, 0o644)?;
        image.write_archive(&mut root)?;
        let initrd = tempfile::tempfile()?;
        let entries: [(&str, u32, &[u8]); 5] = [
            ("bin", 0o40755, &[]),
            ("bin/busybox", 0o100755, &self.busybox),
            ("init", 0o100755, include_bytes!("init.sh")),
            ("root.tar", 0o100644, &root),
            ("TRAILER!!!", 0, &[]),
        ];
        write_cpio(&entries, &initrd)?;
        // Linux hands a word that it does not know to init, as a variable.
        let mut arguments = self.arguments.clone();
        if options.store.as_ref().is_some_and(|store| store.is_disk) {
            arguments +=
                if options.has_iommu() { " home=disk intel_iommu=on has_iommu=1" } else { " home=disk" };
        }
        let console = machine::run_other(&self.kernel, &initrd, &arguments, options)?;
        ensure!(console.contains("the job is done"), "Linux did not finish its job:\n{console}");
        Ok(console)
    }
}

/// Each entry is a name, a mode and the contents.
fn write_cpio(entries: &[(&str, u32, &[u8])], file: &File) -> Result<()> {
    let mut output = BufWriter::new(file);
    for (inode, &(name, mode, bytes)) in entries.iter().enumerate() {
        let fields = [inode, mode as usize, 0, 0, 1, 0, bytes.len(), 0, 0, 0, 0, name.len() + 1, 0];
        let head = format!("070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat());
        for part in [head.as_bytes(), bytes] {
            output.write_all(part)?;
            output.write_all(&[0; 3][..part.len().wrapping_neg() % 4])?;
        }
    }
    Ok(output.flush()?)
}

/// A folder with the kernel and its `modules`, of the package that apt would install.
fn debians_kernel() -> Result<PathBuf> {
    let listing =
        process::output(Command::new("apt-cache").args(["depends", "linux-image-amd64"]).env("LC_ALL", "C"))?;
    let package = listing
        .lines()
        .find_map(|line| line.trim().strip_prefix("Depends: "))
        .context("apt knows of none")?;
    let key = Key::default().with(package).with(MODULES);
    Cache::open()?.get("linux", &key, &format!("downloading {package}"), |shop| {
        shop.step.run(Command::new("apt-get").args(["download", package]).current_dir(shop.scratch))?;
        let archive = fs::read_dir(shop.scratch)?.next().context("apt left no file")??.path();
        shop.step.run(Command::new("dpkg-deb").arg("-x").arg(archive).arg(shop.scratch))?;
        let files = process::output(Command::new("find").arg(shop.scratch).args(["-type", "f"]))?;
        let find = |start: &str| {
            files.lines().find(|path| path.rsplit('/').next().is_some_and(|name| name.starts_with(start)))
        };
        fs::copy(find(KERNEL).context("the package has no kernel")?, shop.out.join(KERNEL))?;
        fs::create_dir(shop.out.join("modules"))?;
        for (index, name) in MODULES.split(' ').enumerate() {
            // One that is missing may be built in.
            if let Some(path) = find(&format!("{name}.ko")) {
                fs::copy(
                    path,
                    shop.out.join(format!("modules/{index:02}-{}", path.rsplit('/').next().unwrap_or(name))),
                )?;
            }
        }
        Ok(())
    })
}
