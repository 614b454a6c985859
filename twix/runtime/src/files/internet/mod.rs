//! TCP and UDP sockets. Each is an object with two streams, which the network service shares. Receiving, and looking for
//! readiness, stay in the process. All else is a call of the service's gate.
//!
//! | module | job |
//! |---|---|
//! | `names` | addresses, and connecting |
//! | `transfer` | sending and receiving |
//! | `options` | `getsockopt` and `setsockopt` |

pub mod names;
pub mod options;
mod transfer;

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use libtwz::event::{sleep_while, wake};
use libtwz::mapping::Mapping;
use libtwz::{sys, view};
use licorice_abi::{CreateSpec, Error, Hold, ObjectId, Protection};
use linux_raw_sys::general::{
    O_CLOEXEC, O_NONBLOCK, O_RDWR, POLLERR, POLLHUP, POLLIN, POLLOUT, POLLRDHUP, S_IFSOCK,
};
use linux_raw_sys::net::{IPPROTO_TCP, IPPROTO_UDP, SHUT_RDWR, SOCK_DGRAM, SOCK_STREAM};
use twix_shared::internet::state::{AT_END, CONNECTED, CONNECTING, HAS_CALLER, LISTENING, SHUT};
use twix_shared::internet::{Body, CAPACITY, FLAGS, NOTICE, Notice, PROGRAM_HOLD, Request, Setting};
use twix_shared::node::{self, Attributes, BODY_OFFSET, Header};
use twix_shared::{Errno, Result};

use super::description::{Description, Target};
use super::wait::{Stall, Watch};
use super::{descriptors, poll};
use crate::fpu;
use crate::task::Task;
use crate::time::SECOND;

/// How long `socket` waits for the service to start, and how often it rings for that.
const PATIENCE: u64 = 60 * SECOND;
const RING_AGAIN: u64 = SECOND / 20;

pub struct Socket(Mapping);

pub fn is_socket(task: &mut Task, fd: i32) -> bool {
    matches!(task.files().descriptors.get(fd as u32), Some(Description { target: Target::Internet(_), .. }))
}

fn of(description: &Description) -> Result<&Socket> {
    match &description.target {
        Target::Internet(socket) => Ok(socket),
        _ => Err(Errno::NOTSOCK),
    }
}

/// Fails with `ENETDOWN` if the service has ended.
fn call(task: &Task, gate: ObjectId, words: [u64; 4]) -> Result<u64> {
    // A gate clears these registers, and a Linux call keeps them.
    let mut registers = fpu::State::CLEAN;
    registers.save(task.process.fpu);
    let answer = loop {
        match sys::gate_call(gate, words) {
            Err(Error::Interrupted) => {}
            answer => break answer,
        }
    };
    registers.load(task.process.fpu);
    match answer {
        Ok([0, value]) => Ok(value),
        Ok([error @ 1..256, _]) => Err(Errno(error as i32)),
        Err(Error::OutOfMemory) => Err(Errno::NOBUFS),
        _ => Err(Errno::NETDOWN),
    }
}

/// `kind` has the flags too.
pub fn socket(task: &mut Task, kind: u32, protocol: u32) -> Result<u64> {
    let plain = kind & !(O_CLOEXEC | O_NONBLOCK);
    let only = match plain {
        SOCK_STREAM => IPPROTO_TCP,
        SOCK_DGRAM => IPPROTO_UDP,
        16.. => return Err(Errno::INVAL),
        _ => return Err(Errno::SOCKTNOSUPPORT),
    };
    if ![0, only as u32].contains(&protocol) {
        return Err(Errno::PROTONOSUPPORT);
    }
    descriptors::lowest_free(task, 0)?;
    let socket = Socket::create(task, plain)?;
    socket.enrol(task)?;
    socket.adopt(task, kind)
}

pub fn shutdown(task: &mut Task, fd: i32, how: u32) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    if how > SHUT_RDWR { Err(Errno::INVAL) } else { of(&description)?.ask(task, Request::Shut, how.into()) }
}

impl Socket {
    /// Makes one that the service does not know yet.
    fn create(task: &Task, kind: u32) -> Result<Self> {
        task.thread.lock();
        let attributes = Attributes::owned_by([task.ids().uid, task.ids().gid], S_IFSOCK | 0o600);
        let mut spec = CreateSpec { flags: FLAGS, ..attributes.spec(PROGRAM_HOLD) };
        spec.settings.owner_rights = Protection::READ_WRITE;
        let id = sys::object_create_as(&spec, &[], &attributes.ownership()).map_err(|_| Errno::NOBUFS)?;
        let socket = Self(node::map_entry(view::held_entry(id, PROGRAM_HOLD))?);
        Header::of(&socket.0).start(task.wall_time());
        socket.body().kind.store(kind, Relaxed);
        Ok(socket)
    }

