//! twix's own messages.

use core::fmt::{self, Write};

use libtwz::log::{INBOX_OFFSET, INBOX_PATH, Inbox};
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{Channel, Hold, Protection};
use twix_shared::Result;
use twix_shared::line::Line;

use crate::files;
use crate::state::Process;
use crate::task::Task;

fn format(message: fmt::Arguments) -> Line {
    let mut line = Line::default();
    // A line that is too long is cut short.
    let _ = write!(line, "twix: process {}: {message}", Process::current().block.identity.get().pid);
    line
}

/// Writes to the system log, unless any process has done so with this `key` before.
pub fn once(task: &mut Task, key: u64, message: fmt::Arguments) -> Result<()> {
    let id = files::resolve_id(task, INBOX_PATH.as_bytes())?;
    let mapping = Mapping::held(id, Hold::keeping(Protection::READ_WRITE))?;
    let inbox: &Inbox = mapping.at(INBOX_OFFSET);
    if inbox.first_time(key) {
        inbox.submit(task.token(), format(message).text());
    }
    Ok(())
}

/// Writes to the kernel's log. It takes no lock and no memory, so it works when nothing else does.
pub fn emergency(message: fmt::Arguments) {
    // There is nowhere to report a failure to report.
    let _ = sys::channel_write(Channel::Log, format(message).terminated());
}
