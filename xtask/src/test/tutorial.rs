//! The `tutorial` part: does what docs/tutorial.md says, and gets what it shows.
//!
//! A block marked `file=PATH` is saved there. In a `console` block, a line after `$ ` is a command, and the lines below
//! it are its whole standard output. Three forms are special: `...` stands for any output, a line that starts with
//! `Error` is the standard error of a command that fails, and `^C` interrupts the command.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::invocation::{Finished, Running, finish, wait_for};
use super::{Check, checks};
use crate::build::workspace::{self, Workspace};
use crate::host;

/// The reader's `cargo`, but with a store of the test's own and a time-out.
const CARGO: &str = r#"cargo() {
    case "$1 $2" in
    "licorice "* | "xtask run") set -- "$@" --nvm "$IMAGE" --nvm-size 16M --timeout 150 ;;
    esac
    if [ "$1" = xtask ]; then shift; exec "$XTASK" "$@"; else exec "$REAL_CARGO" "$@"; fi
}"#;
const IMAGE: &str = "licorice.nvm";

pub(super) fn checks() -> Vec<Check> {
    checks!("tutorial": every_command_prints_what_the_page_shows)
}

#[derive(Debug, PartialEq)]
enum Step<'a> {
    Save { path: &'a str, text: &'a str },
    Type { command: &'a str, shown: &'a str },
}

fn steps(page: &str) -> Result<Vec<Step<'_>>> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        let (kind, text) = block.split_once('\n').context("a block is on one line")?;
        if let Some((_, path)) = kind.split_once(" file=") {
            steps.push(Step::Save { path, text });
        } else if let ("console", Some(exchanges)) = (kind, text.strip_prefix("$ ")) {
            for exchange in exchanges.trim_end().split("\n$ ") {
                let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
                steps.push(Step::Type { command, shown });
            }
        } else {
            bail!("this block would go untested:\n{block}");
        }
    }
    Ok(steps)
}

/// Someone at a shell, in a folder that stands for the top of the checkout.
struct Reader {
    top: TempDir,
    folder: PathBuf,
    target: PathBuf,
}

impl Reader {
    fn new() -> Result<Self> {
        let target = Workspace::load()?.target_folder;
        // Not in the temporary folder, which may forbid execution.
        let top = tempfile::Builder::new().prefix("tutorial-").tempdir_in(&target)?;
        Ok(Self { folder: top.path().into(), top, target })
    }

    fn shell(&self, command: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("{CARGO}\n{command}")).current_dir(&self.folder);
        shell.env("XTASK", format!("/proc/{}/exe", std::process::id()));
        shell.env("REAL_CARGO", workspace::cargo().get_program()).env("IMAGE", self.top.path().join(IMAGE));
        // Most dependencies are compiled there already.
        shell.env("CARGO_TARGET_DIR", &self.target).env("LICORICE_OBJECTS", self.top.path().join("objects"));
        shell
    }

    fn enter(&mut self, command: &str, shown: &str) -> Result<()> {
        if let Some(folder) = command.strip_prefix("cd ") {
            self.folder = self.folder.join(folder).canonicalize()?;
            return Ok(());
        }
        if let Some(shown) = shown.strip_suffix("^C") {
            return self.interrupt(command, shown);
        }
        let run = finish(&mut self.shell(command), b"")?;
        run.expect(!run.errors().contains("warning:"), "no warning")?;
        match shown {
            "..." => run.exits(0)?.expect(!run.stdout.is_empty(), "some output"),
            "" => run.exits(0)?.prints(""),
            _ if shown.starts_with("Error") => {
                run.exits(1)?.prints("")?.expect(has_error(&run, shown), shown)
            }
            _ => run.exits(0)?.prints(format!("{shown}\n")),
        }
        .map(drop)
    }

    /// Runs a command until it has printed as much as is shown, and then does what Ctrl-C does.
    fn interrupt(&self, command: &str, shown: &str) -> Result<()> {
        let mut shell = self.shell(command);
        // SAFETY: the closure makes one system call. A job in the background inherits the signal as ignored.
        unsafe { shell.process_group(0).pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
        let mut running = Running::start(&mut shell)?;
        let (group, stdout) = (running.0.id() as i32, running.0.stdout.as_mut().context("it is piped")?);
        let printed = thread::scope(|scope| {
            let reader = scope.spawn(|| io::read_to_string(stdout.take(shown.len() as u64)));
            let waited = wait_for("the output", || Ok(reader.is_finished().then_some(())));
            // SAFETY: the call takes no pointer, and the group's leader has not been waited for.
            unsafe { libc::kill(-group, libc::SIGINT) };
            waited.and(Ok(host::join(reader)?))
        })?;
        running.finish()?.prints("")?.expect(printed == shown, &format!("{shown:?}, not {printed:?}"))?;
        // The emulator lets go of the image a moment after xtask has ended.
        let image = File::open(self.top.path().join(IMAGE))?;
        wait_for("the image's lock", || Ok(image.try_lock().ok()))
    }
}

fn has_error(run: &Finished, line: &str) -> bool {
    run.errors().lines().any(|printed| printed == line)
}

fn every_command_prints_what_the_page_shows() -> Result<()> {
    let page = fs::read_to_string(host::checkout().join("docs/tutorial.md"))?;
    let (steps, mut reader) = (steps(&page)?, Reader::new()?);
    ensure!(!steps.is_empty(), "the page has no steps");
    steps.into_iter().try_for_each(|step| match step {
        Step::Save { path, text } => Ok(fs::write(reader.folder.join(path), text)?),
        Step::Type { command, shown } => reader.enter(command, shown).with_context(|| format!("$ {command}")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_is_a_file_or_commands() {
        let page = "a\n```c file=a.c\nint a;\n```\nb\n```console\n$ one\n$ two\nx\ny\n```\n";
        let expected = [
            Step::Save { path: "a.c", text: "int a;\n" },
            Step::Type { command: "one", shown: "" },
            Step::Type { command: "two", shown: "x\ny" },
        ];
        assert_eq!(steps(page).unwrap(), expected);
        assert!(steps("```sh\nunchecked\n```\n").is_err());
    }
}
