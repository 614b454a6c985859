//! IDs as text, names and ties.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use libtwz::abi::ObjectId;
use libtwz::{name, sys};

use crate::argument::{Text, required};
use crate::failure::{Failure, INVALID, code};

#[unsafe(no_mangle)]
extern "C" fn twz_id_format(id: ObjectId, text: Option<&mut [MaybeUninit<u8>; 33]>) -> *mut c_char {
    let Ok(text) = required(text, "text") else { return null_mut() };
    text.write_copy_of_slice(format!("{id}\0").as_bytes()).as_mut_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn twz_id_parse(text: Text, id: Option<&mut MaybeUninit<ObjectId>>) -> c_int {
    code(|| {
        required(id, "ID")?.write(text.utf8("text")?.parse().map_err(|cause| Failure::new(INVALID, cause))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_link(path: Text, id: ObjectId) -> c_int {
    code(|| Ok(name::link(path.bytes("path")?, id)?))
}

#[unsafe(no_mangle)]
extern "C" fn twz_lookup(path: Text, id: Option<&mut MaybeUninit<ObjectId>>) -> c_int {
    code(|| {
        required(id, "ID")?.write(name::lookup(path.bytes("path")?)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_unlink(path: Text) -> c_int {
    code(|| Ok(name::unlink(path.bytes("path")?)?))
}

#[unsafe(no_mangle)]
extern "C" fn twz_tie(id: ObjectId, anchor: ObjectId) -> c_int {
    code(|| Ok(sys::object_tie(id, anchor)?))
}

#[unsafe(no_mangle)]
extern "C" fn twz_untie(id: ObjectId, anchor: ObjectId) -> c_int {
    code(|| Ok(sys::object_untie(id, anchor)?))
}
