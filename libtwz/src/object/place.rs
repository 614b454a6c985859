//! How a call is told which object to work in.

use super::reached::Reached;
use super::{Invariant, Object};
use crate::Result;

/// What stands for an object in a call: a handle to it, or anything that is in it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a handle nor something in an object",
    note = "pass a reference to an `Object`, or to a value in one"
)]
pub trait Place: sealed::Sealed {}

impl<T: Invariant> Place for T {}
impl<T> Place for Object<T> {}

pub(crate) mod sealed {
    pub trait Sealed {
        /// An address in the object.
        fn object_address(&self) -> usize;
    }
}

impl<T: Invariant> sealed::Sealed for T {
    #[inline]
    fn object_address(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}

impl<T> sealed::Sealed for Object<T> {
    #[inline]
    fn object_address(&self) -> usize {
        self.as_ptr().addr()
    }
}

/// The ID of the object that `place` is in.
pub fn id_of<P: Place>(place: &P) -> Result<licorice_abi::ObjectId> {
    Reached::containing(place).map(Reached::id)
}
