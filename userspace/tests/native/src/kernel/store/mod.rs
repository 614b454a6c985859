//! Persistent objects within one boot. The machine must have a store.

pub mod contexts;
pub mod converting;
pub mod lifetime;
pub mod loading;
pub mod pages;
pub mod pressure;

use libtwz::abi::{CreateSpec, ObjectFlags, ObjectId};
use libtwz::sys;

use crate::support::*;

fn persistent(spec: CreateSpec) -> CreateSpec {
    CreateSpec { flags: spec.flags | ObjectFlags::PERSISTENT, ..spec }
}

/// A persistent object, mapped under a hold.
fn stored() -> Raw {
    Raw::create(&persistent(held_spec()), &[])
}

/// Creates a persistent object that only a tie to `anchor` keeps.
fn stored_in(anchor: ObjectId) -> ObjectId {
    sys::object_create(&persistent(CreateSpec { flags: ObjectFlags::DELETED, anchor, ..lasting_spec() }), &[])
        .unwrap()
}

/// Has the kernel forget every persistent object that it may.
fn unload() {
    trimmed();
}

fn free_frames() -> u64 {
    system().store_free_frames
}
