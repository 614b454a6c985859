//! Guest tests of the kernel, libtwz and the native programs.
//!
//! `native --list` prints their names, and `native NAME` runs one. Each expects a process of its own in the root
//! context of an otherwise idle system, and frees what it makes.

/// Lists a module's tests. One that is left out is reported as dead code.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[crate::Test] = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

mod drivers;
mod internet;
mod kernel;
mod library;
mod paging;
mod programs;
mod support;
mod tiers;

use std::process::ExitCode;

type Test = (&'static str, fn());

fn main() -> ExitCode {
    let modules = kernel::MODULES.iter().chain(library::MODULES).chain([&programs::TESTS, &internet::TESTS]);
    let modules = modules.chain(drivers::MODULES).chain(paging::MODULES).chain(tiers::MODULES);
    let mut tests =
        modules.copied().flatten().map(|(path, test)| (path.trim_start_matches("native::"), test));
    let wanted = std::env::args().nth(1).unwrap_or_default();
    if wanted == "--list" {
        tests.for_each(|(name, _)| println!("{name}"));
    } else if let Some((_, test)) = tests.find(|(name, _)| *name == wanted) {
        test();
    } else if let Some(scribbler) = library::job::scribbler(&wanted) {
        scribbler();
    } else {
        eprintln!("native: no test is named `{wanted}`; `native --list` prints the names");
        return ExitCode::from(2);
    }
    ExitCode::SUCCESS
}
