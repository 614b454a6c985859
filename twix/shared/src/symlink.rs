//! Symbolic links. A target never changes, and a short one is read from the public record without mapping the link.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use libtwz::mapping::Mapping;
use licorice_abi::{Hold, ObjectId, Protection};
use zerocopy::IntoBytes;

use crate::node::{self, BODY_OFFSET, Header, Kind, SHORT_TARGET, Status};
use crate::{Errno, Result};

/// The longest target, and the longest path.
pub const MAX_PATH: usize = 4095;

fn text(link: &Mapping) -> &[AtomicU8; MAX_PATH] {
    link.at(BODY_OFFSET)
}

pub fn check_target(target: &[u8]) -> Result<()> {
    match target.len() {
        0 => Err(Errno::NOENT),
        1..=MAX_PATH => Ok(()),
        _ => Err(Errno::NAMETOOLONG),
    }
}

/// Gives a new link its target.
pub(crate) fn fill(link: &Mapping, target: &[u8]) {
    let header = Header::of(link);
    header.size.store(target.len() as u64, Relaxed);
    text(link).iter().zip(target).for_each(|(place, &byte)| place.store(byte, Relaxed));
    let mut words = [0u64; SHORT_TARGET / 8];
    if let Some(start) = words.as_mut_bytes().get_mut(..target.len()) {
        start.copy_from_slice(target);
        header.short_target.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
    }
}

/// Puts the target of the link `id` at the end of `buffer`, and returns where it starts.
pub fn read_into_end(id: ObjectId, buffer: &mut [u8]) -> Result<usize> {
    let status = Status::of(id)?;
    if status.kind != Kind::Symlink {
        return Err(Errno::INVAL);
    }
    let length = MAX_PATH.min(status.size as usize);
    let start = buffer.len().checked_sub(length).ok_or(Errno::NAMETOOLONG)?;
    let target = &mut buffer[start..];
    if let Some(short) = status.short_target.as_bytes().get(..length) {
        target.copy_from_slice(short);
    } else {
        let link = node::open(id, Hold::keeping(Protection::READ))?;
        target.iter_mut().zip(text(&link)).for_each(|(byte, place)| *byte = place.load(Relaxed));
    }
    Ok(start)
}
