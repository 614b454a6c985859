//! A driver for virtio network cards, with one queue each way and no offloads. It never waits: its user sleeps on
//! interrupt 0 of the device.

#![no_std]

mod ring;
mod transport;

use core::fmt;

use libtwz::device::Device;
use libtwz::mapping::Mapping;
use licorice_abi::DeviceInfo;

use crate::ring::{BUFFER, LENGTH, PAGES, Ring};
use crate::transport::{Registers, Transport};

/// The longest Ethernet frame, without its checksum.
pub const MAX_FRAME: usize = 1514;
/// Every frame follows a header, which is all zeros without offloads.
const HEADER: usize = 12;
const HAS_ADDRESS: u64 = 1 << 5;
const RECEIVE: u16 = 0;
const SEND: u16 = 1;

pub fn is_card(device: &DeviceInfo) -> bool {
    device.vendor == 0x1af4 && [0x1000, 0x1041].contains(&device.model)
}

#[derive(Debug)]
pub enum Error {
    Kernel(licorice_abi::Error),
    Unsupported,
    Refused,
}

impl From<licorice_abi::Error> for Error {
    fn from(error: licorice_abi::Error) -> Self {
        Self::Kernel(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(error) => error.fmt(formatter),
            Self::Unsupported => {
                formatter.write_str("it lacks virtio 1.0, MSI-X, an address, or queues of 256")
            }
            Self::Refused => formatter.write_str("it refuses to start"),
        }
    }
}

pub struct Card {
    transport: Transport,
    memory: Mapping,
    rings: [Ring; 2],
    bells: [Registers; 2],
    /// The buffers for sending from this one on have never been used.
    unused: u16,
    pub address: [u8; 6],
}

impl Card {
    /// `memory` is a new object that the device's context may read and write.
    pub fn start(device: Device, memory: Mapping) -> Result<Self, Error> {
        let transport = Transport::start(device, HAS_ADDRESS)?;
        let ring =
            |number: u16| Ring::new(&transport.device, &memory, u32::from(number) * PAGES, number == RECEIVE);
        let rings = [ring(RECEIVE)?, ring(SEND)?];
        let bells = [transport.add_queue(RECEIVE, &rings[0])?, transport.add_queue(SEND, &rings[1])?];
        let mut card = Self { address: transport.specific()?, transport, memory, rings, bells, unused: 0 };
        (0..LENGTH).for_each(|index| card.rings[0].offer(&card.memory, index, BUFFER));
        card.transport.finish();
        card.flush();
        Ok(card)
    }

    /// Copies the next frame that has come to `frame`, and returns its length.
    pub fn receive(&mut self, frame: &mut [u8; MAX_FRAME]) -> Option<usize> {
        let ring = &mut self.rings[usize::from(RECEIVE)];
        let (index, length) = ring.take(&self.memory)?;
        let length = length.saturating_sub(HEADER).min(MAX_FRAME);
        // SAFETY: the buffer has that many bytes behind its header, and no reference points into it.
        unsafe {
            ring.buffer(&self.memory, index).add(HEADER).copy_to_nonoverlapping(frame.as_mut_ptr(), length)
        };
        ring.offer(&self.memory, index, BUFFER);
        Some(length)
    }

    /// Queues a frame. If there is no room it returns `false`, and an interrupt comes when there is.
    pub fn send(&mut self, frame: &[u8]) -> bool {
        assert!(frame.len() <= MAX_FRAME, "the frame is too long");
        let (ring, memory) = (&mut self.rings[usize::from(SEND)], &self.memory);
        let fresh = || (self.unused < LENGTH).then(|| (self.unused, self.unused += 1).0);
        let free = ring.take(memory).map(|(index, _)| index).or_else(fresh).or_else(|| {
            ring.set_quiet(memory, false);
            ring.take(memory).map(|(index, _)| index)
        });
        let Some(index) = free else { return false };
        ring.set_quiet(memory, true);
        // SAFETY: as in `receive`.
        unsafe {
            ring.buffer(memory, index).add(HEADER).copy_from_nonoverlapping(frame.as_ptr(), frame.len())
        };
        ring.offer(memory, index, HEADER + frame.len());
        true
    }

    /// Tells the card of the frames that have been queued, and of the buffers that are free again.
    pub fn flush(&mut self) {
        for number in [SEND, RECEIVE] {
            if self.rings[usize::from(number)].announce(&self.memory) {
                self.transport.notify(self.bells[usize::from(number)], number);
            }
        }
    }
}
