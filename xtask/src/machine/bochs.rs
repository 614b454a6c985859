//! Starts Bochs, which unlike QEMU emulates Intel's VMX. It boots only from a CD image, and has no NVDIMM.
//!
//! Its configuration and its CD are inherited descriptors, so a run leaves no file or lock behind.

use std::fs::File;
use std::io::{self, Write};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Result, ensure};

use super::emulator::{Emulator, Explain, Stop, Streams};
use super::loopback::Listener;
use super::options::{Boot, Firmware, MIB, Options};
use crate::host::{process, progress, tools};

const DEFAULT_MODEL: &str = "corei7_skylake_x";
/// With many more it runs out of timers.
const MOST_CPUS: u32 = 8;
const MOST_MEMORY: u64 = 2048 * MIB;
/// How many instructions make a second for the guest. It is about Bochs's speed, and `slowdown` keeps Bochs
/// from going faster, or a sleep would end at once.
const INSTRUCTIONS_PER_SECOND: u32 = 50_000_000;

/// What of `options` Bochs cannot give, if anything, and what to do about it.
pub fn obstacle(options: &Options) -> Option<&'static str> {
    let obstacles = [
        (options.needs_store, "has no persistent memory and no NVMe; leave out --nvm, --nvm-size and --disk"),
        (options.devices.has_any(), "takes no devices; leave out --forward, --device and --iommu"),
        (options.numa.is_some(), "has one memory node; leave out --numa"),
        (options.tiers.sizes.is_some(), "has one kind of memory; leave out --tiers"),
        (options.icount, "cannot take --icount, which is QEMU's"),
        (options.profile.is_some(), "cannot take --profile"),
        (options.gdb, "has no port for gdb; leave out --gdb"),
        (options.cpus() > MOST_CPUS, "has at most --smp 8"),
        (options.mem > MOST_MEMORY, "has at most --mem 2G"),
        (options.firmware == Firmware::Uefi, "has only a BIOS; leave out --firmware"),
        (options.boot == Some(Boot::Direct), "boots only from a CD image; leave out --boot direct"),
    ];
    obstacles.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle))
}

/// Refuses a `--cpu` that the installed Bochs does not know.
pub fn check_model(options: &Options) -> Result<()> {
    let Some(model) = &options.cpu else { return Ok(()) };
    let help = command()?.args(["--help", "cpu"]).stdin(Stdio::null()).output()?;
    let help = String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).into_owned();
    let is_model = |line: &&str| line.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let models: Vec<_> = help.lines().filter(|line| !line.is_empty()).filter(is_model).collect();
    ensure!(
        models.contains(&model.as_str()),
        "Bochs has no CPU model `{model}`. It has: {}",
        models.join(" ")
    );
    Ok(())
}

fn command() -> Result<Command> {
    let mut command = Command::new(tools::BOCHS.path()?);
    // Bochs always draws its screen, on a terminal that nobody reads. On any other kind it hangs or aborts.
    command.env("TERM", "dumb");
    Ok(command)
}

pub fn start(options: &Options, cd: &File) -> Result<(Emulator, Streams, Explain)> {
    let mut command = command()?;
    let cd = process::inherit_as_path(&mut command, cd);
    let (kernel_log, log_writer) = io::pipe()?;
    let log = process::inherit_as_path(&mut command, &log_writer);
    // Only on a socket does Bochs wait for either end. On a pty it drops bytes in both directions.
    let listener = Listener::open()?;
    let lines = [
        hardware(options),
        format!("ata0-master: type=cdrom, path={cd}, status=inserted"),
        format!("com1: enabled=1, mode=file, dev={log}"),
        format!("com2: enabled=1, mode=socket-client, dev={}", listener.address()?),
    ];
    let configuration = lines.join("\n") + "\n";
    if options.verbose {
        progress::note(&format!("{} with this configuration:\n{configuration}", tools::BOCHS.name()));
    }
    let mut file = tempfile::tempfile()?;
    file.write_all(configuration.as_bytes())?;
    let path = process::inherit_as_path(&mut command, &file);

    // A Bochs with a debugger starts in it, and falls back into it at a triple fault.
    let (debugger_input, mut typist) = io::pipe()?;
    typist.write_all(b"c\nq\n")?;
    let (complaints, writer) = io::pipe()?;
    command.args(["-q", "-f", &path]).stdin(debugger_input).stdout(writer.try_clone()?).stderr(writer);
    let mut emulator = Emulator::start("Bochs", &mut command)?;
    let (from_guest, to_guest) = listener.accept(&mut emulator.child)?;
    let streams = Streams { kernel_log, from_guest, to_guest, complaints: Box::new(complaints) };
    Ok((emulator, streams, Box::new(explain)))
}

