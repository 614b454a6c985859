//! The `disk` part's checks: `--disk` as its user meets it. Lost and torn writes are for the disk crate's simulation.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

use super::drive::Drive;
use super::invocation::{Finished, Running, add, finish};
use super::kill::{self, Progress};
use super::{Check, checks, is_long, programs, store};

const PAGE: usize = 4096;
/// The first block that can hold a frame.
const HEAP: usize = 512 * PAGE;

pub(super) fn checks() -> Vec<Check> {
    checks!("disk":
        data_four_times_the_size_of_memory_comes_back,
        a_killed_machine_keeps_all_that_was_acknowledged,
        home_survives_a_reboot_and_twzimg_reads_and_writes_it,
        a_damaged_page_gives_eio_or_sigbus_and_spares_the_others,
        a_write_error_reaches_the_program_and_loses_nothing,
        a_full_disk_says_so_and_keeps_working,
        a_damaged_foreign_newer_or_truncated_disk_is_refused_and_unchanged,
        a_disk_of_format_1_opens_and_takes_more_work,
    )
}

/// A disk, and the program `pages` for the guest.
struct Paged(Drive, TempPath);

impl Paged {
    fn new(size: &str) -> Result<Self> {
        let drive = Drive::new()?.into_disk();
        drive.twzimg("create", &[size, "--disk"])?.exits(0)?;
        Ok(Self(drive, programs::c("disk/pages.c", "-O2")?))
    }

    /// Errors go among the output, in their order.
    fn command(&self, flags: &str, script: &str) -> Command {
        let mut command = self.0.run(flags);
        command.args(add(&self.1, "/bin/pages")).args(["--exec", &format!("exec 2>&1; cd /home; {script}")]);
        command
    }

    fn exec(&self, flags: &str, script: &str) -> Result<Finished> {
        finish(&mut self.command(flags, script), b"")
    }
}

/// Nothing syncs the swapped pages but eviction and the power-off.
fn data_four_times_the_size_of_memory_comes_back() -> Result<()> {
    let disk = Paged::new("600M")?;
    disk.exec("--mem 128M", "pages write large 512 && pages swap large 3000")?.exits(0)?.prints("")?;
    disk.exec("--mem 128M --translation composed", "pages read large")?
        .exits(0)?
        .prints("131072 pages, 3000 swapped\n")
        .map(drop)
}

fn a_killed_machine_keeps_all_that_was_acknowledged() -> Result<()> {
    let progress = Progress::of(&["journal", "keys", "ledger", "tree"]);
    kill::survives(Drive::new()?.into_disk(), progress, if is_long() { 100 } else { 3 })
}

fn home_survives_a_reboot_and_twzimg_reads_and_writes_it() -> Result<()> {
    let (drive, letter) = (Drive::new()?.into_disk(), tempfile::NamedTempFile::new()?);
    let make = "cd /home; mkdir -p a/b; seq 100000 > a/b/numbers; ln -s a/b soft; cp /bin/busybox echo";
    let show = "cd /home; find a soft | xargs stat -c '%N %A %h %s %Y'; md5sum soft/numbers; ./echo runs";
    let before = drive.exec("", &format!("set -e; {make}; {show}"))?;
    before.exits(0)?.prints_line("runs")?;
    drive.check()?;
    let numbers: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    drive.twzimg("get", &["a/b/numbers", "-"])?.exits(0)?.prints(numbers)?;
    fs::write(&letter, "from the host\n")?;
    drive.twzimg("put", &[&letter.path().to_string_lossy(), "letter"])?.exits(0)?;
    drive.twzimg("grow", &["100M"])?.exits(0)?;
    let more = "cat letter; dd if=/dev/zero of=room bs=1M count=1 2>/dev/null; fallocate -l 70M room";
    drive
        .exec("--iommu off --smp 1", &format!("set -e; {show}; {more}"))?
        .exits(0)?
        .prints(before.output() + "from the host\n")?;
    drive.check()
}

/// Flips a bit in every block that starts with `start`.
fn damage(drive: &Drive, start: &[u8]) -> Result<()> {
    let (bytes, file) = (drive.bytes()?, File::options().write(true).open(drive.path())?);
    let places: Vec<_> =
        (HEAP..bytes.len()).step_by(PAGE).filter(|&it| bytes[it..].starts_with(start)).collect();
    ensure!(!places.is_empty(), "no block starts with {}", start.escape_ascii());
    places.iter().try_for_each(|place| Ok(file.write_all_at(&[bytes[place + 99] ^ 1], *place as u64 + 99)?))
}

fn a_damaged_page_gives_eio_or_sigbus_and_spares_the_others() -> Result<()> {
    let disk = Paged::new("64M")?;
    disk.exec("", "pages write file 1")?.exits(0)?;
    damage(&disk.0, b"\x64\0\0\0page")?;
    let check = disk.0.twzimg("check", &[])?;
    check.exits(1)?.expect(check.errors().contains("wrong checksum"), "twzimg to name the page")?;
    let script = "for page in 99 100 101; do pages probe file $page; done
        cp file /tmp/copy 2>&1 | grep -o 'I/O error'; rm file; pages write again 2; pages read again";
    disk.exec("", script)?
        .exits(0)?
        .prints("read touched\nEIO SIGBUS\nread touched\nI/O error\n512 pages, 0 swapped\n")?;
    disk.0.check()
}

