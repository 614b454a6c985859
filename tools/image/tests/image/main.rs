//! The image back end, through libtwz. The tests take turns, as a process has one image at a time.

mod calls;
mod faults;
mod files;
mod support;
mod traces;
