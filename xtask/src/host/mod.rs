//! The machine that xtask runs on: its folders, programs, terminal and virtualization.

pub mod blocking;
pub mod cache;
pub mod kvm;
pub mod libraries;
pub mod process;
pub mod progress;
pub mod redis;
pub mod terminal;
pub mod tools;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, panic, thread};

/// The top of the checkout.
pub fn checkout() -> &'static Path {
    static CHECKOUT: LazyLock<PathBuf> = LazyLock::new(|| {
        // What `cargo run` says now is right even if the checkout moved since xtask was compiled.
        let run_by_cargo = env::var_os("CARGO_PKG_NAME").is_some_and(|name| name == env!("CARGO_PKG_NAME"));
        let now = env::var_os("CARGO_MANIFEST_DIR").filter(|_| run_by_cargo);
        let mut folder = PathBuf::from(now.unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into()));
        folder.pop();
        folder
    });
    &CHECKOUT
}

/// How many jobs to run at once.
pub fn jobs() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// What `thread` returned. If it panicked, so does the caller.
pub fn join<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}

/// A port that was free a moment ago. Talk to it only once the program that was given it says that it listens.
pub fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}
