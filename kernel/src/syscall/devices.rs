//! The calls on devices, and those of the pager.

use licorice_abi::pager::{self as queue, ServeFlags};
use licorice_abi::{Error, ObjectId, PinSpec, Protection};

use super::objects::{pages, write_list};
use super::{Result, contexts, flags, require};
use crate::caller::Caller;
use crate::device::{self, Device};
use crate::object::{Pin, store};
use crate::pager;
use crate::view::View;

pub fn list(caller: &Caller<'_>, first: u64, output: u64, room: u64) -> Result<u64> {
    let devices = device::all().skip(first as usize).map(|(object, device)| Ok(device.describe(object.id)));
    write_list(caller, output, room, devices)
}

pub fn attach(caller: &Caller<'_>, id: ObjectId, context: ObjectId) -> Result<()> {
    caller.check_root()?;
    device::attach(&caller.find(id)?, &contexts::usable(caller, context)?.keep()?)
}

pub fn detach(caller: &Caller<'_>, id: ObjectId) -> Result<()> {
    device::detach(&caller.find_with(id, Protection::READ_WRITE)?, |_| true)
}

fn read_spec(caller: &Caller<'_>, spec: u64) -> Result<(PinSpec, core::ops::Range<u32>)> {
    let spec: PinSpec = caller.read(spec)?;
    require(spec.reserved == 0 && spec.length != 0)?;
    require([Protection::READ, Protection::READ_WRITE].contains(&spec.rights))?;
    Ok((spec, pages(spec.offset, spec.length)?))
}

pub fn pin(caller: &Caller<'_>, id: ObjectId, spec: u64, output: u64) -> Result<()> {
    let (object, (spec, pages)) = (caller.find_with(id, Protection::READ_WRITE)?, read_spec(caller, spec)?);
    let device = Device::of(&object)?;
    // Pinning gives pages frames, and keeps others from discarding them.
    let pin = Pin::new(caller.thread, &caller.find_writable(spec.object)?, pages.clone())?;
    // That let others run, who may have given the device to another driver.
    caller.again().find_with(id, Protection::READ_WRITE)?;
    let addresses = device.pin(pin, spec.rights)?;
    caller.write(output, &addresses[..]).inspect_err(|_| _ = device.unpin(spec.object, pages))
}

pub fn unpin(caller: &Caller<'_>, id: ObjectId, spec: u64) -> Result<()> {
    let (object, (spec, pages)) = (caller.find_with(id, Protection::READ_WRITE)?, read_spec(caller, spec)?);
    Device::of(&object)?.unpin(spec.object, pages)
}

pub fn appoint_pager(caller: &Caller<'_>, id: ObjectId, view: ObjectId) -> Result<()> {
    caller.check_root()?;
    pager::is_used().then_some(()).ok_or(Error::NoStore)?;
    let view = caller.find_view(view)?;
    let pin = Pin::new(caller.thread, &caller.find_writable(id)?, 0..queue::PAGES)?;
    View::of(&view)?.usage().exempt();
    pager::appoint(pin, view.key);
    Ok(())
}

pub fn mount(caller: &Caller<'_>) -> Result<()> {
    caller.check_root().and_then(|()| store::mount_disk(caller.thread))
}

pub fn serve(caller: &Caller<'_>, flags: u64) -> Result<()> {
    pager::serve(caller.view().object.key, flags!(ServeFlags, flags, ServeFlags::all())?)
}
