//! From accessed bits to cache misses.
//!
//! A bit says only that a page was used, so a round samples windows of several lengths, and each part of an object is judged by
//! the longest window that did not fill it. Pages that come in a row and move on are taken for a stream, which uses all their lines, and
//! scattered ones for single accesses. Che's approximation of an LRU cache then says which of those miss.

use std::collections::BTreeMap;

use crate::{LINE, PAGE};

/// The lengths of a round's windows in nanoseconds. The first also has the time between two rounds.
pub const WINDOWS: [u64; 4] = [2_500_000, 600_000, 100_000, 15_000];
const LINES_IN_A_PAGE: f64 = PAGE / LINE;
/// So many pages show whether they come in a row.
const ENOUGH_PAGES: u32 = 6;

/// What one window has seen of one object.
#[derive(Clone, Default)]
pub struct Window {
    /// How long the program ran, in nanoseconds.
    pub time: f64,
    /// The words of the bitmap that are not zero, by their numbers.
    pub words: BTreeMap<u32, u64>,
}

impl Window {
    fn count(&self, bits: impl Fn(u64) -> u64) -> u32 {
        self.words.values().map(|&word| bits(word).count_ones()).sum()
    }

    /// Whether its pages come in a row, and the window beside it has others.
    fn is_stream(&self, beside: Option<&Self>) -> bool {
        let again = |(number, word): (&u32, &u64)| {
            beside.and_then(|it| it.words.get(number)).map_or(0, |other| (word & other).count_ones())
        };
        let pages = self.count(|word| word);
        5 * self.count(|word| word & word >> 1) > 3 * pages
            && 2 * self.words.iter().map(again).sum::<u32>() < pages
    }
}

/// All that has been seen of one object.
#[derive(Default)]
pub struct Heat {
    /// The most that it has had.
    pub pages: u64,
    streamed_lines: f64,
    /// For each word of the bitmap: the pages that have been seen, and the single accesses to them.
    words: BTreeMap<u32, (u64, f64)>,
}

impl Heat {
    /// `words` are those of a window.
    pub fn note_pages(&mut self, words: &BTreeMap<u32, u64>) {
        words.iter().for_each(|(&number, &word)| self.words.entry(number).or_default().0 |= word);
    }

    /// The windows' pages must have been noted.
    pub fn add_round(&mut self, windows: &[Window]) {
        let (time, pages) = (windows.iter().map(|window| window.time).sum::<f64>(), |window: &Window| {
            window.count(|word| word)
        });
        let mut windows: Vec<&Window> = windows.iter().filter(|window| window.time > 0.0).collect();
        windows.sort_by(|one, other| one.time.total_cmp(&other.time));
        let Some(shortest) = windows.first() else { return };
        if let Some(index) = windows.iter().position(|window| pages(window) >= ENOUGH_PAGES)
            && let telling = windows[index]
            && telling.is_stream(windows.get(index + 1).or(windows.get(index.wrapping_sub(1))).copied())
        {
            let window = windows
                .iter()
                .rfind(|window| 10 * u64::from(pages(window)) < 7 * self.pages)
                .unwrap_or(&telling);
            self.streamed_lines += LINES_IN_A_PAGE * f64::from(pages(window)) * time / window.time;
            return;
        }
        for (number, (_, accesses)) in &mut self.words {
            let used =
                |window: &Window| f64::from(window.words.get(number).map_or(0, |word| word.count_ones()));
            let window = windows.iter().rfind(|window| used(window) <= 48.0).unwrap_or(shortest);
            // So many random accesses would be expected to find so many of 64 pages.
            *accesses += -64.0 * (1.0 - used(window).min(63.0) / 64.0).ln() * time / window.time;
        }
    }

