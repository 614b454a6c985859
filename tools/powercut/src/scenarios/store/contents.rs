//! All that the calls can tell about a small store.

use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{InfoFlags, ObjectFlags, ObjectId, ObjectInfo, PAGE_SIZE, Protection, Settings, Tie};

use super::{NONE, WORDS};

#[derive(Clone, Debug, PartialEq)]
pub struct Contents {
    pub frames: u64,
    pub free_frames: u64,
    pub objects: Vec<Stored>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub id: ObjectId,
    record: (ObjectFlags, ObjectId, Settings),
    ties: u64,
    tied: Vec<Tie>,
    /// The offset of each page that has a frame, and a hash of its bytes.
    pub pages: Vec<(u64, u64)>,
}

pub fn observe() -> Result<Contents> {
    let (info, mut ids) = (sys::system_info(InfoFlags::empty())?, [NONE; 64]);
    let count = sys::object_list(NONE, &mut ids)?;
    ensure!(count as u64 == info.objects, "{count} of {} objects are listed", info.objects);
    let describe = |&id| -> Result<Stored> {
        let ObjectInfo { flags, owner, settings, ties, .. } = sys::object_stat(id)?;
        let mut tied = vec![Tie::default(); 64];
        let count = sys::object_tied(id, NONE, &mut tied)?;
        tied.truncate(count);
        Ok(Stored { id, record: (flags, owner, settings), ties, tied, pages: hash_pages(id)? })
    };
    let objects = ids[..count].iter().map(describe).collect::<Result<Vec<_>>>()?;
    Ok(Contents { frames: info.store_frames, free_frames: info.store_free_frames, objects })
}

pub fn hash_pages(id: ObjectId) -> Result<Vec<(u64, u64)>> {
    let (object, mut pages, mut from) = (Mapping::new(id, Protection::READ)?, Vec::new(), 0);
    while let Some(offset) = sys::object_seek(id, from)? {
        let (words, mut hasher): (&[AtomicU64; WORDS as usize], _) =
            (object.at(offset), DefaultHasher::new());
        words.iter().for_each(|word| hasher.write_u64(word.load(Relaxed)));
        pages.push((offset, hasher.finish()));
        from = offset + PAGE_SIZE;
    }
    Ok(pages)
}

pub fn zeros_hash() -> u64 {
    let mut hasher = DefaultHasher::new();
    (0..WORDS).for_each(|_| hasher.write_u64(0));
    hasher.finish()
}
