//! Shows what long steps are doing, on standard error only.
//!
//! A terminal gets one live line for each step. Elsewhere a step prints a line when it starts, now and then
//! while it runs, and when it ends. A step that is quick and had nothing to do prints nothing.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{process, terminal};

/// How long a step runs before it gets a live line.
const GRACE: Duration = Duration::from_secs(1);
/// How often a step reports where there is no live display.
const HEARTBEAT: Duration = Duration::from_secs(20);
/// How many lines of a failed command's output its error holds.
const KEPT_LINES: usize = 400;

static DISPLAY: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static VERBOSE: AtomicBool = AtomicBool::new(false);

/// From now on, passes the output of every step through.
pub fn be_verbose() {
    VERBOSE.store(true, Ordering::Relaxed);
}

/// Prints `text` and a line break on standard error, whatever state the terminal is in.
pub fn print(text: &str) {
    let mut text = format!("{text}\n");
    if terminal::garbles_standard_error() {
        text = text.replace('\n', "\r\n");
    }
    if cfg!(test) {
        // Only this is kept out of the test harness's own output.
        return eprint!("{text}");
    }
    // There is nowhere to report that standard error is closed.
    let _ = DISPLAY.suspend(|| io::stderr().write_all(text.as_bytes()));
}

/// Prints a message of xtask's own.
pub fn note(message: &str) {
    print(&format!("xtask: {message}"));
}

/// One activity on the display.
pub struct Step {
    /// Holds the activity as its prefix, and what the step is doing as its message.
    line: ProgressBar,
    is_announced: Cell<bool>,
    /// Dropping this ends the thread that keeps the display alive.
    _running: mpsc::Sender<()>,
}

impl Step {
    /// A step with work to do.
    pub fn start(activity: &str) -> Self {
        let step = Self::tentative(activity);
        step.announce();
        step
    }

    /// A step that prints nothing unless it is slow or [announced](Self::announce).
    pub fn tentative(activity: &str) -> Self {
        let style = ProgressStyle::with_template("{spinner} {prefix} ({elapsed}) {wide_msg:.dim}");
        let line = ProgressBar::hidden().with_style(style.expect("the template is valid"));
        line.set_prefix(activity.to_owned());
        let (running, ended) = mpsc::channel();
        let shown = line.clone();
        thread::spawn(move || {
            let outlasts = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if !DISPLAY.is_hidden() && outlasts(GRACE) {
                DISPLAY.add(shown.clone()).enable_steady_tick(Duration::from_millis(120));
            }
            while DISPLAY.is_hidden() && outlasts(HEARTBEAT) {
                note(&format!(
                    "{} ({} s) {:.60}",
                    shown.prefix(),
                    shown.elapsed().as_secs(),
                    shown.message()
                ));
            }
        });
        Self { line, is_announced: Cell::new(false), _running: running }
    }

    /// Says that the step has work to do.
    pub fn announce(&self) {
        if !self.is_announced.replace(true) && DISPLAY.is_hidden() {
            note(&format!("{} ...", self.line.prefix()));
        }
    }

    /// Says what the step is doing right now.
    pub fn show(&self, detail: &str) {
        self.line.set_message(ending(detail.trim()).to_owned());
    }

    /// Runs `command` as part of this step. If it fails, the error holds the end of its output.
    pub fn run(&self, command: &mut Command) -> Result<()> {
        self.run_watching(command, |line| self.show(line))
    }

    /// Like [`run`](Self::run), but `watch` decides what each line of output means for the display.
    pub fn run_watching(&self, command: &mut Command, mut watch: impl FnMut(&str)) -> Result<()> {
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let child = process::spawn_tied(command, libc::SIGTERM);
        // The pipe cannot end while `command` holds its writers.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = child?;

        let mut kept = VecDeque::new();
        for line in BufReader::new(reader).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line).into_owned();
            watch(&line);
            if VERBOSE.load(Ordering::Relaxed) {
                print(&line);
                continue;
            }
            if kept.len() == KEPT_LINES {
                kept.pop_front();
            }
            kept.push_back(line);
        }
        let status = child.wait()?;
        let program = Path::new(command.get_program()).file_name().unwrap_or_default().display();
        ensure!(status.success(), "{program} ended with {status}\n{}", Vec::from(kept).join("\n"));
        Ok(())
    }

    /// Ends a step that succeeded.
    pub fn finish(self) {
        if self.is_announced.get() {
            note(&format!("{}: done in {:.1} s", self.line.prefix(), self.line.elapsed().as_secs_f32()));
        }
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.line.finish_and_clear();
        DISPLAY.remove(&self.line);
    }
}

/// A short line whole, and of a long compiler command the last word, which names the file.
fn ending(line: &str) -> &str {
    if line.len() > 200 { line.rsplit(' ').next().unwrap_or(line) } else { line }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_command_reports_its_status_and_both_streams() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo out; echo err >&2; exit 3"]);
        let error = Step::tentative("testing").run(&mut command).unwrap_err();
        assert_eq!(error.to_string(), "sh ended with exit status: 3\nout\nerr");
    }
}
