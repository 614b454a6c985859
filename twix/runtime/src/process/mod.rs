//! The lives of processes and threads. A process is one view; what concerns other processes goes to the service.

pub mod clone;
pub mod exec;
pub mod exit;
pub mod identity;
pub mod image;
mod stack;
pub mod wait;
