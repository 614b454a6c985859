//! `resume-example N` counts to N. If the machine stops first, it goes on by itself after the next boot.

use std::error::Error;
use std::time::Duration;
use std::{env, thread};

use libtwz::object::Builder;
use libtwz::resume::PersistentView;
use libtwz::{BaseType, Cell, Invariant};

#[derive(Invariant, BaseType)]
#[repr(C)]
struct Job {
    goal: u64,
    count: Cell<u64>,
}

libtwz::resume_entry!(count);

fn main() -> Result<(), Box<dyn Error>> {
    let goal: u64 = env::args().nth(1).ok_or("usage: resume-example N")?.parse()?;
    let job = Builder::new().persistent().create(Job { goal, count: Cell::new(0) })?;
    count(PersistentView::create("count", &[job.id()])?)
}

fn count(view: PersistentView) -> Result<(), Box<dyn Error>> {
    let job = view.object::<Job>(0)?;
    while job.count.get() < job.goal {
        println!("{}", job.tx(|tx| job.count.update(tx, |count| count + 1))?);
        thread::sleep(Duration::from_millis(100));
    }
    Ok(view.finish()?)
}
