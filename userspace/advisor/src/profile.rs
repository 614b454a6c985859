//! What the runs of a program have found, and the file that keeps it.

use std::fmt;

use libtwz::abi::ObjectId;

use crate::text::Mistake;
use crate::{MIB, PAGE};

const HEADING: &str = "twz profile";
const VERSION: u32 = 1;

/// What an object is known by in another run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// The gigabyte of a Unix program's memory with this number.
    Memory(u32),
    /// One that the program has made, when it had so many such others mapped in lower slots.
    Made(u32),
    /// One that was there before.
    Found(ObjectId),
}

impl Name {
    fn parse(word: &str) -> Option<Self> {
        match word.split_once(':') {
            Some(("memory", number)) => number.parse().ok().map(Self::Memory),
            Some(("made", number)) => number.parse().ok().map(Self::Made),
            _ => word.parse().ok().map(Self::Found),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory(number) => write!(out, "memory:{number}"),
            Self::Made(number) => write!(out, "made:{number}"),
            Self::Found(id) => id.fmt(out),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub name: Name,
    pub pages: u64,
    pub misses: f64,
    /// At least two pages, which cut it into parts of equal size.
    pub marks: Vec<u32>,
    /// For people, with no tab or line end.
    pub label: String,
}

#[derive(Debug, PartialEq)]
pub struct Profile {
    /// In nanoseconds: with all in fast memory, and with all in slow.
    pub times: [f64; 2],
    /// In bytes.
    pub cache: f64,
    /// The hottest first.
    pub objects: Vec<Object>,
}

impl Object {
    pub fn misses_in_a_mib(&self) -> f64 {
        self.misses / (self.pages as f64 * PAGE / MIB)
    }

    /// The page below which it has this share of its pages.
    pub fn page_at(&self, share: f64) -> u32 {
        self.marks[(share * (self.marks.len() - 1) as f64).round() as usize]
    }

    fn parse(line: &str) -> Option<Self> {
        let [name, pages, misses, marks, label] = line.split('\t').collect::<Vec<&str>>()[..] else {
            return None;
        };
        let marks: Vec<u32> = marks
            .split(' ')
            .map(|mark| mark.parse().ok().filter(|&mark| mark <= 1 << 18))
            .collect::<Option<_>>()?;
        let (pages, misses) = (
            pages.parse::<u32>().ok().filter(|&pages| pages > 0)?.into(),
            misses.parse::<u64>().ok()? as f64,
        );
        Some(Self { name: Name::parse(name)?, pages, misses, marks, label: label.into() })
            .filter(|it| it.marks.len() >= 2)
    }
}

impl Profile {
    pub fn new(times: [f64; 2], cache: f64, mut objects: Vec<Object>) -> Self {
        objects.sort_by(|one, other| other.misses_in_a_mib().total_cmp(&one.misses_in_a_mib()));
        Self { times, cache, objects }
    }

    pub fn bytes(&self) -> f64 {
        self.objects.iter().map(|object| object.pages as f64 * PAGE).sum()
    }

    /// Each object with the share of it that is fast, if `slow` percent of all pages are slow.
    pub fn shares(&self, slow: u32) -> impl Iterator<Item = (&Object, f64)> {
        let room = self.bytes() / PAGE * f64::from(100 - slow) / 100.0;
        self.objects.iter().scan(room, |room, object| {
            let share = (*room / object.pages as f64).clamp(0.0, 1.0);
            *room -= object.pages as f64;
            Some((object, share))
        })
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Mistake> {
        let text = String::from_utf8_lossy(bytes);
        let lines: Vec<&str> = text.lines().collect();
        match lines.first().and_then(|line| line.strip_prefix(HEADING)?.trim().parse::<u32>().ok()) {
            Some(VERSION) => {}
            Some(version) => {
                return Err(Mistake::of_file(format!(
                    "it has format {version}, and this release knows {VERSION}"
                )));
            }
            None => return Err(Mistake::of_file("it is not a profile")),
        }
        let damaged = |index: usize| Mistake { line: index + 1, text: "it is damaged".into() };
        let numbers = lines
            .get(1)
            .and_then(|line| line.split('\t').map(|word| word.parse().ok()).collect::<Option<Vec<u64>>>());
        let Some(&[fast @ (1..), slow, cache @ (1..), count @ (1..)]) = numbers.as_deref() else {
            return Err(damaged(1));
        };
        let objects = (2..)
            .take(count as usize)
            .map(|index| lines.get(index).and_then(|line| Object::parse(line)).ok_or(damaged(index)));
        Ok(Self::new([fast as f64, slow as f64], cache as f64, objects.collect::<Result<_, _>>()?))
    }
}

/// Its file.
impl fmt::Display for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "{HEADING} {VERSION}\n{:.0}\t{:.0}\t{:.0}\t{}",
            self.times[0],
            self.times[1],
            self.cache,
            self.objects.len()
        )?;
        self.objects.iter().try_for_each(|Object { name, pages, misses, marks, label }| {
            let marks: Vec<String> = marks.iter().map(u32::to_string).collect();
            writeln!(out, "{name}\t{pages}\t{misses:.0}\t{}\t{label}", marks.join(" "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = "twz profile 1\n900\t950\t1048576\t2\nmade:2\t100\t5000\t0 50 100\tTable\nmemory:0\t300\t10\t7 9\traw\n";

    #[test]
    fn format_1_is_read_and_written_and_a_cut_one_is_refused() {
        let profile = Profile::parse(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(profile.to_string(), FORMAT_1);
        assert!(
            profile
                .shares(50)
                .map(|(object, share)| (object.name, share))
                .eq([(Name::Made(2), 1.0), (Name::Memory(0), 1.0 / 3.0)])
        );
        assert!(
            (0..FORMAT_1.find("raw").unwrap())
                .all(|length| Profile::parse(&FORMAT_1.as_bytes()[..length]).is_err())
        );
        assert!(Profile::parse(b"twz profile 2\n").unwrap_err().text.contains("format 2"));
    }
}
