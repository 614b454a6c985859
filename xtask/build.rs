//! Turns away hosts on which xtask cannot work, before the compiler fails on something obscure.

use std::env::consts::{ARCH, OS};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if (ARCH, OS) != ("x86_64", "linux") {
        println!(
            "cargo::error=Licorice builds on x86-64 Linux, and this is {ARCH} {OS}. \
             Use an x86-64 Linux virtual machine or container (on Windows, WSL 2)."
        );
    }
}
