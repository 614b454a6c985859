//! Which frames of one stretch of memory are free.

use core::ops::DerefMut;

/// One bit per frame, set if it is free. It hands out the lowest free frame, which keeps long runs free above.
pub struct Bitmap<Words> {
    words: Words,
    /// No word below this one has a free frame.
    lowest: usize,
}

impl<Words: DerefMut<Target = [u64]>> Bitmap<Words> {
    /// A bitmap in which nothing is free.
    pub fn new(mut words: Words) -> Self {
        words.fill(0);
        Self { words, lowest: 0 }
    }

    /// Marks `count` frames from `first` as free.
    pub fn give(&mut self, first: usize, count: usize) {
        self.lowest = self.lowest.min(first / 64);
        let (mut frame, end) = (first, first + count);
        while frame < end {
            let span = (64 - frame % 64).min(end - frame);
            let bits = u64::MAX >> (64 - span) << (frame % 64);
            assert!(self.words[frame / 64] & bits == 0, "a frame was freed twice");
            self.words[frame / 64] |= bits;
            frame += span;
        }
    }

    /// Takes `count` frames in a row, and returns the first.
    pub fn take(&mut self, count: usize) -> Option<usize> {
        while *self.words.get(self.lowest)? == 0 {
            self.lowest += 1;
        }
        let mut first = self.next_free(self.lowest * 64)?;
        while let Some(used) = (first + 1..first + count).find(|&frame| !self.is_free(frame)) {
            first = self.next_free(used)?;
        }
        for frame in first..first + count {
            self.words[frame / 64] &= !(1 << (frame % 64));
        }
        Some(first)
    }

    fn is_free(&self, frame: usize) -> bool {
        self.words.get(frame / 64).is_some_and(|word| word >> (frame % 64) & 1 == 1)
    }

    fn next_free(&self, from: usize) -> Option<usize> {
        let mut index = from / 64;
        let mut word = self.words.get(index)? & u64::MAX << (from % 64);
        while word == 0 {
            index += 1;
            word = *self.words.get(index)?;
        }
        Some(index * 64 + word.trailing_zeros() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_always_takes_the_lowest_run_that_is_free() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut words = [0; 5];
        let mut bitmap = Bitmap::new(&mut words[..]);
        bitmap.give(3, 300);
        let mut model: Vec<bool> = (0..320).map(|frame| (3..303).contains(&frame)).collect();
        let mut taken = Vec::new();
        for _ in 0..20_000 {
            if random.bool() && !taken.is_empty() {
                let (first, count) = taken.swap_remove(random.usize(..taken.len()));
                bitmap.give(first, count);
                model[first..first + count].fill(true);
            } else {
                let count = if random.bool() { 1 } else { random.usize(1..80) };
                let expected = model.windows(count).position(|run| run.iter().all(|&free| free));
                assert_eq!(bitmap.take(count), expected);
                if let Some(first) = expected {
                    model[first..first + count].fill(false);
                    taken.push((first, count));
                }
            }
        }
    }
}
