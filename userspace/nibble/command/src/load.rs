//! `load`: puts lines in batches. Whatever stops it, the lines before the one that it names are stored.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};

use nibble::{Error, Store};

use crate::arguments::{open, with_flag};
use crate::failure::{About, Failure, Result};
use crate::lines::{Pair, Reader};

/// A batch is put once it has this many pairs, or this many bytes.
const BATCH_PAIRS: usize = 4096;
const BATCH_BYTES: usize = 4 << 20;

pub fn run(words: &[OsString]) -> Result {
    let (mut operands, is_raw) = with_flag(words, "raw")?;
    let (path, file) = (operands.first_store()?, operands.optional()?.filter(|file| file != "-"));
    let store = open(&path)?;
    let (name, input): (&OsStr, Box<dyn Read>) = match &file {
        Some(file) => (file, Box::new(File::open(file).about(file)?)),
        None => ("standard input".as_ref(), Box::new(io::stdin())),
    };
    let mut reader = Reader::new(BufReader::with_capacity(64 << 10, input), is_raw);
    let mut batch = Batch::default();
    let ending = loop {
        match reader.pair() {
            Ok(Some(pair)) => batch.add(pair, reader.line),
            Ok(None) => break Ok(()),
            Err(flaw) => break Err(stopped(name, reader.line, flaw)),
        }
        if batch.pairs.len() == BATCH_PAIRS || batch.bytes >= BATCH_BYTES {
            std::mem::take(&mut batch).put(&store, &path)?;
        }
    };
    batch.put(&store, &path).and(ending)
}

fn stopped(subject: &OsStr, line: u64, cause: impl Display) -> Failure {
    let stored = match line {
        1 => "nothing is stored",
        _ => "the lines before it are stored, and the rest are not",
    };
    Failure::about(subject, format_args!("line {line}: {cause}; {stored}"))
}

#[derive(Default)]
struct Batch {
    pairs: Vec<Pair>,
    /// The number of each pair's line.
    lines: Vec<u64>,
    bytes: usize,
}

impl Batch {
    fn add(&mut self, pair: Pair, line: u64) {
        self.bytes += pair.0.len() + pair.1.len();
        self.pairs.push(pair);
        self.lines.push(line);
    }

    fn put(self, store: &Store, path: &OsStr) -> Result {
        let Some(&first) = self.lines.first() else { return Ok(()) };
        let (stored, outcome) = store.put_counting(&self.pairs);
        outcome.map_err(|error| match error {
            Error::InDoubt => {
                Failure::about(path, format_args!("{error}; only the lines before {first} are surely stored"))
            }
            _ => stopped(path, self.lines[stored], error),
        })
    }
}
