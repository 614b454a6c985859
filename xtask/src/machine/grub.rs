//! Makes a CD image on which GRUB boots the kernel by multiboot2, under a BIOS.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result};

use crate::host::progress::Step;
use crate::host::{process, tools};

/// The image is a file without a name, so it is gone when it is closed.
pub fn make_image(kernel: &File, initrd: &File, command_line: &str) -> Result<File> {
    let step = Step::tentative("making the GRUB image");
    let folder = tempfile::tempdir().context("cannot create a temporary folder")?;
    let (root, image) = (folder.path().join("root"), folder.path().join("licorice.iso"));
    fs::create_dir_all(root.join("boot/grub"))?;
    let script =
        format!("multiboot2 /boot/kernel {command_line}\nmodule2 --nounzip /boot/initrd.tar\nboot\n");
    fs::write(root.join("boot/grub/grub.cfg"), script)?;
    fs::copy(process::path_of(initrd), root.join("boot/initrd.tar")).context("cannot copy the initrd")?;
    fs::copy(process::path_of(kernel), root.join("boot/kernel")).context("cannot copy the kernel")?;

    let mut command = Command::new(tools::GRUB_MKRESCUE.path()?);
    command.arg("--directory").arg(tools::GRUB_BIOS.path()?);
    command.args(["--install-modules=multiboot2 normal", "--fonts=", "--locales=", "--themes="]);
    step.run(command.arg("--output").arg(&image).arg(root)).context("cannot make the GRUB image")?;
    Ok(File::open(image)?)
}
