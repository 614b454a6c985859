//! The log service. It moves lines from the kernel's log and from the inbox into the journal.
//!
//! It takes all of its memory at the start, so that logging never changes the count of free frames.

use std::convert::Infallible;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

use libtwz::abi::{Channel, Clock, FOREVER, Hold, InfoFlags, PAGE_SIZE, Protection};
use libtwz::event::{sleep_while, wait_any};
use libtwz::log::{INBOX_OFFSET, INBOX_PATH, Inbox, MAX_LINE};
use libtwz::mapping::Mapping;
use libtwz::name;
use libtwz::object::{BASE_OFFSET, Builder};
use libtwz::{Object, sys};
use logd::{JOURNAL_PATH, Journal};

fn main() -> ExitCode {
    let Err(message) = serve();
    eprintln!("logd: {message}");
    ExitCode::FAILURE
}

fn serve() -> Result<Infallible, String> {
    let system = sys::system_info(InfoFlags::empty()).map_err(doing("cannot reach the kernel"))?;
    let events = Mapping::held(system.events, Hold::keeping(Protection::READ))
        .map_err(doing("cannot map the kernel's events"))?;
    let kernel_event: &AtomicU64 = events.at(8 * Channel::Log as u64);

    let inbox = name::lookup(INBOX_PATH).map_err(doing(INBOX_PATH))?;
    let inbox =
        Mapping::held(inbox, Hold::keeping(Protection::READ_WRITE)).map_err(doing("cannot map the inbox"))?;
    let journal = open_journal()?;

    touch(&inbox, INBOX_OFFSET, size_of::<Inbox>());
    let pages =
        Mapping::new(journal.id(), Protection::READ_WRITE).map_err(doing("cannot map the journal"))?;
    touch(&pages, BASE_OFFSET, size_of::<Journal>());
    let mut writer =
        Writer { journal: journal.base(), clock: system.clock, partial: Vec::with_capacity(MAX_LINE) };
    touch_stack();
    writer.append(sys::ticks(), b"logd: started");

    let inbox: &Inbox = inbox.at(INBOX_OFFSET);
    loop {
        let kernel_quiet = sleep_while(kernel_event, kernel_event.load(SeqCst));
        let mut outcome = Ok(());
        let inbox_quiet = inbox.serve(|| {
            outcome = writer.drain_kernel();
            writer.drain_inbox(inbox);
        });
        outcome.map_err(doing("cannot read the kernel's log"))?;
        wait_any(&[kernel_quiet, inbox_quiet], FOREVER).map_err(doing("cannot wait for lines"))?;
    }
}

/// Opens the journal that an earlier run left, or creates it.
fn open_journal() -> Result<Object<Journal>, String> {
    if let Ok(id) = name::lookup(JOURNAL_PATH) {
        return Object::open(id, Protection::READ_WRITE).map_err(doing("cannot open the journal"));
    }
    std::fs::create_dir_all("/var/log").map_err(doing("cannot create /var/log"))?;
    let journal = Builder::new().default_rights(Protection::READ).create_zeroed::<Journal>();
    let journal = journal.map_err(doing("cannot create the journal"))?;
    name::link(JOURNAL_PATH, journal.id()).map_err(doing(JOURNAL_PATH))?;
    Ok(journal)
}

struct Writer<'a> {
    journal: &'a Journal,
    clock: Clock,
    /// The start of a line of the kernel's whose end has not come yet.
    partial: Vec<u8>,
}

impl Writer<'_> {
    fn append(&self, ticks: u64, line: &[u8]) {
        self.journal.append(self.clock.since_boot(ticks), line);
    }

    fn drain_kernel(&mut self) -> sys::Result<()> {
        let mut buffer = [0; 1024];
        loop {
            let length = sys::channel_read(Channel::Log, &mut buffer)?;
            if length == 0 {
                return Ok(());
            }
            for &byte in &buffer[..length] {
                if byte == b'\n' || self.partial.len() == MAX_LINE {
                    self.append(sys::ticks(), &self.partial);
                    self.partial.clear();
                }
                self.partial.extend((byte != b'\n').then_some(byte));
            }
        }
    }

    fn drain_inbox(&self, inbox: &Inbox) {
        let dropped = inbox.drain(|ticks, line| self.append(ticks, line));
        if dropped > 0 {
            let mut line = io::Cursor::new([0; 80]);
            // The longest count fits.
            let _ = write!(line, "logd: the inbox was full; lines dropped: {dropped}");
            self.append(sys::ticks(), &line.get_ref()[..line.position() as usize]);
        }
    }
}

/// Gives each page of a range its frame, and changes no byte.
fn touch(object: &Mapping, offset: u64, length: usize) {
    for page in (offset..offset + length as u64).step_by(PAGE_SIZE as usize) {
        // The CPU counts this as a write whether or not it succeeds.
        let _ = object.at::<AtomicU8>(page).compare_exchange(0, 0, Relaxed, Relaxed);
    }
}

#[inline(never)]
fn touch_stack() {
    std::hint::black_box(&mut [1u8; 16 << 10]);
}

fn doing<E: Display>(what: &str) -> impl FnOnce(E) -> String {
    move |error| format!("{what}: {error}")
}
