//! Creating, opening and closing objects. C knows a handle by the address of its base.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use libtwz::abi::{Advice, OBJECT_SIZE, ObjectId, Protection};
use libtwz::object::{Builder, Description, Untyped, id_of};
use libtwz::tx::raw;
use libtwz::{Object, durable, name, sys};

use crate::argument::{self, Initial, Place, Text, Type, required};
use crate::failure::{Failure, INVALID, Result, address, code};

const PERSISTENT: c_uint = 1 << 8;
const UNTIL_DELETED: c_uint = 1 << 9;
const OTHERS_READ: c_uint = 1 << 10;
const OTHERS_WRITE: c_uint = 1 << 11;

fn handles() -> MutexGuard<'static, BTreeMap<usize, Object<Untyped>>> {
    static HANDLES: Mutex<BTreeMap<usize, Object<Untyped>>> = Mutex::new(BTreeMap::new());
    HANDLES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a handle until C closes it, and returns its base.
pub fn hand_over(object: Object<Untyped>) -> *mut c_void {
    let base = object.as_ptr();
    handles().insert(base.addr(), object);
    base.cast()
}

/// Drops C's handle to the same mapping too, if it is still open.
pub fn close(object: Object<Untyped>) {
    let handle = handles().remove(&object.as_ptr().addr());
    drop(handle);
}

fn opened(handle: Option<Object<Untyped>>) -> Result<Object<Untyped>> {
    handle.ok_or_else(|| Failure::new(INVALID, "the address is not the base of an open object"))
}

/// What fills a new base.
pub fn filler(base: &Description, initial: Initial) -> impl FnOnce(*mut u8) + use<> {
    let size = base.base_size as usize;
    // SAFETY: the builder passes a new base of the size that it was given.
    move |place| unsafe { initial.copy_to(place, size) }
}

fn builder(choices: c_uint) -> Result<Builder> {
    if choices & !(PERSISTENT | UNTIL_DELETED | OTHERS_READ | OTHERS_WRITE) != 0 {
        return Err(Failure::new(INVALID, format_args!("{choices:#x} has a bit that is no choice")));
    }
    type Step = fn(Builder) -> Builder;
    let steps: [(c_uint, Step); 4] = [
        (PERSISTENT, Builder::persistent),
        (UNTIL_DELETED, Builder::until_deleted),
        (OTHERS_READ, |builder| builder.default_rights(Protection::READ)),
        (OTHERS_WRITE, |builder| builder.default_rights(Protection::READ_WRITE)),
    ];
    let chosen = steps.into_iter().filter(|(bit, _)| choices & bit != 0);
    Ok(chosen.fold(Builder::new(), |builder, (_, step)| step(builder)))
}

#[unsafe(no_mangle)]
extern "C" fn twz_create(kind: Option<&Type>, initial: Initial, choices: c_uint) -> *mut c_void {
    address(|| {
        let base = required(kind, "type")?.describe()?;
        Ok(hand_over(builder(choices)?.create_with(&base, filler(&base, initial))?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_open(id: ObjectId, kind: Option<&Type>, protection: c_uint) -> *mut c_void {
    address(|| {
        let expected = kind.map(Type::describe).transpose()?;
        Ok(hand_over(Object::open_as(id, argument::protection(protection)?, expected.as_ref())?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_open_path(path: Text, kind: Option<&Type>, protection: c_uint) -> *mut c_void {
    address(|| Ok(twz_open(name::lookup(path.bytes("path")?)?, kind, protection)))
}

#[unsafe(no_mangle)]
extern "C" fn twz_open_or_create(path: Text, kind: Option<&Type>, initial: Initial) -> *mut c_void {
    address(|| {
        let base = required(kind, "type")?.describe()?;
        Ok(hand_over(Builder::new().open_or_create_with(
            path.bytes("path")?,
            &base,
            filler(&base, initial),
        )?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_close(base: Place) -> c_int {
    let handle = handles().remove(&base.address());
    code(|| opened(handle).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn twz_delete(base: Place) -> c_int {
    let handle = handles().remove(&base.address());
    code(|| Ok(opened(handle)?.delete()?))
}

#[unsafe(no_mangle)]
extern "C" fn twz_id_of(place: Place) -> ObjectId {
    place.checked().and_then(|place| Ok(id_of(place)?)).unwrap_or(ObjectId::NONE)
}

/// `twz_usage`.
#[repr(C)]
struct Usage {
    allocations: u64,
    allocated_bytes: u64,
    free_bytes: u64,
}

#[unsafe(no_mangle)]
extern "C" fn twz_check(base: Place, usage: Option<&mut MaybeUninit<Usage>>) -> c_int {
    let handle = handles().get(&base.address()).cloned();
    code(|| {
        let found = opened(handle)?.check()?;
        if let Some(usage) = usage {
            let free_bytes = found.gap_bytes + found.unused_bytes;
            usage.write(Usage {
                allocations: found.allocations,
                allocated_bytes: found.allocated_bytes,
                free_bytes,
            });
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_persist(place: Place, size: usize) -> c_int {
    code(|| Ok(durable::persist(raw::medium_of(place.checked()?)?, place.range(size)?)?))
}

#[unsafe(no_mangle)]
extern "C" fn twz_barrier(place: Place) -> c_int {
    code(|| Ok(durable::barrier(raw::medium_of(place.checked()?)?)?))
}

#[unsafe(no_mangle)]
extern "C" fn twz_order(place: Place) -> c_int {
    code(|| Ok(durable::order(raw::medium_of(place.checked()?)?)?))
}

fn advise(place: Place, size: usize, advice: Advice) -> c_int {
    code(|| {
        let (id, start) = (id_of(place.checked()?)?, place.range(size)?.start as u64 % OBJECT_SIZE);
        Ok(sys::object_advise(id, start..start + size as u64, advice)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_prefetch(place: Place, size: usize) -> c_int {
    advise(place, size, Advice::Prefetch)
}

#[unsafe(no_mangle)]
extern "C" fn twz_evict(place: Place, size: usize) -> c_int {
    advise(place, size, Advice::Evict)
}
