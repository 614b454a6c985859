//! `twz devices`: the PCI functions, and who drives them.

use std::io::Write;

use libtwz::abi::{DeviceFlags, DeviceInfo};
use libtwz::device;

use crate::failure::Result;

fn kind(class: u32) -> &'static str {
    match class.to_be_bytes() {
        [_, 1, 8, _] => "nvme",
        [_, 1, 6, _] => "sata",
        [_, 1, ..] => "storage",
        [_, 2, ..] => "network",
        [_, 3, ..] => "display",
        [_, 4, ..] => "multimedia",
        [_, 0xc, 3, _] => "usb",
        [_, 0xc, 5, _] => "smbus",
        _ => "other",
    }
}

pub fn print(out: &mut dyn Write) -> Result {
    writeln!(
        out,
        "ADDRESS  KIND        MODEL      DMA       PINNED  INTERRUPTS  BLOCKED  {:32}  CONTEXT",
        "ID"
    )?;
    for DeviceInfo {
        id,
        context,
        address,
        vendor,
        model,
        class,
        flags,
        pinned_pages,
        interrupts,
        blocked,
        ..
    } in device::list()
    {
        let ([bus, rest], kind) = (address.to_be_bytes(), kind(class));
        let dma = if flags.contains(DeviceFlags::ISOLATED) { "isolated" } else { "trusted" };
        let context = context.some().map_or("-".into(), |id| id.to_string());
        write!(
            out,
            "{bus:02x}:{:02x}.{}  {kind:10}  {vendor:04x}:{model:04x}  {dma:8}",
            rest >> 3,
            rest & 7
        )?;
        writeln!(out, "  {pinned_pages:6}  {interrupts:10}  {blocked:7}  {id}  {context}")?;
    }
    Ok(())
}
