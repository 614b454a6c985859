//! I/O ports, for the few legacy devices that the kernel drives. None of them can reach memory.

use x86_64::instructions::port::{Port, PortRead, PortWrite};

pub(super) fn read<T: PortRead>(port: u16) -> T {
    // SAFETY: callers in `arch` name only devices that do no DMA.
    unsafe { Port::new(port).read() }
}

pub(super) fn write<T: PortWrite>(port: u16, value: T) {
    // SAFETY: as for `read`.
    unsafe { Port::new(port).write(value) }
}

/// Makes QEMU exit with `status`, which must be odd. Without its `isa-debug-exit` device this does nothing.
pub fn exit_emulator(status: u8) {
    write(0xf4, status >> 1);
}
