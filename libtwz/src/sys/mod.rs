//! The kernel's calls, one function each. `docs/kernel-calls.md` is their reference.
//!
//! A call is `unsafe` here when it can change or remove memory that Rust references point into.

use core::arch::asm;
use core::ops::Range;
use core::ptr::{from_mut, from_ref};

use licorice_abi::{
    Advice, CALL_BASE, Call, Channel, Control, CopyRange, CreateSpec, Error, Hold, InfoFlags, IoOperation,
    OBJECT_SIZE, ObjectFlags, ObjectId, ObjectInfo, RangeSpec, Settings, SnapshotFlags, SpawnSpec,
    SyncOperation, SystemInfo, ThreadInfo, Tie, UpcallSpec,
};

use crate::backend::hosted;

/// Answers from the hosted back end, if the program runs on one.
macro_rules! divert {
    ($($call:tt)*) => {
        if let Some(backend) = hosted() {
            return backend.$($call)*;
        }
    };
}

mod context;
mod device;
mod tier;

pub use context::*;
pub use device::*;
pub use tier::*;

/// The result of a kernel call.
pub type Result<T> = core::result::Result<T, Error>;

/// Makes any call, and returns its value and the ID that it may have made.
///
/// # Safety
///
/// The arguments must be what `docs/kernel-calls.md` asks for, and the call's effect must break no reference.
#[inline]
pub unsafe fn call<const N: usize>(call: Call, given: [u64; N]) -> Result<(u64, ObjectId)> {
    let mut arguments = [0u64; 6];
    arguments[..N].copy_from_slice(&given);
    let (value, low, high): (i64, u64, u64);
    // SAFETY: the kernel changes only the registers named here, and the caller answers for the rest.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") CALL_BASE + call as u64 => value,
            inlateout("rdi") arguments[0] => low,
            inlateout("rsi") arguments[1] => high,
            in("rdx") arguments[2],
            in("r10") arguments[3],
            in("r8") arguments[4],
            in("r9") arguments[5],
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    outcome(value).map(|value| (value, ObjectId { low, high }))
}

#[inline]
fn outcome(value: i64) -> Result<u64> {
    match value {
        0.. => Ok(value as u64),
        // On Linux the answer is -ENOSYS, which is not one of ours.
        _ => Err(Error::from_number(value.unsigned_abs()).unwrap_or(Error::NoSuchCall)),
    }
}

/// Makes a call whose pointers all come from references and which changes no other memory.
#[inline]
fn harmless<const N: usize>(number: Call, arguments: [u64; N]) -> Result<(u64, ObjectId)> {
    // SAFETY: every caller below passes what the sentence above says.
    unsafe { call(number, arguments) }
}

fn input<T: ?Sized>(value: &T) -> u64 {
    from_ref(value).cast::<u8>().expose_provenance() as u64
}

fn output<T: ?Sized>(value: &mut T) -> u64 {
    from_mut(value).cast::<u8>().expose_provenance() as u64
}

/// Creates an object and fills it from `sources`.
pub fn object_create(spec: &CreateSpec, sources: &[CopyRange]) -> Result<ObjectId> {
    divert!(create(spec, sources));
    harmless(Call::ObjectCreate, [input(spec), input(sources), sources.len() as u64]).map(|reply| reply.1)
}

/// Lets the object end once nothing keeps it. `flags` may hold `HIDDEN`. Mappings of an ended object fault.
pub fn object_delete(id: ObjectId, flags: ObjectFlags) -> Result<()> {
    divert!(delete(id, flags));
    harmless(Call::ObjectDelete, [id.low, id.high, flags.bits().into()]).map(drop)
}

/// Copies byte ranges into `target`, sharing whole pages until they are written.
///
/// # Safety
///
/// No reference may rely on the bytes that are replaced.
pub unsafe fn object_copy(target: ObjectId, sources: &[CopyRange]) -> Result<()> {
    divert!(copy(target, sources));
    // SAFETY: the list is a live slice, and the caller answers for the target.
    unsafe { call(Call::ObjectCopy, [target.low, target.high, input(sources), sources.len() as u64]) }
        .map(drop)
}

