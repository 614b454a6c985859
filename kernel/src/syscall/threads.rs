//! The calls on threads and their contexts.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::{
    Control, Error, MAX_SYNC_OPERATIONS, ObjectId, PAGE_SIZE, Protection, STATUS_KILLED, SpawnSpec, SyncKind,
    SyncOperation, ThreadInfo,
};

use super::{Result, optional_hold, require};
use crate::caller::Caller;
use crate::context::Context;
use crate::memory::UserAddress;
use crate::object::{self, Object, Role};
use crate::thread::sync::{self, Sleeper};
use crate::thread::{self, Start, Thread, Upcalls, scheduler};
use crate::view::View;

fn user_address(address: u64) -> Result<UserAddress> {
    UserAddress::new(address).ok_or(Error::BadAddress)
}

/// The context with this ID, if the caller has it attached or may attach it; for no ID, the active one.
fn usable_context(caller: &Caller<'_>, id: ObjectId) -> Result<Arc<Object>> {
    let Some(id) = id.some() else { return Ok(Arc::clone(caller.context().object)) };
    let object = caller.find(id)?;
    Context::of(&object)?;
    let may_use = caller.thread.is_attached(&object) || caller.rights(&object).contains(Protection::EXECUTE);
    if may_use { Ok(object) } else { Err(Error::Denied) }
}

pub fn spawn(caller: &Caller<'_>, spec: u64) -> Result<(ObjectId, u64)> {
    let spec: SpawnSpec = caller.read(spec)?;
    require(spec.reserved == 0)?;
    let (view, context) = (caller.find_view(spec.view)?, usable_context(caller, spec.context)?);
    let upcalls = Upcalls::default();
    upcalls.set(spec.upcall)?;
    let start = Start {
        view: View::of(&view)?,
        context: &context,
        entry: user_address(spec.entry)?,
        stack: spec.stack,
        argument: spec.argument,
        bases: [user_address(spec.fs_base)?, user_address(spec.gs_base)?],
        upcalls,
        holder: optional_hold(spec.hold)?.map(|hold| (caller.view(), hold)),
    };
    let thread = thread::create(start, |_| ())?;
    // A kill of the caller's view may have come just before the new thread joined it.
    if caller.thread.is_ending() {
        thread.kill(STATUS_KILLED);
    }
    let names = (thread.state.id, thread.token);
    scheduler::start(thread);
    Ok(names)
}

pub fn exit(caller: &Caller<'_>, status: u64) -> Result<()> {
    caller.thread.kill(status);
    Ok(())
}

pub fn control(caller: &Caller<'_>, operation: u64, argument: u64, room: u64) -> Result<u64> {
    let thread = caller.thread;
    match Control::from_number(operation) {
        Some(Control::Info) => {
            let info = ThreadInfo {
                id: thread.state.id,
                view: caller.view().object.id,
                context: caller.context().object.id,
                token: thread.token,
                calls: thread.calls.load(Relaxed),
                faults: thread.faults.load(Relaxed),
                run_time: scheduler::run_time(thread),
            };
            return caller.write_record(argument, room, &info);
        }
        Some(Control::Yield) => scheduler::yield_now(thread),
        Some(Control::SetFsBase) => thread.fiber.set_fs_base(user_address(argument)?),
        Some(Control::SetGsBase) => thread.fiber.set_gs_base(user_address(argument)?),
        Some(Control::SetUpcall) => thread.upcalls.set(caller.read(argument)?)?,
        _ => return Err(Error::InvalidArgument),
    }
    Ok(0)
}

/// Visits the thread whose state object is `id`, unless it has ended; or the threads of a view, but the caller.
fn each_target(caller: &Caller<'_>, id: ObjectId, visit: impl Fn(&Thread)) -> Result<()> {
    let object =
        id.some().map_or_else(|| caller.find_view(id), |id| caller.find_with(id, Protection::WRITE))?;
    if let Role::Thread(thread) = &object.role {
        let thread = thread.lock().upgrade();
        thread.inspect(|thread| visit(thread));
    } else {
        View::of(&object)?.each_thread(|thread| {
            if thread.token != caller.thread.token {
                visit(&thread);
            }
        });
    }
    Ok(())
}

pub fn upcall(caller: &Caller<'_>, id: ObjectId, bits: u64) -> Result<()> {
    each_target(caller, id, |thread| thread.send(bits))
}

pub fn kill(caller: &Caller<'_>, id: ObjectId) -> Result<()> {
    each_target(caller, id, |thread| thread.kill(STATUS_KILLED))
}

pub fn sync(caller: &Caller<'_>, operations: u64, count: u64, deadline: u64) -> Result<u64> {
    if count > MAX_SYNC_OPERATIONS {
        return Err(Error::LimitReached);
    }
    let mut sleeper = Sleeper::new(caller.thread);
    let (mut woken, mut sleeps) = (0, count == 0);
    for index in 0..count {
        let SyncOperation { kind, address, value } = caller.read_item(operations, index)?;
        let kind = SyncKind::from_number(kind).ok_or(Error::InvalidArgument)?;
        sleeps |= kind != SyncKind::Wake;
        let width = if kind == SyncKind::Sleep64 { 8 } else { 4 };
        require(address.is_multiple_of(width))?;
        match kind {
            SyncKind::Wake => {
                woken += sync::wake(
                    caller.with_page(address, Protection::READ, |page| sync::word_on(&page, address))?,
                    value,
                )
            }
            _ if sleeper.is_woken() => {}
            SyncKind::SleepWhileAlive => sleeper.add_life(value, index)?,
            _ => caller.with_page(address, Protection::READ, |page| {
                let word = || page.word((address % PAGE_SIZE / 8) as usize) >> (address % 8 * 8);
                sleeper
                    .add(sync::word_on(&page, address), index, || (word() ^ value) << (64 - 8 * width) == 0)
            })??,
        }
    }
    if sleeps { sleeper.wait(deadline) } else { Ok(woken) }
}

pub fn grant(caller: &Caller<'_>, context: ObjectId, id: ObjectId, rights: Protection) -> Result<()> {
    let context = context.some().map_or_else(|| usable_context(caller, context), |id| caller.find(id))?;
    Context::of(&context)?.grant(&caller.find_owned(id)?, rights)
}

pub fn attach(caller: &Caller<'_>, context: ObjectId) -> Result<()> {
    caller.thread.attach(&usable_context(caller, context)?)
}

/// Finds hidden contexts too, since the thread has them attached.
pub fn switch(caller: &Caller<'_>, context: ObjectId) -> Result<()> {
    let context = object::find(context.some().unwrap_or(caller.context().object.id))?;
    caller.thread.switch_context(Context::of(&context)?.object)
}