    /// Its sets of lines that are used alike: how many lines, how many accesses, and whether those come in order.
    fn sets(&self) -> impl Iterator<Item = (f64, f64, bool)> {
        let single = self
            .words
            .values()
            .map(|&(seen, accesses)| (f64::from(seen.count_ones()) * LINES_IN_A_PAGE, accesses, false));
        single
            .chain([(self.pages as f64 * LINES_IN_A_PAGE, self.streamed_lines, true)])
            .filter(|set| set.0 > 0.0)
    }

    /// How many lines of it are cached, and how many of its accesses miss, if a line lasts for this share of the run.
    fn in_cache(&self, lifetime: f64) -> (f64, f64) {
        self.sets().fold((0.0, 0.0), |(cached, misses), (lines, accesses, is_stream)| {
            let uses = accesses / lines * lifetime;
            let absent = if is_stream { (1.0 - uses).max(0.0) } else { (-uses).exp() };
            // Each line misses once when the kernel zeroes it, which a stream's first pass then profits from.
            let own = if is_stream {
                (if uses < 1.0 { accesses } else { 0.0 }).max(lines)
            } else {
                accesses * absent
            };
            (cached + lines * (1.0 - absent), misses + own)
        })
    }

    /// `count + 1` pages that cut those which have been seen into equal parts.
    pub fn marks(&self, count: usize) -> Vec<u32> {
        let pages = self.words.iter().flat_map(|(&number, &(seen, _))| {
            (0..64).filter(move |bit| seen >> bit & 1 == 1).map(move |bit| 64 * number + bit)
        });
        let pages: Vec<u32> = pages.collect();
        (0..=count)
            .map(|mark| {
                pages
                    .get(mark * pages.len() / count)
                    .copied()
                    .unwrap_or(pages.last().map_or(0, |last| last + 1))
            })
            .collect()
    }
}

/// Each object's misses, if they share a cache of so many bytes.
pub fn misses(objects: &[&Heat], cache: f64) -> Vec<f64> {
    let (mut fits, mut overflows) = (0.0, 1.0);
    for _ in 0..40 {
        let lifetime = f64::midpoint(fits, overflows);
        let cached: f64 = objects.iter().map(|heat| heat.in_cache(lifetime).0).sum();
        *(if cached * LINE <= cache { &mut fits } else { &mut overflows }) = lifetime;
    }
    objects.iter().map(|heat| heat.in_cache(fits).1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MIB;

    /// Twenty rounds of an object in which access number N goes to `page(N)`, one every `interval` nanoseconds.
    fn watch(pages: u64, interval: u64, page: impl Fn(u64) -> u64) -> (Heat, f64) {
        let (mut heat, mut done) = (Heat { pages, ..Heat::default() }, 0);
        for _ in 0..20 {
            let windows = WINDOWS.map(|time| {
                let mut window = Window { time: time as f64, ..Window::default() };
                for page in (done..done + time / interval).map(|number| page(number) % pages) {
                    *window.words.entry(page as u32 / 64).or_default() |= 1 << (page % 64);
                }
                done += time / interval;
                heat.note_pages(&window.words);
                window
            });
            heat.add_round(&windows);
        }
        (heat, done as f64)
    }

    fn scatter(number: u64) -> u64 {
        (0..3).fold(number, |word, _| (word ^ word >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15)) >> 20
    }

    #[test]
    fn streams_and_scattered_accesses_are_counted_and_what_fits_in_the_cache_hardly_misses() {
        let ((stream, lines), (often, many), (seldom, few)) =
            (watch(4096, 50, |line| line / 64), watch(8192, 40, scatter), watch(8192, 2000, scatter));
        let (small, hits) = watch(16, 20, scatter);
        let found = misses(&[&stream, &often, &seldom, &small], MIB);
        let zeroed = 8192.0 * LINES_IN_A_PAGE;
        for (found, expected) in [(found[0], lines), (found[1] - zeroed, many), (found[2] - zeroed, few)] {
            assert!((0.85..1.15).contains(&(found / expected)), "{found} for {expected}");
        }
        assert!(found[3] < hits / 100.0);
        assert_eq!(stream.marks(4), [0, 1024, 2048, 3072, 4096]);
    }
}
