//! Accessed bits.

use libtwz::abi::RangeOperation::AliasShared;
use libtwz::abi::{BITMAP_WORDS, Error, OBJECT_SIZE, SampleFlags};
use libtwz::sys;

use crate::support::*;

tests![
    a_sample_has_the_pages_that_were_used_since_the_last,
    a_use_through_an_alias_or_on_another_thread_counts,
    a_coarse_sample_counts_tables,
    a_sample_needs_the_right_to_write,
];

/// The pages of a sample.
fn used(object: &Raw) -> Vec<u64> {
    let mut bitmap = vec![u64::MAX; BITMAP_WORDS];
    let sample = sys::object_sample(object.id, SampleFlags::empty(), &mut bitmap).unwrap();
    let words = (0..).zip(bitmap).filter(|&(_, word)| word != 0);
    let pages: Vec<u64> = words
        .flat_map(|(index, word)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 64 * index + bit)
        })
        .collect();
    assert_eq!(sample.used as usize, pages.len());
    pages
}

/// A CPU without accessed bits also reports the neighbours that a fault has mapped.
fn saw(object: &Raw, pages: &[u64]) {
    let found = used(object);
    assert!(pages.iter().all(|page| found.contains(page)), "{found:?}");
    assert!(found.iter().all(|found| pages.iter().any(|page| page / 64 == found / 64)), "{found:?}");
}

fn a_sample_has_the_pages_that_were_used_since_the_last() {
    let (object, last) = (Raw::numbered(600), OBJECT_SIZE / PAGE - 1);
    let counts = [used(&object).len(), used(&object).len()];
    assert!(counts[0] >= 600 && counts[1] == 0, "{counts:?}");
    for _ in 0..3 {
        assert_eq!(object.get(3 * PAGE), 4);
        [520, last].into_iter().for_each(|page| object.set(page * PAGE, page + 1));
        saw(&object, &[3, 520, last]);
    }
    assert!((0..600).all(|page| object.get(page * PAGE) == page + 1));
}

fn a_use_through_an_alias_or_on_another_thread_counts() {
    let (object, window) = (Raw::numbered(400), Raw::new());
    window.alias(AliasShared, 0..100, &object, 320).unwrap();
    used(&object);
    for _ in 0..3 {
        assert_eq!(window.get(30 * PAGE), 351);
        std::thread::scope(|scope| _ = scope.spawn(|| object.set(70 * PAGE, 1)));
        saw(&object, &[70, 350]);
    }
}

fn a_coarse_sample_counts_tables() {
    let object = Raw::numbered(3 * 512);
    let count = || sys::object_sample(object.id, SampleFlags::COARSE, &mut []).unwrap().used;
    assert_eq!([count(), count()], [3, 0]);
    [0, 1, 1100].into_iter().for_each(|page| object.set(page * PAGE, 0));
    assert_eq!([count(), count()], [2, 0]);
}

fn a_sample_needs_the_right_to_write() {
    let (closed, stranger) = (Raw::plain(), Context::new());
    let sample = |id, flags, bitmap: &mut [u64]| sys::object_sample(id, flags, bitmap).err();
    assert_eq!(
        run_in(stranger.0, || sample(closed.id, SampleFlags::empty(), &mut [])),
        Ok(Some(Error::Denied))
    );
    assert_eq!(sample(MISSING, SampleFlags::empty(), &mut []), Some(Error::NoSuchObject));
    assert_eq!(sample(closed.id, SampleFlags::COARSE, &mut [0]), Some(Error::InvalidArgument));
    assert_eq!(
        sample(closed.id, SampleFlags::empty(), &mut vec![0; BITMAP_WORDS + 1]),
        Some(Error::InvalidArgument)
    );
}
