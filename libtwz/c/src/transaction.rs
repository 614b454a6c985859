//! What a transaction can do: lock, log, allocate, free, and create and release objects.

use std::alloc::Layout;
use std::ffi::{c_int, c_void};
use std::ptr::with_exposed_provenance_mut;

use libtwz::Tx;
use libtwz::abi::ObjectId;
use libtwz::tx::raw::Writers;

use crate::argument::{self, Initial, Place, Type, required};
use crate::block::{in_transaction, own};
use crate::failure::{Result, address, code};
use crate::object::{filler, hand_over};

/// Allocates zeros in the object of `near`.
pub fn allocate(tx: &Tx, near: Place, layout: Layout) -> Result<*mut c_void> {
    near.checked()?;
    // SAFETY: a `Tx` that is lent out has begun, and C keeps the object open.
    Ok(with_exposed_provenance_mut(unsafe { tx.alloc_raw(near.address(), layout, Writers::Anyone) }?))
}

#[unsafe(no_mangle)]
extern "C" fn twz_tx_lock(place: Place) -> c_int {
    code(|| in_transaction(|tx| Ok(tx.lock(place.checked()?)?)))
}

#[unsafe(no_mangle)]
extern "C" fn twz_tx_add(place: Place, size: usize) -> c_int {
    // SAFETY: the transaction has begun, and C keeps the object open.
    code(|| in_transaction(|tx| Ok(unsafe { tx.add(place.range(size)?, Writers::Anyone) }?)))
}

#[unsafe(no_mangle)]
extern "C" fn twz_tx_alloc(place: Place, count: usize, size: usize, alignment: usize) -> *mut c_void {
    address(|| in_transaction(|tx| allocate(tx, place, argument::layout(count, size, alignment)?)))
}

#[unsafe(no_mangle)]
extern "C" fn twz_tx_free(allocation: Place) -> c_int {
    code(|| {
        in_transaction(
            |tx| if allocation.address() == 0 { Ok(()) } else { Ok(tx.free(allocation.checked()?)?) },
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_tx_create(place: Place, kind: Option<&Type>, initial: Initial) -> *mut c_void {
    address(|| {
        in_transaction(|tx| {
            let base = required(kind, "type")?.describe()?;
            let object =
                tx.create_by(place.checked()?, |builder| builder.create_with(&base, filler(&base, initial)))?;
            own(object.clone());
            Ok(hand_over(object))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_tx_release(place: Place, id: ObjectId) -> c_int {
    code(|| in_transaction(|tx| Ok(tx.release(place.checked()?, id)?)))
}
