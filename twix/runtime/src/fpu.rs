//! The program's floating-point and vector registers.
//!
//! twix's own code never uses them, so they are saved only for a signal handler, a new thread or a gate.

use core::arch::asm;
use core::arch::x86_64::{__cpuid, __cpuid_count};

use twix_shared::Result;

use crate::user;

/// x87, SSE, AVX and the three parts of AVX-512.
const KNOWN_COMPONENTS: u32 = 0xe7;
const LEGACY_SIZE: usize = 512;
const HEADER_END: usize = LEGACY_SIZE + 64;
const MAX_SIZE: usize = 2688;
const MXCSR: usize = 24;
/// Where Linux describes the extended state, in bytes that the processor leaves alone.
const SOFTWARE: usize = 464;
const FIRST_MAGIC: u32 = 0x4650_5853;
const LAST_MAGIC: u32 = 0x4650_5845;

/// How this processor saves its state.
#[derive(Clone, Copy)]
pub struct Format {
    /// The components that `xsave` writes, or zero if there is only `fxsave`.
    components: u32,
    size: u32,
}

impl Format {
    pub fn detect() -> Self {
        const OSXSAVE: u32 = 1 << 27;
        if __cpuid(1).ecx & OSXSAVE == 0 {
            return Self { components: 0, size: LEGACY_SIZE as u32 };
        }
        let enabled: u32;
        // SAFETY: OSXSAVE says that the instruction works.
        unsafe { asm!("xgetbv", in("ecx") 0, out("eax") enabled, out("edx") _, options(nomem, nostack)) };
        let mut format = Self { components: enabled & 3, size: HEADER_END as u32 };
        for component in (2..8).filter(|component| enabled & KNOWN_COMPONENTS & 1 << component != 0) {
            let place = __cpuid_count(0xd, component);
            if (place.ebx + place.eax) as usize <= MAX_SIZE {
                format.components |= 1 << component;
                format.size = format.size.max(place.ebx + place.eax);
            }
        }
        format
    }

    pub fn is_extended(self) -> bool {
        self.components != 0
    }

    /// The room that the state takes in a signal frame.
    pub fn frame_size(self) -> u64 {
        u64::from(self.size) + 4
    }
}

/// A state that the processor will load without a fault.
#[repr(C, align(64))]
pub struct State([u8; MAX_SIZE]);

impl State {
    /// What a program and a handler start with.
    pub const CLEAN: Self = {
        let mut bytes = [0; MAX_SIZE];
        (bytes[0], bytes[1]) = (0x7f, 0x03);
        (bytes[MXCSR], bytes[MXCSR + 1]) = (0x80, 0x1f);
        Self(bytes)
    };

    /// Replaces this with the registers.
    pub fn save(&mut self, format: Format) {
        // SAFETY: the area is aligned, and large enough for these components.
        unsafe {
            match format.components {
                0 => asm!("fxsave64 [{}]", in(reg) self, options(nostack)),
                mask => asm!("xsave64 [{}]", in(reg) self, in("eax") mask, in("edx") 0, options(nostack)),
            }
        }
    }

    pub fn load(&self, format: Format) {
        // SAFETY: the area is valid by the type's promise, and twix keeps nothing in these registers.
        unsafe {
            match format.components {
                0 => asm!("fxrstor64 [{}]", in(reg) self, options(nostack)),
                mask => asm!("xrstor64 [{}]", in(reg) self, in("eax") mask, in("edx") 0, options(nostack)),
            }
        }
    }

    fn put(&mut self, offset: usize, word: u32) {
        self.0[offset..offset + 4].copy_from_slice(&word.to_le_bytes());
    }
}

/// Writes the registers to a signal frame, and makes them clean.
pub fn push(format: Format, address: u64) -> Result<()> {
    let mut state = State::CLEAN;
    state.save(format);
    if format.is_extended() {
        state.put(SOFTWARE, FIRST_MAGIC);
        state.put(SOFTWARE + 4, format.size + 4);
        state.put(SOFTWARE + 8, format.components);
        state.put(SOFTWARE + 16, format.size);
    }
    user::write_bytes(address, &state.0[..format.size as usize])?;
    user::write(address + u64::from(format.size), &LAST_MAGIC)?;
    State::CLEAN.load(format);
    Ok(())
}

/// Loads the registers from a signal frame, without the bits that would make the processor fault.
pub fn pop(format: Format, address: u64) -> Result<()> {
    let mut state = State::CLEAN;
    if address != 0 {
        user::read_bytes(address, &mut state.0[..format.size as usize])?;
        state.0[MXCSR + 2..MXCSR + 4].fill(0);
        state.0[LEGACY_SIZE] &= format.components as u8;
        state.0[LEGACY_SIZE + 1..HEADER_END].fill(0);
    }
    state.load(format);
    Ok(())
}
