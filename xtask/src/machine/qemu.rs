//! Starts QEMU.
//!
//! Everything reaches it through inherited descriptors, so a run leaves no file or socket behind.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus, Stdio};

use std::path::Path;
use std::sync::mpsc;
use std::thread;

use anyhow::{Result, bail};

use super::emulator::{Emulator, Explain, Stop, Streams};
use super::options::{Accel, Firmware, MIB, Options, word};
use super::plan::Attempt;
use super::{Store, gdb, kernel_log};
use crate::build::Kernel;
use crate::host::{process, progress, tools};

/// QEMU's status after the kernel writes to the debug-exit port: for a panic, and when it cannot boot.
const GAVE_UP: [i32; 2] = [125, 123];

/// What the machine starts from.
pub enum Medium<'a> {
    Direct { initrd: &'a File, command_line: &'a str },
    Cd(&'a File),
}

pub fn start(
    options: &Options,
    attempt: Attempt,
    kernel: &Kernel,
    medium: Medium,
) -> Result<(Emulator, Streams, Explain)> {
    let mut command = Command::new(tools::QEMU.path()?);
    command.args(hardware(options, attempt));
    attach_devices(&mut command, options);
    if let Some(profile) = &options.profile {
        let path = process::inherit_as_path(&mut command, &profile.samples);
        command.args(["-chardev", &format!("file,id=profile,path={path}")]);
        command.args(["-device", "isa-debugcon,iobase=0x504,chardev=profile"]);
    }
    if options.firmware == Firmware::Uefi {
        command.arg("-bios").arg(tools::OVMF.path()?);
    }
    match medium {
        Medium::Direct { initrd, command_line } => {
            let [kernel, initrd] =
                [&kernel.file, initrd].map(|file| process::inherit_as_path(&mut command, file));
            command.args(["-kernel", &kernel, "-initrd", &initrd, "-append", command_line]);
        }
        Medium::Cd(image) => {
            let path = process::inherit_as_path(&mut command, image);
            command.args(["-drive", &format!("file={path},format=raw,media=cdrom,if=none,id=cd")]);
            command.args(["-device", "ide-cd,drive=cd,bootindex=0"]);
        }
    }

    let (kernel_log, log_writer) = io::pipe()?;
    let log = process::inherit_as_path(&mut command, &log_writer);
    command.args(["-chardev", &format!("file,id=log,path={log}"), "-serial", "chardev:log"]);
    command.args(["-chardev", "stdio,id=link,signal=off", "-serial", "chardev:link"]);

    // Only the monitor's events tell a power-off from a reset, and it sends none until it is greeted.
    let (mut monitor, far_end) = UnixStream::pair()?;
    monitor.write_all(b"{\"execute\": \"qmp_capabilities\"}\n")?;
    let descriptor = process::inherit(&mut command, &far_end);
    command.args(["-chardev", &format!("socket,id=monitor,fd={descriptor}"), "-mon", "monitor,mode=control"]);

    let _listener =
        options.gdb.then(|| gdb::prepare(&mut command, &kernel.path, &options.symbols)).transpose()?;
    if options.verbose {
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        progress::note(&format!("{} {}", tools::QEMU.name(), words.join(" ")));
    }

    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut emulator = Emulator::start("QEMU", &mut command)?;
    let child = &mut emulator.child;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(input), Some(output), Some(errors)) = pipes else { unreachable!("all are piped") };
    let streams = Streams {
        kernel_log,
        from_guest: Box::new(output),
        to_guest: Box::new(input),
        complaints: Box::new(errors),
    };
    Ok((emulator, streams, Box::new(|status, messages| explain(status, messages, monitor))))
}

/// Boots another system's `kernel` in the machine that Licorice would get, and returns what its first serial port showed.
/// `options` must name the accelerator and a time-out.
pub fn run_other(kernel: &Path, initrd: &File, command_line: &str, options: &Options) -> Result<String> {
    let mut command = Command::new(tools::QEMU.path()?);
    command.args(hardware(options, Attempt { accel: options.accel, translation: options.translation }));
    attach_devices(&mut command, options);
    let (initrd, (console, writer)) = (process::inherit_as_path(&mut command, initrd), io::pipe()?);
    command.arg("-kernel").arg(kernel).args([
        "-initrd",
        &initrd,
        "-append",
        command_line,
        "-serial",
        "stdio",
    ]);
    command.stdin(Stdio::null()).stderr(writer.try_clone()?).stdout(writer);
    let mut emulator = Emulator::start("QEMU", &mut command)?;
    drop(command);
    let (sender, ended) = mpsc::channel();
    thread::spawn(move || sender.send(kernel_log::collect(console, false)));
    let shown = ended.recv_timeout(options.timeout.unwrap_or_default());
    emulator.cut_power();
    shown.or_else(|_| bail!("timed out:\n{}", ended.recv()?))
}

