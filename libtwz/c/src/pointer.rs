//! Invariant pointers, FOT entries and resolvers.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::ptr::{from_ref, null_mut, with_exposed_provenance, with_exposed_provenance_mut};

use libtwz::abi::{self, ObjectId};
use libtwz::object::{Resolver, Target};
use libtwz::{Error, Tx};

use crate::argument::{self, Initial, Opaque, Place, Text, Type, fits, required};
use crate::block::{atomically, noting_failure};
use crate::failure::{self, Failure, INVALID, Result, address, code};
use crate::transaction::allocate;

#[unsafe(no_mangle)]
extern "C" fn twz_ptr_lea(pointer: Place, count: usize, size: usize, alignment: usize) -> *mut c_void {
    address(|| {
        noting_failure(|| {
            let Some(target) = pointer.pointer()?.load()? else {
                failure::clear();
                return Ok(null_mut());
            };
            let target = from_ref(target).addr();
            match fits(target, count.saturating_mul(size)) && target & alignment.wrapping_sub(1) == 0 {
                true => Ok(with_exposed_provenance_mut(target)),
                false => Err(Error::BadOffset.into()),
            }
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_ptr_store(pointer: Place, target: Place) -> c_int {
    code(|| {
        atomically(pointer, |tx| {
            let target = (target.address() != 0).then(|| target.checked()).transpose()?;
            Ok(pointer.pointer()?.store(tx, target)?)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_ptr_alloc(pointer: Place, initial: Initial, size: usize, alignment: usize) -> *mut c_void {
    address(|| {
        atomically(pointer, |tx| {
            let new = allocate(tx, pointer, argument::layout(1, size, alignment)?)?;
            // SAFETY: the allocation is new, not null, and has `size` bytes.
            let target = unsafe {
                initial.copy_to(new.cast(), size);
                &*with_exposed_provenance::<Opaque>(new.addr())
            };
            Ok(pointer.pointer()?.store(tx, target).map(|()| new)?)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_ptr_free(pointer: Place) -> c_int {
    code(|| atomically(pointer, |_| Ok(pointer.pointer()?.free()?)))
}

/// `twz_target`.
#[repr(C)]
struct Wanted {
    id: ObjectId,
    name: Text,
    resolver: Text,
    protection: c_uint,
}

impl Wanted {
    fn target(&self) -> Result<Target<'_>> {
        let target = if self.name.is_null() {
            Target::id(self.id)
        } else if self.resolver.is_null() {
            Target::path(self.name.utf8("name")?)
        } else {
            // An entry records only the resolver's ID, which follows from its name.
            let resolver = Resolver::new(self.resolver.utf8("resolver's name")?, &|_| Err(Error::BadName));
            Target::named(&resolver, self.name.utf8("name")?)
        };
        Ok(if self.protection == 0 {
            target
        } else {
            target.protection(argument::protection(self.protection)?)
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn twz_ptr_bind(pointer: Place, target: Option<&Wanted>, kind: Option<&Type>) -> c_int {
    code(|| {
        atomically(pointer, |tx| {
            let expected = kind.map(Type::describe).transpose()?;
            Ok(pointer.pointer()?.bind_as(tx, required(target, "target")?.target()?, expected.as_ref())?)
        })
    })
}

fn retarget(tx: &Tx, place: Place, index: u32, target: Option<&Wanted>) -> Result<()> {
    if index == 0 {
        return Err(Failure::new(
            INVALID,
            "the pointer is null or stays in its object, so it has no FOT entry",
        ));
    }
    Ok(tx.retarget(place.checked()?, index, required(target, "target")?.target()?)?)
}

#[unsafe(no_mangle)]
extern "C" fn twz_ptr_retarget(pointer: Place, target: Option<&Wanted>) -> c_int {
    code(|| {
        atomically(pointer, |tx| {
            tx.claim(pointer.checked()?)?;
            retarget(tx, pointer, pointer.pointer()?.fot_index().unwrap_or(0), target)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_fot_retarget(place: Place, index: u32, target: Option<&Wanted>) -> c_int {
    code(|| atomically(place, |tx| retarget(tx, place, index, target)))
}

type Resolve = extern "C" fn(*const c_char, &mut ObjectId, *mut c_void) -> c_int;

#[unsafe(no_mangle)]
extern "C" fn twz_resolver_register(name: Text, resolve: Option<Resolve>, context: *mut c_void) -> c_int {
    code(|| {
        let (name, resolve) = (name.utf8("resolver's name")?, required(resolve, "resolver")?);
        let context = context.expose_provenance();
        let find = move |name: &str| {
            let (name, mut id) = (CString::new(name).map_err(|_| Error::BadName)?, ObjectId::NONE);
            let is_found = resolve(name.as_ptr(), &mut id, with_exposed_provenance_mut(context)) == 0;
            if is_found { Ok(id) } else { Err(abi::Error::NoSuchObject.into()) }
        };
        // A resolver serves until the program ends.
        Ok(Box::leak(Box::new(Resolver::new(name, Box::leak(Box::new(find))))).register()?)
    })
}
