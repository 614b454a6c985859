//! The hosted back end, through the calls that it stands in for.

mod directory;
mod durability;
mod kills;
mod names;
mod objects;
mod processes;
mod sleeping;
mod support;
