//! What a call knows about the thread and the process that made it.
#![allow(unused)]
use libtwz::lock::Token;
use licorice_abi::{ObjectId, SyncOperation, SystemInfo};
use twix_shared::Result;

use crate::files::Files;

#[derive(Clone, Copy)]
pub struct Ids { pub pid: u32, pub group: u32, pub session: u32, pub uid: u32, pub gid: u32 }

pub struct Task;

impl Task {
    pub fn files(&mut self) -> &mut Files { todo!() }
    pub fn token(&self) -> Token { todo!() }
    pub fn now(&self) -> u64 { todo!() }
    pub fn wall_time(&self) -> u64 { todo!() }
    pub fn system(&self) -> &'static SystemInfo { todo!() }
    pub fn ids(&self) -> Ids { todo!() }
    pub fn terminal(&self) -> Option<ObjectId> { todo!() }
    pub fn set_terminal(&mut self, terminal: Option<ObjectId>) -> Result<()> { todo!() }
    pub fn signal_group(&mut self, group: u32, signal: u32) -> Result<()> { todo!() }
    pub fn signal_process(&mut self, pid: u32, signal: u32) -> Result<()> { todo!() }
    pub fn raise(&mut self, signal: u32) { todo!() }
    pub fn blocks_or_ignores(&self, signal: u32) -> bool { todo!() }
    pub fn group_is_orphaned(&mut self) -> bool { todo!() }
    pub fn group_in_session(&mut self, group: u32) -> bool { todo!() }
    pub fn with_signal_mask(&mut self, mask: u64) { todo!() }
    pub fn sleep(&mut self, operations: &[SyncOperation], deadline: u64) -> Result<()> { todo!() }
    pub fn check_signals(&mut self) -> Result<()> { todo!() }
    /// RLIMIT_NOFILE's soft value.
    pub fn descriptor_limit(&self) -> u64 { todo!() }
}
