//! The guest's end of a serial line, to xtask or to a plain terminal.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

use hostlink::{Decoder, GREETING, MAX_PAYLOAD, ToGuest, ToHost};

pub struct Link {
    input: File,
    output: File,
    /// `None` where a plain terminal is at the far end, and bytes go as they are.
    decoder: Option<Decoder>,
}

impl Link {
    /// A line to xtask, which is told that the guest is up.
    pub fn framed(input: File, mut output: File) -> io::Result<Self> {
        output.write_all(GREETING)?;
        Ok(Self { input, output, decoder: Some(Decoder::default()) })
    }

    pub fn plain(input: File, output: File) -> Self {
        Self { input, output, decoder: None }
    }

    /// What to wait on before [`receive`](Self::receive), or `None` if the line must be left unread. xtask
    /// sends no input without room for it, but a terminal knows nothing of that.
    pub fn source(&self, has_room: bool) -> Option<&File> {
        (has_room || self.decoder.is_some()).then_some(&self.input)
    }

    pub fn send(&mut self, message: ToHost) -> io::Result<()> {
        match (&self.decoder, message) {
            (Some(_), _) => self.output.write_all(message.encode().map_err(io::Error::other)?.bytes()),
            (None, ToHost::Stdout(bytes) | ToHost::Stderr(bytes) | ToHost::Problem(bytes)) => {
                self.output.write_all(bytes)
            }
            (None, _) => Ok(()),
        }
    }

    /// Tells the user that something was not done.
    pub fn send_problem(&mut self, text: &str) -> io::Result<()> {
        self.send(ToHost::Problem(&text.as_bytes()[..text.len().min(MAX_PAYLOAD)]))
    }

    /// Waits for some bytes, and gives each message that they complete to `handle`.
    pub fn receive(&mut self, mut handle: impl FnMut(ToGuest) -> io::Result<()>) -> io::Result<()> {
        let mut read = |room: &mut [u8]| match self.input.read(room)? {
            0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "the line to the host has closed")),
            count => Ok(count),
        };
        let Some(decoder) = &mut self.decoder else {
            let mut bytes = [0; MAX_PAYLOAD];
            let count = read(&mut bytes)?;
            return handle(ToGuest::Input(&bytes[..count]));
        };
        decoder.fill(read)?;
        while let Some(message) = ToGuest::decode(decoder).map_err(io::Error::other)? {
            handle(message)?;
        }
        Ok(())
    }

    /// Sends the job's status, and waits until the host has everything.
    pub fn finish(&mut self, status: u8) -> io::Result<()> {
        self.send(ToHost::Exit(status))?;
        let mut done = self.decoder.is_none();
        while !done {
            self.receive(|message| {
                done |= message == ToGuest::PowerOff;
                Ok(())
            })?;
        }
        Ok(())
    }
}