/// Keeps `id` alive for as long as `anchor` is. Ties are counted.
pub fn object_tie(id: ObjectId, anchor: ObjectId) -> Result<()> {
    divert!(tie(id, anchor));
    harmless(Call::ObjectTie, [id.low, id.high, anchor.low, anchor.high]).map(drop)
}

/// Undoes one [`object_tie`].
pub fn object_untie(id: ObjectId, anchor: ObjectId) -> Result<()> {
    divert!(untie(id, anchor));
    harmless(Call::ObjectUntie, [id.low, id.high, anchor.low, anchor.high]).map(drop)
}

/// Protects, discards, resets or aliases a range of pages.
///
/// # Safety
///
/// No reference may rely on the range's contents or protection.
pub unsafe fn object_range(id: ObjectId, spec: &RangeSpec) -> Result<()> {
    divert!(range(id, spec));
    // SAFETY: the spec is a live reference, and the caller answers for the range.
    unsafe { call(Call::ObjectRange, [id.low, id.high, input(spec)]) }.map(drop)
}

/// Reads an object's public record.
pub fn object_stat(id: ObjectId) -> Result<ObjectInfo> {
    divert!(stat(id));
    let mut info = ObjectInfo::default();
    harmless(Call::ObjectStat, [id.low, id.high, output(&mut info), size_of::<ObjectInfo>() as u64])?;
    Ok(info)
}

/// Replaces the rights and attributes of an object that the caller owns.
pub fn object_update(id: ObjectId, settings: &Settings) -> Result<()> {
    divert!(update(id, settings));
    harmless(Call::ObjectUpdate, [id.low, id.high, input(settings)]).map(drop)
}

/// Lists the IDs of the caller's own objects that follow `after`, and returns how many it wrote; zero at the end.
pub fn object_list(after: ObjectId, ids: &mut [ObjectId]) -> Result<usize> {
    divert!(list(after, ids));
    let arguments = [after.low, after.high, output(ids), ids.len() as u64];
    harmless(Call::ObjectList, arguments).map(|reply| reply.0 as usize)
}

/// Makes what has been stored in a range of an object durable. The ID zero stands for every persistent object.
#[track_caller]
pub fn object_sync(id: ObjectId, range: Range<u64>) -> Result<()> {
    let length = range.end.saturating_sub(range.start);
    divert!(sync(id, range));
    harmless(Call::ObjectSync, [id.low, id.high, range.start, length]).map(drop)
}

/// Tells the pager how a range of an object will be used. On Linux only `WriteFirst` has an effect: it is a sync.
#[track_caller]
pub fn object_advise(id: ObjectId, range: Range<u64>, advice: Advice) -> Result<()> {
    match hosted() {
        Some(backend) if advice == Advice::WriteFirst => backend.sync(id, range),
        Some(backend) => backend.stat(id).map(drop),
        None => {
            let length = range.end.saturating_sub(range.start);
            harmless(Call::ObjectAdvise, [id.low, id.high, range.start, length, advice as u64]).map(drop)
        }
    }
}

/// Returns once all that any thread has asked to be written first is durable.
pub fn store_barrier() -> Result<()> {
    if hosted().is_some() { Ok(()) } else { harmless(Call::StoreBarrier, []).map(drop) }
}

/// Lists the objects tied to `anchor` whose IDs follow `after`, and returns how many it wrote; zero at the end.
pub fn object_tied(anchor: ObjectId, after: ObjectId, ties: &mut [Tie]) -> Result<usize> {
    divert!(tied(anchor, after, ties));
    let arguments = [anchor.low, anchor.high, after.low, after.high, output(ties), ties.len() as u64];
    harmless(Call::ObjectTied, arguments).map(|reply| reply.0 as usize)
}

/// The offset of the first page, from the one that holds `offset` on, that may hold anything but zeros.
pub fn object_seek(id: ObjectId, offset: u64) -> Result<Option<u64>> {
    divert!(seek(id, offset));
    harmless(Call::ObjectSeek, [id.low, id.high, offset])
        .map(|(found, _)| (found < OBJECT_SIZE).then_some(found))
}

/// Gives `view` a hold on an object, with rights that the caller has now.
pub fn view_hold(view: ObjectId, id: ObjectId, hold: Hold) -> Result<()> {
    divert!(hold(view, id, hold));
    harmless(Call::ViewHold, [view.low, view.high, id.low, id.high, hold.bits().into()]).map(drop)
}

