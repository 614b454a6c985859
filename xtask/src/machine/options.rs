//! The virtual machine's configuration, as the command line spells it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use super::Store;
use super::devices::Devices;
use super::tiers::{Sizes, Tiers};
use crate::host::tools::{self, Tool};
use crate::image;
use crate::profile::Profile;

pub const MIB: u64 = 1 << 20;
/// What the firmware, the kernel and the first programs need, apart from the initrd.
const BASE_MEMORY: u64 = 32 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Translation {
    Auto,
    Ept,
    Npt,
    Composed,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Accel {
    Auto,
    Kvm,
    Tcg,
    Bochs,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Boot {
    Direct,
    Grub,
    Limine,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Firmware {
    Bios,
    Uefi,
}

/// The command line's word for `value`. The kernel and QEMU use the same ones.
pub fn word(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

#[derive(Clone, Debug, Parser)]
#[command(next_help_heading = "The machine")]
#[group(id = "machine")]
pub struct Options {
    /// The number of CPUs [default: 2; with --icount, 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=255))]
    pub smp: Option<u32>,
    /// The memory, such as 512M or 4G
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse_size)]
    pub mem: u64,
    /// Divide the memory and the CPUs among N nodes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=32))]
    pub numa: Option<u32>,
    #[command(flatten)]
    pub tiers: Tiers,
    /// The kernel's back end for address translation
    #[arg(long, default_value = "auto")]
    pub translation: Translation,
    /// Run in hardware (kvm), or emulate in QEMU (tcg) or in Bochs, which is slower but has Intel's VMX
    #[arg(long, default_value = "auto")]
    pub accel: Accel,
    /// The emulator's CPU model [default: host under kvm; max,phys-bits=48 under tcg; corei7_skylake_x in bochs]
    #[arg(long, value_name = "MODEL")]
    pub cpu: Option<String>,
    /// Load the kernel directly (PVH), or from a CD image by GRUB (multiboot2) or Limine [default: direct if
    /// the machine can]
    #[arg(long)]
    pub boot: Option<Boot>,
    /// The folder of a binary release of Limine, version 8 or later [default: $LICORICE_LIMINE]
    #[arg(long, value_name = "DIR")]
    pub limine: Option<PathBuf>,
    /// The firmware that starts the loader
    #[arg(long, default_value = "bios")]
    pub firmware: Firmware,
    /// Add a word to the kernel's command line, such as logical_slots=64 (repeatable)
    #[arg(long = "kernel-arg", value_name = "ARG", value_parser = parse_kernel_word)]
    pub kernel_args: Vec<String>,
    /// Make guest time count instructions, for repeatable measurements (tcg, one CPU)
    #[arg(long)]
    pub icount: bool,
    /// Cut the power this long after boot, and exit with 124
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub timeout: Option<Duration>,
    /// Wait for gdb, and print the command that attaches it with the symbols of the kernel and your programs
    #[arg(long)]
    pub gdb: bool,
    /// Show the kernel's log and the output of every build step
    #[arg(long)]
    pub verbose: bool,
    #[command(flatten)]
    pub devices: Devices,
    /// Only `cargo xtask run` opens the user's image, so tests and benchmarks cannot reach it by default.
    #[arg(skip)]
    pub store: Option<Arc<Store>>,
    #[arg(skip)]
    pub profile: Option<Arc<Profile>>,
    /// Whether the user named the image, so that a machine which cannot take one will not do.
    #[arg(skip)]
    pub needs_store: bool,
    /// The programs whose symbols gdb gets, besides the kernel's.
    #[arg(skip)]
    pub symbols: Vec<PathBuf>,
    /// The value of QEMU's `-plugin`.
    #[arg(skip)]
    pub plugin: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self::parse_from(["run"])
    }
}

impl Options {
    pub fn cpus(&self) -> u32 {
        self.smp.unwrap_or(if self.icount { 1 } else { 2 })
    }

    /// The memory that the machine has when it starts.
    pub fn memory(&self) -> u64 {
        self.tiers.sizes.map_or(self.mem, Sizes::memory)
    }

    pub fn has_iommu(&self) -> bool {
        self.devices.has_iommu(self.store.as_ref().is_some_and(|store| store.is_disk))
    }

    pub fn loader(&self, accel: Accel) -> Boot {
        match self.boot {
            Some(chosen) => chosen,
            None if self.limine.is_some() => Boot::Limine,
            None if accel == Accel::Bochs || self.firmware == Firmware::Uefi => Boot::Grub,
            None => Boot::Direct,
        }
    }

    /// What the host needs for such a machine.
    pub fn tools(&self, accel: Accel) -> Vec<Tool> {
        let emulator = if accel == Accel::Bochs { tools::BOCHS_WHOLE } else { &[tools::QEMU] };
        let firmware = if self.firmware == Firmware::Uefi { &[tools::OVMF][..] } else { &[] };
        let loader = match (self.loader(accel), self.firmware) {
            (Boot::Direct, _) => Vec::new(),
            (Boot::Grub, Firmware::Bios) => tools::GRUB.into(),
            (Boot::Grub, Firmware::Uefi) => [tools::GRUB, tools::GRUB_UEFI].concat(),
            (Boot::Limine, _) => vec![tools::XORRISO],
        };
        [emulator, firmware, &loader].concat()
    }

    /// Refuses an initrd of `size` bytes that the machine could not hold along with its unpacked files.
    pub fn check_room(&self, size: u64) -> Result<()> {
        let (shown, needed) = (size.div_ceil(MIB), memory_for(size, self.firmware)?);
        if let Some(sizes) = self.tiers.sizes {
            let needed = (needed + sizes.overhead()).div_ceil(MIB);
            let which = if sizes.is_nvm { "a fast tier" } else { "tiers" };
            ensure!(
                sizes.memory() >= needed * MIB,
                "the guest's files take {shown} MiB, and booting with them takes {which} of {needed}M"
            );
            return Ok(());
        }
        ensure!(
            self.mem >= needed,
            "the guest's files take {shown} MiB, and booting with them takes at least --mem {}M",
            needed / MIB
        );
        Ok(())
    }
}

/// The memory, in whole MiB, that booting with an initrd of `size` bytes takes. Fails if no memory is enough.
pub fn memory_for(size: u64, firmware: Firmware) -> Result<u64> {
    let shown = size.div_ceil(MIB);
    ensure!(size <= image::MAX_SIZE, "the guest's files take {shown} MiB, and an initrd holds 1024 MiB");
    // UEFI and the loader keep much for themselves, and leave the rest in pieces.
    let needed = if firmware == Firmware::Uefi { 4 * size + 2 * BASE_MEMORY } else { 2 * size + BASE_MEMORY };
    Ok(needed.next_multiple_of(MIB))
}

/// The kernel's command line. The user's words come last, so they win.
pub fn command_line(translation: Translation, store: &str, kernel_args: &[String]) -> String {
    [&[format!("translation={} store={store}", word(translation))], kernel_args].concat().join(" ")
}

fn parse_size(text: &str) -> Result<u64, String> {
    parse_size_from(BASE_MEMORY, text)
}

/// At least `least` bytes, in whole MiB. A bare number counts MiB, as it does for QEMU.
pub fn parse_size_from(least: u64, text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = match unit.to_ascii_uppercase().as_str() {
        "K" | "KB" | "KIB" => 1 << 10,
        "" | "M" | "MB" | "MIB" => MIB,
        "G" | "GB" | "GIB" => 1 << 30,
        "T" | "TB" | "TIB" => 1 << 40,
        _ => return Err("expected a size such as 512M or 4G".into()),
    };
    let bytes = number.parse::<f64>().map_err(|_| "expected a size such as 512M or 4G")? * unit as f64;
    if !(least as f64..=(1u64 << 46) as f64).contains(&bytes) {
        return Err(format!("expected between {}M and 64T", least / MIB));
    }
    Ok(bytes as u64 / MIB * MIB)
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| *seconds > 0.0 && *seconds <= f64::from(u32::MAX));
    seconds.map(Duration::from_secs_f64).ok_or("expected a positive number of seconds")
}

