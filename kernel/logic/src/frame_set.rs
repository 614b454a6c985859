//! An ordered set of frame or slot numbers, which is small when they lie close together.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;

#[derive(Default)]
pub struct FrameSet {
    /// No word is zero.
    words: BTreeMap<u32, u64>,
    count: usize,
}

/// The numbers of the bits that are set, lowest first.
pub fn ones(mut word: u64) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(lowest)
    })
}

impl FrameSet {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn contains(&self, frame: u32) -> bool {
        self.words.get(&(frame / 64)).is_some_and(|word| word >> (frame % 64) & 1 == 1)
    }

    pub fn insert(&mut self, frame: u32) {
        let word = self.words.entry(frame / 64).or_default();
        self.count += usize::from(*word >> (frame % 64) & 1 == 0);
        *word |= 1 << (frame % 64);
    }

    pub fn remove(&mut self, frame: u32) {
        if let Entry::Occupied(mut word) = self.words.entry(frame / 64) {
            self.count -= usize::from(*word.get() >> (frame % 64) & 1 == 1);
            *word.get_mut() &= !(1 << (frame % 64));
            if *word.get() == 0 {
                word.remove();
            }
        }
    }

    pub fn pop_first(&mut self) -> Option<u32> {
        let mut word = self.words.first_entry()?;
        let frame = word.key() * 64 + word.get().trailing_zeros();
        self.count -= 1;
        *word.get_mut() &= word.get() - 1;
        if *word.get() == 0 {
            word.remove();
        }
        Some(frame)
    }

    /// Leaves `other` empty.
    pub fn append(&mut self, other: &mut Self) {
        for (index, added) in core::mem::take(other).words {
            let word = self.words.entry(index).or_default();
            self.count += (added & !*word).count_ones() as usize;
            *word |= added;
        }
    }

    pub fn iter_from(&self, first: u32) -> impl Iterator<Item = u32> + use<'_> {
        let words = self.words.range(first / 64..);
        let frames = words.flat_map(|(&index, &word)| ones(word).map(move |bit| index * 64 + bit));
        frames.skip_while(move |&frame| frame < first)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set() {
        let (mut random, mut set, mut model) =
            (fastrand::Rng::with_seed(5), FrameSet::default(), BTreeSet::new());
        for _ in 0..5_000 {
            let frame = random.u32(..400);
            match random.u8(..4) {
                0 => assert_eq!(set.pop_first(), model.pop_first()),
                1 => _ = (set.remove(frame), model.remove(&frame)),
                _ => _ = (set.insert(frame), model.insert(frame)),
            }
            assert_eq!((set.len(), set.contains(frame)), (model.len(), model.contains(&frame)));
            assert!(set.iter_from(frame).eq(model.range(frame..).copied()));
        }
    }

    #[test]
    fn appending_empties_one_set_into_another_and_counts_each_number_once() {
        let (mut set, mut other) = (FrameSet::default(), FrameSet::default());
        [1, 70].into_iter().for_each(|frame| set.insert(frame));
        [2, 70, 200].into_iter().for_each(|frame| other.insert(frame));
        set.append(&mut other);
        assert_eq!((set.len(), other.len(), other.pop_first()), (4, 0, None));
        assert!(set.iter_from(0).eq([1, 2, 70, 200]));
    }
}
