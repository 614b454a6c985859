//! The kernel, through its calls and its faults.

mod accounts;
mod arguments;
mod chaos;
mod contexts;
mod copy;
mod cpus;
mod faults;
mod gates;
mod memory;
mod objects;
mod outsiders;
mod ranges;
mod rights;
mod sampling;
mod store;
mod sync;
mod threads;
mod translation;
mod views;

pub const MODULES: &[&[crate::Test]] = &[
    objects::TESTS,
    copy::TESTS,
    threads::TESTS,
    faults::TESTS,
    ranges::TESTS,
    views::TESTS,
    sync::TESTS,
    contexts::TESTS,
    rights::TESTS,
    outsiders::TESTS,
    gates::TESTS,
    accounts::TESTS,
    chaos::TESTS,
    cpus::TESTS,
    translation::TESTS,
    arguments::TESTS,
    memory::TESTS,
    sampling::TESTS,
    store::pages::TESTS,
    store::lifetime::TESTS,
    store::loading::TESTS,
    store::contexts::TESTS,
    store::pressure::TESTS,
    store::converting::TESTS,
];
