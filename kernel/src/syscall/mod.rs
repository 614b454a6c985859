//! The kernel's calls. Each checks its arguments and the caller's rights, and hands checked values on.
//! `docs/kernel-calls.md` is the reference.

mod contexts;
mod create;
mod devices;
mod gates;
mod objects;
mod sync;
mod system;
mod threads;
mod tiers;
mod views;

use licorice_abi::{CALL_BASE, Call, Error, Hold, ObjectId, Protection, Registers};

use crate::caller::Caller;
use crate::object::Object;
use crate::pager;
use crate::thread::Thread;

type Result<T> = core::result::Result<T, Error>;

/// Reads a set of flags, refusing those that are not in `allowed`.
macro_rules! flags {
    ($kind:ty, $bits:expr, $allowed:expr) => {
        u32::try_from($bits)
            .ok()
            .map(<$kind>::from_bits_retain)
            .filter(|flags| $allowed.contains(*flags))
            .ok_or(Error::InvalidArgument)
    };
}
use flags;

fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::InvalidArgument) }
}

fn protection(bits: u64) -> Result<Protection> {
    flags!(Protection, bits, Protection::all())
}

fn hold(bits: u64) -> Result<Hold> {
    flags!(Hold, bits, Hold::all()).and_then(|hold| require(hold.contains(Hold::KEEP)).map(|()| hold))
}

/// Ends a call that may have changed what the store has about `object`: that is durable when the call returns.
fn settle(caller: &Caller<'_>, object: &Object) -> Result<()> {
    if object.is_paged() { pager::barrier(caller.thread) } else { Ok(()) }
}

/// A hold, or none for zero.
fn optional_hold(given: Hold) -> Result<Option<Hold>> {
    (!given.is_empty()).then(|| hold(given.bits().into())).transpose()
}

#[inline(always)]
pub fn dispatch(thread: &Thread, registers: &mut Registers) {
    let Registers { rax: number, rdi: first, rsi: second, rdx: third, .. } = *registers;
    let is = |call: Call| number == CALL_BASE + call as u64;
    let outcome = match () {
        () if is(Call::ThreadSync) => sync::perform(thread, first, second, third),
        () if is(Call::Become) && third == 0 && thread.revisit(ObjectId { low: first, high: second }) => {
            Ok(0)
        }
        () => perform(thread, registers),
    };
    registers.rax = outcome.unwrap_or_else(|error| (error as u64).wrapping_neg());
}

