//! A last-level cache: lines of 64 bytes in sets of 16, of which the least recently used makes room.

const LINE: u64 = 64;
const WAYS: usize = 16;

/// Each set has its lines' numbers, the last used first.
pub struct Cache(Vec<[u64; WAYS]>);

impl Cache {
    /// `size` is in bytes, and must be a power of two that has room for a set.
    pub fn new(size: u64) -> Option<Self> {
        let sets = size / LINE / WAYS as u64;
        (size.is_power_of_two() && sets > 0).then(|| Self(vec![[u64::MAX; WAYS]; sets as usize]))
    }

    /// Uses the line of `address`, and says whether it had to be fetched.
    #[inline]
    pub fn misses(&mut self, address: u64) -> bool {
        let (line, mask) = (address / LINE, self.0.len() - 1);
        let set = &mut self.0[line as usize & mask];
        if set[0] == line {
            return false;
        }
        let place = set.iter().position(|&other| other == line);
        set.copy_within(..place.unwrap_or(WAYS - 1), 1);
        set[0] = line;
        place.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_that_fits_misses_once_and_a_larger_one_always() {
        let misses = |span: u64| {
            let mut cache = Cache::new(1 << 16).unwrap();
            (0..4 * span).step_by(8).filter(|offset| cache.misses(offset % span)).count()
        };
        assert_eq!([misses(1 << 16), misses(1 << 17)], [1024, 4 * 2048]);
        assert!(Cache::new(3 << 16).is_none() && Cache::new(512).is_none());
    }
}
