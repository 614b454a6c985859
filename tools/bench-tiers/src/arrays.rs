//! Programs for the advisor. Each array is an object. Each program prints its result, and then its arrays' pages in each tier.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use libtwz::abi::{CreateSpec, Hold, ObjectFlags, Protection, Settings};
use libtwz::mapping::Mapping;
use libtwz::sys;

use crate::{Input, Result};

/// In words.
const MIB: usize = 1 << 17;
const LINE: usize = 8;

struct Array(Mapping, usize);

impl Array {
    /// It has `mebibytes`, with `first` of each line's number at the start of that line.
    fn new(mebibytes: usize, mut first: impl FnMut(usize) -> usize) -> Result<Self> {
        let settings = Settings { owner_rights: Protection::READ_WRITE, ..Settings::default() };
        let (flags, hold) = (ObjectFlags::DELETED, Hold::keeping(Protection::READ_WRITE));
        let array = Self(
            Mapping::create(&CreateSpec { flags, settings, hold, ..CreateSpec::default() }, &[])?,
            mebibytes * MIB / LINE,
        );
        (0..array.lines()).for_each(|line| array.set(line, 0, first(line)));
        Ok(array)
    }

    fn lines(&self) -> usize {
        self.1
    }

    fn word(&self, line: usize, word: usize) -> &AtomicU64 {
        self.0.at(8 * (line * LINE + word) as u64)
    }

    fn get(&self, line: usize, word: usize) -> usize {
        self.word(line, word).load(Relaxed) as usize
    }

    fn set(&self, line: usize, word: usize, value: usize) {
        self.word(line, word).store(value as u64, Relaxed);
    }
}

fn report(result: usize, arrays: &[&Array]) -> Result {
    let locations =
        arrays.iter().map(|array| sys::object_locate(array.0.id())).collect::<sys::Result<Vec<_>>>()?;
    let [fast, slow] = [0, 1].map(|tier| locations.iter().map(|location| location.pages[tier]).sum::<u64>());
    println!("=\t{result}\t{fast}\t{slow}");
    Ok(())
}

fn mix(number: usize) -> usize {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

/// A key-value store: a hashed index, values whose popularity is skewed, and a log of the updates.
pub fn store(input: &mut Input) -> Result {
    let (index, values, log) = (Array::new(3, mix)?, Array::new(18, mix)?, Array::new(8, |_| 0)?);
    let (mut sum, mut updates) = (0_usize, 0);
    for _ in 0..input.scaled(1_500_000) {
        let key = input.skewed(values.lines());
        sum = sum.wrapping_add(index.get(mix(key) % index.lines(), 0) ^ values.get(key, 0));
        if input.random.u8(..) < 16 {
            values.set(key, 0, sum);
            log.set(updates % log.lines(), 0, key);
            updates += 1;
        }
    }
    report(sum, &[&index, &values, &log])
}

/// PageRank: the edges are streamed, the ranks are read at random, and the vertices' properties only at the end.
pub fn graph(input: &mut Input) -> Result {
    let (ranks, next, properties) =
        (Array::new(2, |_| 1 << 20)?, Array::new(2, |_| 0)?, Array::new(16, mix)?);
    let edges = Array::new(8, |_| 0)?;
    for (line, word) in (0..edges.lines()).flat_map(|line| (0..4).map(move |word| (line, word))) {
        edges.set(line, word, input.random.usize(..ranks.lines()));
    }
    let lines = edges.lines() / ranks.lines();
    for _ in 0..input.scaled(8) {
        for vertex in 0..ranks.lines() {
            let sum: usize =
                (0..4 * lines).map(|edge| ranks.get(edges.get(vertex * lines + edge / 4, edge % 4), 0)).sum();
            next.set(vertex, 0, sum / (5 * lines) + vertex);
        }
        (0..ranks.lines()).for_each(|vertex| ranks.set(vertex, 0, next.get(vertex, 0)));
    }
    let best = (0..ranks.lines()).map(|vertex| ranks.get(vertex, 0) ^ properties.get(8 * vertex, 0)).max();
    report(best.unwrap_or(0), &[&ranks, &next, &properties, &edges])
}

/// A hash join: the large table is streamed, each of its rows probes the small one, and some matches are written out.
pub fn join(input: &mut Input) -> Result {
    let (table, rows) = (Array::new(6, mix)?, Array::new(20, |_| input.random.usize(..))?);
    let (output, mut matches) = (Array::new(4, |_| 0)?, 0);
    for (pass, row) in (0..input.scaled(4)).flat_map(|pass| (0..rows.lines()).map(move |row| (pass, row))) {
        let key = rows.get(row, 0).wrapping_add(pass);
        let found = (0..3)
            .map(|probe| table.get(mix(key ^ probe << 20) % table.lines(), 0))
            .fold(key, usize::wrapping_add);
        if found % 32 == 0 {
            output.set(matches % output.lines(), 0, found);
            matches += 1;
        }
    }
    report(matches, &[&table, &rows, &output])
}

/// Lookups as in a neutron transport code: a binary search of a grid, a row of a table, and now and then a rare table.
pub fn search(input: &mut Input) -> Result {
    let (grid, table, rare) = (Array::new(4, |line| 16 * line)?, Array::new(12, mix)?, Array::new(12, mix)?);
    let mut sum = 0_usize;
    for _ in 0..input.scaled(400_000) {
        let energy = input.random.usize(..16 * grid.lines());
        let steps = (0..grid.lines().ilog2()).rev().map(|bit| 1 << bit);
        let point = steps
            .fold(0, |point, step| if grid.get(point + step, 0) <= energy { point + step } else { point });
        sum = (0..3).fold(sum, |sum, line| sum.wrapping_add(table.get(3 * point + line, 0)));
        if energy.is_multiple_of(16) {
            sum ^= rare.get(mix(energy) % rare.lines(), 0);
        }
    }
    report(sum, &[&grid, &table, &rare])
}

/// Heat spreading along a rod. Two arrays take turns, the conductivities are read at each step, and some steps are recorded.
pub fn stencil(input: &mut Input) -> Result {
    let (rods, conductivity) = (
        [Array::new(4, |_| input.random.usize(..1 << 30))?, Array::new(4, |_| 0)?],
        Array::new(4, |line| line % 7)?,
    );
    let (records, cells) = (Array::new(16, |_| 0)?, conductivity.lines());
    for step in 0..input.scaled(24) {
        let (old, new) = (&rods[step % 2], &rods[1 - step % 2]);
        for cell in 1..cells - 1 {
            let (share, around) = (conductivity.get(cell, 0), old.get(cell - 1, 0) + old.get(cell + 1, 0));
            new.set(cell, 0, (share * around + (16 - 2 * share) * old.get(cell, 0)) / 16);
        }
        for cell in (0..cells).filter(|_| step.is_multiple_of(6)) {
            records.set((step / 6 * cells + cell) % records.lines(), 0, new.get(cell, 0));
        }
    }
    report(rods[0].get(cells / 2, 0), &[&rods[0], &rods[1], &conductivity, &records])
}

/// It checks the counter: every line of 8 MiB misses once when it is zeroed, and once in each of ten passes.
pub fn sweep(input: &mut Input) -> Result {
    let array = Array::new(8, |line| line)?;
    report(
        (0..input.scaled(10) * array.lines()).map(|line| array.get(line % array.lines(), 0)).sum(),
        &[&array],
    )
}