/// Accepts only what means the same to the kernel, to QEMU and in the loaders' scripts.
pub fn parse_kernel_word(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || !text.chars().all(|c| c.is_ascii_alphanumeric() || "_-+=.,:/".contains(c)) {
        return Err("expected one word of letters, digits and _-+=.,:/");
    }
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_machine_has_two_cpus_and_one_gibibyte() {
        let options = Options::default();
        assert_eq!((options.cpus(), options.mem), (2, 1 << 30));
    }

    #[test]
    fn sizes_take_the_usual_units() {
        for text in ["1536", "1536m", "1536MiB", "1.5G", "1572864K"] {
            assert_eq!(parse_size(text), Ok(1536 * MIB), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused_while_parsing() {
        let sizes = ["--mem=", "--mem=G", "--mem=1X", "--mem=-1G", "--mem=1M", "--mem=99999999999T"];
        let times = ["--timeout=0", "--timeout=-1", "--timeout=nan", "--timeout=1e30"];
        let others = ["--smp=0", "--numa=0", "--kernel-arg=a b", "--kernel-arg=a;halt", "--boot=pxe"];
        for flag in [&sizes[..], &times, &others].concat() {
            assert!(Options::try_parse_from(["run", flag]).is_err(), "{flag}");
        }
    }

    #[test]
    fn an_initrd_needs_twice_its_size_in_memory() {
        let options = Options::default();
        assert!(options.check_room(400 * MIB).is_ok());
        assert!(options.check_room(600 * MIB).unwrap_err().to_string().ends_with("--mem 1232M"));
        assert!(Options { mem: 8 << 30, ..options }.check_room(image::MAX_SIZE + 1).is_err());
    }
}
