//! What is behind `twz advise`, after TMC. `docs/advice.md` is the manual.
//!
//! | module | job |
//! |---|---|
//! | [`running`] | running a program: timed, sampled, or with a placement |
//! | [`heat`] | from accessed bits to each object's cache misses |
//! | [`profile`] | what the runs have found, and its file |
//! | [`prices`], [`curve`], [`text`] | the files that users type |
//! | [`model`] | each configuration's time, cost and packing penalty, and the choice |

#![deny(unsafe_code)]

pub mod curve;
pub mod heat;
pub mod model;
pub mod prices;
pub mod profile;
#[allow(unsafe_code)]
pub mod running;
pub mod text;

pub const MIB: f64 = (1 << 20) as f64;
pub const GIB: f64 = (1 << 30) as f64;
/// In bytes.
const PAGE: f64 = libtwz::abi::PAGE_SIZE as f64;
const LINE: f64 = 64.0;
