//! A miss curve: how a program's cache misses depend on the size of the cache. Only the ratios of its figures count.

use crate::MIB;
use crate::text::{self, Mistake};

const MAX_POINTS: usize = 64;

/// Sizes in bytes, rising, each with its misses.
#[derive(Debug, PartialEq)]
pub struct Curve(Vec<(f64, f64)>);

impl Curve {
    pub fn parse(bytes: &[u8]) -> Result<Self, Mistake> {
        let (mut points, mut is_first) = (Vec::<(f64, f64)>::new(), true);
        text::each_line(bytes, |_, line| {
            if std::mem::take(&mut is_first) && !line.contains(|it: char| it.is_ascii_digit()) {
                let is_swapped = ["miss", "mpki"].iter().any(|word| line.starts_with(word));
                return if is_swapped {
                    Err("the size must come first, and then the misses".into())
                } else {
                    Ok(())
                };
            }
            let line = line.trim_end_matches(['%', ' ']);
            let pair =
                [";", "=", ":", ", ", " ", ","].iter().find_map(|separator| line.rsplit_once(separator));
            let (size, misses) = pair.ok_or("expected a size and a number, such as `4 MiB 12.5`")?;
            let size = text::size(size.trim_end_matches([' ', ',']), MIB)?;
            match text::number(misses)? {
                _ if points.iter().any(|point| point.0 == size) => {
                    Err("that size has been given already".into())
                }
                _ if points.len() == MAX_POINTS => Err(format!("a curve has at most {MAX_POINTS} sizes")),
                (misses, "") if misses > 0.0 => {
                    points.push((size, misses));
                    Ok(())
                }
                _ => Err(format!("`{}` is not a number above zero", misses.trim().escape_debug())),
            }
        })?;
        points.sort_by(|one, other| one.0.total_cmp(&other.0));
        if points.is_empty() { Err(Mistake::of_file("it has no sizes")) } else { Ok(Self(points)) }
    }

    pub fn sizes(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|point| point.0)
    }

    /// It is straight between two sizes, and level outside them.
    pub fn at(&self, size: f64) -> f64 {
        let after = self.0.partition_point(|point| point.0 < size);
        let ((low, at_low), (high, at_high)) =
            (self.0[after.saturating_sub(1)], self.0[after.min(self.0.len() - 1)]);
        if high > low { at_low + (at_high - at_low) * (size - low) / (high - low) } else { at_low }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_curve_is_read_in_its_usual_forms_and_is_straight_between_its_sizes() {
        let curve = Curve::parse(b"1 30\n4 12.5\n").unwrap();
        for text in ["size,misses\r\n4,12.5\r\n1,30\r\n", "1024K = 30%\n4 MiB:\t12,5 %", "1 MB, 30\n4;12,5"] {
            assert_eq!(Curve::parse(text.as_bytes()).unwrap(), curve, "{text}");
        }
        assert_eq!([0.5, 1.0, 2.5, 9.0].map(|size| curve.at(size * MIB)), [30.0, 30.0, 21.25, 12.5]);
        assert_eq!(
            ["1 2\n1 3", "1 2\n\n2", "1 2\nbig 3", "1 0", "misses,size\n30,1", ""].map(|it| Curve::parse(
                it.as_bytes()
            )
            .unwrap_err()
            .line),
            [2, 3, 2, 1, 1, 0]
        );
    }
}
