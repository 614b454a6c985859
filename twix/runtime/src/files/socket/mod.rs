//! Unix sockets. What a socket must be able to believe is in its description's shared object, which its peer cannot
//! reach. Its messages are in its inbox.
//!
//! | module | job |
//! |---|---|
//! | `names` | addresses, and connecting |
//! | `transfer` | sending and receiving |
//! | `messages` | the calls that do those, and their headers |
//! | `envelope` | passing descriptors |
//! | `options` | `getsockopt` and `setsockopt` |

mod envelope;
pub mod messages;
pub mod names;
pub mod options;
mod transfer;

use core::cell::{OnceCell, Ref, RefCell};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use libtwz::event::sleep_while;
use libtwz::mapping::{Mapping, Shared};
use licorice_abi::{Hold, ObjectId, Protection};
use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK, POLLHUP, POLLIN, POLLOUT, POLLRDHUP};
use linux_raw_sys::net::{
    AF_INET, AF_UNIX, SHUT_RD, SHUT_RDWR, SHUT_WR, SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM,
};
use twix_shared::protocol::Record;
use twix_shared::socket::{Address, Board, Inbox, MAX_PORTS};
use twix_shared::{Errno, Result, node};
use zerocopy::FromZeros;

pub use self::transfer::{Receipt, Sender, Sending};
use super::description::{BODY_OFFSET, Description, Target};
use super::wait::{Stall, Watch};
use super::{descriptors, poll};
use crate::task::Task;

/// The stages of a socket, after none.
const LISTENING: u32 = 1;
const CONNECTED: u32 = 2;

pub struct Socket {
    pub inbox: Inbox,
    /// The peer's inbox, once it has been needed.
    peer: RefCell<Option<Inbox>>,
    /// The service's [`Board`], likewise.
    board: OnceCell<Mapping>,
}

#[repr(C)]
struct State {
    kind: AtomicU32,
    stage: AtomicU32,
    /// Not zero once it may send no more.
    is_shut: AtomicU32,
    /// A bit for each option that is on.
    switches: AtomicU32,
    /// For receiving and for sending, in nanoseconds, or zero.
    time_outs: [AtomicU64; 2],
    /// The peer's inbox. A datagram socket that is connected to a name has none.
    peer: Record<ObjectId>,
    /// The peer's process, user and group, or zeros.
    peer_party: Record<[u32; 3]>,
    name: Record<Address>,
    /// Where the service counts its letters, once it has a name: the two halves of an ID, and a word.
    place: Record<[u64; 3]>,
    /// Always zero. It stands in for that word until then.
    no_letters: AtomicU64,
    peer_name: Record<Address>,
}

// SAFETY: every field is an atomic or a `Record`.
unsafe impl Shared for State {}

impl State {
    fn of(description: &Description) -> &Self {
        description.shared_at(BODY_OFFSET)
    }

    fn kind(&self) -> u32 {
        self.kind.load(Relaxed)
    }

    fn connect(&self, peer: ObjectId, party: [u32; 3], name: Address) {
        self.peer.set(peer);
        self.peer_party.set(party);
        self.peer_name.set(name);
        self.stage.store(CONNECTED, SeqCst);
    }

    /// What an attempt gives that has to wait. `direction` is 0 for receiving and 1 for sending.
    fn stall(&self, task: &Task, direction: usize, deadline: &mut Option<u64>) -> Stall {
        Stall::within(task, self.time_outs[direction].load(Relaxed), deadline)
    }
}

/// A word that changes when letters come or go, and is zero while none waits.
fn letters(description: &Description) -> Result<&AtomicU64> {
    let (socket, state) = of(description)?;
    let [low, high, word] = state.place.get();
    let Some(id) = (ObjectId { low, high }).some() else { return Ok(&state.no_letters) };
    if socket.board.get().is_none() {
        let _ = socket.board.set(node::open(id, Hold::keeping(Protection::READ))?);
    }
    Ok(&socket.board.get().ok_or(Errno::NOMEM)?.at::<Board>(0)[word as usize % MAX_PORTS])
}

fn new_inbox(task: &Task) -> Result<Inbox> {
    task.thread.lock();
    Inbox::create(task.ids().uid, task.ids().gid, task.wall_time())
}

fn describe(inbox: Inbox, kind: u32, flags: u32) -> Result<Description> {
    let description = Description::new_shared(Target::Socket(Socket::new(inbox)), flags)?;
    State::of(&description).kind.store(kind, Relaxed);
    Ok(description)
}

fn of(description: &Description) -> Result<(&Socket, &State)> {
    match &description.target {
        Target::Socket(socket) => Ok((socket, State::of(description))),
        _ => Err(Errno::NOTSOCK),
    }
}

