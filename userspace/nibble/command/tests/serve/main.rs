//! `nibble serve` on Linux, byte for byte. The `net` part of `cargo xtask test` has Redis's own clients, and the guest.

mod commands;
mod limits;
mod support;