/// Ends one hold, and invalidates the view's slots that map the object.
pub fn view_release(view: ObjectId, id: ObjectId, hold: Hold) -> Result<()> {
    divert!(release(view, id, hold));
    harmless(Call::ViewRelease, [view.low, view.high, id.low, id.high, hold.bits().into()]).map(drop)
}

/// Moves one of `view`'s holds to the caller's own view, with the rights that it keeps.
pub fn view_take(view: ObjectId, id: ObjectId, hold: Hold) -> Result<()> {
    harmless(Call::ViewTake, [view.low, view.high, id.low, id.high, hold.bits().into()]).map(drop)
}

/// Makes the kernel read `count` entries from `first` again.
pub fn view_invalidate(view: ObjectId, first: u32, count: u32) -> Result<()> {
    harmless(Call::ViewInvalidate, [view.low, view.high, first.into(), count.into()]).map(drop)
}

/// Copies a view with its holds and private objects. The copy is deleted and tied to `anchor`; with no anchor it
/// lasts until it is deleted.
pub fn view_snapshot(view: ObjectId, anchor: ObjectId, flags: SnapshotFlags) -> Result<ObjectId> {
    let arguments = [view.low, view.high, anchor.low, anchor.high, flags.bits().into()];
    harmless(Call::ViewSnapshot, arguments).map(|reply| reply.1)
}

/// Has the kernel OR `bits` into `word`, and wake it, whenever the last thread leaves `view`.
///
/// # Safety
///
/// The word's place in its object must stay an atomic word for as long as the view lasts.
pub unsafe fn view_watch(view: ObjectId, word: &core::sync::atomic::AtomicU64, bits: u64) -> Result<()> {
    // SAFETY: the caller answers for the later writes.
    unsafe { call(Call::ViewWatch, [view.low, view.high, input(word), bits]) }.map(drop)
}

/// Moves the calling thread to another view, and returns there.
///
/// # Safety
///
/// The new view must map the running code, its stack and all that it goes on to use, at the same addresses.
pub unsafe fn become_view(view: ObjectId) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { call(Call::Become, [view.low, view.high, 0, 0, 0]) }.map(drop)
}

/// Moves the calling thread to another view and continues at `entry`. It returns only if it failed.
///
/// # Safety
///
/// `entry` must be code in that view that can run on `stack` with `argument` in `rdi`.
pub unsafe fn become_at(view: ObjectId, entry: u64, stack: u64, argument: u64) -> Error {
    // SAFETY: the caller's promise.
    unsafe { call(Call::Become, [view.low, view.high, entry, stack, argument]) }
        .err()
        .unwrap_or(Error::BadAddress)
}

/// Starts a thread, and returns the ID of its state object and its token.
///
/// # Safety
///
/// The thread runs whatever the spec points at.
pub unsafe fn thread_spawn(spec: &SpawnSpec) -> Result<(ObjectId, u64)> {
    // SAFETY: the caller's promise.
    unsafe { call(Call::ThreadSpawn, [input(spec)]) }.map(|(token, id)| (id, token))
}

/// Ends the calling thread.
///
/// # Safety
///
/// No destructor runs, so nothing may still borrow from the thread's stack.
pub unsafe fn thread_exit(status: u64) -> ! {
    // SAFETY: the caller's promise.
    let outcome = unsafe { call(Call::ThreadExit, [status]) };
    unreachable!("the thread outlived its exit: {outcome:?}")
}

/// What the kernel knows about the calling thread.
pub fn thread_info() -> Result<ThreadInfo> {
    divert!(thread_info());
    let mut info = ThreadInfo::default();
    harmless(Call::ThreadControl, [Control::Info as u64, output(&mut info), size_of::<ThreadInfo>() as u64])?;
    Ok(info)
}

/// Lets other threads run.
pub fn thread_yield() -> Result<()> {
    harmless(Call::ThreadControl, [Control::Yield as u64]).map(drop)
}

/// Sets the base of `%fs`.
///
/// # Safety
///
/// Thread-local storage moves with it.
pub unsafe fn thread_set_fs_base(base: u64) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { call(Call::ThreadControl, [Control::SetFsBase as u64, base]) }.map(drop)
}

