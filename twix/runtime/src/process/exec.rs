//! Running a new program.
//!
//! The process keeps its view, and with it twix's state and every descriptor. All that can fail for a reason that
//! the caller could act on comes first; a failure after that kills the process. A program that is set-ID
//! or unreadable, or that a guarded process runs, gets a new view instead: see [`handover`].

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use libtwz::event::{sleep_while_alive, wait_any};
use libtwz::sys;
use libtwz::view::{RUNTIME, View};
use licorice_abi::{FOREVER, ObjectId, Registers};
use linux_raw_sys::general::{__NR_execve, AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, PATH_MAX, SIGKILL};
use twix_shared::node::Kept;
use twix_shared::program::{HEAD_SIZE, Script};
use twix_shared::protocol::{EXECUTED, Operation};
use twix_shared::signal::WaitStatus;
use twix_shared::tree::Last;
use twix_shared::{Errno, Result};

use super::image::Image;
use super::stack::Strings;
use super::{clone, exit, handover, identity};
use crate::entry::PLAIN_FLAGS;
use crate::files::{self, Program, Runnable};
use crate::futex::robust;
use crate::memory::{Space, backing};
use crate::task::Task;
use crate::time::timers;
use crate::{fpu, user};

/// How many scripts may stand between a path and a program.
const MAX_SCRIPTS: usize = 4;
const MAX_STRINGS: u64 = 2 << 20;

type Found = (Runnable, Program);

/// What a path leads to.
enum Loaded {
    Here(Image),
    /// A file that must run in a new view.
    Elsewhere(Kept),
}

/// Returns only if it fails.
pub fn execve(task: &mut Task, directory: i32, [path, arguments, variables]: [u64; 3], flags: u32) -> Errno {
    match find(task, directory, path, flags)
        .and_then(|(path, found)| run(task, path, found, arguments, variables))
    {
        Ok(start) => enter(task, start),
        Err(error) => error,
    }
}

/// Jumps to a new program, given its entry and its stack pointer.
pub fn enter(task: &mut Task, (rip, rsp): (u64, u64)) -> ! {
    if task.process.is_traced.load(Relaxed) {
        files::trace::call(task, __NR_execve.into(), &[0; 6], Some(Ok(0)));
    }
    task.leave(&mut Registers { rip, rsp, rflags: PLAIN_FLAGS, ..Registers::default() })
}

pub fn room_for_strings(stack_size: u64) -> usize {
    MAX_STRINGS.min(stack_size / 4) as usize
}

/// As on Linux, a path from a descriptor becomes one through `/dev/fd`, which an interpreter can open.
fn find(task: &mut Task, directory: i32, path: u64, flags: u32) -> Result<(Vec<u8>, Found)> {
    let mut path = read_path(path)?;
    let last =
        if flags & AT_SYMLINK_NOFOLLOW != 0 && !path.is_empty() { Last::Inspect } else { Last::Follow };
    if flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0 {
        return Err(Errno::INVAL);
    } else if directory != AT_FDCWD && path.first().map_or(flags & AT_EMPTY_PATH != 0, |&byte| byte != b'/') {
        files::check_open(task, directory)?;
        path.splice(
            ..0,
            alloc::format!("/dev/fd/{directory}{}", if path.is_empty() { "" } else { "/" }).bytes(),
        );
    }
    files::open_executable(task, &path, last).map(|found| (path, found))
}

/// Returns the new program's entry and stack pointer, having dropped all that it allocated.
fn run(task: &mut Task, path: Vec<u8>, found: Found, arguments: u64, variables: u64) -> Result<(u64, u64)> {
    let stack_size = task.process.limits.stack_size();
    let mut strings = Strings::read(arguments, variables, room_for_strings(stack_size))?;
    let (loaded, program) = load(task, found, &path, &mut strings, stack_size)?;
    let old = core::mem::replace(&mut task.files().program, program);
    let image = match loaded {
        Loaded::Here(image) => image,
        Loaded::Elsewhere(file) => {
            let error = handover::hand_over(task, file, &path, &strings);
            task.files().program = old;
            return Err(error);
        }
    };
    let start = give_up_program(task).and_then(|()| start_program(task, image, &path, &strings));
    Ok(start.unwrap_or_else(|_| exit::end_process(WaitStatus::killed(SIGKILL))))
}