    /// Takes one again, in a view that has been given a hold on it.
    pub fn open(id: ObjectId) -> Result<Self> {
        if sys::object_stat(id)?.flags != FLAGS {
            return Err(Errno::INVAL);
        }
        node::open(id, PROGRAM_HOLD).map(Self)
    }

    /// Makes it known to the service, which is started if need be.
    fn enrol(&self, task: &Task) -> Result<()> {
        let notice = node::open(NOTICE, Hold::keeping(Protection::READ)).map_err(|_| Errno::NETDOWN)?;
        let (notice, body, id) = (notice.at::<Notice>(0), self.body(), self.id());
        let deadline = task.now() + PATIENCE;
        loop {
            let (serial, gate) = (notice.serial.load(SeqCst), notice.gate.get());
            match call(task, gate, [Request::Open as u64, body.kind.load(Relaxed).into(), id.low, id.high]) {
                Err(Errno::NETDOWN) if task.now() < deadline => {}
                outcome => return outcome.map(|key| self.introduce(gate, key)),
            }
            // Whatever ends the sleep, the next call says whether the service is there.
            let operations = [wake(&notice.bell, u64::MAX), sleep_while(&notice.serial, serial)];
            let _ = sys::thread_sync(&operations, task.now() + RING_AGAIN);
        }
    }

    fn introduce(&self, gate: ObjectId, key: u64) {
        self.body().gate.set(gate);
        self.body().key.store(key, Relaxed);
    }

    fn adopt(self, task: &mut Task, flags: u32) -> Result<u64> {
        let description = Description::new(Target::Internet(self), O_RDWR | flags & O_NONBLOCK);
        descriptors::adopt(task, description, flags).map(|fd| fd as u64)
    }

    pub fn id(&self) -> ObjectId {
        self.0.id()
    }

    fn body(&self) -> &Body {
        self.0.at(BODY_OFFSET)
    }

    fn is_stream(&self) -> bool {
        self.body().kind.load(Relaxed) == SOCK_STREAM
    }

    /// It is zero once the service has ended.
    fn service_holds(&self) -> &AtomicU64 {
        &Header::of(&self.0).marks[1]
    }

    fn is_orphan(&self) -> bool {
        self.service_holds().load(SeqCst) == 0
    }

    fn ask_with(&self, task: &Task, request: Request, [a, b]: [u64; 2]) -> Result<u64> {
        let body = self.body();
        call(task, body.gate.get(), [request as u64, body.key.load(Relaxed), a, b])
    }

    fn ask(&self, task: &Task, request: Request, argument: u64) -> Result<u64> {
        self.ask_with(task, request, [argument, 0])
    }

    /// What an attempt gives that has to wait.
    fn stall(&self, task: &Task, time_out: Setting, deadline: &mut Option<u64>) -> Stall {
        if self.is_orphan() {
            Errno::NETDOWN.into()
        } else {
            Stall::within(task, self.body().get(time_out), deadline)
        }
    }

    pub fn watch(&self, input: bool, output: bool, watch: &mut Watch) {
        watch.push(sleep_while(self.service_holds(), self.service_holds().load(SeqCst)));
        // A change of state signals both.
        if input || !output {
            watch.push(self.body().incoming.readable.arm());
        }
        if output {
            watch.push(self.body().outgoing.writable.arm());
        }
    }

    pub fn readiness(&self) -> u32 {
        let (body, is_orphan) = (self.body(), self.is_orphan());
        let is_idle = self.is_stream() && !body.is(LISTENING | CONNECTING | CONNECTED);
        let is_at_end = body.is(AT_END) || is_orphan;
        let has_room = body.outgoing.room() >= CAPACITY / 2 && !body.is(LISTENING | CONNECTING);
        poll::events([
            (POLLIN, is_at_end || body.incoming.available() > 0 || body.is(HAS_CALLER)),
            (POLLRDHUP, is_at_end),
            (POLLOUT, has_room || body.is(SHUT) || is_orphan),
            (POLLHUP, is_idle || is_orphan || is_at_end && body.is(SHUT)),
            (POLLERR, is_orphan || body.has_error()),
        ])
    }
}