/// Says where the calling thread takes upcalls.
///
/// # Safety
///
/// The entries must be code that follows [`UpcallSpec`], and the stack must be free for it.
pub unsafe fn thread_set_upcall(spec: &UpcallSpec) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { call(Call::ThreadControl, [Control::SetUpcall as u64, input(spec)]) }.map(drop)
}

/// Sends `bits` as an upcall to a thread, or to every thread of a view but the caller.
pub fn thread_upcall(target: ObjectId, bits: u64) -> Result<()> {
    harmless(Call::ThreadUpcall, [target.low, target.high, bits]).map(drop)
}

/// Ends a thread, or every thread of a view but the caller. They may still run briefly after this returns.
///
/// # Safety
///
/// No destructor runs, so nothing may still borrow from their stacks.
pub unsafe fn thread_kill(target: ObjectId) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { call(Call::ThreadKill, [target.low, target.high]) }.map(drop)
}

/// Keeps a thread, or every thread of a view but the caller, to the CPUs whose bits are set. With no ID, the caller.
pub fn thread_pin(target: ObjectId, cpus: u64) -> Result<()> {
    harmless(Call::ThreadPin, [target.low, target.high, cpus]).map(drop)
}

/// Does the wakes in `operations`, and sleeps until one of its sleeps ends or `deadline` passes.
///
/// Returns the index of a sleep that ended; or, if there are no sleeps, how many threads it woke or moved. With no
/// operations at all it sleeps until the deadline.
pub fn thread_sync(operations: &[SyncOperation], deadline: u64) -> Result<u64> {
    divert!(thread_sync(operations, deadline));
    harmless(Call::ThreadSync, [input(operations), operations.len() as u64, deadline]).map(|reply| reply.0)
}

/// What the kernel knows about the machine.
pub fn system_info(flags: InfoFlags) -> Result<SystemInfo> {
    divert!(system_info());
    let mut info = SystemInfo::default();
    harmless(Call::SystemInfo, [output(&mut info), size_of::<SystemInfo>() as u64, flags.bits().into()])?;
    Ok(info)
}

/// Writes how long each CPU has been idle, in nanoseconds, and returns how many it wrote.
pub fn system_idle(times: &mut [u64]) -> Result<usize> {
    harmless(Call::SystemIdle, [output(times), times.len() as u64]).map(|reply| reply.0 as usize)
}

/// Ends the deleted objects that only keep each other, and returns how many. Root context only.
pub fn system_collect() -> Result<u64> {
    harmless(Call::SystemCollect, []).map(|reply| reply.0)
}

/// Reads what a channel has now, and returns how many bytes that was.
pub fn channel_read(channel: Channel, buffer: &mut [u8]) -> Result<usize> {
    let arguments = [channel as u64, IoOperation::Read as u64, output(buffer), buffer.len() as u64];
    harmless(Call::SystemIo, arguments).map(|reply| reply.0 as usize)
}

/// Writes some of `bytes` to a channel, and returns how many.
pub fn channel_write(channel: Channel, bytes: &[u8]) -> Result<usize> {
    let arguments = [channel as u64, IoOperation::Write as u64, input(bytes), bytes.len() as u64];
    harmless(Call::SystemIo, arguments).map(|reply| reply.0 as usize)
}

/// Whether a channel has bytes to read.
pub fn channel_poll(channel: Channel) -> Result<bool> {
    harmless(Call::SystemIo, [channel as u64, IoOperation::Poll as u64]).map(|reply| reply.0 != 0)
}

/// Turns the machine off. It returns only if it failed.
pub fn power_off() -> Error {
    harmless(Call::PowerOff, []).err().unwrap_or(Error::NotFound)
}

/// Reads the time-stamp counter, for [`licorice_abi::Clock::since_boot`].
#[inline]
pub fn ticks() -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: both instructions touch only the named registers. The fence keeps the reading from running ahead of
    // earlier loads, so that time never goes backwards between threads.
    unsafe { asm!("lfence", "rdtsc", out("eax") low, out("edx") high, options(nostack, preserves_flags)) };
    u64::from(high) << 32 | u64::from(low)
}
