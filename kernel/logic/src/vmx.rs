//! Chooses the VMX controls from the CPU's capability registers (Intel's manual, volume 3, appendix A).
//!
//! The kernel is its own guest, so it asks for no exit that can be avoided.

const BASIC: u32 = 0x480;
const SECONDARY: u32 = 0x48b;
const EPT_CAPABILITIES: u32 = 0x48c;
// These four, unlike the older ones at 0x481, let loads of CR3 go without an exit.
const PIN: u32 = 0x48d;
const PRIMARY: u32 = 0x48e;
const EXIT: u32 = 0x48f;
const ENTRY: u32 = 0x490;
const FUNCTIONS: u32 = 0x491;

const HAS_TRUE_CONTROLS: u64 = 1 << 55;
/// Exits on interrupts and NMIs.
const PIN_EXITS: u32 = 1 | 1 << 3;
/// Exits on an open interrupt window, HLT, RDTSC, CR3 and I/O.
const PRIMARY_EXITS: u32 = 1 << 2 | 1 << 7 | 1 << 12 | 1 << 15 | 1 << 16 | 1 << 24;
const MSR_BITMAP: u32 = 1 << 28;
const USE_SECONDARY: u32 = 1 << 31;
/// For the host among the exit controls, and for the guest among the entry controls.
const LONG_MODE: u32 = 1 << 9;

const EPT: u32 = 1 << 1;
pub const VPID: u32 = 1 << 5;
pub const VMFUNC: u32 = 1 << 13;
pub const VIRTUALIZATION_EXCEPTIONS: u32 = 1 << 18;
pub const XSAVES: u32 = 1 << 20;
/// RDTSCP with RDPID, INVPCID, XSAVES, and TPAUSE with UMWAIT. In a guest each is undefined unless it is enabled.
const INSTRUCTIONS: u32 = 1 << 3 | 1 << 12 | XSAVES | 1 << 26;

/// The VM function that switches the EPT pointer.
pub const SWITCH_ROOT: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Controls {
    /// What a control structure must start with.
    pub revision: u32,
    pub pin: u32,
    pub primary: u32,
    pub secondary: u32,
    pub exit: u32,
    pub entry: u32,
    /// Whether EPT has 1 GiB pages.
    pub has_huge_pages: bool,
    /// Whether it can set accessed bits.
    pub has_accessed_bits: bool,
}

impl Controls {
    /// Fails with the first feature that is missing. `read` is asked only for registers that a CPU with VMX has,
    /// going by the earlier ones.
    pub fn choose(read: impl Fn(u32) -> u64) -> Result<Self, &'static str> {
        let need = |is_there: bool, feature| if is_there { Ok(()) } else { Err(feature) };
        // The low half of a register has the controls that must be on, and the high half those that may be.
        let settle = |register: u32, wanted: u32| {
            let allowed = read(register);
            allowed as u32 | wanted & (allowed >> 32) as u32
        };
        let basic = read(BASIC);
        need(basic & HAS_TRUE_CONTROLS != 0, "EPT")?;
        let (pin, primary) = (settle(PIN, 0), settle(PRIMARY, MSR_BITMAP | USE_SECONDARY));
        need(primary & USE_SECONDARY != 0, "EPT")?;
        let mut secondary = settle(SECONDARY, EPT | VPID | VMFUNC | VIRTUALIZATION_EXCEPTIONS | INSTRUCTIONS);
        need(secondary & EPT != 0, "EPT")?;
        let ept = |bit: u32| read(EPT_CAPABILITIES) >> bit & 1 == 1;
        need(ept(6), "EPT with four levels")?;
        need(ept(14), "EPT in write-back memory")?;
        need(ept(16), "EPT with 2 MiB pages")?;
        need(ept(20) && ept(26), "INVEPT for all contexts")?;
        need(primary & MSR_BITMAP != 0, "VMX with MSR bitmaps")?;
        need(pin & PIN_EXITS == 0 && primary & PRIMARY_EXITS == 0, "VMX that leaves devices to the guest")?;
        if secondary & VMFUNC != 0 && read(FUNCTIONS) & SWITCH_ROOT == 0 {
            secondary &= !VMFUNC;
        }
        let (exit, entry) = (settle(EXIT, LONG_MODE), settle(ENTRY, LONG_MODE));
        let revision = basic as u32 & !(1 << 31);
        Ok(Self {
            revision,
            pin,
            primary,
            secondary,
            exit,
            entry,
            has_huge_pages: ept(17),
            has_accessed_bits: ept(21),
        })
    }

    /// Whether a secondary control is on.
    pub fn has(&self, control: u32) -> bool {
        self.secondary & control != 0
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const ANY: u64 = 0xffff_ffff << 32;

    /// A CPU that allows everything, with some registers changed. Reading one that is `None` would fault.
    fn choose(changes: &[(u32, Option<u64>)]) -> Result<Controls, &'static str> {
        let mut registers = BTreeMap::from([
            (BASIC, Some(HAS_TRUE_CONTROLS | 4)),
            (PIN, Some(ANY | 0x16)),
            (PRIMARY, Some(ANY | 0x0400_6172)),
            (SECONDARY, Some(ANY)),
            (EXIT, Some(ANY | 0x3_6dfb)),
            (ENTRY, Some(ANY | 0x11fb)),
            (EPT_CAPABILITIES, Some(u64::MAX)),
            (FUNCTIONS, Some(SWITCH_ROOT)),
        ]);
        registers.extend(changes.iter().copied());
        Controls::choose(|register| registers[&register].expect("the CPU lacks this register"))
    }

    #[test]
    fn the_controls_are_those_that_must_be_on_and_those_that_avoid_exits() {
        let expected = Controls {
            revision: 4,
            pin: 0x16,
            primary: 0x9400_6172,
            secondary: 0x0414_302a,
            exit: 0x3_6ffb,
            entry: 0x13fb,
            has_huge_pages: true,
            has_accessed_bits: true,
        };
        assert_eq!(choose(&[]), Ok(expected));
    }

    #[test]
    fn vmfunc_and_virtualization_exceptions_are_each_optional() {
        let uses =
            |changes: &[_]| choose(changes).map(|it| [VMFUNC, VIRTUALIZATION_EXCEPTIONS].map(|c| it.has(c)));
        assert_eq!(uses(&[(SECONDARY, Some(0xff << 32)), (FUNCTIONS, None)]), Ok([false, false]));
        assert_eq!(uses(&[(SECONDARY, Some(0xffff << 32))]), Ok([true, false]));
        assert_eq!(uses(&[(FUNCTIONS, Some(0))]), Ok([false, true]));
    }

    #[test]
    fn a_missing_feature_is_named_without_reading_a_register_that_is_missing_too() {
        assert_eq!(choose(&[(BASIC, Some(4)), (PIN, None), (PRIMARY, None)]), Err("EPT"));
        assert_eq!(choose(&[(PRIMARY, Some(ANY >> 1 & ANY)), (SECONDARY, None)]), Err("EPT"));
        assert_eq!(choose(&[(SECONDARY, Some(1 << 32)), (EPT_CAPABILITIES, None)]), Err("EPT"));
        assert_eq!(choose(&[(EPT_CAPABILITIES, Some(!(1 << 26)))]), Err("INVEPT for all contexts"));
        assert_eq!(choose(&[(PIN, Some(ANY | 0x17))]), Err("VMX that leaves devices to the guest"));
    }
}
