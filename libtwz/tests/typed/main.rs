//! Typed objects, pointers, transactions and the allocator, on the hosted back end.
//!
//! Power cuts are the simulator's job, and rights the guest's: the hosted back end has neither.

mod concurrency;
mod damage;
mod format;
mod heap;
mod kills;
mod pointers;
#[path = "../hosted/support.rs"]
#[allow(dead_code, reason = "the back end's own tests use the rest")]
mod processes;
mod support;
mod transactions;
