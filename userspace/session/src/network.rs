//! Starts the network service: at once if the machine has a card, and otherwise when a program wants a socket.

use std::process::Command;
use std::time::Duration;
use std::{io, thread};

use libtwz::event::{sleep_while, wait_any};
use libtwz::mapping::Mapping;
use licorice_abi::{CreateSpec, FOREVER, Hold, ObjectFlags, Protection, Settings};
use twix_shared::internet::{NOTICE, Notice};

use crate::log;

const SERVICE: &str = "/sbin/netd";
/// The least time from one service's end to the next one's start.
const PAUSE: Duration = Duration::from_millis(100);

/// From now on a program that wants a socket waits for the service.
pub fn post_notice() -> io::Result<Mapping> {
    let settings = Settings { default_rights: Protection::READ, ..Settings::default() };
    let hold = Hold::keeping(Protection::READ);
    let spec =
        CreateSpec { id: NOTICE, flags: ObjectFlags::DELETED, settings, hold, ..CreateSpec::default() };
    Mapping::create(&spec, &[]).map_err(io::Error::other)
}

/// It takes a thread.
pub fn start(notice: Mapping) -> io::Result<()> {
    let mut is_wanted = libtwz::device::list().any(|device| virtio_net::is_card(&device));
    let watch = move || {
        loop {
            if !std::mem::take(&mut is_wanted)
                && wait_any(&[sleep_while(&notice.at::<Notice>(0).bell, 0)], FOREVER).is_err()
            {
                thread::sleep(PAUSE);
                continue;
            }
            match Command::new(SERVICE).current_dir("/").spawn() {
                // This ends with the service, even if the main loop is the one to reap it.
                Ok(mut service) => drop(service.wait()),
                Err(error) => log(format_args!("cannot start {SERVICE}: {error}")),
            }
            thread::sleep(PAUSE);
        }
    };
    thread::Builder::new().spawn(watch).map(drop)
}
