//! Starting the first network card, in a context that reaches nothing but its rings.

use libtwz::device::{self, Device};
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{CreateSpec, Hold, Kind, ObjectFlags, Protection};
use licorice_net::{Link, MAX_FRAME};
use virtio_net::{Card, Error};

struct Driver(Card);

/// With the card comes its device, for its interrupts.
type Started = (Box<dyn Link>, Device);

pub fn start() -> Result<Option<Started>, Error> {
    let Some(found) = device::list().find(virtio_net::is_card) else { return Ok(None) };
    // Both objects end with this program.
    let spec = |hold| CreateSpec { flags: ObjectFlags::DELETED, hold, ..CreateSpec::default() };
    let context = sys::object_create(&CreateSpec { kind: Kind::Context as u32, ..spec(Hold::KEEP) }, &[])?;
    let memory = Mapping::create(&spec(Hold::keeping(Protection::READ_WRITE)), &[])?;
    sys::context_grant(context, memory.id(), Protection::READ_WRITE)?;
    sys::device_attach(found.id, context)?;
    Ok(Some((Box::new(Driver(Card::start(Device::open(found.id)?, memory)?)), Device::open(found.id)?)))
}

impl Link for Driver {
    fn address(&self) -> [u8; 6] {
        self.0.address
    }

    fn receive(&mut self, frame: &mut [u8; MAX_FRAME]) -> Option<usize> {
        self.0.receive(frame)
    }

    fn send(&mut self, frame: &[u8]) -> bool {
        self.0.send(frame)
    }

    fn flush(&mut self) {
        self.0.flush();
    }
}