#[inline(never)]
fn perform(thread: &Thread, registers: &mut Registers) -> Result<u64> {
    let caller = &Caller::new(thread);
    let Registers { rdi: first, rsi: second, rdx: third, r10: fourth, r8: fifth, r9: sixth, .. } = *registers;
    // Most calls start with an ID, and some go on with another.
    let (id, other) = (ObjectId { low: first, high: second }, ObjectId { low: third, high: fourth });
    let call = Call::from_number(registers.rax.wrapping_sub(CALL_BASE)).ok_or(Error::NoSuchCall)?;
    let mut reply = |id: ObjectId, value: u64| {
        (registers.rdi, registers.rsi) = (id.low, id.high);
        value
    };
    match call {
        Call::ObjectCreate => {
            return create::create(caller, first, second, third, None).map(|id| reply(id, 0));
        }
        Call::ObjectCreateAs => {
            return create::create(caller, first, second, third, Some(caller.read(fourth)?))
                .map(|id| reply(id, 0));
        }
        Call::ObjectDelete => objects::delete(caller, id, third),
        Call::ObjectCopy => objects::copy(caller, id, third, fourth),
        Call::ObjectTie => objects::tie(caller, id, other),
        Call::ObjectUntie => objects::untie(caller, id, other),
        Call::ObjectRange => objects::range(caller, id, third),
        Call::ObjectStat => return objects::stat(caller, id, third, fourth),
        Call::ObjectUpdate => objects::update(caller, id, third, None),
        Call::ObjectAssign => objects::update(caller, id, third, Some(caller.read(fourth)?)),
        Call::ObjectGrants => return contexts::grants(caller, id, other, fifth, sixth),
        Call::ObjectList => return objects::list(caller, id, third, fourth),
        Call::ObjectSync => objects::sync(caller, id, third, fourth),
        Call::ObjectAdvise => objects::advise(caller, id, third, fourth, fifth),
        Call::StoreBarrier => pager::barrier(thread),
        Call::ObjectTied => return objects::tied(caller, id, other, fifth, sixth),
        Call::ObjectSeek => return objects::seek(caller, id, third),
        Call::ViewHold => views::hold(caller, id, other, hold(fifth)?),
        Call::ViewRelease => views::release(caller, id, other, hold(fifth)?),
        Call::ViewTake => views::take(caller, id, other, hold(fifth)?),
        Call::ViewInvalidate => views::invalidate(caller, id, third, fourth),
        Call::ViewSnapshot => return views::snapshot(caller, id, other, fifth).map(|id| reply(id, 0)),
        Call::ViewWatch => views::watch(caller, id, third, fourth),
        Call::Become => views::enter(caller, id, [third, fourth, fifth], registers),
        Call::ThreadSpawn => return threads::spawn(caller, first).map(|(id, token)| reply(id, token)),
        Call::ThreadExit => threads::exit(caller, first),
        Call::ThreadControl => return threads::control(caller, first, second, third),
        Call::ThreadUpcall => threads::upcall(caller, id, third),
        Call::ThreadKill => threads::kill(caller, id),
        Call::ThreadPin => threads::pin(caller, id, third),
        Call::ContextGrant => contexts::grant(caller, id, other, protection(fifth)?),
        Call::ContextAttach => contexts::attach(caller, id),
        Call::ContextSwitch => contexts::switch(caller, id),
        Call::ContextDetach => contexts::detach(caller, id),
        Call::ContextAssign => contexts::assign(caller, id, other),
        Call::ContextRevoke => contexts::revoke(caller, id, other),
        Call::ContextInclude => contexts::include(caller, id, other, fifth),
        Call::ContextIncluded => return contexts::included(caller, id, other, fifth, sixth),
        Call::ContextRights => return contexts::rights(caller, id, other),
        Call::ContextStat => return contexts::stat(caller, id, third, fourth),
        Call::ContextLimit => contexts::limit(caller, id, third),
        Call::ContextKill => contexts::kill(caller, id),
        Call::SystemCollect => {
            return caller.check_root().and_then(|()| crate::object::collect_cycles(caller.thread));
        }
        Call::GateCreate => return gates::create(caller, first).map(|id| reply(id, 0)),
        Call::GateCall => gates::call(caller, id, [third, fourth, fifth, sixth], registers),
        Call::GateReturn => return gates::leave(caller, [first, second], registers),
        Call::SystemInfo => return system::info(caller, first, second, third),
        Call::SystemIo => return system::io(caller, first, second, third, fourth),
        Call::SystemIdle => {
            return objects::write_list(
                caller,
                first,
                second,
                crate::thread::scheduler::idle_times().map(Ok),
            );
        }
        Call::DeviceList => return devices::list(caller, first, second, third),
        Call::DeviceAttach => devices::attach(caller, id, other),
        Call::DeviceDetach => devices::detach(caller, id),
        Call::DevicePin => devices::pin(caller, id, third, fourth),
        Call::DeviceUnpin => devices::unpin(caller, id, third),
        Call::PagerAppoint => devices::appoint_pager(caller, id, other),
        Call::PagerMount => devices::mount(caller),
        Call::PagerServe => devices::serve(caller, first),
        Call::SystemNodes => {
            return objects::write_list(caller, first, second, crate::memory::pools::nodes().map(Ok));
        }
        Call::ObjectPlace => return tiers::place(caller, id, third),
        Call::ObjectLocate => return tiers::locate(caller, id, third, fourth),
        Call::ObjectSample => tiers::sample(caller, id, third, [fourth, fifth], sixth),
        Call::ObjectConvert => tiers::convert(caller, id, third),
        Call::TierGovern => tiers::govern(caller, first),
        Call::TierPolicy => return caller.write_record(first, second, &crate::governor::policy()),
        Call::TierChanges => return tiers::changes(caller, first, second),
        Call::PowerOff => system::power_off(caller),
        _ => Err(Error::NoSuchCall),
    }
    .map(|()| 0)
}
