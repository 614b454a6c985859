//! Address spaces and segments for C. `include/spacejmp.h` declares and documents every function here, and C is trusted as
//! libtwz's interface trusts it.

use std::ffi::{CStr, c_int, c_uint, c_void};

use libtwz::abi::{ObjectId, Protection};
use libtwz_c::failure::{self, Failure, address, code};
use libtwz_c::{Text, required};
use spacejmp::{Attachment, Entered, Error, Segment, Space, Terms};

const BUSY: c_int = 200;
const WRITER_DIED: c_int = 201;
const OVERLAP: c_int = 202;
const LOCKABLE: c_uint = 0x100;
const PRIMARY: usize = 1;
// The commands of both `ctl` calls.
const LINK: c_int = 1;
const SET_RIGHTS: c_int = 2;
const DESCRIBE: c_int = 3;
const SYNC: c_int = 4;

fn failed(error: Error) -> Failure {
    let code = match error {
        Error::Objects(error) => return error.into(),
        Error::Overlap => OVERLAP,
        Error::Busy => BUSY,
        Error::Absent => failure::NOT_FOUND,
        Error::Full => failure::LIMIT,
        Error::Damaged => failure::CORRUPT,
        Error::Unsupported => failure::UNSUPPORTED,
        _ => failure::INVALID,
    };
    Failure::new(code, error)
}

fn boxed<T>(make: impl FnOnce() -> failure::Result<spacejmp::Result<T>>) -> *mut c_void {
    address(|| Ok(Box::into_raw(Box::new(make()?.map_err(failed)?)).cast()))
}

fn done(work: impl FnOnce() -> failure::Result<spacejmp::Result<()>>) -> c_int {
    code(|| work()?.map_err(failed))
}

/// Writing includes reading, as the MMU has it.
fn rights(bits: c_uint) -> failure::Result<Protection> {
    let rights = Protection::from_bits(bits)
        .ok_or_else(|| Failure::new(failure::INVALID, format_args!("{bits:#x} are not rights")))?;
    Ok(if rights.is_empty() { rights } else { rights | Protection::READ })
}

/// The argument of a `ctl` call, whose type goes by the command.
#[repr(transparent)]
struct Argument(*mut c_void);

impl Argument {
    fn typed<T>(&self) -> failure::Result<*mut T> {
        required(Some(self.0.cast::<T>()).filter(|pointer| !pointer.is_null()), "argument")
    }

    fn name(&self) -> failure::Result<&[u8]> {
        // SAFETY: C passed a string for this command.
        Ok(unsafe { CStr::from_ptr(self.typed()?) }.to_bytes())
    }

    fn rights(&self) -> failure::Result<Protection> {
        // SAFETY: likewise, a number.
        rights(unsafe { self.typed::<c_uint>()?.read() })
    }

    fn give<T>(&self, value: T) -> failure::Result<spacejmp::Result<()>> {
        // SAFETY: likewise, a place for the value.
        unsafe { self.typed::<T>()?.write(value) };
        Ok(Ok(()))
    }
}

fn unknown<T>(command: c_int) -> failure::Result<T> {
    Err(Failure::new(failure::INVALID, format_args!("there is no command {command}")))
}

/// A `vas_handle *`.
#[repr(transparent)]
struct Handle(*mut Attachment);

impl Handle {
    #[inline]
    fn switch(&self, how: unsafe fn(&Attachment) -> spacejmp::Result<Entered>) -> c_int {
        code(|| {
            // SAFETY: C passed what `vas_attach` gave it, and answers for its own pointers.
            let entered = unsafe {
                if self.0.addr() == PRIMARY {
                    how(&Attachment::primary())
                } else {
                    how(required(self.0.as_ref(), "handle")?)
                }
            };
            match entered.map_err(failed)?.writer_died {
                true => Err(Failure::new(WRITER_DIED, "a thread died while it could write a segment")),
                false => Ok(()),
            }
        })
    }

