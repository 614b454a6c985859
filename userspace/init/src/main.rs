//! The first program.
#![no_std]
#![no_main]
#![allow(dead_code)]

mod unpack;

#[unsafe(no_mangle)]
extern "C" fn _start() {}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! { unreachable!() }
