//! The network service. `docs/network.md` is its manual.
//!
//! Programs call its gate, so most of its work is done on their threads. Of its own two, one serves the card and the timers,
//! and the other waits for sockets to be closed. One lock covers the stack, and nothing waits while it has that.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod buffers;
mod card;
mod lease;
mod object;

use std::error::Error;
use std::process::{self, ExitCode};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, panic, thread};

use libtwz::device::Device;
use libtwz::event::{Event, sleep_while, wait_any, wake_all};
use libtwz::gate::{Call, Gate};
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{
    Channel, Clock, FOREVER, InfoFlags, MAX_SYNC_OPERATIONS, ObjectId, PAGE_SIZE, Protection,
};
use licorice_net::{Instant, Stack};
use twix_shared::Errno;
use twix_shared::internet::{NOTICE, Notice, Request};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::object::Shared;

/// There may be a socket for each so many bytes of memory. Its streams and buffers take three quarters of that at most.
const BYTES_PER_SOCKET: u64 = 512 << 10;
/// How many programs can be in the gate at once.
const CALLS: u32 = 4;
/// How long the first socket waits for DHCP, and a thread that cannot sleep on its words for its next look, in nanoseconds.
const DHCP_PATIENCE: u64 = 3_000_000_000;
const POLLING_INTERVAL: u64 = 10_000_000;

struct Service {
    stack: Mutex<Stack<Shared>>,
    clock: Clock,
    /// Signalled when the stack is due earlier than before.
    hurried: Event,
    /// Signalled when there is a new socket.
    opened: Event,
}

fn main() -> ExitCode {
    // Its sockets then fail, and the next new one starts another service.
    panic::set_hook(Box::new(|cause| {
        log(format_args!("{cause}"));
        process::abort()
    }));
    let Err(error) = serve();
    eprintln!("netd: {error}");
    log(format_args!("{error}"));
    ExitCode::FAILURE
}

fn log(message: fmt::Arguments) {
    // There is nowhere to report a failure to report.
    let _ = sys::channel_write(Channel::Log, format!("netd: {message}\n").as_bytes());
}

fn serve() -> Result<std::convert::Infallible, Box<dyn Error>> {
    let notice = Mapping::new(NOTICE, Protection::READ_WRITE)?;
    if std::env::args_os().len() > 1 || !sys::object_stat(NOTICE)?.caller_rights.contains(Protection::WRITE) {
        return Err("the system starts this program itself".into());
    }
    let (system, notice) = (sys::system_info(InfoFlags::empty())?, notice.at::<Notice>(0));
    if sys::object_stat(notice.gate.get()).is_ok() {
        return Err("it is running already".into());
    }
    let (link, device) =
        card::start().inspect_err(|error| log(format_args!("the card: {error}"))).ok().flatten().unzip();
    let limit = (system.total_frames * PAGE_SIZE / BYTES_PER_SOCKET).min(MAX_SYNC_OPERATIONS - 1) as usize;
    let mut secret = 0_u128;
    sys::channel_read(Channel::Random, secret.as_mut_bytes())?;
    let stack = Mutex::new(Stack::new(link, limit, secret, instant(system.clock)));
    let service =
        Arc::new(Service { stack, clock: system.clock, hurried: Event::new(), opened: Event::new() });

    let (mut keeper, deadline) =
        (lease::Keeper::default(), system.clock.since_boot(sys::ticks()) + DHCP_PATIENCE);
    while device.is_some() && !keeper.has_lease() && system.clock.since_boot(sys::ticks()) < deadline {
        service.turn(device.as_ref(), &mut keeper, deadline);
    }
    let (reaper, server) = (Arc::clone(&service), Arc::clone(&service));
    thread::Builder::new().spawn(move || reaper.reap())?;
    let gate = Gate::open(CALLS, move |call| {
        server.answer(call).map_or_else(|error| [error.0 as u64, 0], |it| [0, it])
    })?;
    gate.open_to_all()?;
    notice.gate.set(gate.id());
    notice.serial.fetch_add(1, SeqCst);
    wake_all(&notice.serial);
    loop {
        service.turn(device.as_ref(), &mut keeper, FOREVER);
    }
}

fn instant(clock: Clock) -> Instant {
    Instant::from_micros((clock.since_boot(sys::ticks()) / 1000).cast_signed())
}

impl Service {
    fn lock(&self) -> MutexGuard<'_, Stack<Shared>> {
        self.stack.lock().expect("a panic ends the program")
    }

    fn with<T>(&self, work: impl FnOnce(&mut Stack<Shared>, Instant) -> T) -> T {
        let mut stack = self.lock();
        let before = stack.due();
        let outcome = work(&mut stack, instant(self.clock));
        if stack.due() != before {
            drop(stack);
            self.hurried.signal();
        }
        outcome
    }

    fn answer(&self, call: &Call) -> Result<u64, Errno> {
        let [request, key, low, high] = call.arguments;
        // All the contexts that are no user's count as one.
        let (user, id) = (call.principal.user().unwrap_or(u32::MAX), ObjectId { low, high });
        let opened = match Request::try_read_from_bytes(request.as_bytes()).map_err(|_| Errno::INVAL)? {
            Request::Open => self.with(|stack, _| stack.open(user, key, Shared::take(id, call.context)?)),
            Request::Accept => {
                self.with(|stack, now| stack.accept(now, user, key, Shared::take(id, call.context)?))
            }
            request => {
                return self.with(|stack, now| stack.perform(now, user, key, request, low)).map(|()| 0);
            }
        };
        opened.inspect(|_| self.opened.signal())
    }

    /// Serves the card and the timers. Unless the lease has changed, it then sleeps until there is more, or `deadline`.
    fn turn(&self, device: Option<&Device>, keeper: &mut lease::Keeper, deadline: u64) {
        let interrupts = device.map(|device| device.interrupts(0));
        let sleeps = [
            self.hurried.arm(),
            interrupts.map_or(self.hurried.arm(), |it| sleep_while(it, it.load(SeqCst))),
        ];
        let mut stack = self.lock();
        stack.run(instant(self.clock));
        let (due, news) = (stack.due(), keeper.news(stack.lease()));
        drop(stack);
        if news {
            return keeper.publish();
        }
        let due = due.map_or(FOREVER, |due| due.total_micros().cast_unsigned().saturating_mul(1000));
        // Whatever ends the sleep, the next turn looks at everything.
        let _ = wait_any(&sleeps[..1 + usize::from(device.is_some())], due.min(deadline));
    }

    fn reap(&self) -> ! {
        loop {
            let opened = self.opened.arm();
            // These keep their words mapped.
            let objects: Vec<Arc<Shared>> = self.with(|stack, now| {
                stack.reap(now);
                stack.objects().cloned().collect()
            });
            let Some(sleeps) =
                objects.iter().map(|it| it.watch()).chain([Some(opened)]).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            if wait_any(&sleeps, FOREVER).is_err() {
                let _ = wait_any(&[], self.clock.since_boot(sys::ticks()) + POLLING_INTERVAL);
            }
        }
    }
}
