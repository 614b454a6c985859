//! How a command fails, and what the user is told.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io;
use std::process::ExitCode;

pub type Result<T = ()> = std::result::Result<T, Failure>;

pub enum Failure {
    Usage(String),
    Message(String),
    Output(io::Error),
    /// The user has been told already.
    Reported,
}

impl Failure {
    pub fn about(subject: impl AsRef<OsStr>, cause: impl Display) -> Self {
        Self::Message(format!("{}: {cause}", subject.as_ref().display()))
    }

    pub fn report(self) -> ExitCode {
        match self {
            Self::Usage(message) => {
                eprintln!("twz: {message}; try `twz help`");
                return ExitCode::from(2);
            }
            Self::Message(message) => eprintln!("twz: {message}"),
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            Self::Output(error) => eprintln!("twz: cannot write the output: {error}"),
            Self::Reported => {}
        }
        ExitCode::FAILURE
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

/// Says what an error was about.
pub trait About<T> {
    fn about(self, subject: impl AsRef<OsStr>) -> Result<T>;
}

impl<T, E: Display> About<T> for std::result::Result<T, E> {
    fn about(self, subject: impl AsRef<OsStr>) -> Result<T> {
        self.map_err(|cause| Failure::about(subject, cause))
    }
}
