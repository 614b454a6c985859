//! Moving single pages by their accessed bits. A page is hot if both of the last two samples saw it, and cold if neither did.

use std::collections::BTreeMap;

use libtwz::abi::{
    BITMAP_WORDS, Kind, Medium, ObjectFlags, ObjectId, ObjectInfo, PAGE_SIZE, PlaceFlags, PlaceSpec,
    Placement, SampleFlags,
};
use libtwz::{sys, tier};

use crate::all_objects;
use crate::fast::Fast;

/// A program's object that has fewer pages is not worth a scan of all its gigabyte.
const FEW_PAGES: u64 = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// All but files. Hot pages go up, and cold ones down.
    Programs,
    /// Every object. Cold pages go down, which leaves room for new ones.
    AllThatIsCold,
}

pub struct Scanner {
    scope: Scope,
    slow: u8,
    /// The last two samples of each object, the later first. `None` stands for one that may have missed some pages.
    samples: BTreeMap<ObjectId, [Option<Vec<u64>>; 2]>,
    /// The objects that are files, if those are left alone.
    files: Vec<ObjectId>,
    chosen: Vec<u64>,
}

/// How many words a bitmap of it needs, if it is worth a scan.
fn words_for(record: &ObjectInfo) -> Option<usize> {
    if record.kind != Kind::Data as u32 || record.medium == Medium::Nvm as u32 {
        return None;
    }
    // A file's first word is its size. Streams have none, and are smaller than a megabyte.
    let of_file = || (record.public[0].max(1 << 20) / PAGE_SIZE / 64 + 2).min(BITMAP_WORDS as u64) as usize;
    if is_file(record) {
        Some(of_file())
    } else {
        (record.resident_pages >= FEW_PAGES).then_some(BITMAP_WORDS)
    }
}

pub fn is_file(record: &ObjectInfo) -> bool {
    record.flags.contains(ObjectFlags::PUBLIC_WORDS)
}

impl Scanner {
    pub fn new(scope: Scope, slow: u8) -> Self {
        Self { scope, slow, samples: BTreeMap::new(), files: Vec::new(), chosen: Vec::new() }
    }

    pub fn scan(&mut self) {
        let (mut old, files) = (std::mem::take(&mut self.samples), std::mem::take(&mut self.files));
        for id in all_objects() {
            let record = files.binary_search(&id).is_err().then(|| sys::object_stat(id));
            let record = match record {
                Some(Ok(record)) if self.scope != Scope::Programs || !is_file(&record) => record,
                Some(Err(_)) => continue,
                _ => {
                    self.files.push(id);
                    continue;
                }
            };
            if let Some(words) = words_for(&record) {
                let [last, before] = old.remove(&id).unwrap_or_default();
                let mut bitmap = before.unwrap_or_default();
                bitmap.resize(words, 0);
                let is_whole = sys::object_sample(id, SampleFlags::empty(), &mut bitmap)
                    .is_ok_and(|it| it.is_partial == 0);
                self.samples.insert(id, [is_whole.then_some(bitmap), last]);
            }
        }
        self.move_pages(self.slow, Fast::now().lack(), |last, before| !(last | before));
        if self.scope == Scope::Programs {
            self.move_pages(0, Fast::now().room(), |last, before| last & before);
        }
    }

    fn move_pages(&mut self, tier: u8, mut most: u64, choose: impl Fn(u64, u64) -> u64) {
        for (&id, samples) in &self.samples {
            let ([Some(last), Some(before)], 1..) = (samples, most) else { continue };
            self.chosen.clear();
            self.chosen.extend(last.iter().zip(before).map(|(&last, &before)| choose(last, before)));
            let (bitmap, length) =
                (self.chosen.as_ptr().expose_provenance() as u64, 64 * self.chosen.len() as u64 * PAGE_SIZE);
            let spec = PlaceSpec {
                length,
                bitmap,
                most,
                ..tier::whole(Placement::on(tier), PlaceFlags::PAGES | PlaceFlags::YIELDING)
            };
            // It may have ended, or be pinned.
            most -= sys::object_place(id, &spec).unwrap_or(0);
        }
    }
}
