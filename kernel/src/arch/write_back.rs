//! Writing cache lines back to persistent memory.

use core::arch::asm;

use raw_cpuid::CpuId;

use crate::memory::Frame;

const LINE: usize = 64;

/// The best instruction that the CPU has for it.
#[derive(Clone, Copy)]
pub enum WriteBack {
    Clwb,
    Clflushopt,
    Clflush,
}

impl WriteBack {
    pub fn detect() -> Self {
        match CpuId::new().get_extended_feature_info() {
            Some(features) if features.has_clwb() => Self::Clwb,
            Some(features) if features.has_clflushopt() => Self::Clflushopt,
            _ => Self::Clflush,
        }
    }

    /// Starts to write back the lines under some bytes of a frame.
    pub fn start(self, frame: &Frame, offset: usize, length: usize) {
        let words = &frame.words()[offset / LINE * LINE / 8..(offset + length).div_ceil(8)];
        for line in words.iter().step_by(LINE / 8).map(|word| word.as_ptr()) {
            // SAFETY: the CPU has the instruction, the line is mapped, and no memory changes.
            unsafe {
                match self {
                    Self::Clwb => asm!("clwb [{}]", in(reg) line, options(nostack, preserves_flags)),
                    Self::Clflushopt => {
                        asm!("clflushopt [{}]", in(reg) line, options(nostack, preserves_flags))
                    }
                    Self::Clflush => asm!("clflush [{}]", in(reg) line, options(nostack, preserves_flags)),
                }
            }
        }
    }

    /// Waits for the lines that this CPU has started to write back.
    pub fn finish(self) {
        // SAFETY: it only orders stores. Older CPUs order `clflush` by no weaker fence.
        unsafe {
            match self {
                Self::Clwb | Self::Clflushopt => asm!("sfence", options(nostack, preserves_flags)),
                Self::Clflush => asm!("mfence", options(nostack, preserves_flags)),
            }
        }
    }
}
