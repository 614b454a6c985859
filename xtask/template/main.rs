//! Keeps a list of numbers and their total in a persistent object. `@NAME@ 12` adds 12; without a number it adds 1.

use std::env;
use std::error::Error;
use std::process::ExitCode;

use libtwz::{BaseType, Cell, IPtr, Invariant, Object, name};

/// What the object starts with. If you change these types, remove the object, which holds the old ones.
#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Tally {
    runs: Cell<u64>,
    total: Cell<i64>,
    newest: IPtr<Entry>,
}

#[derive(Invariant)]
#[repr(C)]
struct Entry {
    number: i64,
    older: IPtr<Entry>,
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("@NAME@: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let number: i64 = env::args().nth(1).map_or(Ok(1), |word| word.parse())?;

    // In Licorice only /home outlives the power. On Linux every folder does.
    let folder = if name::is_persistent(".")? { "." } else { "/home" };
    let tally = Object::open_or_create(format!("{folder}/@NAME@.object"), Tally::default)?;

    // All of this happens or none of it, even if the power fails halfway.
    tally.tx(|tx| {
        tally.runs.update(tx, |runs| runs + 1)?;
        tally.total.update(tx, |total| total.saturating_add(number))?;
        let entry = tx.alloc(&tally.newest, Entry { number, older: IPtr::null() })?;
        entry.older.store(tx, tally.newest.load()?)?;
        tally.newest.store(tx, entry)
    })?;

    // Nothing is loaded or parsed: the pointers are followed where they lie.
    println!("run {}: total {}", tally.runs.get(), tally.total.get());
    let mut next = tally.newest.load()?;
    while let Some(entry) = next {
        println!("  {}", entry.number);
        next = entry.older.load()?;
    }
    Ok(())
}
