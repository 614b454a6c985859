//! `twz info`: what the kernel knows about the machine, as `key: value` lines.

use std::io::Write;

use libtwz::abi::{InfoFlags, SystemInfo, Translation};
use libtwz::backend::hosted;
use libtwz::sys;

use crate::failure::{About, Result};

pub fn system(flags: InfoFlags) -> Result<SystemInfo> {
    sys::system_info(flags).about("cannot ask the kernel about the system")
}

pub fn print(out: &mut dyn Write, flags: InfoFlags) -> Result {
    let info = system(flags)?;
    let translation = match hosted() {
        Some(_) => "hosted",
        None => Translation::from_number(info.translation.into()).map_or("unknown", Translation::name),
    };
    writeln!(out, "translation: {translation}")?;
    let nodes = || info.node_frames.iter().enumerate().filter(|(_, frames)| **frames > 0);
    let numbers = [
        ("cpus", info.cpus.into()),
        ("total_frames", info.total_frames),
        ("free_frames", info.free_frames),
        ("heap_bytes", info.heap_bytes),
        ("objects", info.objects),
        ("threads", info.threads),
        ("logical_slots", info.logical_slots),
        ("evictions", info.evictions),
        ("shootdowns", info.shootdowns),
        ("table_frames", info.table_frames),
        ("vmfunc_switches", info.vmfunc_switches),
        ("ve_faults", info.ve_faults),
        ("store_frames", info.store_frames),
        ("store_free_frames", info.store_free_frames),
        ("store_objects", info.store_objects),
        ("uptime_ms", info.clock.since_boot(sys::ticks()) / 1_000_000),
        ("boot_time", info.clock.boot_time / 1_000_000_000),
        ("memory_nodes", nodes().count() as u64),
    ];
    let disk = [
        ("cached_frames", info.cached_frames),
        ("dirty_frames", info.dirty_frames),
        ("disk_reads", info.disk_reads),
        ("disk_writes", info.disk_writes),
        ("disk_commits", info.disk_commits),
        ("disk_errors", info.disk_errors),
        ("pagers", info.pagers),
    ];
    for (key, value) in numbers.into_iter().chain(disk.into_iter().filter(|_| info.pagers > 0)) {
        writeln!(out, "{key}: {value}")?;
    }
    for (node, frames) in nodes() {
        writeln!(out, "node{node}_frames: {frames}")?;
    }
    writeln!(out, "store_root: {}", info.store_root.some().map_or("none".into(), |id| id.to_string()))?;
    writeln!(out, "root_context: {}", info.root_context)?;
    Ok(writeln!(out, "events: {}", info.events)?)
}
