//! The calls on threads.

use core::sync::atomic::Ordering::Relaxed;

use licorice_abi::{Control, Error, GateStack, ObjectId, Protection, STATUS_KILLED, SpawnSpec, ThreadInfo};

use super::{Result, contexts, optional_hold, require};
use crate::caller::Caller;
use crate::memory::UserAddress;
use crate::object::Role;
use crate::thread::{self, Start, Thread, Upcalls, scheduler};
use crate::view::View;

pub fn user_address(address: u64) -> Result<UserAddress> {
    UserAddress::new(address).ok_or(Error::BadAddress)
}

pub fn spawn(caller: &Caller<'_>, spec: u64) -> Result<(ObjectId, u64)> {
    let spec: SpawnSpec = caller.read(spec)?;
    require(spec.reserved == 0)?;
    let (view, context) = (caller.find_view(spec.view)?, contexts::usable(caller, spec.context)?);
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
    // So may a new context for its threads.
    caller.thread.assigned().into_iter().for_each(|context| thread.assign(context));
    let names = (thread.state.id, thread.token);
    scheduler::start(thread);
    Ok(names)
}

pub fn exit(caller: &Caller<'_>, status: u64) -> Result<()> {
    caller.thread.end_at(caller.thread.depth(), status);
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
                token: thread.visible_token(),
                calls: thread.calls.load(Relaxed),
                faults: thread.faults.load(Relaxed),
                run_time: thread.run_time.read(),
                home: caller.view().home().object.id,
            };
            return caller.write_record(argument, room, &info);
        }
        Some(Control::GetSetup) => {
            let ([fs_base, gs_base], upcall) = (thread.fiber.bases(), thread.upcalls.get());
            return caller.write_record(argument, room, &GateStack { top: 0, fs_base, gs_base, upcall });
        }
        Some(Control::Yield) => scheduler::yield_now(thread),
        Some(Control::SetFsBase) => thread.fiber.set_fs_base(user_address(argument)?),
        Some(Control::SetGsBase) => thread.fiber.set_gs_base(user_address(argument)?),
        Some(Control::SetUpcall) => thread.upcalls.set(caller.read(argument)?)?,
        _ => return Err(Error::InvalidArgument),
    }
    Ok(0)
}

/// Visits the thread whose state object is `id`, unless it has ended; or the threads of a view, each with its depth in
/// gates there, but the caller where it is now.
fn each_target(caller: &Caller<'_>, id: ObjectId, closes: bool, visit: impl Fn(&Thread, u32)) -> Result<()> {
    let object =
        id.some().map_or_else(|| caller.find_view(id), |id| caller.find_with(id, Protection::WRITE))?;
    if let Role::Thread(thread) = &object.role {
        let thread = thread.lock().upgrade();
        thread.inspect(|thread| visit(thread, 0));
        return Ok(());
    }
    let others = |thread: &Thread, depth: u32| {
        if (thread.token, depth) != (caller.thread.token, caller.thread.depth()) {
            visit(thread, depth);
        }
    };
    View::of(&object).map(|view| if closes { view.close_gates(others) } else { view.each_thread(others) })
}

pub fn upcall(caller: &Caller<'_>, id: ObjectId, bits: u64) -> Result<()> {
    each_target(caller, id, false, |thread, depth| {
        if depth == 0 {
            thread.send(bits);
        }
    })
}

pub fn kill(caller: &Caller<'_>, id: ObjectId) -> Result<()> {
    each_target(caller, id, true, |thread, depth| thread.end_at(depth, STATUS_KILLED))
}

pub fn pin(caller: &Caller<'_>, id: ObjectId, cpus: u64) -> Result<()> {
    require((cpus.trailing_zeros() as usize) < crate::arch::cpu::count())?;
    match id.some() {
        // A thread that has come through a gate is its caller's to place.
        Some(id) => each_target(caller, id, false, |thread, depth| {
            _ = (depth == 0).then(|| scheduler::pin(thread, cpus))
        })?,
        None if caller.thread.depth() == 0 => scheduler::pin(caller.thread, cpus),
        None => return Err(Error::Denied),
    }
    if !scheduler::may_run_here(caller.thread) {
        scheduler::yield_now(caller.thread);
    }
    Ok(())
}
