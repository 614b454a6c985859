//! A connection's buffers, as an object that only the service can reach.

use std::ptr::NonNull;
use std::sync::OnceLock;

use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{CreateSpec, OBJECT_SIZE, ObjectFlags, ObjectId, RangeOperation, RangeSpec};
use twix_shared::node::WRITING;

/// It has the socket that it is tied to.
pub struct Buffers(Mapping, OnceLock<ObjectId>);

impl Buffers {
    /// The tie only makes them one group for the tiers, so the connection goes on without it.
    pub fn tie_to(&self, socket: ObjectId) {
        if self.1.set(socket).is_ok() {
            let _ = sys::object_tie(self.0.id(), socket);
        }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        if self.1.get().is_some_and(|&socket| sys::object_untie(self.0.id(), socket).is_err()) {
            let all = RangeSpec {
                operation: RangeOperation::Discard as u32,
                length: OBJECT_SIZE,
                ..RangeSpec::default()
            };
            // SAFETY: the connection has ended. The socket's owner may have hidden that, and then keeps only an empty object.
            let _ = unsafe { sys::object_range(self.0.id(), &all) };
        }
    }
}

// SAFETY: a new object is zeros, nobody else has a right to this one, and it is mapped for as long as this lives.
unsafe impl licorice_net::Buffers for Buffers {
    fn new() -> Option<Self> {
        Mapping::create(
            &CreateSpec { flags: ObjectFlags::DELETED, hold: WRITING, ..CreateSpec::default() },
            &[],
        )
        .ok()
        .map(|mapping| Self(mapping, OnceLock::new()))
    }

    fn start(&self) -> NonNull<u8> {
        NonNull::new(self.0.pointer(0)).expect("no object is mapped in the first slot")
    }
}
