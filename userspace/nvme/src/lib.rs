//! A driver for the first namespace of an NVMe drive, in blocks of one page. It has one queue, and needs no allocator.

#![no_std]

mod ring;

use core::fmt;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use libtwz::abi::{self, Clock, InfoFlags, PAGE_SIZE, Protection, SyncOperation};
use libtwz::device::Device;
use libtwz::event::{sleep_while, wait_any};
use libtwz::mapping::Mapping;
use libtwz::sys;

pub use self::ring::Command;
use self::ring::{ENTRIES, Ring};

/// What `DeviceInfo::class` is for such a drive.
pub const CLASS: u32 = 0x01_08_02;
/// How many pages at the start of its memory object the driver uses.
pub const OWN_PAGES: u32 = 9;
/// The most blocks in one transfer, if the drive takes so many.
pub const MAX_BLOCKS: usize = 32;
/// How long a drive may take over anything, in nanoseconds.
pub const PATIENCE: u64 = 60_000_000_000;

/// The pages after those of the two rings.
const IDENTITY_PAGE: u64 = 4;
const LISTS_PAGE: u64 = 5;

const CAPABILITIES: u64 = 0x00;
const CONFIGURATION: u64 = 0x14;
const STATUS: u64 = 0x1c;
const ADMIN_SIZES: u64 = 0x24;
const ADMIN_QUEUES: u64 = 0x28;
/// Enabled, with entries of the usual sizes.
const ENABLED: u32 = 1 | 6 << 16 | 4 << 20;

const CREATE_SUBMISSIONS: u8 = 1;
const CREATE_COMPLETIONS: u8 = 5;
pub const IDENTIFY: u8 = 6;
const NAMESPACE: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Kernel(abi::Error),
    /// It lacks this.
    Unsuitable(&'static str),
    /// A command ended with this status.
    Failed(u16),
    Silent,
}

impl From<abi::Error> for Error {
    fn from(error: abi::Error) -> Self {
        if error == abi::Error::TimedOut { Self::Silent } else { Self::Kernel(error) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(error) => write!(formatter, "the drive cannot be used: {error}"),
            Self::Unsuitable(feature) => write!(formatter, "the drive lacks {feature}"),
            Self::Failed(status) => write!(formatter, "the drive fails with status {status:#x}"),
            Self::Silent => formatter.write_str("the drive does not answer"),
        }
    }
}

/// The numbers are the opcodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Flush = 0,
    Write = 1,
    Read = 2,
}

/// `T` is what the caller wants to know of a transfer when it ends.
pub struct Controller<T> {
    pub device: Device,
    pub memory: Mapping,
    pub clock: Clock,
    addresses: [u64; OWN_PAGES as usize],
    admin: Ring,
    transfers: Ring,
    /// By the command's ID.
    under_way: [Option<T>; ENTRIES as usize - 1],
    /// How many times larger a block is than the drive's own, as a power of two.
    shift: u32,
    pub blocks: u64,
    pub max_blocks: usize,
}

impl<T> Controller<T> {
    /// Resets the drive, so that nothing of an earlier driver's is under way, and sets it up in `memory`.
    pub fn start(device: Device, memory: Mapping) -> Result<Self, Error> {
        let mut this = Self::enable(device, memory)?;
        this.open_namespace().map(|()| this)
    }

    /// Like [`Self::start`], for a drive that need have no namespace. It has no blocks.
    pub fn enable(device: Device, memory: Mapping) -> Result<Self, Error> {
        require(device.info().vectors > 0 && device.info().bars[0] >= 0x2000, "MSI-X or its registers")?;
        let [low, high] = [0, 4].map(|half| device.read::<u32>(0, CAPABILITIES + half));
        require(
            low & 0xffff >= ENTRIES - 1 && high >> 16 & 15 == 0,
            "queues of 64 entries on pages of 4 KiB",
        )?;
        let (clock, stride) = (sys::system_info(InfoFlags::empty())?.clock, 4 << (high & 15));
        configure(&device, clock, 0)?;
        let (admin, transfers) = (Ring::new(&memory, 0, stride), Ring::new(&memory, 1, stride));
        let mut addresses = [0; _];
        device.pin(memory.id(), 0, Protection::READ_WRITE, &mut addresses)?;
        let queues = [addresses[0], addresses[0] >> 32, addresses[1], addresses[1] >> 32];
        // SAFETY: the queues are pages that are only reached through atomics.
        unsafe {
            device.write(0, ADMIN_SIZES, (ENTRIES - 1) << 16 | (ENTRIES - 1));
            (ADMIN_QUEUES..)
                .step_by(4)
                .zip(queues)
                .for_each(|(place, half)| device.write(0, place, half as u32));
        }
        configure(&device, clock, ENABLED)?;
        let under_way = core::array::from_fn(|_| None);
        let mut this = Self {
            device,
            memory,
            clock,
            addresses,
            admin,
            transfers,
            under_way,
            shift: 0,
            blocks: 0,
            max_blocks: 0,
        };

        let size = (ENTRIES - 1) << 16 | 1;
        // Both lie in one piece. The completions raise interrupt 0, and the submissions lead to them.
        for (opcode, page, flags) in [(CREATE_COMPLETIONS, 3, 0b11), (CREATE_SUBMISSIONS, 2, 1 << 16 | 1)] {
            let command =
                Command { opcode, data: [addresses[page], 0], words: [size, flags, 0], namespace: 0 };
            // SAFETY: as above.
            unsafe { this.administer(command) }?;
        }
        let limit = this.identify(0, 1)?[9].load(Relaxed).to_le_bytes()[5];
        this.max_blocks = if limit == 0 { MAX_BLOCKS } else { MAX_BLOCKS.min(1 << limit.min(16)) };
        Ok(this)
    }

