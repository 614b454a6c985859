//! The `store` part: persistent memory as the user of `cargo xtask run` meets it.

use std::fs::File;
use std::process::Command;

use anyhow::{Result, ensure};

use super::drive::Drive;
use super::invocation::{Running, exec, finish};
use super::kill::Progress;
use super::{Check, checks, programs};

const PAGE: usize = 4096;
/// Where every format has its version.
const VERSION_ADDRESS: usize = 8;

pub(super) fn checks() -> Vec<Check> {
    checks!("store":
        home_survives_a_reboot_and_nothing_else_does,
        every_kind_of_machine_finds_the_store,
        grub_finds_the_store,
        without_an_image_home_is_a_folder_in_memory,
        a_damaged_foreign_newer_or_truncated_image_is_refused_and_unchanged,
        a_second_run_is_refused_until_the_first_has_ended,
        an_image_keeps_its_size_until_it_is_grown,
        a_full_store_says_so_and_keeps_working,
        an_image_of_format_1_opens_and_takes_more_work,
        a_home_of_version_2_opens_and_its_files_grow_past_one_object,
    )
}

/// An image with `/home/note` in it.
fn used_drive() -> Result<Drive> {
    let drive = Drive::new()?;
    drive.exec("", "echo kept > /home/note")?.exits(0)?;
    Ok(drive)
}

fn keeps_its_note(drive: &Drive, flags: &str) -> Result<()> {
    drive.exec(flags, "cat /home/note")?.exits(0)?.prints("kept\n").map(drop)
}

fn home_survives_a_reboot_and_nothing_else_does() -> Result<()> {
    let drive = Drive::new()?;
    let make = "touch /tmp/lost; cd /home; mkdir -p a/b; seq 100000 > a/b/numbers; ln a/b/numbers hard
        ln -s a/b soft; chmod 640 hard; touch -d '2001-02-03 04:05' hard; cp /bin/busybox echo";
    let show = "cd /home; find . | sort | xargs stat -c '%N %A %h %s %Y'; md5sum soft/numbers; ./echo runs";
    let before = drive.exec("", &format!("set -e; {make}; {show}"))?;
    before.exits(0)?.prints_line("runs")?;
    drive.exec("", &format!("set -e; test ! -e /tmp/lost; {show}"))?.exits(0)?.prints(&before.stdout)?;
    drive.check()
}

/// The firmware has been seen to drop the table that lists persistent memory, depending on the size of the others.
fn every_kind_of_machine_finds_the_store() -> Result<()> {
    let drive = used_drive()?;
    ["--translation composed --smp 1 --mem 128M", "--numa 2 --smp 4 --mem 5G", "--accel tcg --cpu Nehalem"]
        .iter()
        .try_for_each(|flags| keeps_its_note(&drive, flags))
}

fn grub_finds_the_store() -> Result<()> {
    keeps_its_note(&used_drive()?, "--boot grub")
}

fn without_an_image_home_is_a_folder_in_memory() -> Result<()> {
    exec("--nvm none", "cd /home; stat -c '%n %u %g' *; echo text > note; cat note")?
        .exits(0)?
        .prints("user 1000 1000\ntext\n")
        .map(drop)
}

fn a_damaged_foreign_newer_or_truncated_image_is_refused_and_unchanged() -> Result<()> {
    let good = used_drive()?.bytes()?;
    let flipped = |bytes: &[u8], address: usize| {
        let mut bytes = bytes.to_vec();
        bytes[address] ^= 0x40;
        bytes
    };
    let cases = [
        ("damaged", flipped(&good, 20)),
        ("damaged", flipped(&good, PAGE + 20)),
        ("newer", flipped(&good, VERSION_ADDRESS)),
        ("truncated", good[..good.len() / 2 + PAGE].to_vec()),
        ("foreign", b"somebody's data\n".repeat(1 << 16)),
        ("foreign", flipped(&vec![0; good.len()], good.len() - 1)),
        ("too small", vec![0; PAGE]),
    ];
    for (reason, bytes) in cases {
        let drive = Drive::holding(&bytes)?;
        let run = drive.exec("", "echo booted")?;
        let says =
            |text: &str| run.expect(run.errors().contains(text), &format!("{text:?} among the errors"));
        run.exits(125)?.prints("")?.expect(!run.errors().contains("panic"), "no panic")?;
        [reason, &drive.path().display().to_string(), "--nvm none"]
            .iter()
            .try_for_each(|text| says(text).map(drop))?;
        ensure!(drive.bytes()? == bytes, "a {reason} image was changed");
    }
    Ok(())
}

