//! Where the links of `/proc` lead, and what they say.
//!
//! twix keeps no paths. It remembers the directory in which a file was opened, and looks there for its name.

use alloc::vec::Vec;

use licorice_abi::ObjectId;
use twix_shared::device::{DEVICES, terminal_number};
use twix_shared::entries::Entry;
use twix_shared::imagined::is_imagined;
use twix_shared::node::{Kind, Status};
use twix_shared::pty::End;
use twix_shared::symlink::MAX_PATH;
use twix_shared::tree::Place;
use twix_shared::{Errno, Result};

use super::{
    DESCRIPTOR, Description, Item, OWN, PROC, PROCESS, PROGRAM, ROWS, TERMINALS, Target, Text,
    WORKING_DIRECTORY, access, files, named_descriptor, status_of,
};
use crate::alloc::string::ToString;
use crate::files::notifier::Notifier;
use crate::task::Task;

fn description(task: &Task, link: Item) -> Result<&Description> {
    files(task).descriptors.get(link.fd).ok_or(Errno::NOENT)
}

/// The file of a process's program, and its origin. Another process may name any object.
fn program_of(task: &Task, pid: u32) -> Result<[ObjectId; 2]> {
    if pid == task.ids().pid {
        return Ok([files(task).program.file, files(task).program.origin]);
    }
    let portrait = access::task().portray(pid).map_err(|_| Errno::NOENT)?;
    match portrait.program {
        _ if portrait.state == u32::from(b'Z') => Err(Errno::NOENT),
        [file, origin]
            if !is_imagined(origin) && Status::of(file).is_ok_and(|it| it.kind == Kind::Regular) =>
        {
            Ok([file, origin])
        }
        _ => Err(Errno::ACCES),
    }
}

pub(super) fn follow(task: &Task, link: Item) -> Result<Entry> {
    let id = match link.row {
        OWN => return Ok(Item { row: PROCESS, pid: task.ids().pid, fd: 0 }.entry()),
        PROGRAM => program_of(task, link.pid)?[0],
        _ if link.pid != task.ids().pid => return Err(Errno::ACCES),
        DESCRIPTOR => description(task, link)?.id(),
        WORKING_DIRECTORY => files(task).working_directory.id(),
        _ => files(task).tree.root(),
    };
    status_of(id).map(|status| Entry { id, kind: status.kind })
}

/// The directory in which the file at `place` has its name, as far as that is known.
pub fn origin_of(task: &Task, place: &Place) -> ObjectId {
    match named_descriptor(place).and_then(|fd| files(task).descriptors.get(fd as u32)) {
        Some(description) => {
            Some(description.origin.get()).filter(|&id| !is_imagined(id)).unwrap_or_default()
        }
        None if is_imagined(place.directory) => files(task).program.origin,
        None => place.directory,
    }
}

/// What a link says, or the path of a directory.
pub fn read_link(task: &Task, id: ObjectId) -> Result<Vec<u8>> {
    let (link, mut text) = (Item::of(id)?, Text::default());
    let origin = match link.row {
        _ if link.entry().kind != Kind::Symlink => {
            return write_path(task, id, ObjectId::NONE, &mut text).map(|()| text.0);
        }
        OWN => return Ok(task.ids().pid.to_string().into()),
        PROGRAM => program_of(task, link.pid)?[1],
        _ if link.pid != task.ids().pid => return Err(Errno::ACCES),
        DESCRIPTOR => description(task, link)?.origin.get(),
        _ => ObjectId::NONE,
    };
    let target = follow(task, link)?.id;
    match description(task, link).ok().filter(|_| link.row == DESCRIPTOR).map(|it| &it.target) {
        Some(Target::Pipe(_)) => write!(text, "pipe:[{}]", target.low),
        Some(Target::Socket(_) | Target::Internet(_)) => write!(text, "socket:[{}]", target.low),
        Some(Target::Notifier(Notifier::Counter)) => write!(text, "anon_inode:[eventfd]"),
        Some(Target::Notifier(Notifier::Timer)) => write!(text, "anon_inode:[timerfd]"),
        Some(Target::Notifier(Notifier::Signals)) => write!(text, "anon_inode:[signalfd]"),
        Some(Target::Epoll(_)) => write!(text, "anon_inode:[eventpoll]"),
        Some(Target::Terminal(_, End::Master)) => write!(text, "/dev/ptmx"),
        _ if is_imagined(origin) && origin != twix_shared::imagined::TERMINALS => {
            write_path(task, origin, ObjectId::NONE, &mut text)?
        }
        _ => write_path(task, target, origin, &mut text)?,
    }
    Ok(text.0)
}

/// A file whose name is not in `origin` is shown by its inode.
pub(super) fn write_path(task: &Task, id: ObjectId, origin: ObjectId, text: &mut Text) -> Result<()> {
    if let Ok(item) = Item::of(id) {
        match (item.row, ROWS[usize::from(item.row)].1) {
            (PROC, _) => write!(text, "/proc"),
            (TERMINALS, _) => write!(text, "/dev/pts"),
            (PROCESS, _) => write!(text, "/proc/{}", item.pid),
            (0, _) => return Err(Errno::NOENT),
            (_, name) => {
                write_path(task, item.parent(task)?.id, origin, text)?;
                if name.is_empty() { write!(text, "/{}", item.fd) } else { write!(text, "/{name}") }
            }
        }
        return Ok(());
    }
    let (status, tree, mut buffer) = (Status::of(id)?, &files(task).tree, alloc::vec![0; MAX_PATH]);
    let device = (status.kind == Kind::Device).then_some(status.attributes.device);
    let name = origin.some().and_then(|origin| tree.name_in(origin, id));
    if let Some(path) = (status.kind == Kind::Directory).then(|| tree.path_of(id, &mut buffer).ok()).flatten()
    {
        text.0.extend(path);
    } else if let Some((name, folder)) =
        name.and_then(|name| Some((name, tree.path_of(origin, &mut buffer).ok()?)))
    {
        text.0.extend([folder.strip_suffix(b"/").unwrap_or(folder), b"/", &name].concat());
    } else if let Some(number) = device.and_then(terminal_number) {
        write!(text, "/dev/pts/{number}");
    } else if let Some(listed) = DEVICES.iter().find(|listed| Some(listed.attributes.device) == device) {
        write!(text, "/dev/{}", listed.name);
    } else {
        write!(text, "/#{}{}", id.low, if status.links == 0 { " (deleted)" } else { "" });
    }
    Ok(())
}