    fn open_namespace(&mut self) -> Result<(), Error> {
        let namespace = self.identify(NAMESPACE, 0)?;
        let (sectors, format) =
            (namespace[0].load(Relaxed), (namespace[3].load(Relaxed) >> 16 & 15) as usize);
        let format = namespace[16 + format / 2].load(Relaxed) >> (32 * (format % 2));
        let sector_bits = (format >> 16) as u8;
        require(format as u16 == 0 && (9..=12).contains(&sector_bits), "plain sectors of at most 4 KiB")?;
        self.shift = 12 - u32::from(sector_bits);
        self.blocks = sectors >> self.shift;
        Ok(())
    }

    fn identify(&mut self, namespace: u32, subject: u32) -> Result<&[AtomicU64; 512], Error> {
        let data = [self.addresses[IDENTITY_PAGE as usize], 0];
        // SAFETY: the page is only reached through atomics.
        unsafe { self.administer(Command { opcode: IDENTIFY, namespace, data, words: [subject, 0, 0] }) }?;
        Ok(self.memory.at(IDENTITY_PAGE * PAGE_SIZE))
    }

    /// Runs a command of the admin set.
    ///
    /// # Safety
    ///
    /// No reference may rely on the pages that it has the drive write.
    pub unsafe fn administer(&mut self, command: Command) -> Result<(), Error> {
        self.admin.add(&self.memory, 0, command);
        // SAFETY: the caller's promise.
        unsafe { self.admin.announce(&self.device) };
        let deadline = self.now() + PATIENCE;
        loop {
            let sleep = self.watch();
            match self.admin.take_completion(&self.memory) {
                Some((_, 0)) => return Ok(()),
                Some((_, status)) => return Err(Error::Failed(status)),
                None => wait_any(&[sleep], deadline)?,
            };
        }
    }

    pub fn now(&self) -> u64 {
        self.clock.since_boot(sys::ticks())
    }

    /// A sleep that ends at the next completion. Look for completions after this, not before.
    pub fn watch(&self) -> SyncOperation {
        sleep_while(self.device.interrupts(0), self.device.interrupts(0).load(SeqCst))
    }

    pub fn is_full(&self) -> bool {
        self.under_way.iter().all(Option::is_some)
    }

    pub fn is_idle(&self) -> bool {
        self.under_way.iter().all(Option::is_none)
    }

    /// Adds a transfer between the blocks from `first` on and the pinned pages at `pages`. It starts at [`Self::kick`].
    ///
    /// # Safety
    ///
    /// No reference may rely on the pages of a read until it has ended.
    ///
    /// # Panics
    ///
    /// If it [`is_full`](Self::is_full), or the pages are too many.
    pub unsafe fn submit(&mut self, operation: Operation, first: u64, pages: &[u64], note: T) {
        assert!(pages.len() <= self.max_blocks);
        let id = self.under_way.iter().position(Option::is_none).expect("the queue has room");
        self.under_way[id] = Some(note);
        let data = match *pages {
            [] => [0, 0],
            [one] => [one, 0],
            [one, other] => [one, other],
            [one, ref others @ ..] => {
                let offset = LISTS_PAGE * PAGE_SIZE + (id * size_of::<[u64; MAX_BLOCKS]>()) as u64;
                let list: &[AtomicU64; MAX_BLOCKS] = self.memory.at(offset);
                list.iter().zip(others).for_each(|(place, &page)| place.store(page, Relaxed));
                [one, self.addresses[(offset / PAGE_SIZE) as usize] + offset % PAGE_SIZE]
            }
        };
        let (sector, count) = (first << self.shift, (pages.len() as u32) << self.shift);
        let words = [sector as u32, (sector >> 32) as u32, count.saturating_sub(1)];
        let command = Command { opcode: operation as u8, namespace: NAMESPACE, data, words };
        self.transfers.add(&self.memory, id as u16, command);
    }

    pub fn kick(&mut self) {
        // SAFETY: whoever submitted the transfers has answered for them.
        unsafe { self.transfers.announce(&self.device) }
    }

    /// The note of a transfer that has ended, and whether it succeeded.
    pub fn take_completion(&mut self) -> Option<(T, bool)> {
        let (id, status) = self.transfers.take_completion(&self.memory)?;
        Some((self.under_way.get_mut(usize::from(id))?.take()?, status == 0))
    }
}

fn require(has_it: bool, feature: &'static str) -> Result<(), Error> {
    has_it.then_some(()).ok_or(Error::Unsuitable(feature))
}

/// Enables or disables the drive, and waits until it has followed.
fn configure(device: &Device, clock: Clock, configuration: u32) -> Result<(), Error> {
    const PAUSE: u64 = 200_000;
    // SAFETY: a drive that has just been enabled has nothing to do.
    unsafe { device.write(0, CONFIGURATION, configuration) };
    let now = || clock.since_boot(sys::ticks());
    let deadline = now() + PATIENCE;
    while device.read::<u32>(0, STATUS) & 1 != configuration & 1 {
        if now() > deadline {
            return Err(Error::Silent);
        }
        // It ends by timing out.
        let _ = wait_any(&[], now() + PAUSE);
    }
    Ok(())
}