/// The lines that describe the machine itself.
fn hardware(options: &Options) -> String {
    let (model, cpus) = (options.cpu.as_deref().unwrap_or(DEFAULT_MODEL), options.cpus());
    let mebibytes = options.mem / MIB;
    // Without VGA's extensions no loader picks a graphics mode, which the display cannot show.
    // What Bochs calls errors are the guest's, such as each EPT violation or a failed VM entry and its cause.
    let errors = if options.verbose { "report" } else { "ignore" };
    format!(
        "cpu: model={model}, count={cpus}, ips={INSTRUCTIONS_PER_SECOND}, reset_on_triple_fault=0
memory: guest={mebibytes}, host={mebibytes}
clock: sync=slowdown, time0=utc
romimage: file=$BXSHARE/BIOS-bochs-latest, options=fastboot
vgaromimage: file=$BXSHARE/VGABIOS-lgpl-latest
vga: extension=none
boot: cdrom
display_library: term
speaker: enabled=0
sound: driver=dummy
port_e9_hack: enabled=1
log: -
panic: action=fatal
error: action={errors}
info: action=ignore"
    )
}

/// Bochs's exit status is the same for every ending, so only its last words tell them apart.
fn explain(_: ExitStatus, messages: &str) -> Stop {
    let endings = [
        ("ACPI control: soft power off", Stop::PoweredOff),
        ("Shutdown port: shutdown requested", Stop::GaveUp),
        ("exception with no resolution", Stop::Reset),
    ];
    if let Some((_, stop)) = endings.into_iter().find(|(words, _)| messages.contains(words)) {
        return stop;
    }
    // The rest is its banner, its plug-ins and its debugger, unless it did not get as far as its own log.
    let panics: Vec<_> = messages.lines().filter(|line| line.contains(">>PANIC<<")).collect();
    let is_started = messages.contains("Bochs x86 Emulator");
    Stop::Other(if is_started || !panics.is_empty() { panics.join("\n") } else { messages.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_words_tell_the_endings_apart() {
        let stop =
            |messages: &str| explain(ExitStatus::default(), &format!("Bochs x86 Emulator 2.7\n{messages}"));
        assert_eq!(stop("p[ACPI  ] >>PANIC<< ACPI control: soft power off"), Stop::PoweredOff);
        assert_eq!(
            stop("p[CPU0  ] >>PANIC<< exception(): 3rd (14) exception with no resolution"),
            Stop::Reset
        );
        assert_eq!(
            stop("i[PLUGIN] loaded\np[SYS ] >>PANIC<< why"),
            Stop::Other("p[SYS ] >>PANIC<< why".into())
        );
    }

    #[test]
    fn the_machine_is_a_skylake_unless_a_model_is_chosen() {
        assert!(hardware(&Options::default()).contains("model=corei7_skylake_x, count=2,"));
        let chosen =
            Options { cpu: Some("ryzen".into()), smp: Some(3), mem: 128 * MIB, ..Options::default() };
        assert!(hardware(&chosen).contains("model=ryzen, count=3,"));
        assert!(hardware(&chosen).contains("guest=128, host=128"));
    }
}
