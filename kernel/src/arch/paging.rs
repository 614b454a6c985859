//! The kernel's half of every address space: its image, and the direct map of physical memory.

use core::arch::asm;

use licorice_abi::{OBJECT_SIZE, PAGE_SIZE, Protection};
use spin::Once;

use crate::memory::{Entry, Frame, Physical};

const IMAGE_BASE: u64 = 0xffff_ffff_8000_0000;
const LARGE_PAGE: u64 = 2 << 20;
/// How many page tables map the image. `kernel.ld` checks that it ends within them.
const IMAGE_TABLES: usize = 4;
/// The APICs' registers, which must not be cached.
const DEVICES: core::ops::Range<u64> = 0xfec0_0000..0xff00_0000;
/// The entries of a root table that belong to the kernel: the direct map and the image.
const KERNEL_ENTRIES: [usize; 2] = [256, 511];

static ROOT: Once<Frame> = Once::new();
/// The table behind the image's, for [`with_registers`].
static WINDOW: Once<core::mem::ManuallyDrop<Frame>> = Once::new();

unsafe extern "C" {
    static kernel_text: u8;
    static kernel_rodata: u8;
    static kernel_data: u8;
    static kernel_end: u8;
}

/// Where a part of the kernel's image is.
pub(super) fn physical(symbol: *const u8) -> u64 {
    symbol.addr() as u64 - IMAGE_BASE
}

/// The end of the kernel's image in physical memory.
pub fn image_end() -> u64 {
    physical(&raw const kernel_end)
}

/// Makes a table that is never freed, and links it in at `index` of `parent`.
fn child(parent: &Frame, index: usize) -> core::mem::ManuallyDrop<Frame> {
    let table = Frame::zeroed().expect("there is memory at boot");
    Entry::kernel(table.address(), Protection::all()).store(parent, index);
    core::mem::ManuallyDrop::new(table)
}

/// Replaces the boot table with one that maps `gigabytes` of memory and one more, which `npt` uses. No page in it is
/// both writable and executable.
pub fn init(gigabytes: u32) {
    let root = Frame::zeroed().expect("there is memory at boot");
    let direct = child(&root, KERNEL_ENTRIES[0]);
    for gigabyte in 0..=gigabytes as usize {
        let directory = child(&direct, gigabyte);
        for index in 0..512 {
            let address = gigabyte as u64 * OBJECT_SIZE + index as u64 * LARGE_PAGE;
            let entry = Entry::kernel(Physical(address), Protection::READ_WRITE).large();
            if DEVICES.contains(&address) { entry.uncached() } else { entry }.store(&directory, index);
        }
    }
    let directory = child(&child(&root, KERNEL_ENTRIES[1]), 510);
    let tables: [_; IMAGE_TABLES] = core::array::from_fn(|index| child(&directory, index));
    WINDOW.call_once(|| child(&directory, IMAGE_TABLES));
    let [text, rodata, data] =
        [&raw const kernel_text, &raw const kernel_rodata, &raw const kernel_data].map(physical);
    let parts = [
        (text..rodata, Protection::READ | Protection::EXECUTE),
        (rodata..data, Protection::READ),
        (data..image_end(), Protection::READ_WRITE),
    ];
    for (addresses, protection) in parts {
        for address in addresses.step_by(PAGE_SIZE as usize) {
            let page = (address / PAGE_SIZE) as usize;
            Entry::kernel(Physical(address), protection).store(&tables[page / 512], page % 512);
        }
    }
    load(ROOT.call_once(|| root).address());
}

/// Gives `work` a pointer to a device's registers, which may lie beyond the direct map. It is good to the end of their
/// page. This is for the first CPU, before the others start.
pub(super) fn with_registers(address: Physical, work: impl FnOnce(*mut u32)) {
    let (window, offset) = (WINDOW.wait(), address.0 % PAGE_SIZE);
    Entry::kernel(Physical(address.0 - offset), Protection::READ_WRITE).uncached().store(window, 0);
    work((IMAGE_BASE + IMAGE_TABLES as u64 * LARGE_PAGE + offset) as *mut u32);
    Entry::ABSENT.store(window, 0);
    reload();
}

/// The root table that maps nothing but the kernel.
pub fn kernel_root() -> Physical {
    ROOT.wait().address()
}

/// Puts the kernel's half into a new root table.
pub fn share_kernel_half(root: &Frame) {
    KERNEL_ENTRIES.iter().for_each(|&index| Entry::load(ROOT.wait(), index).store(root, index));
}

/// Switches to a root table that has the kernel's half, and drops this CPU's first-level translations.
pub fn load(root: Physical) {
    // SAFETY: the kernel's half is the same in every root, and `translation` frees none that a CPU has loaded.
    unsafe { asm!("mov cr3, {}", in(reg) root.0, options(nostack, preserves_flags)) };
}

/// Drops this CPU's first-level translations.
pub fn reload() {
    // SAFETY: the root stays what it was.
    unsafe { asm!("mov {0}, cr3", "mov cr3, {0}", out(reg) _, options(nostack, preserves_flags)) };
}
