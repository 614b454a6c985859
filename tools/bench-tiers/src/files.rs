//! Many files, used as a log-structured store uses its tables: each is written once, read while it is among the newest, and
//! seldom afterwards.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use crate::{Input, Result};

const FILES: usize = 160;
const RECORD: usize = 1024;
const RECORDS: usize = 1024;
/// How many of the newest files are open.
const OPEN: usize = 8;
/// For each new file: how many records are read from the open ones, and from one that is closed.
const READS: [usize; 2] = [8 * RECORDS, 16];

fn read(file: &File, number: usize, input: &mut Input) -> Result {
    let (mut record, index) = ([0; RECORD], input.random.usize(..RECORDS));
    file.read_exact_at(&mut record, (index * RECORD) as u64)?;
    if record[RECORD - 1] == (number + index) as u8 { Ok(()) } else { Err("a wrong record".into()) }
}

pub fn run(input: &mut Input) -> Result {
    let (path, mut open) = (|number: usize| format!("/tmp/tables/{number}"), VecDeque::new());
    fs::create_dir("/tmp/tables")?;
    for number in 0..input.scaled(FILES) {
        let mut file = File::options().read(true).write(true).create_new(true).open(path(number))?;
        (0..RECORDS).try_for_each(|index| file.write_all(&[(number + index) as u8; RECORD]))?;
        open.push_front(file);
        open.truncate(OPEN);
        for _ in 0..READS[0] {
            let age = input.random.usize(..open.len());
            read(&open[age], number - age, input)?;
        }
        let old = input.random.usize(..=number);
        let file = File::open(path(old))?;
        (0..READS[1]).try_for_each(|_| read(&file, old, input))?;
    }
    Ok(())
}
