//! Links the kernel at a fixed address with its own script.

fn main() {
    println!("cargo::rerun-if-changed=kernel.ld");
    println!("cargo::rustc-link-arg=-T{}/kernel.ld", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-link-arg=--no-pie");
}
