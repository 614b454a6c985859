//! `mmap` and its relatives.

use core::ops::Range;

use libtwz::sys;
use licorice_abi::{Advice, OBJECT_SIZE, PAGE_SIZE, Protection, USER_END};
use linux_raw_sys::general::{
    MADV_DODUMP, MADV_DOFORK, MADV_DONTDUMP, MADV_DONTNEED, MADV_FREE, MADV_NOHUGEPAGE, MADV_NORMAL,
    MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MAP_32BIT, MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE,
    MAP_GROWSDOWN, MAP_HUGETLB, MAP_PRIVATE, MAP_SHARED, MAP_SHARED_VALIDATE, MAP_SYNC, MAP_TYPE,
    MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT, MREMAP_FIXED, MREMAP_MAYMOVE, MS_ASYNC, MS_INVALIDATE, MS_SYNC,
    PROT_EXEC, PROT_READ, PROT_WRITE,
};
use twix_shared::file::File;
use twix_shared::node::{DATA_OFFSET, MAX_FILE_SIZE, Status};
use twix_shared::regions::{FILE, READ_ONLY, Region, SHARED};
use twix_shared::{Errno, Result};

use super::backing::{self, Fresh};
use super::{LOWEST_ADDRESS, Space, page_of};
use crate::files::{self, Mappable};
use crate::task::Task;

/// The bits of `PROT_*` are those of [`Protection`], but the MMU cannot give any access without reading.
fn protection(bits: u64) -> Protection {
    let asked = Protection::from_bits_truncate(bits as u32);
    if asked.is_empty() { asked } else { asked | Protection::READ }
}

fn whole_pages(length: u64) -> Result<u64> {
    length.checked_next_multiple_of(PAGE_SIZE).filter(|&length| length <= USER_END).ok_or(Errno::NOMEM)
}

/// The pages that an address and a length name.
fn pages(address: u64, length: u64) -> Result<Range<u64>> {
    if !address.is_multiple_of(PAGE_SIZE) {
        return Err(Errno::INVAL);
    }
    let end = address.checked_add(whole_pages(length)?).filter(|&end| end <= USER_END);
    Ok(address..end.ok_or(Errno::NOMEM)?)
}

/// Locks the map, in which all of `range` must be mapped.
fn lock_mapped(range: &Range<u64>) -> Result<Space> {
    Some(Space::lock()).filter(|space| space.regions().covers(range.clone())).ok_or(Errno::NOMEM)
}

/// Fails if a region would reach past the end of the object that it shows.
fn check_span(region: &Region) -> Result<()> {
    let end = if region.flags & FILE != 0 { DATA_OFFSET + MAX_FILE_SIZE } else { OBJECT_SIZE };
    let fits = region.offset.saturating_add(region.end - region.start) <= end;
    if fits || region.object.some().is_none() { Ok(()) } else { Err(Errno::NOMEM) }
}

pub fn mmap(task: &mut Task, &[address, length, rights, flags, fd, offset]: &[u64; 6]) -> Result<u64> {
    let flags = flags as u32;
    let shared = match flags & MAP_TYPE {
        MAP_SHARED | MAP_SHARED_VALIDATE => true,
        MAP_PRIVATE => false,
        _ => return Err(Errno::INVAL),
    };
    if length == 0 || !offset.is_multiple_of(PAGE_SIZE) || flags & (MAP_HUGETLB | MAP_GROWSDOWN) != 0 {
        return Err(Errno::INVAL);
    } else if flags & MAP_TYPE == MAP_SHARED_VALIDATE && flags & MAP_SYNC != 0 {
        return Err(Errno::OPNOTSUPP);
    }
    let length = whole_pages(length)?;
    let mut region = Region::anonymous(0..length, protection(rights));
    region.flags = if shared { SHARED } else { 0 };
    let source = if flags & MAP_ANONYMOUS != 0 { Mappable::Zero } else { files::mappable(task, fd as i32)? };
    let (mut zeros, mut large_zeros) = (None, None);
    match source {
        Mappable::File { .. } if offset.checked_add(length).is_none_or(|end| end > i64::MAX as u64) => {
            return Err(Errno::OVERFLOW);
        }
        Mappable::File { id, readable, writable } => {
            region.flags |= FILE | if shared && !writable { READ_ONLY } else { 0 };
            (region.object, region.offset) = (id, offset.saturating_add(DATA_OFFSET));
            if !readable || (region.flags & READ_ONLY != 0 && region.protection.contains(Protection::WRITE)) {
                return Err(Errno::ACCES);
            }
        }
        Mappable::Zero if shared && length > OBJECT_SIZE => {
            region.flags |= FILE;
            (region.object, region.offset) =
                (large_zeros.insert(files::large_zeros(task, length)?).id(), DATA_OFFSET);
        }
        Mappable::Zero if shared => {
            // The lock keeps a fork from copying the hold, which lasts only until the alias is made.
            task.thread.lock();
            region.object = zeros.insert(Fresh::shared()?).id;
        }
        Mappable::Zero => {}
    }
    check_span(&region)?;

    let mut space = Space::lock();
    let range = place(&mut space, address, length, flags)?;
    space.map(Region { start: range.start, end: range.end, ..region })?;
    Ok(range.start)
}

