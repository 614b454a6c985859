//! The host's end of the conversation with the guest's first process. The `hostlink` crate has the protocol.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use hostlink::{Decoder, GREETING, ToGuest, ToHost};

use super::boot::Event;
use super::get::Receiver;
use super::input::{HOW_TO_QUIT, Input};
use super::{Job, Output};
use crate::host::progress;
use crate::host::terminal::{self, RawMode};

/// What the guest said, beyond its output.
#[derive(Default)]
pub struct Summary {
    pub status: Option<u8>,
    /// Nobody reads xtask's output any more.
    pub output_closed: bool,
    /// What the job asked for and did not get.
    pub problems: Vec<String>,
}

/// The way to the guest, shared by the threads that feed it.
#[derive(Clone)]
struct Port(Arc<Mutex<dyn Write + Send>>);

impl Port {
    /// A message to a machine that has ended is dropped; its reader reports the end.
    fn send(&self, message: ToGuest) {
        let frame = message.encode().expect("input comes in pieces that fit a frame");
        let _ = self.0.lock().expect("no holder panics").write_all(frame.bytes());
    }
}

/// Talks to the guest until the machine ends or its output has nowhere to go.
pub fn serve(
    from_guest: impl Read,
    to_guest: impl Write + Send + 'static,
    job: &Job,
    output: &mut Output,
    events: &Sender<Event>,
) -> Result<Summary> {
    let mut from_guest = BufReader::new(from_guest);
    if !await_greeting(&mut from_guest)? {
        return Ok(Summary::default());
    }
    // Only now is input touched, so a boot that is given up has used none of it.
    let _ = events.send(Event::Up);
    let port = Port(Arc::new(Mutex::new(to_guest)));
    let _raw_mode = matches!(job.input, Input::Terminal).then(|| join_terminal(&port)).transpose()?;
    let taken = feed(&job.input, port.clone(), events.clone());

    let mut summary = Summary::default();
    let mut files = Receiver::new(&job.get);
    let mut decoder = Decoder::default();
    let broken = "the guest sent something that makes no sense";
    while !summary.output_closed && decoder.fill(|room| from_guest.read(room))? > 0 {
        while let Some(message) = ToHost::decode(&mut decoder).context(broken)? {
            match message {
                ToHost::Stdout(bytes) => summary.output_closed |= !pass_on(bytes, output.stdout)?,
                ToHost::Stderr(bytes) => summary.output_closed |= !pass_on(bytes, output.stderr)?,
                ToHost::InputTaken => drop(taken.send(())),
                ToHost::NextPath => files.next_path().context(broken)?,
                ToHost::Open { kind, mode, name } => files.open(kind, mode, name).context(broken)?,
                ToHost::Data(bytes) => files.data(bytes).context(broken)?,
                ToHost::Close => files.close().context(broken)?,
                ToHost::Problem(text) => files.problems.push(String::from_utf8_lossy(text).into_owned()),
                ToHost::Exit(status) => {
                    summary.status = Some(status);
                    let _ = events.send(Event::Finished);
                    port.send(ToGuest::PowerOff);
                }
            }
        }
    }
    if !files.is_complete() {
        files.problems.push("the machine stopped before --get was done".into());
    }
    Ok(Summary { problems: files.problems, ..summary })
}

/// Skips what firmware may have printed. Returns whether the greeting came before the machine ended.
fn await_greeting(from_guest: &mut impl BufRead) -> io::Result<bool> {
    let mut matched = 0;
    for byte in from_guest.bytes() {
        let byte = byte?;
        matched = if byte == GREETING[matched] { matched + 1 } else { usize::from(byte == GREETING[0]) };
        if matched == GREETING.len() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn join_terminal(port: &Port) -> Result<RawMode> {
    progress::note(&format!("{HOW_TO_QUIT} cuts the power."));
    let (port, sizes) = (port.clone(), terminal::size_changes()?);
    thread::spawn(move || sizes.for_each(|size| port.send(ToGuest::Resize(size))));
    RawMode::enter()
}

/// Sends `input` from a thread of its own, which waits after each piece for a word on the returned channel.
///
/// The thread is never joined, since it may be blocked on a standard input that stays open.
fn feed(input: &Input, port: Port, events: Sender<Event>) -> Sender<()> {
    let (sender, taken) = mpsc::channel();
    let pieces = input.pieces(move || drop(events.send(Event::Quit)));
    thread::spawn(move || {
        for piece in pieces {
            port.send(ToGuest::Input(&piece));
            if taken.recv().is_err() {
                return;
            }
        }
        port.send(ToGuest::EndOfInput);
    });
    sender
}

/// Returns whether `stream` still has a reader.
fn pass_on(bytes: &[u8], stream: &mut dyn Write) -> Result<bool> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write the guest's output"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::Get;

    fn hear(job: &Job, before: &[u8], messages: &[ToHost]) -> Result<(Summary, Vec<u8>, Vec<u8>)> {
        let mut bytes = before.to_vec();
        messages.iter().for_each(|message| bytes.extend(message.encode().unwrap().bytes()));
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let mut output = Output { stdout: &mut stdout, stderr: &mut stderr };
        let summary = serve(&bytes[..], io::sink(), job, &mut output, &mpsc::channel().0)?;
        Ok((summary, stdout, stderr))
    }

    #[test]
    fn output_and_status_arrive_after_whatever_the_firmware_printed() {
        let before = [b"firmware", &GREETING[..4], GREETING].concat();
        let messages = [ToHost::Stdout(b"\0out"), ToHost::Stderr(b"err\r"), ToHost::Exit(7)];
        let (summary, stdout, stderr) = hear(&Job::exec("true"), &before, &messages).unwrap();
        assert_eq!((summary.status, &stdout[..], &stderr[..]), (Some(7), &b"\0out"[..], &b"err\r"[..]));
    }

    #[test]
    fn a_file_that_was_not_asked_for_is_refused() {
        assert!(hear(&Job::exec("true"), GREETING, &[ToHost::NextPath]).is_err());
    }

    #[test]
    fn a_file_that_never_came_is_a_problem() {
        let job = Job { get: vec![Get { guest: "a".into(), host: "b".into() }], ..Job::exec("true") };
        assert_eq!(hear(&job, GREETING, &[]).unwrap().0.problems.len(), 1);
    }
}
