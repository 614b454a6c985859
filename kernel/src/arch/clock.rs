//! Time: the time-stamp counter and the APIC timer, both measured against ACPI's timer, and the date.
//!
//! The counters of all CPUs are taken to agree and to run at one rate.

use licorice_abi::Clock;
use licorice_logic::firmware::unix_time;
use spin::Once;

use super::acpi::Machine;
use super::{apic, ports};

const ACPI_TIMER_HERTZ: u64 = 3_579_545;
const ACPI_TIMER_MASK: u32 = 0xff_ffff;
const SECOND: u64 = 1_000_000_000;

struct Rates {
    clock: Clock,
    /// APIC timer ticks per nanosecond, times 2^32.
    timer_scale: u64,
}

static RATES: Once<Rates> = Once::new();

pub fn ticks() -> u64 {
    // SAFETY: every x86-64 CPU has the counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// The three counters at one instant.
struct Sample {
    ticks: u64,
    acpi: u32,
    apic: u32,
}

/// Keeps the quickest of several tries, since a host may stop a virtual CPU between two readings.
fn sample(machine: &Machine) -> Sample {
    let tries = (0..16).map(|_| {
        let sample =
            Sample { ticks: ticks(), acpi: ports::read(machine.timer_port), apic: apic::timer_count() };
        (ticks() - sample.ticks, sample)
    });
    tries.min_by_key(|(duration, _)| *duration).expect("there are sixteen tries").1
}

pub fn init(machine: &Machine) {
    apic::start_timer(u32::MAX);
    let start = sample(machine);
    let elapsed = |now: u32| u64::from(now.wrapping_sub(start.acpi) & ACPI_TIMER_MASK);
    while elapsed(ports::read(machine.timer_port)) < ACPI_TIMER_HERTZ / 100 {}
    let end = sample(machine);
    apic::start_timer(0);
    let nanoseconds = elapsed(end.acpi) * SECOND / ACPI_TIMER_HERTZ;
    let ratio = |above: u64, below: u64| ((u128::from(above) << 32) / u128::from(below)) as u64;
    let scale = ratio(nanoseconds, end.ticks - start.ticks);
    RATES.call_once(|| Rates {
        clock: Clock { boot_ticks: start.ticks, scale, boot_time: read_date() * SECOND },
        timer_scale: ratio((start.apic - end.apic).into(), nanoseconds),
    });
}

/// Reads the real-time clock, as UTC in this century.
fn read_date() -> u64 {
    let register = |index: u8| {
        ports::write(0x70, index);
        u64::from(ports::read::<u8>(0x71))
    };
    let is_binary = register(0x0b) & 4 != 0;
    let decode = |value: u64| if is_binary { value } else { (value >> 4) * 10 + (value & 15) };
    let read = || [9, 8, 7, 4, 2, 0].map(|index| decode(register(index)));
    let mut date = read();
    // Two readings that agree were not split by an update.
    while core::mem::replace(&mut date, read()) != date {}
    date[0] += 2000;
    unix_time(date)
}

pub fn parameters() -> Clock {
    RATES.get().map(|rates| rates.clock).unwrap_or_default()
}

/// Nanoseconds since boot.
pub fn now() -> u64 {
    parameters().since_boot(ticks())
}

/// Interrupts this CPU in `nanoseconds`, or sooner if the timer cannot count that far.
pub fn interrupt_in(nanoseconds: u64) {
    let scale = RATES.get().map_or(0, |rates| rates.timer_scale);
    let count = (u128::from(nanoseconds) * u128::from(scale)) >> 32;
    apic::start_timer((count + 1).min(u32::MAX.into()) as u32);
}
