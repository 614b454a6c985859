//! Links init, or the pager, as a plain static executable in slot 0, below users' programs like the rest of the system.

fn main() {
    println!("cargo::rerun-if-changed=../init/build.rs");
    println!("cargo::rustc-link-arg-bins=--no-pie");
    println!("cargo::rustc-link-arg-bins=--image-base=0x200000");
}