fn a_second_run_is_refused_until_the_first_has_ended() -> Result<()> {
    let drive = used_drive()?;
    let mut first = Running::start(drive.run("").args(["--exec", "echo up; cat"]))?;
    ensure!(first.output_line()? == "up\n", "the first run did not come up");
    let second = drive.exec("", "echo booted")?;
    second
        .exits(1)?
        .prints("")?
        .expect(second.errors().contains("--nvm none"), "a way out among the errors")?;
    let tool = drive.twzimg("check", &[])?;
    tool.exits(1)?.expect(tool.errors().contains("in use"), "twzimg to find the image in use")?;
    first.finish()?.exits(0)?;
    keeps_its_note(&drive, "")
}

fn an_image_keeps_its_size_until_it_is_grown() -> Result<()> {
    let drive = used_drive()?;
    let size = || File::open(drive.path())?.metadata().map(|file| file.len());
    let old = size()?;
    keeps_its_note(&drive, "--nvm-size 4M")?;
    keeps_its_note(&drive, "--nvm-size 64M")?;
    ensure!(size()? == old, "--nvm-size changed an image that was there");
    drive.twzimg("grow", &["33M"])?.exits(0)?;
    let fill = "dd if=/dev/zero of=/home/large bs=1M count=24 2>/dev/null && cat /home/note";
    drive.exec("", fill)?.exits(0)?.prints("kept\n").map(drop)
}

fn a_full_store_says_so_and_keeps_working() -> Result<()> {
    let drive = used_drive()?;
    let fill = "cd /home; dd if=/dev/zero of=large bs=64k 2>&1 | grep -o 'No space'
        n=0; while mkdir folder$n 2>/tmp/error; do n=$((n + 1)); done; grep -o 'No space' /tmp/error; cat note";
    drive.exec("", fill)?.prints("No space\nNo space\nkept\n")?;
    drive.check()?;
    let empty =
        "cd /home; cat note; rm large && dd if=/dev/zero of=again bs=1M count=12 2>/dev/null && echo room";
    drive.exec("", empty)?.exits(0)?.prints("kept\nroom\n")?;
    drive.check()
}

/// An image that an earlier release made.
pub fn unpacked(name: &str) -> Result<Drive> {
    let packed = programs::source("kill").join(name);
    Drive::holding(&finish(Command::new("gzip").arg("-dc").arg(packed), b"")?.exits(0)?.stdout)
}

/// The image is never to be made again. It holds 60 steps of each of the kill test's workers, then more of the
/// ledger's up to a kill, and `note`.
fn an_image_of_format_1_opens_and_takes_more_work() -> Result<()> {
    let drive = unpacked("format-1.nvm.gz")?;
    drive.check()?;
    Progress::all_at(60).advance(&drive, 20)?;
    drive.exec("", "cd /home; cat note; stat -c '%a %Y' note")?.prints("kept\n640 1000000000\n")?;
    drive.check()
}

/// The image is never to be made again.
fn a_home_of_version_2_opens_and_its_files_grow_past_one_object() -> Result<()> {
    let drive = unpacked("home-2.nvm.gz")?;
    drive.check()?;
    let read =
        "cd /home; cat note; stat -c '%a %Y' note; seq 5000 | cmp - link/numbers; stat -c %u link/numbers
        dd if=sparse bs=1M skip=900 count=1 2>/dev/null | head -c 4; tail -c 4 sparse";
    drive.exec("", read)?.exits(0)?.prints("kept\n640 1000000000\n1000\nend\nend\n")?;
    drive.exec("", "truncate -s 5G /home/sparse && echo far >> /home/sparse")?.exits(0)?;
    drive.exec("", read)?.exits(0)?.prints("kept\n640 1000000000\n1000\nend\nfar\n")?;
    drive.check()
}
