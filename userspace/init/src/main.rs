//! The first program. It builds the file tree from the initrd, starts the first process, and then is the process
//! service. It runs on the kernel alone, with one thread, and on a disk with one more that keeps the pager running.

#![no_std]
#![no_main]

extern crate alloc;
extern crate licorice_bytes;

mod first;
mod pager;
mod service;
mod support;

use core::ops::Range;

use libtwz::lock::Token;
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{CreateSpec, InfoFlags, Medium, ObjectFlags, ObjectId, Protection, Settings, SystemInfo};
use twix_shared::node::Author;
use twix_shared::unpack;

use crate::first::Twix;
use crate::service::Service;
use crate::support::{OrStop, stop};

/// The kernel passes the initrd's ID and length.
#[unsafe(no_mangle)]
extern "C" fn _start(low: u64, high: u64, length: u64) -> ! {
    // SAFETY: this is the first thing that the program does.
    unsafe { support::set_up() }.or_stop("cannot start");
    let describe = || sys::system_info(InfoFlags::empty()).or_stop("cannot read the clock");
    let initrd = Mapping::new(ObjectId { low, high }, Protection::READ).or_stop("cannot map the initrd");
    if describe().store_medium == Medium::Paged as u64 {
        pager::start(&initrd, length).or_stop("cannot start the pager");
    }
    let system = describe();
    let (twix, log_inbox) = consume_initrd(initrd, length, &system);

    let mut service = Service::new(&system, twix, log_inbox).or_stop("cannot start the process service");
    service.start_first().or_stop("cannot start the first process");
    service.run()
}

/// Returns twix and the log's inbox. The files go on sharing the initrd's pages.
fn consume_initrd(initrd: Mapping, length: u64, system: &SystemInfo) -> (Twix, ObjectId) {
    let id = initrd.id();
    let author = Author { token: Token::current().or_stop("cannot start"), now: system.clock.boot_time };
    let inbox = CreateSpec { flags: ObjectFlags::FIXED_RANGES, ..system_object() };
    let inbox = sys::object_create(&inbox, &[]).or_stop("cannot make the log");
    let unpacked = unpack::unpack(&initrd, length, system.store_root, inbox, author)
        .unwrap_or_else(|failure| stop(format_args!("{failure}")));
    let Range { start, end } = unpacked.twix;
    let twix = Twix::load(&initrd, start, end - start, unpacked.root).or_stop("cannot load boot/twix");
    drop(initrd);
    sys::object_delete(id, ObjectFlags::empty()).or_stop("cannot free the initrd");
    (twix, inbox)
}

/// A private object that the system needs until the machine stops. Its tie keeps it from being swept.
fn system_object() -> CreateSpec {
    CreateSpec { anchor: ObjectId::ROOT_CONTEXT, ..private_object() }
}

/// An object to which only root has rights.
fn private_object() -> CreateSpec {
    let settings = Settings { owner_rights: Protection::READ_WRITE, ..Settings::default() };
    CreateSpec { settings, ..CreateSpec::default() }
}
