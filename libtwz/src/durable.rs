//! Making stores durable: [`persist`] names them, and [`barrier`] waits for them.
//!
//! A store may become durable at any time, and is sure to be only after both. A power cut keeps or loses each aligned
//! eight bytes as a whole. On every medium, a barrier also orders stores for a process that is killed.

use core::arch::asm;
use core::ops::Range;
use core::panic::Location;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

pub use licorice_abi::Medium;
use licorice_abi::{Advice, Error, OBJECT_SIZE};

use crate::backend::hosted;
use crate::sys::{self, Result};
use crate::view::View;

const LINE: usize = 64;

/// The addresses of `place`.
#[inline]
pub fn addresses<T: ?Sized>(place: &T) -> Range<usize> {
    let start = core::ptr::from_ref(place).cast::<u8>().expose_provenance();
    start..start + size_of_val(place)
}

/// Starts to make mapped addresses of one object durable. `medium` is from the object's record.
#[inline]
#[track_caller]
pub fn persist(medium: Medium, addresses: Range<usize>) -> Result<()> {
    match medium {
        Medium::Volatile => {}
        _ if addresses.is_empty() => {}
        Medium::Nvm => write_back(addresses),
        _ => return sync(addresses, Location::caller()),
    }
    Ok(())
}

/// Returns once all that this thread has passed to [`persist`] for `medium` is durable.
#[inline]
#[track_caller]
pub fn barrier(medium: Medium) -> Result<()> {
    match medium {
        Medium::Volatile => core::sync::atomic::compiler_fence(SeqCst),
        // SAFETY: it only orders stores.
        Medium::Nvm => unsafe { asm!("sfence", options(nostack, preserves_flags)) },
        _ => {
            // A closure would report its own line.
            let site = Location::caller();
            return hosted().map_or_else(sys::store_barrier, |backend| backend.barrier(site));
        }
    }
    Ok(())
}

/// Makes all that this thread has passed to [`persist`] durable no later than any store that follows. On a disk it does
/// not wait.
#[inline]
#[track_caller]
pub fn order(medium: Medium) -> Result<()> {
    if medium == Medium::Paged && hosted().is_none() { Ok(()) } else { barrier(medium) }
}

fn sync(addresses: Range<usize>, site: &'static Location<'static>) -> Result<()> {
    if let Some(backend) = hosted() {
        return backend.persist(addresses, site);
    }
    let (slot, offset) = (addresses.start as u64 / OBJECT_SIZE, addresses.start as u64 % OBJECT_SIZE);
    let entry = View::own().entry(slot as u32).ok_or(Error::BadAddress)?;
    sys::object_advise(entry.id, offset..offset + addresses.len() as u64, Advice::WriteFirst)
}

/// Writes cache lines back with the best instruction that the CPU has.
#[inline]
fn write_back(addresses: Range<usize>) {
    let instruction = best_instruction();
    for line in (addresses.start & !(LINE - 1)..addresses.end).step_by(LINE) {
        // SAFETY: none of them changes memory; an address that is not mapped faults.
        unsafe {
            match instruction {
                CLWB => asm!("clwb [{}]", in(reg) line, options(nostack, preserves_flags)),
                CLFLUSHOPT => asm!("clflushopt [{}]", in(reg) line, options(nostack, preserves_flags)),
                _ => asm!("clflush [{}]", in(reg) line, options(nostack, preserves_flags)),
            }
        }
    }
}

const CLFLUSH: u8 = 1;
const CLFLUSHOPT: u8 = 2;
const CLWB: u8 = 3;

#[inline]
fn best_instruction() -> u8 {
    let best = known_instruction();
    if best.load(Relaxed) == 0 {
        use core::arch::x86_64::{__cpuid, __cpuid_count};
        let features = if __cpuid(0).eax >= 7 { __cpuid_count(7, 0).ebx } else { 0 };
        let found = [(24, CLWB), (23, CLFLUSHOPT)].into_iter().find(|(bit, _)| features >> bit & 1 != 0);
        best.store(found.map_or(CLFLUSH, |(_, instruction)| instruction), Relaxed);
    }
    best.load(Relaxed)
}

#[cfg(target_os = "linux")]
#[inline]
fn known_instruction() -> &'static AtomicU8 {
    static BEST: AtomicU8 = AtomicU8::new(0);
    &BEST
}

/// twix has no writable statics, so it keeps the byte in its view, a line after the slot allocator's state.
#[cfg(not(target_os = "linux"))]
#[inline]
fn known_instruction() -> &'static AtomicU8 {
    let address = View::own().address() + licorice_abi::PAGE_SIZE + LINE as u64;
    // SAFETY: the program's own view is always mapped, and an atomic is valid for any bytes.
    unsafe { &*core::ptr::with_exposed_provenance(address as usize) }
}