    fn change(
        &self,
        work: impl FnOnce(&mut Attachment) -> spacejmp::Result<()>,
    ) -> failure::Result<spacejmp::Result<()>> {
        Ok(if self.0.addr() == PRIMARY {
            work(&mut Attachment::primary())
        } else {
            // SAFETY: as for a switch, and no other thread uses the handle meanwhile.
            work(required(unsafe { self.0.as_mut() }, "handle")?)
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn vas_create(name: Text, others: c_uint) -> *mut c_void {
    boxed(|| Ok(Space::create(name.bytes("name")?, rights(others)?)))
}

#[unsafe(no_mangle)]
extern "C" fn vas_find(name: Text) -> *mut c_void {
    boxed(|| Ok(Space::find(name.bytes("name")?)))
}

#[unsafe(no_mangle)]
extern "C" fn vas_clone(space: Option<&Space>) -> *mut c_void {
    boxed(|| Ok(required(space, "space")?.duplicate()))
}

#[unsafe(no_mangle)]
extern "C" fn vas_close(_: Option<Box<Space>>) {}

#[unsafe(no_mangle)]
extern "C" fn vas_ctl(command: c_int, space: Option<&Space>, argument: Argument) -> c_int {
    done(|| match (command, required(space, "space")?) {
        (LINK, space) => Ok(space.link(argument.name()?)),
        (SET_RIGHTS, space) => Ok(space.set_rights(argument.rights()?)),
        (DESCRIBE, space) => argument.give(space.id()),
        _ => unknown(command),
    })
}

#[unsafe(no_mangle)]
extern "C" fn vas_attach(space: Option<&Space>) -> *mut c_void {
    boxed(|| Ok(required(space, "space")?.attach()))
}

#[unsafe(no_mangle)]
extern "C" fn vas_detach(handle: Handle) {
    if handle.0.addr() > PRIMARY {
        // SAFETY: it came from `vas_attach`, and C does not use it again.
        drop(unsafe { Box::from_raw(handle.0) });
    }
}

#[unsafe(no_mangle)]
extern "C" fn vas_switch(handle: Handle) -> c_int {
    handle.switch(Attachment::switch)
}

#[unsafe(no_mangle)]
extern "C" fn vas_try_switch(handle: Handle) -> c_int {
    handle.switch(Attachment::try_switch)
}

#[unsafe(no_mangle)]
extern "C" fn seg_alloc(name: Text, base: u64, size: u64, terms: c_uint) -> *mut c_void {
    boxed(|| {
        let terms = Terms { others: rights(terms & !LOCKABLE)?, is_lockable: terms & LOCKABLE != 0 };
        Ok(Segment::alloc(name.bytes("name")?, base, size, terms))
    })
}

#[unsafe(no_mangle)]
extern "C" fn seg_find(name: Text) -> *mut c_void {
    boxed(|| Ok(Segment::find(name.bytes("name")?)))
}

#[unsafe(no_mangle)]
extern "C" fn seg_clone(segment: Option<&Segment>) -> *mut c_void {
    boxed(|| Ok(required(segment, "segment")?.duplicate()))
}

#[unsafe(no_mangle)]
extern "C" fn seg_close(_: Option<Box<Segment>>) {}

/// `seg_info`.
#[repr(C)]
struct Info(ObjectId, [u64; 3]);

#[unsafe(no_mangle)]
extern "C" fn seg_ctl(segment: Option<&Segment>, command: c_int, argument: Argument) -> c_int {
    done(|| {
        let segment = required(segment, "segment")?;
        let all = segment.addresses();
        match command {
            LINK => Ok(segment.link(argument.name()?)),
            SET_RIGHTS => Ok(segment.set_rights(argument.rights()?)),
            DESCRIBE => argument
                .give(Info(segment.id(), [all.start, all.end - all.start, segment.is_lockable().into()])),
            SYNC => {
                // SAFETY: C passed null or two numbers for this command.
                let given = unsafe { argument.0.cast::<[u64; 2]>().as_ref() };
                Ok(segment.sync(given.map_or(all, |&[start, length]| start..start.saturating_add(length))))
            }
            _ => unknown(command),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn seg_attach_to_space(space: Option<&Space>, segment: Option<&Segment>, bits: c_uint) -> c_int {
    done(|| Ok(required(space, "space")?.add(required(segment, "segment")?, rights(bits)?)))
}

#[unsafe(no_mangle)]
extern "C" fn seg_detach_from_space(space: Option<&Space>, segment: Option<&Segment>) -> c_int {
    done(|| Ok(required(space, "space")?.remove(required(segment, "segment")?)))
}

#[unsafe(no_mangle)]
extern "C" fn seg_attach_to_handle(handle: Handle, segment: Option<&Segment>, bits: c_uint) -> c_int {
    done(|| {
        let (segment, rights) = (required(segment, "segment")?, rights(bits)?);
        handle.change(|attachment| attachment.add(segment, rights))
    })
}

#[unsafe(no_mangle)]
extern "C" fn seg_detach_from_handle(handle: Handle, segment: Option<&Segment>) -> c_int {
    done(|| {
        let segment = required(segment, "segment")?;
        // SAFETY: C answers for its own pointers.
        handle.change(|attachment| unsafe { attachment.remove(segment) })
    })
}
