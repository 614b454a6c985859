//! `ioctl`: a few requests for any descriptor, and the rest for terminals.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use licorice_abi::{ObjectId, Protection};
use linux_raw_sys::general::{
    O_ACCMODE, O_NOCTTY, O_NONBLOCK, O_WRONLY, SIGCONT, SIGHUP, SIGTTOU, SIGWINCH, TCIFLUSH, TCIOFLUSH,
    TCOFLUSH, TCOOFF, TCOON,
};
use linux_raw_sys::ioctl::{
    FIOCLEX, FIONBIO, FIONCLEX, FIONREAD, TCFLSH, TCGETS, TCSBRK, TCSETS, TCSETSF, TCSETSW, TCXONC,
    TIOCGPGRP, TIOCGPTN, TIOCGPTPEER, TIOCGSID, TIOCGWINSZ, TIOCNOTTY, TIOCOUTQ, TIOCSCTTY, TIOCSPGRP,
    TIOCSPTLCK, TIOCSWINSZ,
};
use twix_shared::device::terminal_number;
use twix_shared::node::{Kept, Status};
use twix_shared::pty::{End, Pty};
use twix_shared::{Errno, Result};

use super::description::{Description, Target};
use super::descriptors;
use super::terminal::{check_foreground, controls, is_hung_up, signal_foreground};
use super::wait::{Attempt, block_on};
use crate::task::Task;
use crate::user;

pub fn ioctl(task: &mut Task, fd: i32, request: u32, argument: u64) -> Result<u64> {
    match request {
        FIOCLEX | FIONCLEX => return descriptors::set_close_on_exec(task, fd, request == FIOCLEX),
        TIOCGPTPEER => return open_peer(task, fd, argument as u32),
        TIOCSCTTY => acquire(task, fd)?,
        TIOCNOTTY => give_up(task, fd)?,
        TIOCSPGRP => set_foreground(task, fd, argument)?,
        TIOCSWINSZ => resize(task, fd, argument)?,
        _ => block_on(task, fd, 0, |task, description| match (request, &description.target) {
            (FIONBIO, _) => {
                let flag = if user::read::<i32>(argument)? != 0 { O_NONBLOCK } else { 0 };
                description.set_flags(description.flags() & !O_NONBLOCK | flag);
                Ok(())
            }
            (FIONREAD, _) => Ok(user::write(argument, &unread(task, description)?)?),
            (_, Target::Terminal(pty, end)) => terminal_request(task, pty, *end, request, argument),
            _ => Err(Errno::NOTTY.into()),
        })?,
    }
    Ok(0)
}

fn unread(task: &mut Task, description: &Description) -> Result<u32> {
    Ok(match &description.target {
        Target::Regular(file) => file.size().saturating_sub(description.offset().load(Relaxed)) as usize,
        Target::Pipe(pipe) | Target::Fifo(pipe) => pipe.stream().available(),
        Target::Terminal(pty, End::Master) => pty.terminal().discipline.output.available(),
        Target::Terminal(pty, End::Slave) => pty.terminal().discipline.lock(task.token())?.unread(),
        Target::Socket(socket) => socket.unread(task, description)?,
        Target::Internet(socket) => socket.unread(),
        _ => return Err(Errno::NOTTY),
    } as u32)
}

fn terminal_request(task: &Task, pty: &Pty, end: End, request: u32, argument: u64) -> Attempt {
    if is_hung_up(pty)? {
        return Err(Errno::IO.into());
    }
    if end == End::Slave && matches!(request, TCSETS | TCSETSW | TCSETSF | TCFLSH | TCXONC | TCSBRK) {
        check_foreground(task, pty, SIGTTOU)?;
    }
    let terminal = pty.terminal();
    let mut discipline = terminal.discipline.lock(task.token())?;
    match request {
        TCGETS => user::write(argument, &discipline.settings)?,
        // Output is processed and with the master as soon as it is written, so there is never any to wait for.
        TCSETS | TCSETSW | TCSETSF => {
            let settings = user::read(argument)?;
            if request == TCSETSF {
                discipline.discard_input();
            }
            discipline.change_settings(settings);
        }
        TCSBRK => {}
        TIOCOUTQ => user::write(argument, &0)?,
        TCFLSH => {
            let queue = argument as u32;
            if !matches!(queue, TCIFLUSH | TCOFLUSH | TCIOFLUSH) {
                return Err(Errno::INVAL.into());
            }
            match end {
                End::Slave if queue != TCOFLUSH => discipline.discard_input(),
                End::Master if queue != TCOFLUSH => discipline.discard_output()?,
                _ => {}
            }
        }
        TCXONC if matches!(argument as u32, TCOOFF | TCOON) => {
            discipline.stop_output(argument as u32 == TCOOFF)
        }
        TCXONC => return Err(Errno::INVAL.into()),
        TIOCGWINSZ => user::write(argument, &terminal.window.load(SeqCst))?,
        TIOCGPGRP | TIOCGSID if end == End::Slave && !controls(task, pty) => return Err(Errno::NOTTY.into()),
        TIOCGPGRP => user::write(argument, &terminal.foreground.load(SeqCst))?,
        TIOCGSID if terminal.session.load(SeqCst) != 0 => {
            user::write(argument, &terminal.session.load(SeqCst))?
        }
        TIOCGPTN if end == End::Master => {
            let number = terminal_number(Status::of(pty.id())?.attributes.device).ok_or(Errno::NOTTY)?;
            user::write(argument, &(number as u32))?
        }
        TIOCSPTLCK if end == End::Master => {
            terminal.slave_allowed.store((user::read::<i32>(argument)? == 0).into(), SeqCst);
        }
        _ => return Err(Errno::NOTTY.into()),
    }
    Ok(())
}

