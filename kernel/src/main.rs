//! The Licorice kernel. It knows four things: objects, views, threads and security contexts.
//!
//! `docs/architecture.md` is the map. `unsafe` is allowed in `arch` and `memory`, and nowhere else.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

extern crate alloc;
extern crate licorice_bytes;

mod account;
mod arch;
mod caller;
mod channel;
mod context;
mod device;
mod entry;
mod gate;
mod governor;
mod loader;
mod lock;
mod memory;
mod object;
mod pager;
mod pause;
mod profile;
mod random;
mod stop;
mod syscall;
mod tally;
mod thread;
mod translation;
mod view;

use arch::boot::Handover;
use arch::{acpi, apic, clock, cpu, paging, smp};
use memory::{heap, pools};

/// The first CPU's start.
fn main(handover: &Handover) -> ! {
    let machine = acpi::read(handover.acpi_root, handover.options.nvm_tier);
    let mut gigabytes = 0;
    cpu::with_early_block(|| {
        gigabytes = pools::init(handover, machine);
        paging::init(gigabytes);
        memory::check_borrowed(machine);
        heap::init();
        cpu::init(machine);
    });
    clock::init(machine);
    apic::route_interrupts(machine);
    let translation = translation::init(&handover.options, gigabytes);
    channel::init();
    device::init(machine, handover.options.iommu);
    smp::start_other_cpus(machine);

    let [smep, smap] = cpu::protections();
    let nodes = pools::node_frames().iter().filter(|&&frames| frames > 0).count();
    log!("Licorice {}: {} translation, NX{smep}{smap}", env!("CARGO_PKG_VERSION"), translation.name());
    log!("CPUs: {}; memory nodes: {nodes}; free: {} MiB", cpu::count(), pools::free_frames() >> 8);
    assert!(!handover.options.test_panic, "asked for by panic=test");
    object::store::mount(machine, handover.options.store);
    loader::start_init(&handover.initrd);
    handover.options.profile.into_iter().for_each(|hertz| arch::sampler::start(machine, hertz));
    run()
}

/// Where every CPU ends up.
fn run() -> ! {
    translation::shootdown::start_cpu();
    thread::scheduler::run()
}
