//! Random bytes: ChaCha20, seeded from the CPU's generator where it has one, and from timing.

use licorice_abi::ObjectId;
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use spin::Once;
use zerocopy::IntoBytes;

use crate::arch::{clock, cpu, serial};
use crate::lock::Lock;

static GENERATOR: Once<Lock<ChaCha20Rng>> = Once::new();

/// The date, and how long a device takes to answer, which differs from boot to boot but is not secret.
fn timing() -> u64 {
    (0..64).fold(clock::parameters().boot_time, |mixed, _| {
        serial::PORTS[0].is_drained();
        (mixed.rotate_left(23) ^ clock::ticks()).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

pub fn fill(bytes: &mut [u8]) {
    let generator = GENERATOR.call_once(|| {
        let seed: [u64; 4] = core::array::from_fn(|_| cpu::hardware_random().unwrap_or(0) ^ timing());
        Lock::new(ChaCha20Rng::from_seed(zerocopy::transmute!(seed)))
    });
    generator.lock().fill_bytes(bytes);
}

pub fn object_id() -> ObjectId {
    let mut id = ObjectId::NONE;
    fill(id.as_mut_bytes());
    id
}