/// Runs `act` on the terminal behind `fd`. Whatever talks to the process service goes before or after it.
fn with_terminal<T>(
    task: &mut Task,
    fd: i32,
    mut act: impl FnMut(&Task, &Pty, End) -> Attempt<T>,
) -> Result<T> {
    block_on(task, fd, 0, |task, description| match &description.target {
        Target::Terminal(pty, end) => act(task, pty, *end),
        _ => Err(Errno::NOTTY.into()),
    })
}

fn resize(task: &mut Task, fd: i32, address: u64) -> Result<()> {
    let mut is_done = false;
    with_terminal(task, fd, |_, pty, _| {
        if is_hung_up(pty)? {
            return Err(Errno::IO.into());
        }
        let size = user::read(address)?;
        // The attempt is made again after the signal.
        if !core::mem::replace(&mut is_done, true) && pty.terminal().window.swap(size, SeqCst) != size {
            signal_foreground(pty, SIGWINCH)?;
        }
        Ok(())
    })
}

fn open_peer(task: &mut Task, fd: i32, flags: u32) -> Result<u64> {
    let id = with_terminal(task, fd, |_, pty, end| {
        Ok(Some(pty.id()).filter(|_| end == End::Master).ok_or(Errno::IO)?)
    })?;
    open_slave(task, id, flags).map(|fd| fd as u64)
}

pub fn open_slave(task: &mut Task, id: ObjectId, flags: u32) -> Result<i32> {
    let pty = Pty::observe(id)?;
    if pty.terminal().slave_allowed.load(SeqCst) == 0 || pty.has_closed(End::Master) {
        return Err(Errno::IO);
    }
    let slave = Pty::open_slave(id)?;
    let fd = descriptors::install(task, Target::Terminal(slave, End::Slave), flags)?;
    if flags & O_NOCTTY == 0 && flags & O_ACCMODE != O_WRONLY {
        // Only a session leader that has no terminal gets this one. For anyone else the open is still good.
        let _ = acquire(task, fd);
    }
    Ok(fd)
}

/// Makes the terminal control the session that the task leads.
fn acquire(task: &mut Task, fd: i32) -> Result<()> {
    let ids = task.ids();
    let claimed = with_terminal(task, fd, |task, pty, _| {
        let terminal = pty.terminal();
        if ids.pid == ids.session && controls(task, pty) {
            return Ok(None);
        }
        let may_claim = ids.pid == ids.session && task.terminal().is_none();
        if !may_claim || terminal.session.compare_exchange(0, ids.session, SeqCst, SeqCst).is_err() {
            return Err(Errno::PERM.into());
        }
        terminal.foreground.store(ids.group, SeqCst);
        Ok(Some(pty.id()))
    })?;
    claimed.map_or(Ok(()), |id| {
        task.set_terminal(Some(id)).inspect_err(|_| {
            twix_shared::pty::end_session(id);
        })?;
        task.files().terminal = Kept::with(id, Protection::READ_WRITE).ok();
        Ok(())
    })
}

fn give_up(task: &mut Task, fd: i32) -> Result<()> {
    let foreground = with_terminal(task, fd, |task, pty, _| match controls(task, pty) {
        true if task.ids().pid == task.ids().session => Ok(pty.terminal().leave_session()),
        true => Ok(None),
        false => Err(Errno::NOTTY.into()),
    })?;
    for signal in foreground.into_iter().flat_map(|_| [SIGHUP, SIGCONT]) {
        // The group may have no members left.
        let _ = task.signal_for(task.terminal().unwrap_or_default(), foreground, signal);
    }
    task.set_terminal(None)?;
    task.files().terminal = None;
    Ok(())
}

fn set_foreground(task: &mut Task, fd: i32, address: u64) -> Result<()> {
    let check = |task: &Task, pty: &Pty, _| {
        if controls(task, pty) { check_foreground(task, pty, SIGTTOU) } else { Err(Errno::NOTTY.into()) }
    };
    with_terminal(task, fd, check)?;
    let group = u32::try_from(user::read::<i32>(address)?).map_err(|_| Errno::INVAL)?;
    if group != task.ids().group && !task.group_in_session(group) {
        return Err(Errno::PERM);
    }
    with_terminal(task, fd, |_, pty, _| {
        pty.terminal().foreground.store(group, SeqCst);
        // A reader that is now in the background must find that out.
        pty.terminal().discipline.changed.signal();
        Ok(())
    })
}
