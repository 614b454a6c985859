//! libtwz and twix's native side, between real processes.

mod calls;
mod damaged;
mod permissions;
mod posix;
mod scribbles;
mod spaces;
mod stores;
mod structures;
mod trace;
mod transactions;
mod typed;
mod users;
mod waiting;

pub use scribbles::job;
pub use typed::node;

pub const MODULES: &[&[crate::Test]] = &[
    typed::TESTS,
    transactions::TESTS,
    stores::TESTS,
    spaces::TESTS,
    structures::TESTS,
    waiting::TESTS,
    posix::TESTS,
    calls::TESTS,
    trace::TESTS,
    permissions::TESTS,
    damaged::TESTS,
    users::deputy::TESTS,
    users::programs::TESTS,
    scribbles::directories::TESTS,
    scribbles::service::TESTS,
    scribbles::streams::TESTS,
];
