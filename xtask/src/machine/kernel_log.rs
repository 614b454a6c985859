//! Collects the kernel's log, and turns a panic in it into a backtrace with names and lines.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use addr2line::Loader;

use crate::host::{process, progress};
use crate::symbols::functions_at;

pub const PANIC: &str = "kernel panic: ";
pub const CANNOT_BOOT: &str = "cannot boot: ";
pub const STORE_REFUSED: &str = "cannot boot: store: ";
pub const NOT_WRITTEN: &str = "disk: the last changes could not be written";
/// Starts a line that holds one return address, in hexadecimal.
const FRAME: &str = "  at 0x";

const KEPT_LINES: usize = 10_000;
const LONGEST_LINE: u64 = 4096;

/// Reads the log to its end and returns its last lines. With `echo` it also shows them as they come.
pub fn collect(log: impl Read, echo: bool) -> String {
    let (mut log, mut lines, mut bytes) = (BufReader::new(log), VecDeque::new(), Vec::new());
    while log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes).is_ok_and(|count| count > 0) {
        let line = without_escapes(&String::from_utf8_lossy(&bytes)).trim_end().to_owned();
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

/// Firmware and loaders take the port for a screen, and would clear the user's.
fn without_escapes(line: &str) -> String {
    let mut pieces = line.split("\x1b[");
    let first = pieces.next().into_iter();
    let is_final = |c: char| ('@'..='~').contains(&c);
    first.chain(pieces.map(|piece| piece.split_once(is_final).map_or("", |(_, rest)| rest))).collect()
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
    match Loader::new(process::path_of(kernel)) {
        // A return address is just past its call, and may belong to the next line or function.
        Ok(symbols) => render(report, |address| {
            functions_at(&symbols, address.wrapping_sub(1))
                .into_iter()
                .map(|(name, place)| name + &place)
                .collect()
        }),
        Err(error) => format!("{report}\n(the kernel's symbols cannot be read: {error})"),
    }
}

fn render(report: &str, functions_at: impl Fn(u64) -> Vec<String>) -> String {
    let resolve = |line: &str| {
        let address = line.strip_prefix(FRAME).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let between = format!("\n{:>1$} ", "inlined into", line.len());
        match address.map(&functions_at).unwrap_or_default().join(&between) {
            functions if functions.is_empty() => line.to_owned(),
            functions => format!("{line} {functions}"),
        }
    };
    report.lines().map(resolve).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_kept_as_lines_whatever_its_bytes() {
        assert_eq!(collect(&b"one\r\n\xfftwo"[..], false), "one\n\u{fffd}two\n");
    }

    #[test]
    fn what_firmware_draws_cannot_clear_the_users_terminal() {
        assert_eq!(collect(&b"\x1b[2J\x1b[01;01Hone \x1b[=3h[two]\x1b[0"[..], false), "one [two]\n");
    }

    #[test]
    fn an_endless_log_keeps_its_end() {
        let log = collect(format!("{}last\n", "line\n".repeat(2 * KEPT_LINES)).as_bytes(), false);
        assert_eq!((log.lines().count(), log.lines().last()), (KEPT_LINES, Some("last")));
    }

    #[test]
    fn a_backtrace_names_inlined_functions_and_keeps_unknown_addresses() {
        let report = "kernel panic: broken\n  at 0xffffffff80000010\n  at 0x0";
        let functions_at = |address| if address == 0 { vec![] } else { vec!["inner".into(), "outer".into()] };
        let expected = [
            "kernel panic: broken",
            "  at 0xffffffff80000010 inner",
            "           inlined into outer",
            "  at 0x0",
        ];
        assert_eq!(render(report, functions_at), expected.join("\n"));
    }

    #[test]
    fn an_address_resolves_to_its_function_and_file() {
        // SAFETY: the call has no preconditions.
        let program_headers = unsafe { libc::getauxval(libc::AT_PHDR) };
        // This test's own program stands in for the kernel. Its headers are in the first page that is loaded.
        let address = cut as *const () as u64 - (program_headers & !0xfff);
        let report = symbolize(&format!("{FRAME}{:x}", address + 1), &File::open("/proc/self/exe").unwrap());
        assert!(
            report.contains(" xtask::machine::kernel_log::cut (xtask/src/machine/kernel_log.rs:"),
            "{report}"
        );
    }
}