fn place(space: &mut Space, address: u64, length: u64, flags: u32) -> Result<Range<u64>> {
    if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == 0 {
        let hinted = pages(page_of(address), length).ok().filter(|range| space.is_vacant(range));
        return hinted.map_or_else(|| space.find_room(length, flags & MAP_32BIT != 0), Ok);
    }
    match pages(address, length)? {
        range if range.start < LOWEST_ADDRESS => Err(Errno::PERM),
        range if flags & MAP_FIXED_NOREPLACE != 0 && !space.is_vacant(&range) => Err(Errno::EXIST),
        range if !Space::may_map(&range) => Err(Errno::NOMEM),
        range => Ok(range),
    }
}

pub fn munmap(address: u64, length: u64) -> Result<u64> {
    let range = pages(address, length).ok().filter(|range| !range.is_empty()).ok_or(Errno::INVAL)?;
    Space::lock().unmap(range).map(|()| 0)
}

pub fn mprotect(address: u64, length: u64, rights: u64) -> Result<u64> {
    if rights & !u64::from(PROT_READ | PROT_WRITE | PROT_EXEC) != 0 {
        return Err(Errno::INVAL);
    }
    let (mut range, protection) = (pages(address, length)?, protection(rights));
    let mut space = lock_mapped(&range)?;
    while let Some(region) = space.regions().at(range.start).filter(|_| !range.is_empty()) {
        if region.flags & READ_ONLY != 0 && protection.contains(Protection::WRITE) {
            return Err(Errno::ACCES);
        }
        let part = region.over(range.start..range.end.min(region.end));
        if part.protection != protection {
            space.protect(Region { protection, ..part })?;
        }
        range.start = part.end;
    }
    Ok(0)
}

pub fn mremap(task: &Task, &[address, old_length, length, flags, target, _]: &[u64; 6]) -> Result<u64> {
    // A file's extents may have to be asked for.
    task.thread.lock();
    let (flags, old, length) = (flags as u32, pages(address, old_length)?, whole_pages(length)?);
    let known = flags == 0 || flags == MREMAP_MAYMOVE || flags == MREMAP_MAYMOVE | MREMAP_FIXED;
    if !known || length == 0 || old.is_empty() {
        return Err(Errno::INVAL);
    }
    let mut space = Space::lock();
    let region = space.regions().at(address).ok_or(Errno::FAULT)?;
    let resized = region.over(address..address + length);
    let stays = flags & MREMAP_FIXED == 0;
    if stays && resized.end <= old.end {
        return space.unmap(resized.end..old.end).map(|()| address);
    }
    let kept = address..old.end.min(resized.end);
    if kept.end > region.end {
        return Err(Errno::FAULT);
    }
    check_span(&resized)?;
    if stays && space.is_vacant(&(old.end..resized.end)) {
        return space.map(resized.over(old.end..resized.end)).map(|()| address);
    }

    let new = match flags {
        0 => return Err(Errno::NOMEM),
        MREMAP_MAYMOVE => space.find_room(length, false)?,
        _ => place(&mut space, target, length, MAP_FIXED)?,
    };
    if new.start < old.end && old.start < new.end {
        return Err(Errno::INVAL);
    }
    space.map(Region { start: new.start, end: new.end, ..resized })?;
    if region.flags & SHARED == 0 {
        backing::copy(kept, new.start).or_else(|error| space.unmap(new.clone()).and(Err(error)))?;
    }
    space.unmap(old).map(|()| new.start)
}