/// `kind` has the flags too.
fn create(task: &Task, domain: u32, kind: u32, protocol: u32) -> Result<Description> {
    let plain = match (domain, kind & !(O_CLOEXEC | O_NONBLOCK), protocol) {
        (_, 16.., _) => return Err(Errno::INVAL),
        (AF_UNIX, _, 2..) => return Err(Errno::PROTONOSUPPORT),
        (AF_UNIX, SOCK_RAW, _) => SOCK_DGRAM,
        (AF_UNIX, plain @ (SOCK_STREAM | SOCK_DGRAM | SOCK_SEQPACKET), _) => plain,
        (AF_UNIX, ..) => return Err(Errno::SOCKTNOSUPPORT),
        (AF_INET, ..) => return Err(Errno::OPNOTSUPP),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    describe(new_inbox(task)?, plain, kind)
}

pub fn socket(task: &mut Task, domain: u32, kind: u32, protocol: u32) -> Result<u64> {
    descriptors::adopt(task, create(task, domain, kind, protocol)?, kind).map(|fd| fd as u64)
}

pub fn pair(task: &mut Task, domain: u32, kind: u32, protocol: u32, address: u64) -> Result<u64> {
    let ends = [create(task, domain, kind, protocol)?, create(task, domain, kind, protocol)?];
    let party = [task.ids().pid, task.credentials().user.effective, task.credentials().group.effective];
    for (end, other) in ends.iter().zip(ends.iter().rev()) {
        State::of(end).connect(other.id(), party, Address::new_zeroed());
    }
    descriptors::adopt_pair(task, ends, kind, address)
}

pub fn shutdown(task: &mut Task, fd: i32, how: u32) -> Result<u64> {
    let description = descriptors::get(task, fd)?;
    let (socket, state) = of(&description)?;
    if how > SHUT_RDWR {
        return Err(Errno::INVAL);
    }
    if how != SHUT_WR {
        socket.inbox.body().shut();
    }
    if how != SHUT_RD {
        state.is_shut.store(1, SeqCst);
        socket.peer(state).filter(|_| state.kind() != SOCK_DGRAM).inspect(|peer| peer.body().shut());
    }
    Ok(0)
}

impl Socket {
    pub fn new(inbox: Inbox) -> Self {
        Self { inbox, peer: RefCell::default(), board: OnceCell::new() }
    }

    /// The peer's inbox, unless there is none or it has ended.
    fn peer(&self, state: &State) -> Option<Ref<'_, Inbox>> {
        let id = state.peer.get().some()?;
        if self.peer.borrow().as_ref().is_none_or(|peer| peer.id() != id) {
            self.peer.replace(Some(Inbox::visit(id).ok()?));
        }
        Ref::filter_map(self.peer.borrow(), |peer| peer.as_ref().filter(|peer| !peer.has_ended())).ok()
    }

    /// Whether no more will come than is in the inbox.
    fn is_at_end(&self, state: &State) -> bool {
        let has_peer = state.kind() != SOCK_DGRAM && state.stage.load(SeqCst) == CONNECTED;
        self.inbox.body().is_shut.load(SeqCst) != 0 || has_peer && self.peer(state).is_none()
    }

    pub fn watch(
        &self,
        task: &Task,
        description: &Description,
        input: bool,
        output: bool,
        watch: &mut Watch,
    ) {
        let (state, own) = (State::of(description), self.inbox.body());
        let on = |word: &AtomicU64| sleep_while(word, word.load(SeqCst));
        watch.push(on(&own.is_shut));
        if input {
            watch.push(own.readable.arm());
            if (state.kind() == SOCK_DGRAM || state.stage.load(SeqCst) == LISTENING)
                && let Ok(letters) = letters(description)
            {
                watch.push(on(letters));
            }
        }
        match self.peer(state) {
            Some(peer) => {
                watch.push(peer.watch_holders());
                watch.push(on(&peer.body().is_shut));
                output.then(|| watch.push(peer.body().writable.arm()));
            }
            // The service says so when a letter may have room.
            None if output && state.peer.get() == ObjectId::NONE => {
                watch.push(on(&task.process.block.child_events))
            }
            None => {}
        }
    }

    pub fn readiness(&self, description: &Description) -> u32 {
        let state = State::of(description);
        let (is_at_end, peer) = (self.is_at_end(state), self.peer(state));
        let (is_datagram, stage) = (state.kind() == SOCK_DGRAM, state.stage.load(SeqCst));
        let is_refused = !is_datagram
            && stage == CONNECTED
            && peer.as_ref().is_none_or(|it| it.body().is_shut.load(SeqCst) != 0);
        let cannot_send = is_refused || state.is_shut.load(SeqCst) != 0;
        // After a failure, the call that follows reports it.
        let has_letters = letters(description).map_or(true, |word| word.load(SeqCst) != 0);
        poll::events([
            (POLLIN, is_at_end || !self.inbox.body().is_empty() || has_letters),
            (POLLRDHUP, is_at_end),
            (POLLHUP, is_at_end && cannot_send || !is_datagram && stage == 0),
            (POLLOUT, stage != LISTENING && peer.is_none_or(|peer| peer.body().has_room())),
        ])
    }
}
