//! Reads the runner's report as it is written.

use std::io::{self, Write};
use std::mem;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Passed,
    /// With the reason and the test's output.
    Failed(String),
}

pub struct Transcript<F> {
    /// Gets each test's name and verdict.
    deliver: F,
    /// The line that is not complete yet.
    line: Vec<u8>,
    /// A failed test whose output may go on.
    failure: Option<(String, String)>,
}

impl<F: FnMut(&str, Verdict)> Transcript<F> {
    pub fn new(deliver: F) -> Self {
        Self { deliver, line: Vec::new(), failure: None }
    }

    /// Gives the test that had started and not ended, if there was one.
    pub fn finish(mut self) -> Option<String> {
        self.deliver_failure();
        split(&String::from_utf8_lossy(&self.line)).map(|(name, _)| name.into())
    }

    fn take_line(&mut self, line: &str) {
        if let (Some(output), Some((_, details))) = (line.strip_prefix("    "), &mut self.failure) {
            details.extend(["\n", output]);
            return;
        }
        self.deliver_failure();
        let Some((name, verdict)) = split(line) else { return };
        match verdict {
            "ok" => (self.deliver)(name, Verdict::Passed),
            _ => self.failure = Some((name.into(), verdict.trim_start_matches("FAILED ").into())),
        }
    }

    fn deliver_failure(&mut self) {
        if let Some((name, details)) = self.failure.take() {
            (self.deliver)(&name, Verdict::Failed(details));
        }
    }
}

fn split(line: &str) -> Option<(&str, &str)> {
    line.strip_prefix("test ")?.split_once(" ... ")
}

impl<F: FnMut(&str, Verdict)> Write for Transcript<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            if byte == b'\n' {
                let line = mem::take(&mut self.line);
                self.take_line(&String::from_utf8_lossy(&line));
            } else {
                self.line.push(byte);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_that_is_cut_short_names_the_running_test() {
        let text = "test a ... ok\ntest b ... FAILED (why)\n    test fake ... ok\ntest c ... ";
        let mut verdicts = Vec::new();
        let mut transcript = Transcript::new(|name: &str, verdict| verdicts.push((name.to_owned(), verdict)));
        text.as_bytes().chunks(5).for_each(|piece| transcript.write_all(piece).unwrap());
        assert_eq!(transcript.finish().as_deref(), Some("c"));
        let expected =
            [("a".into(), Verdict::Passed), ("b".into(), Verdict::Failed("(why)\ntest fake ... ok".into()))];
        assert_eq!(verdicts, expected);
    }
}