/// Runs each of `scripts` in one boot. During the second and the fourth, the host refuses every write to the disk.
fn with_failing_writes(disk: &Paged, scripts: &[&str]) -> Result<Finished> {
    let mut command = disk.command("", &scripts.join("; echo next; read line; "));
    // SAFETY: `signal` is safe to call between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGXFSZ, libc::SIG_IGN))) };
    let (mut machine, mut output) = (Running::start(&mut command)?, String::new());
    for limit in [0, u64::MAX].into_iter().cycle().take(scripts.len() - 1) {
        loop {
            match machine.output_line()? {
                line if line == "next\n" => break,
                line if line.is_empty() => return machine.finish().context(output),
                line => output += &line,
            }
        }
        machine.limit_qemus_files(limit)?;
        machine.send_line()?;
    }
    let mut run = machine.finish()?;
    run.stdout.splice(..0, output.into_bytes());
    Ok(run)
}

fn a_write_error_reaches_the_program_and_loses_nothing() -> Result<()> {
    let disk = Paged::new("64M")?;
    let scripts = [
        "pages write file 1; echo old > note; sync",
        "pages swap file 10; sync file; pages read file; mkdir folder 2>&1 | grep -o 'I/O error'",
        "sync file && echo synced; echo new > note; sync",
        "pages swap file 5",
    ];
    let run = with_failing_writes(&disk, &scripts)?;
    run.prints("sync: file: I/O error\n256 pages, 10 swapped\nI/O error\nsynced\n")?;
    run.exits(1)?.expect(run.errors().contains("could not write"), "the power-off to report the loss")?;
    disk.0.check()?;
    disk.exec("", "pages read file; cat note")?.exits(0)?.prints("256 pages, 10 swapped\nnew\n").map(drop)
}

/// A page that is rewritten needs a second block for a while, so that is done while the disk is full.
fn a_full_disk_says_so_and_keeps_working() -> Result<()> {
    let disk = Paged::new("64M")?;
    let fill = "pages write file 32; dd if=/dev/zero of=rest bs=64k 2>&1 | grep -o 'No space'
        n=0; while mkdir folder$n 2>/tmp/error; do n=$((n + 1)); done; grep -o 'No space' /tmp/error
        pages swap file 8192; sync file; pages read file
        rm rest; pages write again 12; pages read again";
    disk.exec("", fill)?
        .exits(0)?
        .prints("No space\nNo space\n8192 pages, 8192 swapped\n3072 pages, 0 swapped\n")?;
    disk.0.check()
}

fn a_damaged_foreign_newer_or_truncated_disk_is_refused_and_unchanged() -> Result<()> {
    let made = |size, flags: &[&str]| {
        let drive = Drive::new()?;
        drive.twzimg("create", &[&[size], flags].concat())?.exits(0)?;
        drive.bytes()
    };
    let good = made("64M", &["--disk"])?;
    let flipped = |addresses: &mut dyn Iterator<Item = usize>| {
        let mut bytes = good.clone();
        addresses.for_each(|address| bytes[address] ^= 0x40);
        bytes
    };
    let superblocks = (HEAP..good.len()).step_by(PAGE).filter(|&it| good[it..].starts_with(b"LICORICE"));
    let cases = [
        ("newer", flipped(&mut [8].into_iter())),
        ("damaged: an anchor", flipped(&mut [PAGE, 2 * PAGE].into_iter())),
        ("damaged: frame 0", flipped(&mut superblocks.into_iter())),
        ("truncated", good[..good.len() / 2].to_vec()),
        ("foreign", b"somebody's data\n".repeat(1 << 18)),
        ("foreign", made("4M", &[])?),
    ];
    for (reason, bytes) in cases {
        let drive = Drive::holding(&bytes)?.into_disk();
        let run = drive.exec("", "echo booted")?;
        run.exits(125)?.prints("")?.expect(!run.errors().contains("panic"), "no panic")?;
        for text in [reason, &drive.path().display().to_string(), "--disk FILE"] {
            run.expect(run.errors().contains(text), &format!("{text:?} among the errors"))?;
        }
        ensure!(drive.bytes()? == bytes, "a disk that is {reason} was changed");
    }
    let drive = Drive::holding(&good)?;
    let run = drive.exec("", "echo booted")?;
    run.exits(1)?.expect(run.errors().contains("is a disk, for --disk"), "--nvm to refuse a disk")?;
    ensure!(drive.bytes()? == good, "--nvm changed a disk");
    Ok(())
}

/// The disk is never to be made again. It holds `note`, 60 steps of each of the kill test's workers, and then more of
/// the ledger's up to a kill, so that its journal has records.
fn a_disk_of_format_1_opens_and_takes_more_work() -> Result<()> {
    let drive = store::unpacked("format-1.disk.gz")?.into_disk();
    drive.check()?;
    drive.twzimg("get", &["note", "-"])?.exits(0)?.prints("kept\n")?;
    Progress::all_at(60).advance(&drive, 20)?;
    drive.check()
}
