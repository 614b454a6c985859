//! The x86-64 machine, behind safe types. With `memory`, this is the only place with `unsafe`.
//!
//! The kernel runs with interrupts off, except while idle and between the steps of a long call.

#![allow(unsafe_code)]

pub mod acpi;
pub mod apic;
pub mod boot;
pub mod clock;
pub mod cpu;
pub mod fiber;
pub mod iommu;
mod limine;
pub mod paging;
pub mod pci;
pub mod ports;
pub mod sampler;
pub mod serial;
pub mod smp;
pub mod svm;
pub mod trap;
pub mod vmx;
pub mod write_back;
