//! Collects the kernel's log, and turns a panic in it into a backtrace with names and lines.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::process::Command;

use anyhow::Result;

use crate::host::{self, process, progress};

pub const PANIC: &str = "kernel panic: ";
pub const CANNOT_BOOT: &str = "cannot boot: ";
/// Starts a line that holds one return address, in hexadecimal.
const FRAME: &str = "  at 0x";

const KEPT_LINES: usize = 10_000;
const LONGEST_LINE: u64 = 4096;

/// Reads the log to its end and returns its last lines. With `echo` it also shows them as they come.
pub fn collect(log: impl Read, echo: bool) -> String {
    let (mut log, mut lines, mut bytes) = (BufReader::new(log), VecDeque::new(), Vec::new());
    while log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes).is_ok_and(|count| count > 0) {
        let line = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        if echo {
            progress::print(&line);
        }
        if lines.len() == KEPT_LINES {
            lines.pop_front();
        }
        lines.push_back(line + "\n");
        bytes.clear();
    }
    lines.into_iter().collect()
}

/// Takes the kernel's last words out of `log`: all from `marker` on, which may start in mid-line.
pub fn cut(log: &mut String, marker: &str) -> String {
    match log.find(marker) {
        Some(start) => log.split_off(start).trim_end().into(),
        None => format!("{marker}(the kernel gave no reason)"),
    }
}

/// `report` with each return address resolved against `kernel`.
pub fn symbolize(report: &str, kernel: &File) -> String {
    let addresses: Vec<_> = report.lines().filter_map(return_address).collect();
    match look_up(&addresses, kernel) {
        Ok(answers) => render(report, &answers),
        Err(error) => format!("{report}\n(the addresses are not resolved: {error:#})"),
    }
}

fn return_address(line: &str) -> Option<u64> {
    u64::from_str_radix(line.strip_prefix(FRAME)?, 16).ok()
}

/// For each address: a line with the address, then two for each function, the innermost first.
fn look_up(addresses: &[u64], kernel: &File) -> Result<String> {
    let mut command = Command::new("addr2line");
    let path = process::inherit_as_path(&mut command, kernel);
    command.args(["--addresses", "--functions", "--inlines", "--demangle", "--exe", &path]);
    // A return address is just past its call, and may belong to the next line or function.
    process::output(command.args(addresses.iter().map(|address| format!("{:#x}", address.wrapping_sub(1)))))
}

fn render(report: &str, answers: &str) -> String {
    let mut answers = answers.lines().peekable();
    let mut lines = Vec::new();
    for line in report.lines() {
        let Some(address) = return_address(line) else {
            lines.push(line.to_owned());
            continue;
        };
        answers.next();
        let mut lead = format!("{FRAME}{address:016x}");
        while let Some(function) = answers.next_if(|answer| !answer.starts_with("0x")) {
            lines.push(format!("{lead} {function} ({})", short_place(answers.next().unwrap_or_default())));
            lead = format!("{:>1$}", "inlined into", lead.len());
        }
    }
    lines.join("\n")
}

/// `file:line`, from the top of the checkout or of Rust's library.
fn short_place(place: &str) -> &str {
    let place = place.split(" (discriminator").next().unwrap_or(place);
    let in_checkout = host::checkout().to_str().and_then(|top| place.strip_prefix(top)?.strip_prefix('/'));
    in_checkout.or_else(|| Some(&place[place.find("/library/")? + 1..])).unwrap_or(place)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_kept_as_lines_whatever_its_bytes() {
        assert_eq!(collect(&b"one\r\n\xfftwo"[..], false), "one\n\u{fffd}two\n");
    }

    #[test]
    fn an_endless_log_keeps_its_end() {
        let log = collect(format!("{}last\n", "line\n".repeat(2 * KEPT_LINES)).as_bytes(), false);
        assert_eq!((log.lines().count(), log.lines().last()), (KEPT_LINES, Some("last")));
    }

    #[test]
    fn a_backtrace_names_inlined_functions_too() {
        let report = "kernel panic: broken\n  at 0xffffffff80000010\n  at 0xffffffff80000020\n";
        let answers = format!(
            "0xffffffff8000000f\nunwrap\n/rust/library/core/src/option.rs:9\nresolve\n\
             {}/kernel/src/view.rs:40 (discriminator 2)\n0xffffffff8000001f\n??\n??:0\n",
            host::checkout().display()
        );
        let expected = [
            "kernel panic: broken",
            "  at 0xffffffff80000010 unwrap (library/core/src/option.rs:9)",
            "           inlined into resolve (kernel/src/view.rs:40)",
            "  at 0xffffffff80000020 ?? (??:0)",
        ];
        assert_eq!(render(report, &answers), expected.join("\n"));
    }
}
