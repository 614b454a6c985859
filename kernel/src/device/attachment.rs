//! A device's context, and the pages that are pinned for it.
//!
//! Behind an IOMMU a device has a slot for each object in which it has pins, like a view. What it may do with a pinned
//! page is what the pin asks for and the context allows, so a change of rights holds for the device too.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use licorice_abi::{Error, MAX_PINS, OBJECT_SIZE, ObjectId, Protection};
use licorice_logic::page_map::overlap;

use super::domain::Domain;
use crate::arch::pci::Function;
use crate::context::Context;
use crate::memory::OutOfMemory;
use crate::object::{Key, Object, Pin};

/// The slots below hold the addresses that are interrupts.
const FIRST_SLOT: u64 = 4;

struct Pinned {
    pin: Pin,
    slot: u64,
    requested: Protection,
    mapped: Protection,
}

impl Pinned {
    fn map(&mut self, domain: &mut Option<Domain>, rights: Protection) -> Result<(), OutOfMemory> {
        self.mapped = rights;
        let Some(domain) = domain else { return Ok(()) };
        let start = self.slot * OBJECT_SIZE;
        let outcome =
            self.pin.offsets().try_for_each(|(offset, frame)| domain.map(start + offset, frame, rights));
        domain.enforce();
        outcome
    }
}

/// The domain comes first, so that it ends before the frames that it maps.
pub(super) struct Attachment {
    domain: Option<Domain>,
    /// By object and first page.
    pins: BTreeMap<(Key, u32), Pinned>,
    pub context: Arc<Object>,
}

impl Attachment {
    pub fn new(context: Arc<Object>) -> Self {
        Self { domain: None, pins: BTreeMap::new(), context }
    }

    pub fn pinned_pages(&self) -> u64 {
        self.pins.values().map(|pinned| pinned.pin.pages.len() as u64).sum()
    }

    fn allowed(context: &Arc<Object>, pinned: &Pinned) -> Protection {
        Context::of(context)
            .map_or(Protection::empty(), |it| it.rights(&pinned.pin.object) & pinned.requested)
    }

    /// Returns the address at which the function finds each page. `number` names its domain.
    pub fn pin(
        &mut self,
        function: &Function,
        number: u8,
        pin: Pin,
        requested: Protection,
    ) -> Result<Vec<u64>, Error> {
        let neighbours = || self.pins.values().filter(|other| other.pin.object.key == pin.object.key);
        if neighbours().any(|other| !overlap(&other.pin.pages, &pin.pages).is_empty()) {
            return Err(Error::Pinned);
        } else if self.pins.len() == MAX_PINS {
            return Err(Error::LimitReached);
        }
        let is_free = |&slot: &u64| self.pins.values().all(|other| other.slot != slot);
        let slot = neighbours().map(|other| other.slot).chain((FIRST_SLOT..).filter(is_free)).next();
        let mut pinned = Pinned { pin, slot: slot.unwrap_or_default(), requested, mapped: requested };
        if Self::allowed(&self.context, &pinned) != requested {
            return Err(Error::Denied);
        }
        let mut addresses = Vec::new();
        addresses.try_reserve_exact(pinned.pin.pages.len()).map_err(|_| Error::OutOfMemory)?;
        if self.domain.is_none() {
            self.domain = Domain::new(function.address(), number)?;
        }
        if pinned.map(&mut self.domain, requested).is_err() {
            // This gets at least as far as that did.
            let _ = pinned.map(&mut self.domain, Protection::empty());
            return Err(Error::OutOfMemory);
        }
        let (start, is_isolated) = (pinned.slot * OBJECT_SIZE, self.domain.is_some());
        addresses.extend(
            pinned
                .pin
                .offsets()
                .map(|(offset, frame)| if is_isolated { start + offset } else { frame.address().0 }),
        );
        self.pins.insert((pinned.pin.object.key, pinned.pin.pages.start), pinned);
        function.set_bus_master(true);
        Ok(addresses)
    }

    pub fn unpin(
        &mut self,
        function: &Function,
        id: ObjectId,
        pages: core::ops::Range<u32>,
    ) -> Result<(), Error> {
        let found = self.pins.extract_if(.., |_, it| it.pin.object.id == id && it.pin.pages == pages).next();
        let (_, mut pinned) = found.ok_or(Error::NotFound)?;
        if self.pins.is_empty() {
            function.set_bus_master(false);
            self.domain = None;
        }
        Ok(pinned.map(&mut self.domain, Protection::empty())?)
    }

    pub fn check_rights_again(&mut self) {
        for pinned in self.pins.values_mut() {
            let allowed = Self::allowed(&self.context, pinned);
            if allowed != pinned.mapped {
                // Its tables are all there.
                let _ = pinned.map(&mut self.domain, allowed);
            }
        }
    }
}