/// Most paths are short, and a buffer for the longest would touch another page of stack.
fn read_path(address: u64) -> Result<Vec<u8>> {
    match user::read_string(address, &mut [0; 256]) {
        Err(Errno::NAMETOOLONG) => {
            user::read_string(address, &mut alloc::vec![0; PATH_MAX as usize]).map(<[u8]>::to_vec)
        }
        outcome => outcome.map(<[u8]>::to_vec),
    }
}

/// Follows `#!` lines to a program, and loads that. A script's set-ID bits count for nothing.
fn load(
    task: &mut Task,
    (mut found, mut program): Found,
    path: &[u8],
    strings: &mut Strings,
    stack_size: u64,
) -> Result<(Loaded, Program)> {
    let mut path = path.to_vec();
    for _ in 0..=MAX_SCRIPTS {
        let (file, is_set_id) = match found {
            Runnable::Readable { file, is_set_id } => (file, is_set_id),
            Runnable::Unreadable(file) => return Ok((Loaded::Elsewhere(file), program)),
        };
        let mut head = [0; HEAD_SIZE];
        let length = file.read_at(0, &mut head)?;
        let Some(script) = Script::parse(&head[..length])? else {
            let image = Image::load(task, &file, &head[..length], stack_size)?;
            return match is_set_id || task.credentials().is_guarded() {
                true => Kept::new(file.id()).map(|file| (Loaded::Elsewhere(file), program)),
                false => Ok((Loaded::Here(image), program)),
            };
        };
        strings.hand_to(&script, &path);
        path = script.interpreter.to_vec();
        (found, program) = files::open_executable(task, &path, Last::Follow)?;
    }
    Err(Errno::LOOP)
}

/// Leaves the process with one thread, no memory, and the descriptors that outlast a program.
pub fn give_up_program(task: &mut Task) -> Result<()> {
    end_other_threads(task)?;
    // SAFETY: the thread may be in a child of its view, which shows twix where that does.
    unsafe { sys::become_view(ObjectId::NONE) }?;
    timers::delete_all(task)?;
    files::close_on_exec(task);
    let view = View::own();
    for (slot, entry) in view.entries() {
        if !entry.flags.contains(RUNTIME) || backing::is_memory_entry(&entry) {
            // SAFETY: the slot is the old program's, and twix holds no reference into it.
            unsafe { view.unmap(slot) }?;
        }
    }
    task.process.block.flags.fetch_or(EXECUTED, SeqCst);
    if core::mem::take(&mut task.locked().borrows_memory) {
        task.ask(Operation::ReturnMemory, [])?;
    }
    Ok(())
}

/// Puts `image` in the empty slot 0, and returns its entry and stack pointer.
pub fn start_program(task: &mut Task, image: Image, path: &[u8], strings: &Strings) -> Result<(u64, u64)> {
    let facts = image.facts;
    image.install()?;
    task.forget_handlers();
    task.thread.clear_on_exit.set(0);
    identity::set_name(task, path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
    identity::label_program(task, strings.arguments());
    fpu::State::CLEAN.load(task.process.fpu);
    identity::set_fs_base(task, 0)?;
    Ok((facts.start, strings.write_stack(path, facts, task.credentials())?))
}

/// Leaves the caller as the main thread, and the only one.
pub fn end_other_threads(task: &mut Task) -> Result<()> {
    task.thread.lock();
    let own = task.token();
    let others =
        || task.process.areas().map(|thread| thread.token()).filter(|&token| token.0 != 0 && token != own);
    if others().next().is_some() {
        // A `vfork` child may go on using the map, so no thread may die halfway through changing it.
        let _space = Space::lock();
        // SAFETY: nothing borrows from those threads' stacks.
        unsafe { sys::thread_kill(task.view()) }?;
        others().try_for_each(|token| wait_any(&[sleep_while_alive(token.0)], FOREVER).map(drop))?;
        // One of them may have been about to kill this one.
        exit::follow_if_ending(task.process);
    }
    robust::release_all();
    clone::forget_other_threads(task);
    task.inherit_queue(task.thread.tid.swap(task.ids().pid, Relaxed));
    Ok(())
}
