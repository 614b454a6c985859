//! Files, directories, pipes, terminals, devices and sockets. `docs/files.md` is the manual.
//!
//! All of this runs under the process's lock, which `Task::files` takes and a sleep drops. So no reference to a
//! [`Description`] lives across a sleep: a call that blocks is a loop that finds its descriptor again.

mod access;
mod attributes;
mod buffers;
mod description;
mod descriptors;
mod device;
mod dispatch;
mod epoll;
mod image;
mod internet;
mod ioctl;
mod listing;
mod locks;
mod names;
mod native;
mod notifier;
mod open;
mod packed;
mod parcel;
mod path;
mod pipe;
mod poll;
mod proc;
pub mod quick;
mod regular;
mod socket;
mod space;
mod status;
mod sync;
mod terminal;
pub mod trace;
mod transfer;
mod wait;
mod write_only;

use licorice_abi::ObjectId;
use twix_shared::Result;
use twix_shared::node::{Attributes, Author, Kept};
use twix_shared::pipe::Pipe;
use twix_shared::tree::Tree;

use self::descriptors::Descriptors;
pub use self::descriptors::{check_open, close_on_exec};
pub use self::dispatch::dispatch;
pub use self::image::{
    Executable, Mappable, Program, Runnable, hold_extent, large_zeros, mappable, open_executable,
};
pub use self::sync::recover;
pub use self::transfer::{read_one, write_one};
use crate::task::Task;

/// What a process knows about files.
pub struct Files {
    descriptors: Descriptors,
    working_directory: Kept,
    /// Keeps the rights to the controlling terminal, which `/dev/tty` opens whoever owns it.
    terminal: Option<Kept>,
    pub program: Program,
    tracer: Option<Pipe>,
    umask: u32,
    tree: Tree,
    /// How many locks it has asked the service for since it last asked for a lease.
    locks_since_lease: u8,
}

impl Files {
    /// A process with no descriptors, working in `root`. `home` is the store's root, or none.
    pub fn new(root: ObjectId, home: ObjectId) -> Result<Self> {
        let working_directory = Kept::new(root)?;
        Ok(Self {
            descriptors: Descriptors::default(),
            working_directory,
            terminal: None,
            program: Program::default(),
            tracer: None,
            umask: 0o022,
            locks_since_lease: 0,
            tree: Tree::new(root, home, access::EFFECTIVE),
        })
    }

    /// Moves each offset and set of status flags to where a child will share it.
    pub fn before_fork(&mut self) -> Result<()> {
        self.descriptors.descriptions().try_for_each(description::Description::share)
    }

    /// Gives up what was lent to the user that the process was.
    pub fn forget_user(&mut self) {
        self.tree = Tree::new(self.tree.root(), self.tree.home(), access::EFFECTIVE);
    }
}

#[inline]
fn author(task: &Task) -> Author {
    Author { token: task.token(), now: task.wall_time() }
}

/// The attributes of a node that the task creates. `file_type` is one of the `S_IF` constants.
fn new_attributes(task: &mut Task, file_type: u32, permissions: u32) -> Attributes {
    let ids = task.ids();
    let mode = file_type | permissions & 0o7777 & !task.files().umask;
    Attributes { mode, uid: ids.uid, gid: ids.gid, device: 0 }
}