fn attach_devices(command: &mut Command, options: &Options) {
    // Otherwise SeaBIOS sets up queues for each drive, in memory where QEMU then puts the end of the initrd.
    command.args(["-boot", "strict=on"]);
    if options.has_iommu() {
        command.args(["-device", "intel-iommu,intremap=off"]);
    }
    options.store.iter().for_each(|store| store.attach(command));
    command.args(options.devices.arguments(options.has_iommu()));
}

fn explain(status: ExitStatus, messages: &str, mut monitor: UnixStream) -> Stop {
    match status.code() {
        Some(0) => {}
        Some(code) if GAVE_UP.contains(&code) => return Stop::GaveUp,
        _ => return Stop::Other(messages.into()),
    }
    // An error here only cuts short what QEMU had said.
    let mut events = String::new();
    let _ = monitor.read_to_string(&mut events);
    let reason = events.lines().find_map(|line| {
        let event: serde_json::Value = serde_json::from_str(line).ok()?;
        (event["event"] == "SHUTDOWN").then(|| event["data"]["reason"].as_str().map(String::from))?
    });
    match reason.as_deref() {
        Some("guest-shutdown") => Stop::PoweredOff,
        Some("guest-reset") | None => Stop::Reset,
        Some(_) => Stop::Other(messages.into()),
    }
}

/// The arguments that describe the machine itself.
fn hardware(options: &Options, attempt: Attempt) -> Vec<String> {
    let fixed = "-machine q35 -nodefaults -no-user-config -no-reboot -display none -nic none \
                 -device isa-debug-exit,iobase=0xf4,iosize=4";
    let mut arguments: Vec<_> = fixed.split(' ').map(String::from).collect();
    let mut add = |flag: &str, value: String| arguments.extend([flag.into(), value]);

    // 48 address bits give the emulated CPU 262,144 logical slots; the default of 40 gives 1,024.
    let default_cpu = if attempt.accel == Accel::Kvm { "host" } else { "max,phys-bits=48" };
    let (cpus, mebibytes) = (options.cpus(), options.memory() >> 20);
    add("-accel", word(attempt.accel));
    add("-cpu", options.cpu.clone().unwrap_or(default_cpu.into()));
    let store = options.store.as_deref().filter(|store| !store.is_disk).map(Store::size);
    let tier = options.tiers.sizes.filter(|sizes| sizes.is_nvm).map(|sizes| sizes.slow);
    let modules: Vec<u64> = store.into_iter().chain(tier).map(|size| size.div_ceil(MIB)).collect();
    let slots = format!(",slots={},maxmem={}M", modules.len(), mebibytes + modules.iter().sum::<u64>());
    add("-m", format!("{mebibytes}M{}", if modules.is_empty() { "" } else { &slots }));
    options.plugin.iter().for_each(|plugin| add("-plugin", plugin.clone()));
    if options.icount {
        add("-icount", "shift=0,sleep=off".into());
    }
    let Some(nodes) = options.numa else {
        add("-smp", cpus.to_string());
        arguments.extend(options.tiers.arguments(cpus));
        return arguments;
    };
    // A socket cannot span nodes, so each CPU gets its own.
    add("-smp", format!("{cpus},sockets={cpus}"));
    for node in 0..nodes {
        let boundary = |node: u32| mebibytes * u64::from(node) / u64::from(nodes);
        add(
            "-object",
            format!("memory-backend-ram,id=node{node},size={}M", boundary(node + 1) - boundary(node)),
        );
        let own_cpus = (0..cpus).filter(|cpu| cpu * nodes / cpus == node).map(|cpu| format!(",cpus={cpu}"));
        add("-numa", format!("node,nodeid={node},memdev=node{node}{}", own_cpus.collect::<String>()));
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(options: &Options, accel: Accel) -> String {
        hardware(options, Attempt { accel, translation: options.translation }).join(" ")
    }

    #[test]
    fn the_guest_has_no_network() {
        assert!(line(&Options::default(), Accel::Tcg).contains("-nic none"));
    }

    #[test]
    fn the_cpu_model_follows_the_accelerator_unless_it_is_chosen() {
        assert!(line(&Options::default(), Accel::Kvm).contains("-accel kvm -cpu host "));
        assert!(line(&Options::default(), Accel::Tcg).contains("-accel tcg -cpu max,phys-bits=48 "));
        let chosen = Options { cpu: Some("Nehalem".into()), ..Options::default() };
        assert!(line(&chosen, Accel::Kvm).contains("-cpu Nehalem "));
    }

    #[test]
    fn nodes_share_out_all_the_memory_and_every_cpu() {
        let line = line(&Options { numa: Some(3), smp: Some(4), ..Options::default() }, Accel::Tcg);
        for (node, size, cpus) in [(0, 341, "cpus=0,cpus=1"), (1, 341, "cpus=2"), (2, 342, "cpus=3")] {
            assert!(
                line.contains(&format!("size={size}M -numa node,nodeid={node},memdev=node{node},{cpus}"))
            );
        }
    }
}