pub fn madvise(address: u64, length: u64, advice: u64) -> Result<u64> {
    let range = pages(address, length)?;
    let discards = match advice as u32 {
        MADV_DONTNEED | MADV_FREE => true,
        MADV_WILLNEED => false,
        // These ask for nothing that is not so already.
        MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_DOFORK | MADV_NOHUGEPAGE | MADV_DONTDUMP
        | MADV_DODUMP => false,
        _ => return Err(Errno::INVAL),
    };
    let space = lock_mapped(&range)?;
    for region in space
        .regions()
        .within(range.clone())
        .filter(|it| advice as u32 == MADV_WILLNEED && it.flags & FILE != 0)
    {
        // A mapping may outlast the right to name its file, and advice may be ignored.
        let _ = backing::each_object(&region, |it| {
            Ok(sys::object_advise(it.object, it.offset..it.offset + (it.end - it.start), Advice::Prefetch)?)
        });
    }
    let mut private = space.regions().within(range).filter(|region| discards && region.flags & SHARED == 0);
    private.try_for_each(|region| backing::discard(&region)).map(|()| 0)
}

/// A shared mapping is the file's own pages, so only a persistent file has anything to write back.
pub fn msync(task: &Task, address: u64, length: u64, flags: u64) -> Result<u64> {
    task.thread.lock();
    let flags = flags as u32;
    if flags & !(MS_ASYNC | MS_INVALIDATE | MS_SYNC) != 0
        || flags & (MS_ASYNC | MS_SYNC) == MS_ASYNC | MS_SYNC
    {
        return Err(Errno::INVAL);
    }
    let range = pages(address, length)?;
    let space = lock_mapped(&range)?;
    for region in space.regions().within(range) {
        let is_shared_file = region.flags & (FILE | SHARED) == FILE | SHARED;
        // Whether it has been written is not known. A mapping may outlast the right to open its file.
        if is_shared_file
            && region.protection.contains(Protection::WRITE)
            && let Ok(file) = File::open(region.object, true)
        {
            file.0.header().touch(task.wall_time());
        }
        if flags & MS_SYNC != 0
            && is_shared_file
            && Status::of(region.object).is_ok_and(|it| it.is_persistent)
        {
            backing::each_object(&region, |it| {
                Ok(sys::object_sync(it.object, it.offset..it.offset + (it.end - it.start))?)
            })?;
            // The bytes are of no use without the size, which is in the header.
            sys::object_sync(region.object, 0..DATA_OFFSET)?;
        }
    }
    Ok(0)
}

/// `mlock` and `munlock`. A program's own memory is never paged out, and a file's pages are not kept in.
pub fn mlock(address: u64, length: u64) -> Result<u64> {
    lock_mapped(&pages(page_of(address), length.saturating_add(address % PAGE_SIZE))?).map(|_| 0)
}

pub fn mlockall(flags: u32) -> Result<u64> {
    let is_known = flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) == 0;
    if is_known && flags & (MCL_CURRENT | MCL_FUTURE) != 0 { Ok(0) } else { Err(Errno::INVAL) }
}

/// Returns the break, which is the old one if it cannot move.
pub fn brk(wanted: u64) -> u64 {
    let mut space = Space::lock();
    let heap = space.heap().clone();
    if let (Ok(old), Ok(new)) = (whole_pages(heap.end), whole_pages(wanted))
        && wanted >= heap.start
    {
        let moved = match new > old {
            true => {
                let added = Region::anonymous(old..new, Protection::READ_WRITE);
                space.is_vacant(&added.range()) && space.map(added).is_ok()
            }
            false => new == old || space.unmap(new..old).is_ok(),
        };
        if moved {
            space.heap().end = wanted;
        }
    }
    space.heap().end
}
