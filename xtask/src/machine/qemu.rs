//! Starts QEMU, and makes sure that it ends.
//!
//! Everything reaches it through inherited descriptors, so a run leaves no file or socket behind.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};

use super::options::{Accel, Boot, MIB, Options, word};
use super::plan::Attempt;
use super::{Nvm, gdb, grub};
use crate::build::Kernel;
use crate::host::{process, progress, tools};

/// A running QEMU. It is killed when this is dropped, or when the thread that started it ends.
pub struct Qemu {
    child: Child,
    monitor: UnixStream,
}

/// What flows in and out of QEMU. Each reader ends when QEMU does.
pub struct Streams {
    /// The first serial port.
    pub kernel_log: PipeReader,
    /// The second serial port.
    pub from_guest: ChildStdout,
    pub to_guest: ChildStdin,
    /// QEMU's own messages.
    pub complaints: ChildStderr,
}

/// Why QEMU ended.
pub enum Stop {
    PoweredOff,
    /// The CPU was reset, as by a triple fault.
    Reset,
    /// The guest wrote to the debug-exit port, QEMU failed, or it was killed.
    Other(ExitStatus),
}

impl Qemu {
    pub fn start(
        options: &Options,
        attempt: Attempt,
        kernel: &Kernel,
        initrd: &File,
    ) -> Result<(Self, Streams)> {
        let mut command = Command::new(tools::QEMU.path()?);
        command.args(hardware(options, attempt));
        if let Some(nvm) = &options.nvm {
            nvm.attach(&mut command);
        }

        let translation = format!("translation={}", word(attempt.translation));
        // Should the firmware ever hide the image, /home must not quietly end with the run.
        let store = format!("store={}", if options.nvm.is_some() { "required" } else { "auto" });
        let command_line = [&[translation, store][..], &options.kernel_args].concat().join(" ");
        let cd_image;
        match options.boot {
            Boot::Direct => {
                let [kernel, initrd] =
                    [&kernel.file, initrd].map(|file| process::inherit_as_path(&mut command, file));
                command.args(["-kernel", &kernel, "-initrd", &initrd, "-append", &command_line]);
            }
            Boot::Grub => {
                cd_image = grub::make_image(&kernel.file, initrd, &command_line)?;
                let path = process::inherit_as_path(&mut command, &cd_image);
                command.args(["-drive", &format!("file={path},format=raw,media=cdrom"), "-boot", "order=d"]);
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
        command.args([
            "-chardev",
            &format!("socket,id=monitor,fd={descriptor}"),
            "-mon",
            "monitor,mode=control",
        ]);

        let _listener =
            options.gdb.then(|| gdb::prepare(&mut command, &kernel.path, &options.symbols)).transpose()?;
        if options.verbose {
            let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
            progress::note(&format!("{} {}", tools::QEMU.name(), words.join(" ")));
        }

        // In a group of its own, QEMU does not see the terminal's Ctrl-C and race xtask to report it.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = process::spawn_tied(&mut command, libc::SIGKILL)?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(to_guest), Some(from_guest), Some(complaints)) = pipes else {
            unreachable!("all are piped")
        };
        Ok((Self { child, monitor }, Streams { kernel_log, from_guest, to_guest, complaints }))
    }

    /// Ends the machine as a power cut would.
    pub fn cut_power(&mut self) {
        // This fails only if QEMU has ended already.
        let _ = self.child.kill();
    }

    pub fn wait(&mut self) -> Result<Stop> {
        let status = self.child.wait().context("cannot wait for QEMU")?;
        if !status.success() {
            return Ok(Stop::Other(status));
        }
        // An error here only cuts short what QEMU had said.
        let mut events = String::new();
        let _ = self.monitor.read_to_string(&mut events);
        let reason = events.lines().find_map(|line| {
            let event: serde_json::Value = serde_json::from_str(line).ok()?;
            (event["event"] == "SHUTDOWN").then(|| event["data"]["reason"].as_str().map(String::from))?
        });
        Ok(match reason.as_deref() {
            Some("guest-shutdown") => Stop::PoweredOff,
            Some("guest-reset") | None => Stop::Reset,
            Some(_) => Stop::Other(status),
        })
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        self.cut_power();
        let _ = self.child.wait();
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
    let (cpus, mebibytes) = (options.cpus(), options.mem >> 20);
    add("-accel", word(attempt.accel));
    add("-cpu", options.cpu.clone().unwrap_or(default_cpu.into()));
    let slot = |nvm: &Nvm| format!(",slots=1,maxmem={}M", mebibytes + nvm.size().div_ceil(MIB));
    add("-m", format!("{mebibytes}M{}", options.nvm.as_deref().map(slot).unwrap_or_default()));
    if options.icount {
        add("-icount", "shift=0,sleep=off".into());
    }
    let Some(nodes) = options.numa else {
        add("-smp", cpus.to_string());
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
