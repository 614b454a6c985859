//! A socket's object, as the service has it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libtwz::event::sleep_while;
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{Kind, ObjectId, Protection, SyncOperation};
use licorice_net::Object;
use twix_shared::internet::{Body, FLAGS, SERVICE_HOLD};
use twix_shared::node::{BODY_OFFSET, Header};
use twix_shared::{Errno, Result};

use crate::buffers::Buffers;

pub struct Shared(Mapping);

impl Shared {
    /// Refuses an object that `caller` could not write itself, or in which it could make the service fault.
    pub fn take(id: ObjectId, caller: ObjectId) -> Result<Self> {
        let record = sys::object_stat(id)?;
        if record.kind != Kind::Data as u32 || record.flags != FLAGS {
            return Err(Errno::INVAL);
        } else if !sys::context_rights(caller, id)?.contains(Protection::READ_WRITE) {
            return Err(Errno::ACCES);
        }
        Mapping::held(id, SERVICE_HOLD).map(Self).map_err(|_| Errno::NOBUFS)
    }

    fn descriptions(&self) -> &AtomicU64 {
        &Header::of(&self.0).marks[0]
    }

    /// A sleep that ends when it is closed, unless it is.
    pub fn watch(&self) -> Option<SyncOperation> {
        Some(self.descriptions().load(SeqCst))
            .filter(|&count| count != 0)
            .map(|count| sleep_while(self.descriptions(), count))
    }
}

impl Object for Shared {
    type Buffers = Buffers;

    fn adopt(&self, buffers: &Buffers) {
        buffers.tie_to(self.0.id());
    }

    fn body(&self) -> &Body {
        self.0.at(BODY_OFFSET)
    }

    fn is_closed(&self) -> bool {
        self.descriptions().load(SeqCst) == 0
    }
}
