//! The job file: `key=value` fields, each ended by a zero byte, so that nothing needs quoting.

use alloc::format;
use alloc::vec::Vec;

use crate::{Error, WindowSize};

/// Where the job is in the guest.
pub const JOB_PATH: &str = "/boot/job";

/// What the guest does before it powers off.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    /// The argument for `sh -c`. Without one the shell reads commands from its input.
    pub command: Option<Vec<u8>>,
    /// Run a login shell on a terminal of this size. Otherwise the shell runs on pipes.
    pub terminal: Option<WindowSize>,
    /// The value of `TERM`.
    pub terminal_type: Option<Vec<u8>>,
    /// Files and folders to send to the host afterwards.
    pub paths: Vec<Vec<u8>>,
}

impl Job {
    /// Fails if a value holds a zero byte, as no command or path can.
    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        let size = self.terminal.map(|size| format!("{} {}", size.rows, size.columns).into_bytes());
        let single = [("command", &self.command), ("terminal", &size), ("type", &self.terminal_type)];
        let single = single.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let mut bytes = Vec::new();
        for (key, value) in single.chain(self.paths.iter().map(|path| ("path", path))) {
            if value.contains(&0) {
                return Err(Error::BadJob);
            }
            bytes.extend([key.as_bytes(), b"=", value, b"\0"].concat());
        }
        Ok(bytes)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let mut job = Self::default();
        for field in bytes.split_inclusive(|byte| *byte == 0) {
            let mut halves = field.strip_suffix(b"\0").ok_or(Error::BadJob)?.splitn(2, |byte| *byte == b'=');
            match (halves.next(), halves.next()) {
                (Some(b"command"), Some(value)) => job.command = Some(value.into()),
                (Some(b"terminal"), Some(value)) => {
                    job.terminal = Some(parse_size(value).ok_or(Error::BadJob)?)
                }
                (Some(b"type"), Some(value)) => job.terminal_type = Some(value.into()),
                (Some(b"path"), Some(value)) => job.paths.push(value.into()),
                _ => return Err(Error::BadJob),
            }
        }
        Ok(job)
    }
}

fn parse_size(value: &[u8]) -> Option<WindowSize> {
    let (rows, columns) = str::from_utf8(value).ok()?.split_once(' ')?;
    Some(WindowSize { rows: rows.parse().ok()?, columns: columns.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    #[test]
    fn a_job_keeps_every_byte_of_its_command_and_paths() {
        let full = Job {
            command: Some((1..=255).collect()),
            terminal: Some(WindowSize { rows: 50, columns: 132 }),
            terminal_type: Some(b"xterm".into()),
            paths: vec![b"a=b\n".into(), b"/\xff".into()],
        };
        for job in [full, Job::default(), Job { command: Some(vec![]), ..Job::default() }] {
            assert_eq!(Job::decode(&job.encode().unwrap()), Ok(job));
        }
    }

    #[test]
    fn a_damaged_job_is_refused() {
        for bytes in [&b"command=cut short"[..], b"unknown=1\0", b"terminal=24\0", b"path\0"] {
            assert_eq!(Job::decode(bytes), Err(Error::BadJob));
        }
        assert_eq!(Job { command: Some(b"a\0path=b".into()), ..Job::default() }.encode(), Err(Error::BadJob));
    }
}
