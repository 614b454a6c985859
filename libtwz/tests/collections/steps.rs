//! Random changes to nested collections, each of which can also be made to a model built from `std`'s.

use std::collections::{HashMap, VecDeque};

use fastrand::Rng;
use libtwz::collections::{CopyOut, IBox, IMap, IQueue, IString, IVec};
use libtwz::{BaseType, Cell, Error, Invariant, Result, Tx};

#[derive(Debug, Invariant, BaseType)]
#[repr(C)]
pub struct Stored {
    words: IVec<IString>,
    lists: IMap<IString, IVec<u16>>,
    counts: IMap<u64, Cell<u64>>,
    jobs: IQueue<IString>,
    boxed: IBox<IVec<IString>>,
    text: IString,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    words: Vec<String>,
    lists: HashMap<String, Vec<u16>>,
    counts: HashMap<u64, u64>,
    jobs: VecDeque<String>,
    boxed: Option<Vec<String>>,
    text: String,
}

impl Stored {
    pub fn new(seed: u64) -> Self {
        let (lists, counts) = (IMap::with_seed(seed), IMap::with_seed(seed));
        Self {
            words: IVec::new(),
            lists,
            counts,
            jobs: IQueue::new(),
            boxed: IBox::new(),
            text: IString::new(),
        }
    }

    pub fn model(&self) -> Result<Model> {
        Ok(Model {
            words: self.words.to_vec()?,
            lists: self.lists.copy_out()?,
            counts: self.counts.copy_out()?,
            jobs: self.jobs.iter()?.map(IString::get).collect::<Result<_>>()?,
            boxed: self.boxed.get()?,
            text: self.text.get()?,
        })
    }

    pub fn clear(&self, tx: &Tx) -> Result<()> {
        self.words.clear(tx)?;
        self.lists.clear(tx)?;
        self.counts.clear(tx)?;
        self.jobs.clear(tx)?;
        self.boxed.clear(tx)?;
        self.text.clear(tx)
    }
}

/// Makes one random change to both, and says whether they gave the same answer.
pub fn step(random: &mut Rng, tx: &Tx, stored: &Stored, model: &mut Model) -> Result<bool> {
    let word = "wörd".repeat(random.usize(..3)) + &"x".repeat(random.usize(..12));
    match random.u8(..10) {
        0..3 => vector(random, tx, &stored.words, &mut model.words, word),
        3..5 => lists(random, tx, &stored.lists, &mut model.lists, word),
        5..7 => counts(random, tx, &stored.counts, &mut model.counts),
        7..9 => queue(random, tx, &stored.jobs, &mut model.jobs, word),
        _ => {
            match random.u8(..6) {
                0 => stored.boxed.clear(tx).map(|()| model.boxed = None)?,
                1 => {
                    stored.boxed.set(tx, [&word, &word]).map(|_| model.boxed = Some(vec![word.clone(); 2]))?
                }
                2 => stored.text.set(tx, &word).map(|()| model.text = word)?,
                3 => stored.text.push_str(tx, &word).map(|()| model.text += &word)?,
                _ => match (stored.boxed.place()?, &mut model.boxed) {
                    (Some(words), Some(model)) => return vector(random, tx, words, model, word),
                    (words, model) => return Ok(words.is_none() && model.is_none()),
                },
            }
            Ok(stored.text == *model.text)
        }
    }
}

fn vector(
    random: &mut Rng,
    tx: &Tx,
    words: &IVec<IString>,
    model: &mut Vec<String>,
    word: String,
) -> Result<bool> {
    let (index, length) = (random.usize(..=model.len()), model.len());
    let is_refused = |outcome| outcome == Err(Error::OutOfBounds { index, length });
    match random.u8(..16) {
        0..3 => words.push(tx, &word).map(|_| model.push(word))?,
        3..6 => words.insert(tx, index, &word).map(|_| model.insert(index, word))?,
        6 => words.extend(tx, [&word; 3]).map(|()| model.extend(vec![word.clone(); 3]))?,
        7..9 => return Ok(words.pop(tx)? == model.pop()),
        9 => words.truncate(tx, index * 2).map(|()| model.truncate(index * 2))?,
        10 => words.shrink_to_fit(tx)?,
        11 => words.reserve(tx, index)?,
        _ if index == length => {
            return Ok(is_refused(words.set(tx, index, word))
                && is_refused(words.remove(tx, index))
                && is_refused(words.swap(tx, index, 0)));
        }
        12 => words.set(tx, index, &word).map(|()| model[index] = word)?,
        13 => words.swap(tx, index, length / 2).map(|()| model.swap(index, length / 2))?,
        _ => words.remove(tx, index).map(|()| drop(model.remove(index)))?,
    }
    Ok(words.len() == model.len() && words.get(index)?.as_ref() == model.get(index))
}

fn lists(
    random: &mut Rng,
    tx: &Tx,
    lists: &IMap<IString, IVec<u16>>,
    model: &mut HashMap<String, Vec<u16>>,
    key: String,
) -> Result<bool> {
    let number = random.u16(..);
    match random.u8(..4) {
        0 => return Ok(lists.remove(tx, &key)? == model.remove(&key).is_some()),
        1 => lists.insert(tx, &key, [number, 7]).map(|_| drop(model.insert(key.clone(), vec![number, 7])))?,
        _ => lists
            .entry(tx, &key)?
            .push(tx, number)
            .map(|_| model.entry(key.clone()).or_default().push(number))?,
    }
    Ok(lists.len() == model.len() && lists.get(&key)?.as_ref() == model.get(&key))
}

fn counts(
    random: &mut Rng,
    tx: &Tx,
    counts: &IMap<u64, Cell<u64>>,
    model: &mut HashMap<u64, u64>,
) -> Result<bool> {
    let key = random.u64(..100);
    match random.u8(..40) {
        0 => {
            counts.retain(tx, |other, _| Ok(other % 4 != key % 4))?;
            model.retain(|other, _| other % 4 != key % 4);
        }
        1 => counts.shrink_to_fit(tx)?,
        2..16 => return Ok(counts.remove(tx, key)? == model.remove(&key).is_some()),
        _ => {
            counts.entry(tx, key)?.update(tx, |count| count.wrapping_add(1))?;
            *model.entry(key).or_default() += 1;
        }
    }
    let mut has_every_key = true;
    for (key, count) in &*model {
        has_every_key &= counts.get(*key)? == Some(*count);
    }
    Ok(has_every_key && counts.len() == model.len())
}

fn queue(
    random: &mut Rng,
    tx: &Tx,
    jobs: &IQueue<IString>,
    model: &mut VecDeque<String>,
    job: String,
) -> Result<bool> {
    if random.u8(..9) < 5 {
        jobs.push(tx, &job).map(|_| model.push_back(job))?;
        return Ok(jobs.len() == model.len());
    }
    Ok(jobs.pop(tx)? == model.pop_front())
}
