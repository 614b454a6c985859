//! The standard library of Licorice.

#![no_std]

pub use licorice_abi as abi;

pub mod event;
pub mod lock;
pub mod log;
pub mod mapping;
pub mod name;
pub mod stream;
pub mod sys;
pub mod view;
